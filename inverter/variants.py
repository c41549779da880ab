"""The built-in attentions, as kernels `f(q, k, v)` on (batch, heads, tokens, head size).

`ATTENTIONS` maps a built-in's name to its kernel, and to the rows of its attention matrix.

>>> from inverter import variants
>>> variants.ATTENTIONS["flow"].kernel is variants.flow_attention
True
"""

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
