"""Grouping variates that draw on the same partners."""

import numpy as np
import pandas as pd
import scipy  # its parts load on first use, which keeps them out of every other command's start

from inverter.errors import InverterError, require_count


def cluster_order(relations: pd.DataFrame) -> list[str]:
    """The names of a relation table, with variates that draw on the same partners side by side.

    >>> shares = [[0.5, 0.0, 0.5], [0.1, 0.8, 0.1], [0.4, 0.1, 0.5]]
    >>> cluster_order(pd.DataFrame(shares, index=list("abc"), columns=list("abc")))
    ['b', 'a', 'c']

    Args:
        relations: The square table from `Forecaster.relations`.
    """
    names, tree = _tree(relations)
    return names if tree is None else [names[leaf] for leaf in scipy.cluster.hierarchy.leaves_list(tree)]


def clusters(relations: pd.DataFrame, count: int) -> list[list[str]]:
    """The names of a relation table, cut into groups that draw on the same partners.

    >>> shares = [[0.5, 0.0, 0.5], [0.1, 0.8, 0.1], [0.4, 0.1, 0.5]]
    >>> clusters(pd.DataFrame(shares, index=list("abc"), columns=list("abc")), 2)
    [['a', 'c'], ['b']]

    Args:
        relations: The square table from `Forecaster.relations`.
        count: The most groups.
    """
    require_count("count", count)
    names, tree = _tree(relations)
    if tree is None:
        return [names]
    # Not by "maxclust", which in scipy 1.11 gives too few groups when the count is near that of the names.
    height = tree[-count, 2] if count < len(names) else 0
    groups = scipy.cluster.hierarchy.fcluster(tree, height, "distance")
    return sorted([names[member] for member in np.flatnonzero(groups == group)] for group in np.unique(groups))


def _tree(relations: pd.DataFrame) -> tuple[list[str], np.ndarray | None]:
    if not relations.index.equals(relations.columns):
        raise InverterError("Clustering takes the square table that relations() gives without `top`.")
    names = sorted(relations.index)
    if len(names) == 1:
        return names, None
    # Rows are distributions, and the Hellinger distance keeps one heavy weight from deciding alone.
    roots = np.sqrt(relations.loc[names, names].to_numpy())
    distances = np.sqrt((1 - roots @ roots.T).clip(min=0))
    return names, scipy.cluster.hierarchy.linkage(scipy.spatial.distance.squareform(distances, checks=False), "ward")
