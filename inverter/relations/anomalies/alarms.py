"""A score, a flag and the variates to blame, for each row of a table."""

import logging

import numpy as np
import pandas as pd

from inverter.data import Table
from inverter.data.names import quoted
from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.forecast.column_model import ColumnModel
from inverter.relations.anomalies.calibration import FEWEST_SCORES, Detector
from inverter.relations.anomalies.events import blame
from inverter.relations.anomalies.evidence import Evidence, anomaly_score
from inverter.relations.anomalies.signals import read_signals

log = logging.getLogger("inverter")

FEWEST_ALARMS = 5  # among the rows that a threshold rests on, for it to be measured and not extrapolated


def find_alarms(
    network: ColumnModel, detector: Detector | None, windows: Windows, false_alarm_rate: float
) -> pd.DataFrame:
    """What `Forecaster.detect` returns."""
    if detector is None:
        raise InverterError(
            f"This model has no alarm threshold: that takes a validation part, and {FEWEST_SCORES} rows with values "
            "past the first lookback in it and the end of the training part. Fit it on more rows, with that part."
        )
    threshold = detector.threshold(false_alarm_rate)
    if false_alarm_rate * detector.rows < FEWEST_ALARMS:
        log.warning(
            f"The threshold rests on {detector.rows} rows, too few to show a false-alarm rate of "
            f"{false_alarm_rate:g}, so it is extrapolated."
        )
    evidence = gather_evidence(network, detector, windows).total
    scores = anomaly_score(evidence)
    name_of = dict(zip(windows.ids.tolist(), windows.names, strict=True))
    names = [name_of.get(id, "") for id in range(1, len(detector.judged) + 1)]

    columns = {"score": scores, "anomaly": scores > threshold, "blame": blame(evidence, names)}
    detections = pd.DataFrame(columns, index=windows.table.index(0, windows.rows)).iloc[input_rows(windows.table)]
    detections.attrs = {"threshold": threshold, "false_alarm_rate": false_alarm_rate}
    return detections


def gather_evidence(network: ColumnModel, detector: Detector, windows: Windows) -> Evidence:
    """The terms of the score, for each row of the table and each column of the detector."""
    _report_unjudged(detector, windows)
    windows = windows.with_outliers().shortened()
    if windows.rows <= windows.lookback:
        raise InverterError(f"The first {windows.lookback} rows only fill the lookback, and the data has no more.")
    # An unseen column has no normal state, and as a token it would shift the others' errors and attention.
    rows = range(windows.rows)
    signals = read_signals(network, windows.without_unseen(), detector.constant, rows, forecast=rows)
    evidence = detector.normal.evidence(signals, detector.judged)
    for term in evidence:
        term[: windows.lookback] = 0
    return evidence


def input_rows(table: Table) -> np.ndarray | slice:
    """For each row of the input, in its own order, that row of the table."""
    return slice(None) if table.source_rows is None else table.source_rows


def _report_unjudged(detector: Detector, windows: Windows) -> None:
    ids, judged = windows.ids.tolist(), detector.judged_ids
    if judged.isdisjoint(ids):
        raise InverterError(
            f"The model has learned what is normal for none of {quoted(windows.table.names)}. "
            "Give the columns their names from training, or fit a model on them."
        )
    expected = judged | set(windows.ids[windows.known].tolist())
    if unjudged := [name for name, id in zip(windows.names, ids, strict=True) if id not in expected]:
        log.warning(f"Left out of the anomaly score, having had no values when it was calibrated: {quoted(unjudged)}.")
