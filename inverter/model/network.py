"""The inverted network: tokens, blocks and a linear head."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.adapt import Blueprint
from inverter.adapt.order import Sorted, sort_variates
from inverter.errors import InverterError
from inverter.model.architecture import Architecture
from inverter.model.block import Block
from inverter.model.standardise import Standardised, standardise
from inverter.model.tokens import Tokens
from inverter_variants.precision import without_autocast


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode without gradients, with every submodule's mode put back afterwards."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes:
            part.training = mode


class InvertedModel(nn.Module):
    """(batch, lookback, variates) -> (batch, horizon, variates), for any number of variates.

    `offset`, where a method takes it, is (batch or 1, variates, dim) and is added to each variate's tokens. It
    carries what the caller knows about a variate beyond its values, such as its identity.
    """

    def __init__(self, blueprint: Blueprint, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = shape = architecture
        self.attention_name = blueprint.name
        self.built_in = blueprint.built_in
        self.map_kind = blueprint.map_kind
        self.tokens = Tokens(shape.lookback, shape.patch, shape.dim)
        self.dropout = nn.Dropout(shape.dropout)
        patched = self.tokens.patches > 1
        self.blocks = nn.ModuleList(Block(blueprint, shape.ff_dim, shape.dropout, patched) for _ in range(shape.depth))
        self.norm = nn.LayerNorm(shape.dim)
        self.head = nn.Linear(self.tokens.patches * shape.dim, shape.horizon)
        self.linear_path = nn.Parameter(torch.zeros(shape.horizon, shape.lookback)) if shape.linear_path else None

    @property
    def order_guard(self) -> bool:
        """Whether the variates are sorted. No probe can show that a foreign layer ignores order on every input."""
        return not self.built_in and self.architecture.order != "given"

    def forward(self, x: Tensor) -> Tensor:
        window = self.standardise(x)
        return window.restore(self.predict(window)).to(x.dtype)

    def attention_maps(self, x: Tensor) -> Tensor:
        """(batch, depth, variates, variates) in eval mode. Row i says whom variate i draws on, and sums to one.

        >>> from inverter import invert
        >>> model = invert("flow", lookback=96, horizon=24)
        >>> model.attention_maps(torch.randn(8, 96, 5)).shape, model.map_kind
        (torch.Size([8, 2, 5, 5]), 'implied')

        Args:
            x: (batch, lookback, variates), as for a forecast.
        """
        with evaluating(self):
            return next(self.map_rows(self.standardise(x)))

    def standardise(self, x: Tensor, complete: bool = False) -> Standardised:
        lookback = self.architecture.lookback
        if not isinstance(x, Tensor) or not x.is_floating_point():
            got = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise InverterError(f"Expected a floating-point tensor, got {got}.")
        if x.ndim != 3 or x.shape[1] != lookback or x.shape[0] == 0 or x.shape[2] == 0:
            raise InverterError(f"Expected a shape (batch, {lookback}, variates), none empty, got {tuple(x.shape)}.")
        return standardise(x, self.architecture.normalize, complete)

    def predict(self, window: Standardised, offset: Tensor | None = None) -> Tensor:
        """The standardised forecast, (batch, variates, horizon)."""
        if not self.order_guard:
            return self._predict(window, offset)
        window, order = self._sort(window, offset)
        # In training, dropout tells tied variates apart.
        return order.restore(self._predict(window, order.offset), share=not self.training)

    def _predict(self, window: Standardised, offset: Tensor | None) -> Tensor:
        tokens = self.dropout(self._embed(window, offset))
        for block in self.blocks:
            tokens = block(tokens)
        # bf16 keeps three digits, and clean data can be forecast to more. So only the blocks run under autocast.
        with without_autocast(tokens):
            forecast = self.head(self.norm(tokens.to(self.head.weight.dtype)).transpose(1, 2).flatten(2))
            if self.linear_path is None:
                return forecast
            return forecast + F.linear(window.series.to(self.linear_path.dtype), self.linear_path)

    def map_rows(
        self, window: Standardised, offset: Tensor | None = None, chunk: int | None = None
    ) -> Iterator[Tensor]:
        """The maps, `chunk` rows at a time, as (batch, depth, rows, variates). Call it under `evaluating`."""
        order = None
        if self.order_guard:
            window, order = self._sort(window, offset)
            offset = order.offset
        tokens = self._embed(window, offset)
        blocks, inputs = cast(list[Block], self.blocks), []
        for block in blocks:
            inputs.append(block.mix_time(tokens))
            tokens = block.mix_variates(inputs[-1])
        variates = tokens.shape[2]
        chunk = chunk or variates
        for start in range(0, variates, chunk):
            span = slice(start, start + chunk)
            rows = span if order is None else order.rows(span)
            maps = [block.weights(x, rows) for block, x in zip(blocks, inputs, strict=True)]
            yield torch.stack(maps if order is None else [order.restore_map(each) for each in maps], dim=1)

    def _sort(self, window: Standardised, offset: Tensor | None) -> tuple[Standardised, Sorted]:
        order = sort_variates(window.series, window.missing, offset)
        return Standardised(order.series, order.missing, window.mean, window.scale), order

    def _embed(self, window: Standardised, offset: Tensor | None) -> Tensor:
        with without_autocast(window.series):
            tokens = self.tokens(window)
        return tokens if offset is None else tokens + offset[:, None]

    def extra_repr(self) -> str:
        return f"attention={self.attention_name}, {self.architecture}"
