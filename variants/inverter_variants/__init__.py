"""The built-in attentions: kernels `f(q, k, v)` on (batch, heads, tokens, head size)."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from inverter_variants.flow import flow_attention, flow_weights
from inverter_variants.full import full_attention
from inverter_variants.latent import latent_attention, latent_layer, latent_weights
from inverter_variants.memory_efficient import xformers_attention
from inverter_variants.naive import naive_attention, softmax_weights
from inverter_variants.probsparse import probsparse_attention, probsparse_weights

Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Variant:
    """A kernel, and the rows of the matrix `W` for which `kernel(q, k, v) == W @ v`.

    `folded(tokens, to_qkv, to_out, heads)` is the kernel together with its projections, in a form that is cheaper once
    the tokens outnumber their width. `heads` is its best number of heads, if that is not the usual one.
    """

    kernel: Kernel
    weights: Callable[[Tensor, Tensor, slice], Tensor]
    map_kind: str = "exact"
    folded: Callable[[Tensor, nn.Linear, nn.Linear, int], Tensor] | None = None
    heads: int | None = None


ATTENTIONS = {
    "full": Variant(full_attention, softmax_weights),
    "naive": Variant(naive_attention, softmax_weights),
    "probsparse": Variant(probsparse_attention, probsparse_weights),
    "flow": Variant(flow_attention, flow_weights, map_kind="implied"),
    "latent": Variant(latent_attention, latent_weights, map_kind="implied", folded=latent_layer, heads=8),
    "xformers": Variant(xformers_attention, softmax_weights),
}

__all__ = [
    "ATTENTIONS",
    "Kernel",
    "Variant",
    "flow_attention",
    "full_attention",
    "latent_attention",
    "naive_attention",
    "probsparse_attention",
    "xformers_attention",
]
