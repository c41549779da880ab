"""A score, a flag and the variates to blame, for each row of a table."""

import numpy as np
import pandas as pd

from inverter.data import Table
from inverter.data.names import quoted
from inverter.data.schema import UNSEEN
from inverter.data.windows import Windows
from inverter.errors import InverterError, log
from inverter.forecast.column_model import ColumnModel
from inverter.relations.anomalies.calibration import FEWEST_SCORES, Detector
from inverter.relations.anomalies.events import blame
from inverter.relations.anomalies.evidence import Evidence, anomaly_score
from inverter.relations.anomalies.signals import LARGEST, read_signals
from inverter.relations.anomalies.smoothing import BLOCK, FEWEST_BLOCKS

FEWEST_ALARMS = 5  # among the rows that a threshold rests on, for it to be measured and not extrapolated
EARLY_WEIGHT = 0.5  # in the first lookback, the medians rest on few rows, and no threshold was measured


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
    wild = _wild_evidence(detector, windows)
    evidence = gather_evidence(network, detector, windows).total + wild
    scores = np.where(wild.any(axis=1) | _judged_rows(detector, windows), anomaly_score(evidence), np.nan)
    name_of = dict(zip(windows.ids.tolist(), windows.names, strict=True))
    names = [name_of.get(id, "") for id in range(1, len(detector.judged) + 1)]

    # An input row in closed hours, or in the hour that the clocks repeat, has no row here, and takes the last of these.
    scores, blames = np.append(scores, np.nan), np.append(np.array(blame(evidence, names), dtype=object), "")
    rows, as_read = input_rows(windows.table), windows.table.as_read
    columns = {"score": scores[rows], "anomaly": scores[rows] > threshold, "blame": blames[rows].tolist()}
    detections = pd.DataFrame(columns, index=as_read.index(0, len(as_read.values))[input_rows(as_read)])
    detections.attrs = {"threshold": threshold, "false_alarm_rate": false_alarm_rate}
    if unjudged := detections["score"].isna().sum():
        log.warning(
            f"Not judged, and so without a score: {unjudged:,} of {len(detections):,} rows. A row needs a value, and "
            f"{_warm_up(windows)} rows before it."
        )
    return detections


def gather_evidence(network: ColumnModel, detector: Detector, windows: Windows) -> Evidence:
    """The terms of the score, for each row of the table and each column of the detector."""
    _report_unjudged(detector, windows)
    # An unseen column has no normal state, and as a token it would shift the others' errors and attention.
    windows, rows = windows.shortened().without_unseen(), range(windows.rows)
    signals = read_signals(network, windows, detector.constant, rows, forecast=rows)
    evidence = detector.normal.evidence(signals, detector.judged)
    early = slice(windows.lookback)
    evidence.error[early] = detector.normal.without_forecasts(signals.values[early], detector.judged)
    evidence.relation[early] *= EARLY_WEIGHT
    for term in evidence:
        term[: _warm_up(windows)] = 0
    return evidence


def _judged_rows(detector: Detector, windows: Windows) -> np.ndarray:
    observed, rows = ~np.isnan(_by_column(detector, windows)), np.arange(windows.rows)
    has_values = observed[:, detector.judged].any(axis=1)
    # Known covariates that run on past the last value are a plan, in which nothing can have gone wrong yet.
    is_plan = observed.any(axis=1) & (rows > rows[has_values].max(initial=-1)) & has_values.any()
    return (has_values | is_plan) & (rows >= _warm_up(windows))


def _warm_up(windows: Windows) -> int:
    """How many rows at the start have too few before them for the medians that the terms are measured from."""
    return min(windows.model_lookback, BLOCK * FEWEST_BLOCKS)


def _wild_evidence(detector: Detector, windows: Windows) -> np.ndarray:
    """The model takes a wild reading as a gap, which spares the rows after it. Its own row scores its size."""
    evidence = np.zeros((windows.rows, len(detector.judged)))
    if windows.table.with_outliers is not None:
        as_read, used = (_by_column(detector, each) for each in (windows.with_outliers(), windows))
        is_wild = np.isnan(used) & ~np.isnan(as_read)
        # A code may lie close to the real values, and is to be flagged at every rate.
        evidence[is_wild] = np.abs(as_read[is_wild]).clip(2 * detector.thresholds.max(), LARGEST) ** 2
    return evidence


def _by_column(detector: Detector, windows: Windows) -> np.ndarray:
    """The standardised values, as (rows, the detector's columns)."""
    values = np.full((windows.rows, len(detector.judged)), np.nan)
    ids = windows.ids.numpy()
    watched = (ids != UNSEEN) & (ids <= len(detector.judged))
    values[:, ids[watched] - 1] = windows.series.numpy()[watched, : windows.rows].T
    return values


def input_rows(table: Table) -> np.ndarray:
    """For each row of the input, in its own order, that row of the table, or -1."""
    return np.arange(len(table.values)) if table.source_rows is None else table.source_rows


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
