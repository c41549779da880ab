"""Flagged rows, gathered into events."""

from collections import defaultdict

import numpy as np
import pandas as pd

from inverter.relations.blame import blame, blamed_names
from inverter.relations.smoothing import RECENT

COLUMNS = ["start", "end", "flagged", "peak", "blame"]


def events(detections: pd.DataFrame) -> pd.DataFrame:
    """One row for each run of alarms in the result of `detect`, oldest first. A short lull doesn't end a run."""
    steps = in_time_order(detections)
    flagged = np.flatnonzero(steps["anomaly"])
    runs = np.split(flagged, np.flatnonzero(np.diff(flagged) > RECENT + 1) + 1) if len(flagged) else []
    rows = [
        (run.index[0], run.index[-1], len(run), run["score"].max(), joint_blame(run))
        for run in (steps.iloc[positions] for positions in runs)
    ]
    found = pd.DataFrame(rows, columns=COLUMNS, index=pd.RangeIndex(1, len(rows) + 1, name="event"))
    return found.astype({"flagged": int, "peak": float})  # also when there are none


def joint_blame(detections: pd.DataFrame) -> str:
    """The `blame` cell for several rows together: each row votes with its evidence, halved at each lower place."""
    votes: dict[str, float] = defaultdict(float)
    for score, cell in zip(detections["score"], detections["blame"].fillna(""), strict=True):
        for place, name in enumerate(blamed_names(cell)):
            votes[name] += score**2 / 2**place
    return blame(np.array([list(votes.values())]), list(votes))[0]


def in_time_order(detections: pd.DataFrame) -> pd.DataFrame:
    """The input may run backwards or repeat a time."""
    return detections[~detections.index.duplicated()].sort_index()
