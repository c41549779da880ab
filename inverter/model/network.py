"""The inverted network: tokens, blocks and a linear head."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inverter.adapt import Blueprint
from inverter.adapt.order import Sorted, sort_variates
from inverter.model.architecture import Architecture
from inverter.model.block import Block
from inverter.model.inputs import check_extra, check_identities, check_window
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

    `forward`, `encode` and `attention_maps` are the public methods, and take the same arguments. The others serve a
    Forecaster, which works on the standardised window between the steps. There `offset` is (batch or 1, variates,
    dim), and carries whatever is known about a variate beyond its values, such as its identity.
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

    def forward(self, x: Tensor, *, identities: Tensor | None = None, extra: Tensor | None = None) -> Tensor:
        """The forecast, (batch, horizon, variates), in the units and the dtype of `x`.

        >>> from inverter import invert
        >>> model = invert(lookback=96, horizon=24, dim=32)
        >>> model(torch.randn(8, 96, 5), identities=torch.randn(5, 32), extra=torch.rand(8, 96, 4)).shape
        torch.Size([8, 24, 5])

        Args:
            x: (batch, lookback, variates). NaN and infinite values are gaps.
            identities: (variates, dim) or (batch, variates, dim), added to each variate's tokens to say which it is.
                The order guard sorts by them, so a layer that uses the order needs `order="given"` while they learn.
            extra: (batch, lookback, series), such as the hour and the weekday. Each series becomes one more token,
                after the variates'. It may have gaps, is not standardised, and gets no forecast.
        """
        window, offset = self._prepare(x, identities, extra)
        return window.restore(self.predict(window, offset)).to(x.dtype)

    def encode(self, x: Tensor, *, identities: Tensor | None = None, extra: Tensor | None = None) -> Tensor:
        """The variates' tokens after the last norm, (batch, variates, dim), for a head of your own.

        They have gradients and the weights' dtype. With patches, a variate's token is the mean of its patches'.
        They know nothing of a window's level and scale unless the model was built with `normalize=False`.

        >>> from inverter import invert
        >>> invert(lookback=96, horizon=24, dim=32).encode(torch.randn(8, 96, 5)).shape
        torch.Size([8, 5, 32])

        Args:
            x: (batch, lookback, variates), as for a forecast.
            identities: As for a forecast.
            extra: As for a forecast. Its tokens are left out of the result.
        """
        return self._under_order_guard(self._encode, *self._prepare(x, identities, extra))

    def attention_maps(self, x: Tensor, *, identities: Tensor | None = None, extra: Tensor | None = None) -> Tensor:
        """(batch, depth, variates, variates) in eval mode. Row i says whom variate i draws on, and sums to one.

        >>> from inverter import invert
        >>> model = invert("flow", lookback=96, horizon=24)
        >>> model.attention_maps(torch.randn(8, 96, 5)).shape, model.map_kind
        (torch.Size([8, 2, 5, 5]), 'implied')

        Args:
            x: (batch, lookback, variates), as for a forecast.
            identities: As for a forecast.
            extra: As for a forecast. Each series adds a column after the variates', and no row.
        """
        with evaluating(self):
            return next(self.map_rows(*self._prepare(x, identities, extra)))

    def standardise(self, x: Tensor, complete: bool = False) -> Standardised:
        check_window(x, self.architecture.lookback)
        return standardise(x, self.architecture.normalize, complete)

    def predict(self, window: Standardised, offset: Tensor | None = None) -> Tensor:
        """The standardised forecast, (batch, variates, horizon)."""
        return self._under_order_guard(self._predict, window, offset)

    def predict_and_encode(self, window: Standardised, offset: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """That forecast and the (batch, variates, dim) tokens behind it, from one pass."""
        both = self._under_order_guard(self._predict_and_encode, window, offset)
        return both[..., : self.architecture.horizon], both[..., self.architecture.horizon :]

    def map_rows(
        self, window: Standardised, offset: Tensor | None = None, chunk: int | None = None
    ) -> Iterator[Tensor]:
        """The maps, `chunk` rows at a time, as (batch, depth, rows, tokens). Call it under `evaluating`."""
        order = None
        if self.order_guard:
            window, order = self._sort(window, offset)
            offset = order.offset
        tokens = self._embed(window, offset)
        blocks, inputs = cast(list[Block], self.blocks), []
        for block in blocks:
            inputs.append(block.mix_time(tokens))
            tokens = block.mix_variates(inputs[-1])
        variates = window.series.shape[1]
        chunk = chunk or variates
        for start in range(0, variates, chunk):
            span = slice(start, min(start + chunk, variates))
            rows = span if order is None else order.rows(span)
            maps = [block.weights(x, rows) for block, x in zip(blocks, inputs, strict=True)]
            yield torch.stack(maps if order is None else [_restore_columns(each, order) for each in maps], dim=1)

    def _prepare(
        self, x: Tensor, identities: Tensor | None, extra: Tensor | None
    ) -> tuple[Standardised, Tensor | None]:
        """The public arguments, checked, in the form that the steps take."""
        window, offset = self.standardise(x), None
        if identities is not None:
            check_identities(identities, x, self.architecture.dim)
            offset = identities.to(self.norm.weight.dtype).reshape(-1, *identities.shape[-2:])
        if extra is not None:
            check_extra(extra, x)
            unscaled = standardise(extra, normalize=False)
            window = Standardised(window.series, window.missing, window.mean, window.scale, unscaled)
        return window, offset

    def _under_order_guard(self, step: Callable[..., Tensor], window: Standardised, offset: Tensor | None) -> Tensor:
        """The (batch, variates, width) that `step` gives. Extra tokens are never sorted: they keep their places."""
        if not self.order_guard:
            return step(window, offset)
        window, order = self._sort(window, offset)
        # In training, dropout tells tied variates apart.
        return order.restore(step(window, order.offset), share=not self.training)

    def _predict(self, window: Standardised, offset: Tensor | None) -> Tensor:
        return self._read_out(self._last_tokens(window, offset), window)

    def _predict_and_encode(self, window: Standardised, offset: Tensor | None) -> Tensor:
        tokens = self._last_tokens(window, offset)
        return torch.cat([self._read_out(tokens, window), tokens.mean(dim=1)], dim=-1)

    def _read_out(self, tokens: Tensor, window: Standardised) -> Tensor:
        with without_autocast(tokens):
            forecast = self.head(tokens.transpose(1, 2).flatten(2))
            if self.linear_path is None:
                return forecast
            return forecast + F.linear(window.series.to(self.linear_path.dtype), self.linear_path)

    def _encode(self, window: Standardised, offset: Tensor | None) -> Tensor:
        return self._last_tokens(window, offset).mean(dim=1)

    def _last_tokens(self, window: Standardised, offset: Tensor | None) -> Tensor:
        """(batch, patches, variates, dim), after the blocks and the last norm."""
        tokens = self.dropout(self._embed(window, offset))
        for block in self.blocks:
            tokens = block(tokens)
        if window.extra is not None:
            tokens = tokens[:, :, : window.series.shape[1]]
        # bf16 keeps three digits, and clean data can be forecast to more. So only the blocks run under autocast.
        with without_autocast(tokens):
            return self.norm(tokens.to(self.norm.weight.dtype))

    def _sort(self, window: Standardised, offset: Tensor | None) -> tuple[Standardised, Sorted]:
        order = sort_variates(window.series, window.missing, offset)
        return Standardised(order.series, order.missing, window.mean, window.scale, window.extra), order

    def _embed(self, window: Standardised, offset: Tensor | None) -> Tensor:
        with without_autocast(window.series):
            tokens = self.tokens(window)
            if offset is not None:
                tokens = tokens + offset[:, None]
            return tokens if window.extra is None else torch.cat([tokens, self.tokens(window.extra)], dim=2)

    def extra_repr(self) -> str:
        return f"attention={self.attention_name}, {self.architecture}"


def _restore_columns(weights: Tensor, order: Sorted) -> Tensor:
    """A (batch, rows, tokens) map with the variates' columns back in the caller's order, before any extra ones."""
    variates = order.places.shape[1]
    restored = order.restore_map(weights[..., :variates])
    return restored if weights.shape[-1] == variates else torch.cat([restored, weights[..., variates:]], dim=-1)
