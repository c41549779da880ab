"""Flow-Attention (Flowformer, arXiv 2202.06258), non-causal, in O(N)."""

from torch import Tensor

from inverter_variants.precision import widen, without_autocast

EPSILON = 1e-6


def _factors(q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Two (tokens, head size) factors whose product is the attention matrix."""
    # The sums over tokens grow with N, so they would overflow in fp16.
    q, k = widen(q).sigmoid(), widen(k).sigmoid()
    incoming = q @ k.sum(dim=-2, keepdim=True).mT + EPSILON
    outgoing = k @ q.sum(dim=-2, keepdim=True).mT + EPSILON
    conserved_incoming = q @ (outgoing.reciprocal().mT @ k).mT
    conserved_outgoing = k @ (incoming.reciprocal().mT @ q).mT
    allocation = conserved_incoming.sigmoid() / incoming
    competition = conserved_outgoing.mT.softmax(dim=-1).mT * k.shape[-2]
    return q * allocation, k * competition


def flow_weights(q: Tensor, k: Tensor, rows: slice = slice(None)) -> Tensor:
    with without_autocast(q):
        sinks, sources = _factors(q, k)
        return (sinks[..., rows, :] @ sources.mT).to(q.dtype)


def flow_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Flowformer's attention, in O(N) for N tokens. It is no approximation of softmax attention.

    Scores are products of the sigmoids of q and k. They are scaled as flows, for which the keys compete.

    >>> import torch
    >>> from inverter.variants import flow_attention
    >>> q, k, v = torch.randn(3, 2, 4, 100, 8).unbind()
    >>> flow_attention(q, k, v).shape
    torch.Size([2, 4, 100, 8])

    Args:
        q: Queries, (batch, heads, tokens, head size).
        k: Keys, of the same shape.
        v: Values, of the same shape, which is also the result's.
    """
    with without_autocast(q):
        sinks, sources = _factors(q, k)
        return (sinks @ (sources.mT @ widen(v))).to(v.dtype)
