"""The keys of a model file that hold the effects of covariates and dates. See keys.py."""

from typing import Any

from torch import Tensor

from inverter.data.dates import DatePattern
from inverter.data.schema import Schema
from inverter.forecast.effects import UNITS, Effects, Feature

# The key of each tensor, and its name in Effects.
EFFECT_TENSORS = {
    "effects.weights": "weights",
    "effects.bias": "bias",
    "effects.date_weights": "date_weights",
    "effects.days_off": "days_off",
    "effects.weekday_gaps": "weekday_gaps",
    "effects.is_proportional": "is_proportional",
}


def write_effects(effects: Effects) -> dict[str, Any]:
    features = [
        {"role": each.role, "unit": each.unit, "low": each.low, "high": each.high, "is_level": each.is_level}
        for each in effects.features
    ]
    return {"features": features, "dates": [{"rule": each.rule, "key": each.key} for each in effects.patterns]}


def read_effects(saved: dict[str, Any], tensors: dict[str, Tensor], schema: Schema) -> Effects:
    features = tuple(
        Feature(each["role"], each["unit"], float(each["low"]), float(each["high"]), bool(each["is_level"]))
        for each in saved["features"]
    )
    if any(feature.unit not in UNITS for feature in features):
        raise ValueError("it states a covariate in a unit that there is not")
    patterns = tuple(DatePattern(rule=each["rule"], key=int(each["key"])) for each in saved["dates"])
    return Effects(schema, features, patterns).learn({name: tensors[key] for key, name in EFFECT_TENSORS.items()})
