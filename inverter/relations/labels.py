"""Reading anomaly labels, and scoring detections against them point by point."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from inverter.data import Reading, Table, match_names, read_table
from inverter.data.names import quoted
from inverter.errors import InverterError
from inverter.files import PathLike
from inverter.forecast.columns import Matched
from inverter.relations.detect import input_rows
from inverter.relations.smoothing import observed_mean, recent_mean


def take_labels(table: Table, labels: PathLike | ArrayLike) -> tuple[Table, np.ndarray]:
    """The table without its label column, and 0, 1 or NaN for each input row.

    `labels` is the name of a column, a file with one label a row, or an array.
    """
    rows = np.arange(len(table.values))[input_rows(table)]
    column = match_names([labels], table.names)[0] if isinstance(labels, str) else None
    if column is not None:
        if len(table.names) == 1:
            raise InverterError(f"The labels {labels!r} are the data's only column, so there is nothing to score.")
        truth, names = table.values[rows, column], table.names[:column] + table.names[column + 1 :]
        return replace(table, values=np.delete(table.values, column, axis=1), names=names), _checked(truth, len(rows))
    if isinstance(labels, str | os.PathLike):
        if not Path(labels).exists():
            raise InverterError(f"The labels {str(labels)!r} are neither a file nor among {quoted(table.names, 20)}.")
        labels = _from_file(labels, table, rows)
    return table, _checked(labels, len(rows))


def _from_file(path: PathLike, table: Table, rows: np.ndarray) -> np.ndarray:
    """By time if both have times, and otherwise row by row."""
    labels = read_table(path, Reading(time="none" if table.times is None else None))
    if labels.times is None or table.times is None:
        return labels.values
    if (labels.times.tz is None) != (table.times.tz is None) or not labels.times.isin(table.times).any():
        raise InverterError(f"The times in {path} are not the data's. Give the same times, or one label a row.")
    return pd.DataFrame(labels.values, labels.times).reindex(table.times[rows]).to_numpy()


def compare_with_labels(detections: pd.DataFrame, data: Matched, labels: ArrayLike) -> pd.DataFrame:
    """ROC-AUC and average precision of `detect`'s score and of a smoothed z-score, with no point adjustment."""
    truth = _checked(labels, len(detections))
    labelled = ~np.isnan(truth)
    scores = {"inverter": detections["score"].to_numpy(), "z-score": z_score(data)}
    figures = [ranking_figures(truth[labelled] == 1, score[labelled]) for score in scores.values()]
    return pd.DataFrame(figures, pd.Index(list(scores), name="score"), ["roc_auc", "average_precision"])


def z_score(data: Matched) -> np.ndarray:
    """For each input row, the mean squared z-score of the trained columns, averaged over the recent rows."""
    series = data.windows.series[data.windows.ids > 0, : len(data.table.values)].numpy()
    return recent_mean(observed_mean(series**2))[input_rows(data.table)]


def ranking_figures(truth: np.ndarray, score: np.ndarray) -> tuple[float, float]:
    """ROC-AUC and average precision. Tied scores cross a threshold together."""
    order = np.argsort(-score)
    ends = np.append(np.flatnonzero(np.diff(score[order])), len(score) - 1)
    hits = np.cumsum(truth[order])[ends]
    recall, fallout = np.append(0, hits / truth.sum()), np.append(0, (ends + 1 - hits) / (~truth).sum())
    return float(np.diff(fallout) @ (recall[1:] + recall[:-1]) / 2), float(np.diff(recall) @ (hits / (ends + 1)))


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
