"""Textbook attention, with its N x N matrix: the reference and the benchmark baseline."""

from torch import Tensor


def softmax_weights(q: Tensor, k: Tensor, rows: slice = slice(None)) -> Tensor:
    scores = (q[..., rows, :] * q.shape[-1] ** -0.5) @ k.mT
    return scores.softmax(dim=-1)


def naive_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q k^T / sqrt(head size)) v, written out: O(N^2) time and memory for N tokens.

    >>> import torch
    >>> from inverter.variants import naive_attention
    >>> q, k, v = torch.randn(3, 2, 4, 10, 8).unbind()
    >>> expected = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    >>> torch.allclose(naive_attention(q, k, v), expected, atol=1e-5)
    True

    Args:
        q: Queries, (batch, heads, tokens, head size).
        k: Keys, of the same shape.
        v: Values, of the same shape, which is also the result's.
    """
    return softmax_weights(q, k) @ v
