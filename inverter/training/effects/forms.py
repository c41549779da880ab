"""The shapes that a covariate's effect could have: a line, a line with bends, or one effect for each value."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from inverter.data.windows import Windows
from inverter.forecast.effects import UNBOUNDED, Feature, Unit

MOST_LEVELS = 48
FEW_VALUES = 24  # a numeric column with no more distinct values may hold codes
KNOTS = (0.1, 0.35, 0.65, 0.9)
CELLS_TO_BEND = 150
SAMPLED_CELLS = 200_000


class Form(NamedTuple):
    """One shape for one covariate."""

    features: tuple[Feature, ...]
    size: float  # of a usual change in the features, so that one prior suits the weights of all forms
    limits: tuple[float, float] = (-UNBOUNDED, UNBOUNDED)  # the values that were seen, and as far again on each side

    def bounded(self) -> tuple[Feature, ...]:
        """The features for a proportional effect, which would explode far beyond the values that were seen."""
        low, high = self.limits
        return tuple(each._replace(low=max(each.low, low), high=min(each.high, high)) for each in self.features)


def possible_forms(windows: Windows, role: int, places: np.ndarray, rows: int) -> list[Form]:
    """The forms for a role whose columns are at these places among the known ones, simplest first."""
    variates = windows.known.numpy()[places][:: max(len(places) * rows // SAMPLED_CELLS, 1)]
    standard = windows.series[variates, :rows].numpy()
    mean, scale = windows.mean[variates, None], windows.scale[variates, None]
    observed = ~np.isnan(standard)
    raw = standard * scale + mean
    if not (np.fmax.reduce(standard, axis=1) > np.fmin.reduce(standard, axis=1)).any():
        return []

    # Rounded, since the same value comes back a little different from each series' scale.
    _, first, counts = np.unique(np.round(raw[observed] / scale.max(), 6), return_index=True, return_counts=True)
    distinct = raw[observed][first]
    schema = windows.schema
    unit: Unit
    if schema.roles[role].is_table_wide:
        unit, values, step = "standard", standard, 1 / scale.item()
    elif len(distinct) <= FEW_VALUES or schema.roles[role].name in schema.labels:
        unit, values, step = "raw", raw, 1.0
    else:
        unit, values, step = "relative", raw / np.hypot(mean, scale), 1.0

    line = Feature(role, unit)
    if schema.holds_labels(schema.known[places[0]]):
        return [_levels(line, values[observed][first], counts, step)]
    centred = values - np.nansum(values, axis=1, keepdims=True) / observed.sum(axis=1, keepdims=True).clip(min=1)
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    straight = Form((line,), float(np.nanstd(centred)), limits=(2 * low - high, 2 * high - low))
    if len(distinct) == 2:
        return [straight]
    if len(distinct) > FEW_VALUES or np.median(counts) < 2:
        knots = np.unique(np.quantile(values[observed], KNOTS))
        knots = knots[(knots > low) & (knots < high)]
        return [straight, _bent(straight, knots)] if len(knots) and observed.sum() >= CELLS_TO_BEND else [straight]
    # Codes count up in ones, and nothing lies between two of them. Other values, such as 0, 10 and 25, are amounts.
    are_codes = np.allclose(distinct, distinct.round(), rtol=0, atol=1e-6) and np.median(np.diff(distinct)) < 1.5
    points = values[observed][first]
    return [straight, _levels(line, points, counts, step) if are_codes else _bent(straight, points[1:-1])]


def _bent(straight: Form, knots: np.ndarray) -> Form:
    edges = [-UNBOUNDED, *knots.tolist(), UNBOUNDED]
    pieces = tuple(straight.features[0]._replace(low=low, high=high) for low, high in pairwise(edges))
    return straight._replace(features=pieces)


def _levels(line: Feature, points: np.ndarray, counts: np.ndarray, step: float) -> Form:
    """The commonest value is the one of no effect, like any that is missing or new."""
    others = points[np.argsort(-counts, kind="stable")[1 : MOST_LEVELS + 1]].tolist()
    return Form(tuple(line._replace(low=at - step / 4, high=at + step / 4, is_level=True) for at in others), size=1.0)
