"""Exact attention through PyTorch's fused kernel, which never holds the N x N matrix."""

import torch.nn.functional as F
from torch import Tensor


def pad_head(x: Tensor) -> Tensor:
    """Fused CUDA kernels want a head size that is a multiple of 8. Added zeros change no score."""
    spare = -x.shape[-1] % 8
    return F.pad(x, (0, spare)) if spare else x


def full_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    # No dropout on the weights: on the CPU it would force the N x N path.
    size = q.shape[-1]
    if q.is_cuda and size % 8:
        return F.scaled_dot_product_attention(pad_head(q), pad_head(k), pad_head(v), scale=size**-0.5)[..., :size]
    return F.scaled_dot_product_attention(q, k, v)
