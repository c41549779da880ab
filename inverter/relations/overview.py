"""What the relation picture shows: attention and correlation over the same windows, in clustered order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from inverter.forecast.columns import Matched
from inverter.forecast.named_model import NamedModel
from inverter.model.standardise import standardise
from inverter.relations.clustering import cluster_order
from inverter.relations.maps import choose_origins, mean_map_rows
from inverter.relations.table import top_partners

MOST_SHOWN = 1024


@dataclass(frozen=True)
class Overview:
    """The matrices are (names, names). A correlation is NaN where no window has both variates moving."""

    names: list[str]
    attention: np.ndarray
    lookback: np.ndarray
    future: np.ndarray
    windows: int

    @classmethod
    def of(cls, network: NamedModel, data: Matched, at: object, block: int | None) -> "Overview":
        origins = choose_origins(network, data, at)
        shown = np.arange(data.windows.variates)
        if len(shown) > MOST_SHOWN:
            weights, partners = top_partners(mean_map_rows(network, data, origins, block), 1)
            strongest_first = np.column_stack([shown, partners])[np.argsort(-weights[:, 0])]
            shown = pd.unique(strongest_first.ravel())[:MOST_SHOWN]
        columns = torch.cat([piece[:, shown] for piece in mean_map_rows(network, data, origins, block)])
        names = pd.Index(data.names)[shown]
        attention = pd.DataFrame(columns[shown].double().numpy(), names, names)
        order = cluster_order(attention.div(attention.sum(axis=1), axis=0).fillna(0))

        series, lookback = data.windows.series[shown[names.get_indexer(pd.Index(order))]], data.windows.lookback
        past = series.unfold(1, lookback, 1)[:, origins - lookback]
        future = series.unfold(1, data.windows.horizon, 1)[:, origins]
        return cls(order, attention.loc[order, order].to_numpy(), _pearson(past), _pearson(future), len(origins))


def _pearson(windows: Tensor) -> np.ndarray:
    """The mean correlation within (variates, windows, time)."""
    window = standardise(windows.permute(1, 2, 0))
    series, moving = window.series.transpose(0, 1).flatten(1), (window.scale[..., 0] > 0).double()
    return (series @ series.T / (moving.T @ moving * windows.shape[-1])).numpy()
