"""Exact attention through PyTorch's fused kernel, which never holds the N x N matrix."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

GRID_LIMIT = 65_535  # of a CUDA launch, along the axes that fused kernels give to the batch and the heads


def is_exporting() -> bool:
    """torch 2.11's own function also says yes under torch.compile."""
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def in_parts(function: Callable[..., Tensor], most: int, *batches: Tensor) -> Tensor:
    """`function` on at most `most` entries of the batch at a time."""
    if is_exporting() or batches[0].shape[0] <= most:
        return function(*batches)
    return torch.cat([function(*part) for part in zip(*(batch.split(most) for batch in batches), strict=True)])


def call_fused(kernel: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Keep to what fused CUDA kernels take: a batch that fits their grid, and a head size that is a multiple of 8."""
    size = q.shape[-1]
    most = max(GRID_LIMIT // q.shape[1], 1) if q.ndim == 4 else q.shape[0]
    if not q.is_cuda or size % 8 == 0:
        return in_parts(kernel, most, q, k, v)
    q, k, v = (F.pad(x, (0, -size % 8)) for x in (q, k, v))  # added zeros change no score
    return in_parts(partial(kernel, scale=size**-0.5), most, q, k, v)[..., :size]


def full_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Exact softmax attention through PyTorch's fused kernel: O(N^2) time and O(N) memory for N tokens.

    >>> import torch
    >>> from inverter.variants import full_attention
    >>> q, k, v = torch.randn(3, 2, 4, 10, 8).unbind()
    >>> expected = (q @ k.mT / 8**0.5).softmax(dim=-1) @ v
    >>> torch.allclose(full_attention(q, k, v), expected, atol=1e-5)
    True

    Args:
        q: Queries, (batch, heads, tokens, head size).
        k: Keys, of the same shape.
        v: Values, of the same shape, which is also the result's.
    """
    # No dropout on the weights: on the CPU it would force the N x N path.
    return call_fused(F.scaled_dot_product_attention, q, k, v)
