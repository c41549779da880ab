"""Checking the sizes that a model file states against the tensors that it holds, before anything is built from them.

The tensors are bounded by the file's length, and the stated sizes by nothing.
"""

import math

from inverter.forecast.intervals import LEVELS, TIMES
from inverter.model.architecture import MAX_STEPS
from inverter.relations.anomalies.calibration import RATES
from inverter.storage.keys import Contents

Shapes = dict[str, tuple[int, ...]]

MOST_HEADS = 1024  # unless the width is more; no tensor shows the heads, and a factory may allocate for each


def check_sizes(contents: Contents) -> None:
    """Raise a ValueError that names the first size which the tensors don't bear out."""
    metadata, tensors = contents
    architecture = metadata["architecture"]
    blocks = {key.split(".")[0] for key in contents.under("model.blocks.")}
    if architecture["depth"] != len(blocks):
        raise ValueError(f"it states a depth of {architecture['depth']}, and holds {len(blocks)} blocks")
    if architecture["heads"] > max(architecture["dim"], MOST_HEADS):
        raise ValueError(f"it states {architecture['heads']} heads at a width of {architecture['dim']}")
    if not isinstance(metadata["context"], int) or not architecture["lookback"] <= metadata["context"] <= MAX_STEPS:
        raise ValueError(f"it states a context of {metadata['context']} rows")
    if len(metadata["seasons"]) > 2 or not all(2 <= season < math.inf for season in metadata["seasons"]):
        raise ValueError(f"it states the seasons {metadata['seasons']}")
    longest_season = max([architecture["lookback"], *map(round, metadata["seasons"])])
    if not 1 <= metadata["baselines"]["seasonal_period"] <= longest_season:
        raise ValueError("its season fits neither its lookback nor its table's seasons")
    ids = range(1, len(metadata["schema"]["columns"]) + 1)
    for link in metadata["prior"]["links"] if metadata["prior"] else ():
        if link["follower"] not in ids or link["leader"] not in ids or link["lag"] not in range(1, metadata["context"]):
            raise ValueError("it states a leader that fits neither its columns nor its context")

    for key, shape in (_model_shapes(contents) | _table_shapes(contents) | _detector_shapes(contents)).items():
        if tuple(tensors[key].shape) != shape:
            raise ValueError(f"{key} has the shape {tuple(tensors[key].shape)}, and the stated sizes give {shape}")
    if not (tensors["schema.scale"] > 0).all():
        raise ValueError("a column's scale is not above zero")


def _model_shapes(contents: Contents) -> Shapes:
    """The matrices that grow with each size."""
    architecture, attention = contents.metadata["architecture"], contents.metadata["attention"]
    dim, length = architecture["dim"], architecture["patch"] or architecture["lookback"]
    patches = -(-architecture["lookback"] // length)
    shapes: Shapes = {
        "model.tokens.values.weight": (dim, length),
        "model.head.weight": (architecture["horizon"], patches * dim),
    }
    for block in range(architecture["depth"]):
        if attention["built_in"] or not architecture["feedforward"]:
            shapes[f"model.blocks.{block}.feedforward.layer.0.weight"] = (architecture["ff_dim"], dim)
        if attention["built_in"] and attention["name"] != "none":
            shapes[f"model.blocks.{block}.across_variates.layer.to_out.weight"] = (dim, dim)
    return shapes


def _table_shapes(contents: Contents) -> Shapes:
    metadata = contents.metadata
    lookback, horizon, dim = (metadata["architecture"][size] for size in ("lookback", "horizon", "dim"))
    columns, known = len(metadata["schema"]["columns"]), len(metadata["schema"]["known"])
    features, dates = len(metadata["effects"]["features"]), len(metadata["effects"]["dates"])
    slots = metadata["calendar"]["slots"] if metadata["calendar"] else 0
    shapes: Shapes = {
        "schema.mean": (columns,),
        "schema.scale": (columns,),
        "schema.never_negative": (columns + 1,),
        "columns.identities": (columns + 1, dim),
        "columns.cycles": (columns + 1, slots),
        "columns.has_cycle": (columns + 1,),
        "columns.cycle_path": (horizon, lookback if slots else 0),
        "effects.weights": (columns + 1, features),
        "effects.bias": (columns + 1,),
        "effects.date_weights": (columns + 1, dates),
        "effects.days_off": (columns + 1, dates),
        "effects.weekday_gaps": (columns + 1, 7),
        "effects.is_proportional": (columns + 1, 2),
        "columns.covariate_embedding": (dim, lookback + horizon if known else 0),
        "baselines.ridge": (horizon, lookback),
    }
    if contents.under("intervals."):
        shapes |= {"intervals.growth": (horizon,), "intervals.widths": (columns + 1, len(LEVELS))}
        slots = contents.tensors["intervals.by_time"].shape[-1]
        shapes["intervals.by_time"] = (columns + 1, slots if slots in TIMES else 1)
    return shapes


def _detector_shapes(contents: Contents) -> Shapes:
    if not contents.metadata["detector"]:
        return {}
    columns = min(len(contents.tensors["detector.judged"]), len(contents.metadata["schema"]["columns"]))
    shapes = {f"detector.{key}": (columns, *tensor.shape[1:]) for key, tensor in contents.under("detector.").items()}
    return shapes | {"detector.thresholds": (len(RATES),)}
