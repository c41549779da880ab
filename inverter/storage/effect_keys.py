"""The keys of a model file that hold the effects of covariates, dates and leaders. See keys.py."""

from typing import Any

from torch import Tensor

from inverter.data.dates import DatePattern
from inverter.data.schema import Schema
from inverter.forecast.effects import UNITS, Effects, Feature
from inverter.forecast.leaders import Link
from inverter.forecast.start import Starter

# The key of each tensor, and its name in Effects.
EFFECT_TENSORS = {
    "effects.weights": "weights",
    "effects.bias": "bias",
    "effects.date_weights": "date_weights",
    "effects.days_off": "days_off",
    "effects.weekday_gaps": "weekday_gaps",
    "effects.is_proportional": "is_proportional",
}
LINK = ("follower", "leader", "lag", "weight")


def write_effects(effects: Effects) -> dict[str, Any]:
    features = [
        {"role": role, "unit": unit, "low": low, "high": high, "is_level": is_level, "hour": hour}
        for role, unit, low, high, is_level, hour in effects.features
    ]
    return {"features": features, "dates": [{"rule": each.rule, "key": each.key} for each in effects.patterns]}


def read_effects(saved: dict[str, Any], tensors: dict[str, Tensor], schema: Schema) -> Effects:
    features = tuple(map(_read_feature, saved["features"]))
    if any(feature.unit not in UNITS for feature in features):
        raise ValueError("it states a covariate in a unit that there is not")
    patterns = tuple(DatePattern(rule=each["rule"], key=int(each["key"])) for each in saved["dates"])
    return Effects(schema, features, patterns).learn({name: tensors[key] for key, name in EFFECT_TENSORS.items()})


def write_start(starter: Starter) -> dict[str, Any]:
    links = [{key: getattr(link, key) for key in LINK} for link in starter.leaders.links]
    return {"links": links, "drifting": starter.drifting}


def read_start(saved: dict[str, Any]) -> tuple[tuple[Link, ...], tuple[int, ...]]:
    """The links, and the ids of the columns whose effects drift."""
    return tuple(Link(*(link[key] for key in LINK)) for link in saved["links"]), tuple(saved["drifting"])


def _read_feature(saved: dict[str, Any]) -> Feature:
    low, high = float(saved["low"]), float(saved["high"])
    return Feature(saved["role"], saved["unit"], low, high, bool(saved["is_level"]), int(saved["hour"]))
