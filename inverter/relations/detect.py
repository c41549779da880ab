"""A score, a flag and the variates to blame, for each row of a table."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from inverter.data import Table
from inverter.data.names import quoted
from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.forecast.columns import Matched
from inverter.forecast.named_model import NamedModel
from inverter.relations.blame import blame
from inverter.relations.detector import Detector
from inverter.relations.normal import Evidence, score
from inverter.relations.signals import read_signals

log = logging.getLogger("inverter")

FEWEST_ALARMS = 5


def detect(network: NamedModel, detector: Detector, data: Matched, false_alarm_rate: float) -> pd.DataFrame:
    threshold = detector.threshold(false_alarm_rate)
    if false_alarm_rate * detector.rows[0] < FEWEST_ALARMS:
        log.warning(
            f"The threshold rests on {detector.rows[0]} rows, too few to show a false-alarm rate of "
            f"{false_alarm_rate:g}, so it is extrapolated."
        )
    evidence = gather_evidence(network, detector, data).total
    name_of = dict(zip(data.windows.ids.tolist(), data.names, strict=True))
    names = [name_of.get(column + 1, "") for column in range(evidence.shape[1])]
    scores = score(evidence)
    columns = {"score": scores, "anomaly": scores > threshold, "blame": blame(evidence, names)}
    detections = pd.DataFrame(columns, index=data.table.index(0, len(scores))).iloc[input_rows(data.table)]
    detections.attrs = {"threshold": threshold, "false_alarm_rate": false_alarm_rate}
    return detections


def gather_evidence(network: NamedModel, detector: Detector, data: Matched) -> Evidence:
    """The terms of the score, for each row of the grid and each variate of the model, in the order of their names."""
    windows, rows = _seen_columns(data, detector), range(len(data.table.values))
    if len(rows) <= windows.lookback:
        raise InverterError(f"The first {windows.lookback} rows only fill the lookback, and the data has no more.")
    evidence = detector.normal.evidence(read_signals(network, windows, detector.constant, rows, rows), detector.judged)
    for term in evidence:
        term[: windows.lookback] = 0
    return evidence


def input_rows(table: Table) -> np.ndarray | slice:
    return slice(None) if table.source_rows is None else table.source_rows


def _seen_columns(data: Matched, detector: Detector) -> Windows:
    """An unseen column has no normal state, and as a token it would shift the others' errors and attention."""
    windows = data.windows
    judged = np.concatenate([[False], detector.judged])[windows.ids.numpy()]
    if not judged.any():
        raise InverterError(
            f"The model has learned what is normal for none of {quoted(data.table.names)}. "
            "Give the columns their names from training, or fit a model on them."
        )
    known = set(windows.known.tolist())
    if unjudged := [name for place, name in enumerate(data.names) if not judged[place] and place not in known]:
        log.warning(f"Left out of the anomaly score, having had no values in training: {quoted(unjudged)}.")
    seen = windows.ids > 0
    return replace(
        windows,
        series=windows.series[seen],
        ids=windows.ids[seen],
        is_target=windows.is_target[seen],
        known=seen.cumsum(dim=0)[windows.known] - 1,
    )
