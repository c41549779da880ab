"""Efficient attention (Shen et al., arXiv 1812.01243), in O(N).

Each feature of a head is one latent summary: an average of the values, weighted by that feature of the keys. A query
then mixes the summaries. So a head's attention matrix has at most the head size as its rank. This is no approximation
of softmax attention, and it can't single out one partner among many.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter_variants.precision import without_autocast


def _shares(keys: Tensor) -> Tensor:
    """(summaries, tokens) -> each token's share of each summary. That is about 1 / N, which fp16 can't hold."""
    return keys.softmax(dim=-1, dtype=torch.float32 if keys.dtype == torch.float16 else None)


def _summarise(keys: Tensor, values: Tensor) -> Tensor:
    with without_autocast(keys):
        shares = _shares(keys)
        return (shares @ values.to(shares.dtype)).to(values.dtype)


def latent_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention through a few summaries of the values, in O(N) for N tokens.

    It is softmax(q) (softmax(k)^T v), with the first softmax over features and the second over tokens.

    >>> import torch
    >>> from inverter.variants import latent_attention
    >>> q, k, v = torch.randn(3, 2, 4, 100, 8).unbind()
    >>> latent_attention(q, k, v).shape
    torch.Size([2, 4, 100, 8])

    Args:
        q: Queries, (batch, heads, tokens, head size).
        k: Keys, of the same shape.
        v: Values, of the same shape, which is also the result's.
    """
    return q.softmax(dim=-1) @ _summarise(k.mT, v)


def latent_weights(q: Tensor, k: Tensor, rows: slice = slice(None)) -> Tensor:
    with without_autocast(q):
        shares = _shares(k.mT)
        return q[..., rows, :].softmax(dim=-1, dtype=shares.dtype) @ shares


def latent_layer(tokens: Tensor, to_qkv: nn.Linear, to_out: nn.Linear, heads: int) -> Tensor:
    """The kernel between its projections, on (batch, tokens, dim).

    A summary is an average, so the value and output projections can act on the `dim` summaries instead of the tokens.
    """
    q_weight, k_weight, v_weight = to_qkv.weight.chunk(3)
    q_bias, _, v_bias = to_qkv.bias.chunk(3)  # the keys' bias cancels in their softmax
    keys = k_weight.expand(tokens.shape[0], -1, -1) @ tokens.mT
    summaries = _summarise(keys, tokens).unflatten(1, (heads, -1))
    values = torch.einsum("bhsd,hvd->bhsv", summaries, v_weight.unflatten(0, (heads, -1))) + v_bias.view(heads, 1, -1)
    outputs = torch.einsum("bhsv,dhv->bhsd", values, to_out.weight.unflatten(1, (heads, -1)))
    mix = F.linear(tokens, q_weight, q_bias).unflatten(-1, (heads, -1)).softmax(dim=-1)
    return torch.baddbmm(to_out.bias, mix.flatten(2), outputs.flatten(1, 2))
