"""The shapes that a covariate's effect could have: a line, a line with bends, or one effect for each value."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from inverter.data.calendar import DAY
from inverter.data.windows import Windows
from inverter.forecast.effects import HOUR, UNBOUNDED, Feature, typical_size

MOST_LEVELS = 48
FEW_VALUES = 24  # a numeric column with no more distinct values may hold codes
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles
CELLS_TO_BEND = 150
SAMPLED_CELLS = 200_000
MANY_ZEROS = 0.01  # as a share of the cells


class Form(NamedTuple):
    """One shape for one covariate."""

    features: tuple[Feature, ...]
    size: float  # of a usual change in the features, so that one prior suits the weights of all forms
    limits: tuple[float, float] = (-UNBOUNDED, UNBOUNDED)  # the values that were seen, and as far again on each side

    def bounded(self) -> "Form":
        """Flat beyond the limits."""
        low, high = self.limits
        features = (each._replace(low=max(each.low, low), high=min(each.high, high)) for each in self.features)
        return self._replace(features=tuple(features))


class Values(NamedTuple):
    """A covariate's cells, (columns, rows), as in the data and in the unit of its features."""

    line: Feature
    raw: np.ndarray
    converted: np.ndarray
    step: float  # what a change of one in the data comes to


def possible_forms(windows: Windows, role: int, places: np.ndarray, rows: slice) -> list[list[Form]]:
    """For a role whose columns are at these places among the known ones: lists of rival forms, simplest first."""
    stride = max(len(places) * (rows.stop - rows.start) // SAMPLED_CELLS, 1)
    variates = windows.known.numpy()[places[::stride]]
    standard = windows.series[variates, rows].numpy()
    if not _moves(standard):
        return []
    mean, scale = windows.mean[variates, None], windows.scale[variates, None]
    raw = standard * scale + mean
    # The same value comes back a little different from each series' scale.
    digits = 6 - int(np.log10(scale.min()))
    raw = raw.round(digits)
    has_labels = windows.schema.holds_labels(windows.schema.known[places[0]])
    distinct, counts = np.unique(raw[~np.isnan(raw)], return_counts=True)
    is_discrete = has_labels or len(distinct) == 2 or (len(distinct) <= FEW_VALUES and np.median(counts) >= 2)

    if windows.schema.roles[role].is_table_wide:
        values = Values(Feature(role, "standard"), raw, standard, step=1 / scale.item())
    elif is_discrete:
        values = Values(Feature(role, "raw"), raw, raw, step=1.0)
    else:
        values = Values(Feature(role, "relative"), raw, raw / typical_size(mean, scale), step=1.0)
    if not is_discrete:
        return _continuous_forms(values)
    forms = [rivals] if (rivals := _discrete_forms(values, has_labels)) else []
    if len(distinct) == 2 and counts.min() > 1 and values.line.unit == "standard" and windows.clock is not None:
        forms += _by_hour(values, windows.clock[rows].numpy())
    return forms


def _discrete_forms(values: Values, has_labels: bool) -> list[Form]:
    observed = ~np.isnan(values.raw)
    distinct, first, counts = np.unique(values.raw[observed], return_index=True, return_counts=True)
    points = values.converted[observed][first]
    # The commonest value is the one of no effect, like any that is missing, is new or came only once.
    by_count = np.argsort(-counts, kind="stable")[1 : MOST_LEVELS + 1]
    others = points[by_count[counts[by_count] > 1]].tolist()
    levels = Form(tuple(_level(values.line, at, values.step / 4) for at in others), size=1.0)
    if has_labels:
        return [levels] if others else []
    straight = _straight(values.line, values.converted)
    if len(distinct) == 2:
        return [straight]
    # Codes count up in ones, and nothing lies between two of them. Other values, such as 0, 10 and 25, are amounts.
    are_codes = (distinct % 1 == 0).all() and np.median(np.diff(distinct)) < 1.5
    return [straight, levels if are_codes and others else _bent(straight, points[1:-1])]


def _by_hour(values: Values, clock: np.ndarray) -> list[list[Form]]:
    """An on/off covariate may reshape the day and leave its total alone, as a holiday does to the rush hours."""
    (level,) = _discrete_forms(values, has_labels=True)[0].features
    is_on = (values.converted[0] > level.low) & (values.converted[0] < level.high)
    hours = np.unique(clock[is_on] % DAY // HOUR).tolist()
    return [[Form(tuple(level._replace(hour=hour) for hour in hours), size=1.0)]] if len(hours) > 1 else []


def _continuous_forms(values: Values) -> list[list[Form]]:
    """A zero that is common may be a state of its own: a price of 0 is no bargain, but an item that isn't on sale."""
    line, converted, forms = values.line, values.converted, []
    is_zero = values.raw == 0
    if is_zero.mean() >= MANY_ZEROS and is_zero.sum() > 1 and np.nanmin(values.raw) == 0:
        zero = float(converted[is_zero][0])
        converted = np.where(is_zero, np.nan, converted)
        forms.append([Form((_level(line, zero, reach=1e-4 * (float(np.nanmedian(converted)) - zero)),), size=1.0)])
    if not _moves(converted):
        return forms

    observed = converted[~np.isnan(converted)]
    straight = _straight(line, converted)
    knots = np.unique(np.quantile(observed, KNOTS))
    knots = knots[(knots > observed.min()) & (knots < observed.max())]
    rivals = [straight, _bent(straight, knots)] if len(knots) and len(observed) >= CELLS_TO_BEND else [straight]
    # A series that was new in training has no size to speak of, so its relative values can be anything.
    return [*forms, [form.bounded() for form in rivals] if forms or line.unit == "relative" else rivals]


def _moves(values: np.ndarray) -> bool:
    return bool((np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)).any())


def _straight(line: Feature, values: np.ndarray) -> Form:
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    changes = values - np.nansum(values, axis=1, keepdims=True) / counts.clip(min=1)
    low, high = np.nanquantile(values, [0.005, 0.995]).tolist()
    if low == high:  # a rare event
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
    return Form((line,), float(np.nanstd(changes)), limits=(2 * low - high, 2 * high - low))


def _bent(straight: Form, knots: np.ndarray) -> Form:
    edges = [-UNBOUNDED, *knots.tolist(), UNBOUNDED]
    pieces = tuple(straight.features[0]._replace(low=low, high=high) for low, high in pairwise(edges))
    lowest, highest = straight.limits
    return straight._replace(features=pieces, limits=(min(lowest, edges[1]), max(highest, edges[-2])))


def _level(line: Feature, at: float, reach: float) -> Feature:
    return line._replace(low=at - reach, high=at + reach, is_level=True)
