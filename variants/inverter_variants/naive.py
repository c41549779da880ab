"""Textbook attention, with its N x N matrix: the reference and the benchmark baseline."""

from torch import Tensor


def softmax_weights(q: Tensor, k: Tensor, rows: slice = slice(None)) -> Tensor:
    scores = (q[..., rows, :] * q.shape[-1] ** -0.5) @ k.mT
    return scores.softmax(dim=-1)


def naive_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return softmax_weights(q, k) @ v
