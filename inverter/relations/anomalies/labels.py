"""Reading anomaly labels, and scoring detections against them point by point."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from inverter.data import Reading, Table, read_table
from inverter.data.names import match_names, quoted
from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.files import PathLike
from inverter.relations.anomalies.alarms import input_rows
from inverter.relations.anomalies.smoothing import observed_mean, recent_mean


def take_labels(table: Table, labels: PathLike | ArrayLike) -> tuple[Table, np.ndarray]:
    """The table without its label column, and 0, 1 or NaN for each input row.

    >>> table, truth = take_labels(read_table(pd.DataFrame({"load": [5, 9, 6], "fault": [0, 1, 0]})), "fault")
    >>> table.names, truth.tolist()
    (('load',), [0.0, 1.0, 0.0])

    Args:
        table: The data, from `Forecaster.read`.
        labels: The name of a column, a file with one label a row, or an array. 1 marks an anomaly.
    """
    rows = input_rows(table)
    column = match_names([labels], table.names)[0] if isinstance(labels, str) else None
    if column is not None:
        if len(table.names) == 1:
            raise InverterError(f"The labels {labels!r} are the data's only column, so there is nothing to score.")
        return _without(table, column), _checked((table.with_outliers or table).values[rows, column], len(rows))
    if isinstance(labels, str | os.PathLike):
        if not Path(labels).exists():
            raise InverterError(f"The labels {str(labels)!r} are neither a file nor among {quoted(table.names, 20)}.")
        labels = _from_file(labels, table, rows)
    return table, _checked(labels, len(rows))


def _without(table: Table, column: int) -> Table:
    names = table.names[:column] + table.names[column + 1 :]
    as_read = table.with_outliers and _without(table.with_outliers, column)
    return replace(table, values=np.delete(table.values, column, axis=1), names=names, with_outliers=as_read)


def _from_file(path: PathLike, table: Table, rows: np.ndarray) -> np.ndarray:
    """By time if both have times, and otherwise row by row."""
    labels = read_table(path, Reading(time="none" if table.times is None else None))
    if labels.times is None or table.times is None:
        return labels.values
    if (labels.times.tz is None) != (table.times.tz is None) or not labels.times.isin(table.times).any():
        raise InverterError(f"The times in {path} are not the data's. Give the same times, or one label a row.")
    return pd.DataFrame(labels.values, labels.times).reindex(table.times[rows]).to_numpy()


def compare_with_labels(detections: pd.DataFrame, data: Windows, labels: ArrayLike) -> pd.DataFrame:
    """ROC-AUC and average precision of `detect`'s score and of a smoothed z-score, with no point adjustment.

    >>> is_faulty = np.arange(len(data)) >= 590
    >>> broken = forecaster.match(data.assign(a1=data["a1"] + 9 * is_faulty))
    >>> figures = compare_with_labels(forecaster.detect(broken), broken, is_faulty)
    >>> list(figures.index), list(figures.columns)
    (['inverter', 'z-score'], ['roc_auc', 'average_precision'])

    Args:
        detections: The result of `Forecaster.detect`.
        data: The data that it was given, from `Forecaster.match`.
        labels: For each row, 1 for an anomaly, 0 for a normal row, or NaN to skip it. Rows without a score are skipped.
    """
    if not isinstance(data, Windows):
        raise InverterError(f"data must come from forecaster.match(...), got {type(data).__name__}.")
    truth = _checked(labels, len(detections))
    labelled = ~np.isnan(truth) & detections["score"].notna().to_numpy()
    if len(np.unique(truth[labelled])) < 2:
        raise InverterError(
            "The rows that were judged need both a 0 and a 1 among their labels. Give earlier rows too."
        )
    scores = {"inverter": detections["score"].to_numpy(), "z-score": z_score(data)}
    figures = [ranking_figures(truth[labelled] == 1, score[labelled]) for score in scores.values()]
    return pd.DataFrame(figures, pd.Index(list(scores), name="score"), ["roc_auc", "average_precision"])


def z_score(windows: Windows) -> np.ndarray:
    """For each input row, the mean squared z-score of the trained columns, averaged over the recent rows."""
    series = windows.with_outliers().without_unseen().series[:, : windows.rows].numpy()
    return recent_mean(observed_mean(series**2))[input_rows(windows.table)]


def ranking_figures(truth: np.ndarray, score: np.ndarray) -> tuple[float, float]:
    """ROC-AUC and average precision. Tied scores cross a threshold together."""
    order = np.argsort(-score)
    last_of_tie = np.append(np.flatnonzero(np.diff(score[order])), len(score) - 1)
    flagged, hits = last_of_tie + 1, np.cumsum(truth[order])[last_of_tie]
    recall = np.append(0, hits / truth.sum())
    false_alarm_rate = np.append(0, (flagged - hits) / (~truth).sum())
    roc_auc = np.diff(false_alarm_rate) @ (recall[1:] + recall[:-1]) / 2
    average_precision = np.diff(recall) @ (hits / flagged)
    return float(roc_auc), float(average_precision)


def _checked(labels: ArrayLike, rows: int) -> np.ndarray:
    try:
        truth = np.asarray(labels, dtype=float).squeeze()
    except (TypeError, ValueError) as error:
        raise InverterError(f"Labels must be 0 for normal and 1 for an anomaly ({error}).") from error
    if truth.shape != (rows,):
        raise InverterError(f"The data has {rows} rows and the labels have the shape {truth.shape}. Give one a row.")
    kinds = set(np.unique(truth[~np.isnan(truth)]).tolist())
    if kinds - {0, 1}:
        raise InverterError(f"Labels must be 0 for normal and 1 for an anomaly, got {min(kinds - {0, 1}):g}.")
    if len(kinds) < 2:
        raise InverterError("The labels need both a 0 and a 1, or there is nothing to tell apart.")
    return truth
