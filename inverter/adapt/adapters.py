"""A third-party layer or kernel, called by its convention, with no guards yet."""

from collections.abc import Callable
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from inverter.adapt.convention import BATCH_FIRST, HEADS_FIRST, Convention
from inverter.adapt.projected import ProjectedKernel


def _relay(x: Tensor, source: str, target: str, **sizes: int) -> Tensor:
    return x if source == target else rearrange(x, f"{source} -> {target}", **sizes)


def _own_copy(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def _same_shape(output: Tensor, like: Tensor) -> Tensor:
    if output.shape != like.shape:
        raise ValueError(f"it returned the shape {tuple(output.shape)} for {tuple(like.shape)}")
    return output


class LayerAdapter(nn.Module):
    """(batch, tokens, dim) -> the same. With `copies`, the layer may overwrite its input."""

    def __init__(self, layer: Callable[..., Any], convention: Convention, dim: int) -> None:
        super().__init__()
        self.layer = layer
        self.convention = convention
        self.dim = dim

    def forward(self, tokens: Tensor, copies: bool = True) -> Tensor:
        output = self.convention.call(self.layer, self._inputs(tokens, copies))[0]
        return _same_shape(_relay(output, self.convention.gives, BATCH_FIRST), tokens)

    def extras(self, tokens: Tensor, queries: Tensor | None = None) -> list[Tensor]:
        """What the layer returns beside its output when asked for weights."""
        inputs = self._inputs(tokens, copies=True)
        if queries is not None:
            inputs[0] = self._inputs(queries, copies=True)[0]
        return self.convention.call(self.layer, inputs, with_weights=True)[1:]

    def _inputs(self, tokens: Tensor, copies: bool) -> list[Tensor]:
        x = _relay(tokens, BATCH_FIRST, self.convention.takes).contiguous()
        if copies:
            return [_own_copy(x) for _ in range(self.convention.inputs)]
        # Given one object three times, nn.MultiheadAttention takes an eval path that builds the N x N weights.
        return [x] + [x.view_as(x)] * (self.convention.inputs - 1)


class KernelAdapter(ProjectedKernel):
    """The same for a kernel, between our projections."""

    def __init__(self, kernel: Callable[..., Any], convention: Convention, dim: int, heads: int) -> None:
        super().__init__(kernel, dim, heads)
        self.convention = convention
        self.dim = dim

    def forward(self, tokens: Tensor, copies: bool = True) -> Tensor:
        return self.to_out(self.attend(*self.project(tokens), copies).transpose(1, 2).flatten(2))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, copies: bool = True) -> Tensor:
        """The kernel on (batch, heads, tokens, head size), whatever its own layout."""
        inputs = [_relay(x, HEADS_FIRST, self.convention.takes) for x in (q, k, v)]
        output = self.convention.call(self.kernel, [_own_copy(x) for x in inputs] if copies else inputs)[0]
        return _same_shape(_relay(output, self.convention.gives, HEADS_FIRST, heads=self.heads), v)


Adapter = LayerAdapter | KernelAdapter
