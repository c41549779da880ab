"""A third-party layer or kernel, called by its convention as (batch, tokens, dim) -> the same. No guards yet."""

from collections.abc import Callable
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from inverter.adapt.convention import BATCH_FIRST, HEADS_FIRST, Convention
from inverter.adapt.mixer import ProjectedKernel, join_heads


def _to_layout(x: Tensor, source: str, target: str, **sizes: int) -> Tensor:
    return x if source == target else rearrange(x, f"{source} -> {target}", **sizes)


def _own_copy(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


class TokenCountError(ValueError):
    """The output is right but for its number of tokens."""

    def __init__(self, returned: int, given: int) -> None:
        super().__init__(f"it returned {returned} tokens for {given}")
        self.returned, self.given = returned, given


def _require_same_shape(output: Tensor, like: Tensor) -> None:
    """For tensors that end in (tokens, features)."""
    if output.shape == like.shape:
        return
    if output.ndim == like.ndim and output.shape[:-2] == like.shape[:-2] and output.shape[-1] == like.shape[-1]:
        raise TokenCountError(output.shape[-2], like.shape[-2])
    raise ValueError(f"it returned the shape {tuple(output.shape)} for {tuple(like.shape)}")


class LayerAdapter(nn.Module):
    """Adapts a module that has projections of its own. With `copies`, the layer may overwrite its input."""

    def __init__(self, layer: Callable[..., Any], convention: Convention, dim: int) -> None:
        super().__init__()
        self.layer = layer  # saved files hold its weights under this name
        self.convention = convention
        self.dim = dim
        # A whole model may widen its embeddings and answer at that width, as ELECTRA and ALBERT do.
        hidden = getattr(getattr(layer, "config", None), "hidden_size", dim) if convention.keyword else dim
        self.to_out = None if hidden == dim else nn.Linear(hidden, dim)

    def forward(self, tokens: Tensor, copies: bool = True) -> Tensor:
        output = self.convention.call(self.layer, self._inputs(tokens, copies))[0]
        output = _to_layout(output, self.convention.gives, BATCH_FIRST)
        if self.to_out is not None:
            output = self.to_out(output)
        _require_same_shape(output, tokens)
        return output

    def extras(self, tokens: Tensor, queries: Tensor | None = None) -> list[Tensor]:
        """What the layer returns beside its output when asked for weights. `queries` replace its first input."""
        inputs = self._inputs(tokens, copies=True)
        if queries is not None:
            inputs[0] = self._inputs(queries, copies=True)[0]
        return self.convention.call(self.layer, inputs, with_weights=True)[1:]

    def _inputs(self, tokens: Tensor, copies: bool) -> list[Tensor]:
        x = _to_layout(tokens, BATCH_FIRST, self.convention.takes).contiguous()
        if copies:
            return [_own_copy(x) for _ in range(self.convention.inputs)]
        # Given one object three times, nn.MultiheadAttention takes an eval path that builds the N x N weights.
        others = [x.view_as(x)] * (self.convention.inputs - 1)
        return [x, *others]


class KernelAdapter(ProjectedKernel):
    """Adapts a kernel `f(q, k, v)`, between our projections. With `copies`, the kernel may overwrite its inputs."""

    def __init__(self, kernel: Callable[..., Any], convention: Convention, dim: int, heads: int) -> None:
        super().__init__(kernel, dim, heads)
        self.convention = convention
        self.dim = dim

    def forward(self, tokens: Tensor, copies: bool = True) -> Tensor:
        return self.to_out(join_heads(self.attend(*self.project(tokens), copies)))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, copies: bool = True) -> Tensor:
        """The kernel on (batch, heads, tokens, head size), whatever its own layout."""
        inputs = [_to_layout(x, HEADS_FIRST, self.convention.takes) for x in (q, k, v)]
        if copies:
            inputs = [_own_copy(x) for x in inputs]
        output = self.convention.call(self.kernel, inputs)[0]
        output = _to_layout(output, self.convention.gives, HEADS_FIRST, heads=self.heads)
        _require_same_shape(output, v)
        return output


Adapter = LayerAdapter | KernelAdapter
