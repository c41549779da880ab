"""The one interface that every attention is brought to, and the projections that bring a kernel to it."""

import torch
from torch import Tensor, nn

from inverter_variants import Kernel, Variant


class Mixer(nn.Module):
    """Lets tokens draw on each other: (batch, tokens, dim) -> (batch, tokens, dim)."""

    def weights(self, tokens: Tensor, rows: slice) -> Tensor:
        """(batch, rows, tokens): how much each token in `rows` draws on every token, averaged over heads."""
        raise NotImplementedError


def join_heads(x: Tensor) -> Tensor:
    """(batch, heads, tokens, head size) -> (batch, tokens, dim)."""
    return x.transpose(1, 2).flatten(2)


class ProjectedKernel(nn.Module):
    """A kernel `f(q, k, v)` between the projections that make it a layer."""

    def __init__(self, kernel: Kernel, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # Saved files hold the weights under these three names.
        self.kernel = kernel
        self.to_qkv = nn.Linear(dim, 3 * dim)
        self.to_out = nn.Linear(dim, dim)

    def project(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """q, k and v as (batch, heads, tokens, head size) views of one matrix product."""
        q, k, v = self.to_qkv(tokens).unflatten(-1, (3, self.heads, -1)).unbind(2)
        return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.to_out(join_heads(self.kernel(*self.project(tokens))))


class BuiltIn(ProjectedKernel, Mixer):
    """One of our own attentions. It needs neither the probe nor any guard."""

    def __init__(self, variant: Variant, dim: int, heads: int) -> None:
        super().__init__(variant.kernel, dim, heads)
        self.variant = variant

    def forward(self, tokens: Tensor) -> Tensor:
        # A compiled or exported graph serves every token count, so it can't choose by the count.
        if self.variant.folded is None or torch.compiler.is_compiling():
            return super().forward(tokens)
        _, count, dim = tokens.shape
        if count > dim and _is_plain(self.to_qkv) and _is_plain(self.to_out):
            return self.variant.folded(tokens, self.to_qkv, self.to_out, self.heads)
        return super().forward(tokens)

    def weights(self, tokens: Tensor, rows: slice) -> Tensor:
        q, k, _ = self.project(tokens)
        return self.variant.weights(q, k, rows).mean(dim=1)


def _is_plain(projection: nn.Module) -> bool:
    """Whether its weights say all that it does. LoRA, quantisation and pruning act only when it is called."""
    if type(projection) is not nn.Linear:
        return False
    return not projection._forward_hooks and not projection._forward_pre_hooks
