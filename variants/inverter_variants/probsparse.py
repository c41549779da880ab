"""ProbSparse attention (Informer, arXiv 2012.07436), in O(N log N).

Informer samples keys by position and at random. Here a key is picked by its content, as the one that lies furthest
along a fixed direction, so the result is repeatable and doesn't depend on the order of the tokens.
"""

import torch
from torch import Tensor

from inverter_variants.full import full_attention
from inverter_variants.naive import softmax_weights
from inverter_variants.precision import widen, without_autocast

FACTOR = 5
TIE_TOLERANCE = 1e-5
_FLOOR_OF_EXP = (1, 2, 7, 20, 54, 148, 403, 1096, 2980, 8103, 22026, 59874, 162754, 442413, 1202604, 3269017)


def sample_size(tokens: int) -> int:
    """FACTOR * ceil(ln tokens), by comparisons, so that a compiled graph serves a whole range of token counts."""
    steps = 1
    while steps < len(_FLOOR_OF_EXP) and tokens > _FLOOR_OF_EXP[steps]:
        steps += 1
    return FACTOR * steps


def directions(count: int, like: Tensor) -> Tensor:
    """(count, head size) fixed vectors with no pattern among them."""
    index = torch.arange(1, count * like.shape[-1] + 1, device=like.device)
    return ((index * index * 7919 % 10007) / 10007 - 0.5).reshape(count, -1).to(like.dtype)


def _spread(index: Tensor, like: Tensor) -> Tensor:
    return index[..., None].expand(*index.shape, like.shape[-1])


def _active_queries(q: Tensor, k: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` least uniform queries, and which of them clearly beat the first one left out."""
    with without_autocast(q):
        q, k = widen(q.detach()), widen(k.detach())
        picked = (directions(count, k) @ k.mT).argmax(dim=-1)
        scores = k.gather(-2, _spread(picked, k)) @ q.mT
        sparsity = scores.amax(dim=-2) - scores.sum(dim=-2) / k.shape[-2]
    best, index = sparsity.topk(count + 1, dim=-1)
    # Equal queries must share one fate, so those tied across the cut all stay lazy.
    margin = TIE_TOLERANCE * best.abs().amax(dim=-1, keepdim=True)
    return index[..., :count], best[..., :count] > best[..., count:] + margin


def probsparse_weights(q: Tensor, k: Tensor, rows: slice = slice(None)) -> Tensor:
    tokens = k.shape[-2]
    count = sample_size(tokens)
    weights = softmax_weights(q, k, rows)
    if count >= tokens:
        return weights
    index, clear = _active_queries(q, k, count)
    active = clear.new_zeros(q.shape[:-1]).scatter(-1, index, clear)
    return torch.where(active[..., rows, None], weights, 1 / tokens)


def probsparse_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    count = sample_size(k.shape[-2])
    if count >= k.shape[-2]:
        return full_attention(q, k, v)
    index, clear = _active_queries(q, k, count)
    attended = full_attention(q.gather(-2, _spread(index, q)), k, v)
    lazy = v.mean(dim=-2, keepdim=True).to(attended.dtype)
    return lazy.expand_as(v).scatter(-2, _spread(index, v), torch.where(clear[..., None], attended, lazy))
