"""Whom to blame for an alarm, and runs of alarms gathered into events."""

import csv
from collections import defaultdict

import numpy as np
import pandas as pd

from inverter.relations.anomalies.smoothing import RECENT

COLUMNS = ["start", "end", "flagged", "peak", "blame"]
MOST_BLAMED = 5
LEAST_SHARE = 0.2  # of the likeliest variate's evidence


def events(detections: pd.DataFrame) -> pd.DataFrame:
    """One row for each run of alarms, oldest first. A lull of up to 10 rows doesn't end a run.

    >>> detections = pd.DataFrame({"score": [1, 6, 9], "anomaly": [False, True, True], "blame": ["b", "a", "a;b"]})
    >>> events(detections).to_dict("records")
    [{'start': 1, 'end': 2, 'flagged': 2, 'peak': 9.0, 'blame': 'a;b'}]

    Args:
        detections: The result of `Forecaster.detect`, or a stretch of it.
    """
    steps = in_time_order(detections)
    flagged = np.flatnonzero(steps["anomaly"].eq(True).fillna(False))  # a saved result has empty cells
    after_lull = np.flatnonzero(np.diff(flagged) > RECENT + 1) + 1
    runs = [steps.iloc[positions] for positions in np.split(flagged, after_lull) if len(positions)]
    rows = [(run.index[0], run.index[-1], len(run), run["score"].max(), joint_blame(run)) for run in runs]
    found = pd.DataFrame(rows, columns=COLUMNS, index=pd.RangeIndex(1, len(rows) + 1, name="event"))
    return found.astype({"flagged": int, "peak": float})  # also when there are none


def in_time_order(detections: pd.DataFrame) -> pd.DataFrame:
    """The input may run backwards or repeat a time."""
    return detections[~detections.index.duplicated()].sort_index()


def blame(evidence: np.ndarray, names: list[str]) -> list[str]:
    """For each row of (rows, variates), a cell of names between semicolons, the likeliest first."""
    names = [_quoted(name) for name in names]
    order = np.argsort(-evidence, axis=1, kind="stable")[:, :MOST_BLAMED]
    ranked = np.take_along_axis(evidence, order, axis=1)
    counts = (ranked > LEAST_SHARE * ranked[:, :1]).sum(axis=1)
    return [
        ";".join(names[column] for column in row[:count]) for row, count in zip(order.tolist(), counts, strict=True)
    ]


def joint_blame(detections: pd.DataFrame) -> str:
    """The `blame` cell for several rows together: each row votes with its evidence, halved at each lower place."""
    votes: dict[str, float] = defaultdict(float)
    for score, cell in zip(detections["score"], detections["blame"].fillna(""), strict=True):
        for place, name in enumerate(blamed_names(cell)):
            votes[name] += score**2 / 2**place
    return blame(np.array([list(votes.values())]), list(votes))[0]


def blamed_names(cell: str) -> list[str]:
    """The names in a `blame` cell, the likeliest first.

    >>> blamed_names('load;"flow; north"')
    ['load', 'flow; north']

    Args:
        cell: From the result of `Forecaster.detect` or of `events`.
    """
    return next(csv.reader([cell], delimiter=";"))


def _quoted(name: str) -> str:
    if ";" in name or name.startswith('"'):
        return '"' + name.replace('"', '""') + '"'
    return name
