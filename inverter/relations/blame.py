"""The `blame` cell: names between semicolons, the likeliest first."""

import csv

import numpy as np

MOST_BLAMED = 5
LEAST_SHARE = 0.2  # of the likeliest variate's evidence


def blame(evidence: np.ndarray, names: list[str]) -> list[str]:
    """One cell for each row of (rows, variates)."""
    names = [_quoted(name) for name in names]
    order = np.argsort(-evidence, axis=1, kind="stable")[:, :MOST_BLAMED]
    ranked = np.take_along_axis(evidence, order, axis=1)
    counts = (ranked > LEAST_SHARE * ranked[:, :1]).sum(axis=1)
    return [
        ";".join(names[column] for column in row[:count]) for row, count in zip(order.tolist(), counts, strict=True)
    ]


def blamed_names(cell: str) -> list[str]:
    """
    >>> blamed_names('load;"flow; north"')
    ['load', 'flow; north']
    """
    return next(csv.reader([cell], delimiter=";"))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if ";" in name or name.startswith('"') else name
