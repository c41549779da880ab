"""Columns of text, which a table holds as each label's number. Labels match whatever their case and spacing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from inverter.data.names import name_key, quoted
from inverter.data.table import Table
from inverter.errors import InverterError, log

Labels = Mapping[str, tuple[str, ...]]  # by measure


def number_labels(cells: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's number, and the labels. An empty cell is a label too, since it mostly means an ordinary day."""
    codes, spellings = pd.factorize(cells)
    numbers, _ = pd.factorize(np.array([name_key(spelling) for spelling in spellings], dtype=object))
    _, first = np.unique(numbers, return_index=True)
    return numbers[codes].astype(float), tuple(spellings[first])


def with_new_labels(labels: Labels, table: Table, rows: int) -> Labels:
    """`labels`, followed by any others in the table's first rows."""
    merged = dict(labels)
    for measure, positions in _columns_of(table, table.labels).items():
        known = {name_key(label) for label in labels.get(measure, ())}
        used = np.isin(np.arange(len(table.labels[measure])), table.values[:rows, positions])
        found = [label for label, is_used in zip(table.labels[measure], used, strict=True) if is_used]
        merged[measure] = (*labels.get(measure, ()), *(label for label in found if name_key(label) not in known))
    return merged


def with_used_labels(table: Table) -> Table:
    """Without the labels that no cell holds, as if the table had been read with just these rows. In place."""
    labels = {}
    for measure, positions in _columns_of(table, table.labels).items():
        codes, used = pd.factorize(table.values[:, positions].T.ravel())
        table.values[:, positions] = np.where(codes < 0, np.nan, codes).reshape(len(positions), -1).T
        labels[measure] = tuple(table.labels[measure][int(number)] for number in used)
    return replace(table, labels=labels)


def renumbered(table: Table, labels: Labels) -> Table:
    """The table with each label numbered by its place in `labels`. Those that aren't there follow, and are named."""
    columns = _columns_of(table, labels)
    if all(table.labels.get(measure) == labels[measure] for measure in columns):
        return table
    values, own_labels = table.values.copy(), dict(table.labels)
    for measure, positions in columns.items():
        codes, spellings = _as_labels(values[:, positions], own_labels.get(measure), "" in labels[measure])
        numbers = {name_key(label): number for number, label in enumerate(labels[measure])}
        unseen = [label for label in spellings if name_key(label) not in numbers]
        numbers |= {name_key(label): len(numbers) + place for place, label in enumerate(unseen)}
        values[:, positions] = np.array([*(numbers[name_key(label)] for label in spellings), np.nan])[codes]
        own_labels[measure] = (*labels[measure], *unseen)
    return replace(table, values=values, labels=own_labels)


def report_unseen(table: Table, labels: Labels) -> None:
    """Of a table that is renumbered."""
    for measure in _columns_of(table, labels):
        if unseen := table.labels[measure][len(labels[measure]) :]:
            log.warning(f"Labels of {measure!r} that were unseen in training have no effect: {quoted(unseen)}.")


def require_numbers(table: Table, measures: set[str]) -> None:
    """These measures held numbers in training."""
    for measure in sorted(measures & set(table.labels)):
        raise InverterError(
            f"{measure!r} held numbers in training, and now holds {quoted(table.labels[measure])}. "
            "Write them as in the training data, or fit a new model."
        )


def _columns_of(table: Table, labels: Labels) -> dict[str, list[int]]:
    columns: dict[str, list[int]] = {}
    for position, name in enumerate(table.names if labels else ()):
        if (measure := table.key(name).measure) in labels:
            columns.setdefault(measure, []).append(position)
    return columns


def _as_labels(values: np.ndarray, labels: tuple[str, ...] | None, has_blank: bool) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the labels, or -1. A few rows of a text column may hold only numbers, or nothing."""
    if labels is not None:
        is_label = np.isin(values, np.arange(len(labels)))  # two rows for one time are averaged, which gives none
        return np.where(is_label, values, -1).astype(int), list(labels)
    codes, numbers = pd.factorize(values.ravel())
    spellings = [f"{number:.15g}" for number in numbers]
    if has_blank:
        codes, spellings = codes + 1, ["", *spellings]
    return codes.reshape(values.shape), spellings
