"""Bringing the contents of a released file up to the present format, one version at a time.

A migration works on keys and tensors alone, so that no change elsewhere in the code can reach it.
"""

from collections.abc import Callable

import torch

from inverter.storage.keys import Contents, Json, Tensors

FORMAT_VERSION = 2
_UNSET = ("outliers", "id", "drop", "time_format", "timezone", "time_across", "step", "aggregate", "unit")
_READING_OF_FORMAT_1 = dict.fromkeys(_UNSET) | {"gaps": "missing"}


def migrate(contents: Contents) -> Contents:
    for version in range(contents.metadata["format_version"], FORMAT_VERSION):
        contents = MIGRATIONS[version](contents)
    return contents


def _from_format_1(old: Contents) -> Contents:
    """Format 1 holds neither the settings nor the scores, and only release 0.1.0 wrote it."""
    columns, span, calendar = old.metadata["columns"], old.metadata["span"], old.metadata["calendar"]
    metadata = {
        "release": "0.1.0",
        "attention": old.metadata["attention"] | {"call": False, "seeds": []},
        "architecture": old.metadata["architecture"] | {"order": "content"} | _structure_of_format_1(old),
        "schema": {
            "columns": columns["names"],
            "targets": columns["targets"],
            "known": columns["known"],
            "step": span["step"],
            "spacing": span["spacing"],
            "zone": span["zone"],
            "series": {},
            "labels": {},
            "dropped": [],
            "closed": [],
        },
        "effects": _effects_of_format_1(len(columns["known"])),
        "calendar": calendar and dict(zip(("name", "seconds", "slots"), calendar, strict=True)),
        "seasons": [],
        "prior": None,
        "context": old.metadata["architecture"]["lookback"],
        "span": _span_of_format_1(span) | {"chosen": False, "fingerprint": None},
        "reading": old.metadata["reading"] | _READING_OF_FORMAT_1,
        "training": None,
        "history": [{"mse": mse, "windows": windows} for mse, windows in old.metadata["history"]],
        "baselines": {"seasonal_period": old.metadata["seasonal_period"]},
        "intervals": {"windows": span["split"][1] - old.metadata["architecture"]["horizon"] + 1},
        "detector": {"rows": int(old.tensors["detector.rows"][0])} if old.under("detector.") else None,
        "scores": None,
    }
    return Contents(metadata, _tensors_of_format_1(old))


def _structure_of_format_1(old: Contents) -> Json:
    """A layer was taken to have of its own whatever the block has no tensors for."""
    is_foreign = not old.metadata["attention"]["built_in"]
    block = old.under("network.model.blocks.0.")
    return {
        "residual": is_foreign and "across_variates.norm.weight" not in block,
        "feedforward": is_foreign and "feedforward.norm.weight" not in block,
    }


def _effects_of_format_1(known: int) -> Json:
    """Each covariate had a linear effect on every column."""
    linear = {"unit": "standard", "low": -1e30, "high": 1e30, "is_level": False, "hour": -1}
    return {"features": [{"role": role} | linear for role in range(known)], "dates": []}


def _span_of_format_1(span: Json) -> Json:
    train, validation, test = span["split"]
    times = None
    if span["first"] is not None:
        # The last training time was not saved. Rows are evenly spaced, so it lies at its share of the way.
        last_trained = span["first"] + (span["last"] - span["first"]) * (train - 1) // (train + validation - 1)
        times = {"first": span["first"], "last_trained": last_trained, "last_validated": span["last"]}
    return {"rows": span["rows"], "train": train, "validation": validation, "test": test, "times": times}


def _tensors_of_format_1(old: Contents) -> Tensors:
    """Format 1 keeps what it learned for each column in the order of the names, and format 2 in the table's."""
    names = old.metadata["columns"]["names"]
    rank = {name: place for place, name in enumerate(sorted(names))}
    columns = [rank[name] for name in names]
    ids = [0, *(place + 1 for place in columns)]

    tensors = {f"model.{key}": tensor for key, tensor in old.under("network.model.").items()}
    tensors |= {
        "schema.mean": old.tensors["columns.mean"],
        "schema.scale": old.tensors["columns.scale"],
        "schema.never_negative": torch.zeros(len(ids), dtype=torch.bool),  # not known, so nothing is floored
        "columns.identities": old.tensors["network.identities"][ids],
        "columns.cycles": old.tensors["network.cycles"][ids],
        "columns.has_cycle": old.tensors["network.has_cycle"][ids],
        "effects.weights": old.tensors["network.effects"][ids],
        "effects.bias": torch.zeros(len(ids)),
        "effects.date_weights": torch.zeros(len(ids), 0),
        "effects.days_off": torch.zeros(len(ids), 0),
        "effects.weekday_gaps": torch.zeros(len(ids), 7),
        "effects.is_proportional": torch.zeros(len(ids), 2, dtype=torch.bool),
        "columns.cycle_path": old.tensors["network.cycle_path"],
        "columns.covariate_embedding": old.tensors["network.plan"],
        "baselines.ridge": old.tensors["baselines.weight"],
        "intervals.growth": old.tensors["intervals.growth"],
        "intervals.widths": old.tensors["intervals.quantiles"][ids],
        "intervals.by_time": torch.ones(len(ids), 1),
        "replay.input": old.tensors["replay.input"],
        "replay.output": old.tensors["replay.output"],
    }
    for key, tensor in old.under("detector.").items():
        if key == "thresholds":
            tensors["detector.thresholds"] = tensor
        elif key != "rows":
            new_key = key.removeprefix("normal.").replace("gaussian.", "")
            tensors[f"detector.{new_key}"] = tensor[columns].double() if tensor.is_floating_point() else tensor[columns]
    return tensors


MIGRATIONS: dict[int, Callable[[Contents], Contents]] = {1: _from_format_1}
