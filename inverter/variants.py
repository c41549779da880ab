"""The built-in attentions and their name table."""

from inverter_variants import (
    ATTENTIONS,
    flow_attention,
    full_attention,
    latent_attention,
    naive_attention,
    probsparse_attention,
    xformers_attention,
)

__all__ = [
    "ATTENTIONS",
    "flow_attention",
    "full_attention",
    "latent_attention",
    "naive_attention",
    "probsparse_attention",
    "xformers_attention",
]
