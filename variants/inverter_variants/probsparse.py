"""ProbSparse attention (Informer, arXiv 2012.07436), in O(N log N).

Informer samples keys by position and at random. Here a key is picked by its content, as the one that lies furthest
along a fixed direction, so the result is repeatable and doesn't depend on the order of the tokens.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from inverter_variants.full import full_attention
from inverter_variants.naive import softmax_weights
from inverter_variants.precision import widen, without_autocast

FACTOR = 5
MAX_SAMPLE = 70  # reached at 442,414 tokens
TIE_TOLERANCE = 1e-5


def sample_size(tokens: int) -> int:
    return min(FACTOR * max(math.ceil(math.log(tokens)), 1), MAX_SAMPLE)


def directions(count: int, like: Tensor) -> Tensor:
    """(count, head size) fixed vectors with no pattern among them."""
    index = torch.arange(1, count * like.shape[-1] + 1, device=like.device)
    return ((index * index * 7919 % 10007).to(like.dtype) / 10007 - 0.5).reshape(count, -1)


def _spread(index: Tensor, like: Tensor) -> Tensor:
    return index[..., None].expand(*index.shape, like.shape[-1])


def _active_queries(q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """The least uniform queries, and which of them clearly beat the first one left out."""
    tokens = k.shape[-2]
    with without_autocast(q):
        q, k = widen(q.detach()), widen(k.detach())
        # A compiled graph serves every token count: it makes room for the largest sample and masks what is spare.
        room = MAX_SAMPLE if torch.compiler.is_compiling() else sample_size(tokens)
        count = (FACTOR * k.new_ones(tokens).sum(0, keepdim=True).log().ceil()).clamp(FACTOR, room).long()
        used = torch.arange(room, device=k.device) < count
        picked = (directions(room, k) @ k.mT).argmax(dim=-1)
        picked = torch.where(used, picked, picked[..., :1])  # a repeat leaves the maximum as it is
        scores = k.gather(-2, _spread(picked, k)) @ q.mT
        sparsity = scores.amax(dim=-2) - (used.to(k.dtype)[None] @ scores).squeeze(-2) / tokens
    best, index = sparsity.topk(torch.sym_min(room + 1, tokens), dim=-1)
    cut = F.pad(best, (0, room), value=-torch.inf).index_select(-1, count)
    # Equal queries must share one fate, so those tied across the cut all stay lazy.
    return index, best > cut + TIE_TOLERANCE * best[..., :1].abs()


def probsparse_weights(q: Tensor, k: Tensor, rows: slice = slice(None)) -> Tensor:
    index, clear = _active_queries(q, k)
    active = clear.new_zeros(q.shape[:-1]).scatter(-1, index, clear)
    return torch.where(active[..., rows, None], softmax_weights(q, k, rows), 1 / k.shape[-2])


def probsparse_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Informer's sparse attention, in O(N log N) for N tokens.

    The 5 ln N or so queries whose scores are least uniform get exact attention. The others get the mean of the values.

    >>> import torch
    >>> from inverter.variants import probsparse_attention
    >>> q, k, v = torch.randn(3, 2, 4, 100, 8).unbind()
    >>> probsparse_attention(q, k, v).shape
    torch.Size([2, 4, 100, 8])

    Args:
        q: Queries, (batch, heads, tokens, head size).
        k: Keys, of the same shape.
        v: Values, of the same shape, which is also the result's.
    """
    index, clear = _active_queries(q, k)
    attended = full_attention(q.gather(-2, _spread(index, q)), k, v)
    lazy = v.mean(dim=-2, keepdim=True).to(attended.dtype)
    return lazy.expand_as(v).scatter(-2, _spread(index, v), torch.where(clear[..., None], attended, lazy))
