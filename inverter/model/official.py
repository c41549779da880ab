"""Our network, run as the official iTransformer runs it: with an epsilon in the scale, and with calendar tokens."""

import string
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from inverter.errors import InverterError
from inverter.model.inputs import check_extra, check_window
from inverter.model.network import InvertedModel
from inverter.model.standardise import fill_gaps
from inverter_variants.precision import widen

EPSILON = 1e-5  # added to each window's variance

# How far along its cycle each time of a DatetimeIndex is, from 0 to 1.
PHASES: dict[str, Callable[[Any], Any]] = {
    "second": lambda times: times.second / 59,
    "minute": lambda times: times.minute / 59,
    "hour": lambda times: times.hour / 23,
    "weekday": lambda times: times.day_of_week / 6,
    "day of month": lambda times: (times.day - 1) / 30,
    "day of year": lambda times: (times.day_of_year - 1) / 365,
    "week": lambda times: (times.isocalendar().week.astype(float) - 1) / 52,
    "month": lambda times: (times.month - 1) / 11,
}
DAILY = ("weekday", "day of month", "day of year")
# The calendar series that each unit of --freq gives.
CALENDARS = {
    "s": ("second", "minute", "hour", *DAILY),
    "t": ("minute", "hour", *DAILY),
    "min": ("minute", "hour", *DAILY),
    "h": ("hour", *DAILY),
    "d": DAILY,
    "b": DAILY,
    "w": ("day of month", "week"),
    "m": ("month",),
    "q": ("month",),
}


def calendar_of(freq: str | None) -> tuple[str, ...]:
    """The names of the calendar series that a run with this --freq appends. Only the unit counts: 3h is as h."""
    if freq is None:
        return ()
    unit = str(freq).lstrip(string.digits).lower()
    if unit not in CALENDARS:
        raise InverterError(
            f"freq must be the run's --freq, in one of the units {', '.join(CALENDARS)}, or None for a run without "
            f"calendar tokens. Got {freq!r}."
        )
    return CALENDARS[unit]


class OfficialModel(nn.Module):
    """What `load_official` returns: (batch, lookback, variates) -> (batch, horizon, variates).

    It is no InvertedModel, so that `fit` refuses it. A Forecaster would drop the calendar tokens, and a model file
    holds neither the epsilon nor the activation.

    Attributes:
        architecture: The sizes that were read from the weights.
    """

    def __init__(self, network: InvertedModel, use_norm: bool, freq: str | None) -> None:
        super().__init__()
        self._network = network
        self._calendar = calendar_of(freq)
        self.architecture, self.map_kind = network.architecture, network.map_kind
        self.use_norm, self.freq = use_norm, freq

    def forward(self, x: Tensor, *, extra: Tensor | None = None) -> Tensor:
        """The official model's forecast. Gaps, which would make that NaN, are filled.

        Args:
            x: (batch, lookback, variates), scaled as the run scaled its data.
            extra: (batch, lookback, series) from `calendar`. Needed unless the run had no calendar tokens.
        """
        standardised, mean, scale = self._prepare(x, extra)
        return (self._network(standardised, extra=extra) * scale + mean).to(x.dtype)

    def encode(self, x: Tensor, *, extra: Tensor | None = None) -> Tensor:
        """The variates' tokens after the last norm, (batch, variates, dim).

        Args:
            x: As for a forecast.
            extra: As for a forecast.
        """
        standardised, _, _ = self._prepare(x, extra)
        return self._network.encode(standardised, extra=extra)

    def attention_maps(self, x: Tensor, *, extra: Tensor | None = None) -> Tensor:
        """(batch, depth, variates, variates + series), averaged over heads.

        Args:
            x: As for a forecast.
            extra: As for a forecast.
        """
        standardised, _, _ = self._prepare(x, extra)
        return self._network.attention_maps(standardised, extra=extra)

    def calendar(self, times: Any) -> Tensor:
        """The run's calendar series, (steps, series), from -0.5 to 0.5, on the model's device.

        Args:
            times: The time of each step, as a pandas index or column, an array or a list of datetimes. Times with a
                zone count by their wall clock.
        """
        import pandas as pd  # which the model itself doesn't need

        index = pd.Index(times)
        if not isinstance(index, pd.DatetimeIndex):
            raise InverterError(f"Expected dates and times, got {index.dtype}. Convert them with pandas.to_datetime.")
        series = torch.empty(len(index), len(self._calendar), dtype=torch.float64)
        for column, name in enumerate(self._calendar):
            series[:, column] = torch.tensor(PHASES[name](index).to_numpy()) - 0.5
        return series.to(widen(self._network.norm.weight))

    def _prepare(self, x: Tensor, extra: Tensor | None) -> tuple[Tensor, Tensor | int, Tensor | int]:
        """The checked window, standardised and with its gaps still open, and its mean and scale."""
        check_window(x, self.architecture.lookback)
        self._require_calendar(x, extra)
        if not self.use_norm:
            return x, 0, 1
        observed = x.isfinite()
        filled = torch.where(observed, widen(x), fill_gaps(x).mT)
        # In the official order of steps, since the scale of a flat series magnifies the mean's rounding 300 times.
        mean = filled.mean(dim=1, keepdim=True)
        centred = filled - mean
        scale = (centred.var(dim=1, keepdim=True, correction=0) + EPSILON).sqrt()
        return torch.where(observed, centred / scale, torch.nan), mean, scale

    def _require_calendar(self, x: Tensor, extra: Tensor | None) -> None:
        """The weights take any number of tokens, and give another forecast for each."""
        if extra is not None:
            check_extra(extra, x)
        given = 0 if extra is None else extra.shape[2]
        if given != len(self._calendar):
            raise InverterError(
                f"A run with freq={self.freq!r} has {len(self._calendar)} calendar series, and extra holds {given}. "
                "Pass each window's rows of model.calendar(times) as extra, or give load_official the run's own freq: "
                "None for one without calendar tokens, as on PEMS and Solar."
            )

    def extra_repr(self) -> str:
        return f"use_norm={self.use_norm}, freq={self.freq!r}"
