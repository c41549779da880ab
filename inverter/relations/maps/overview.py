"""What the relation picture shows: attention and correlation over the same windows, in clustered order."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from inverter.data.windows import Windows
from inverter.forecast.column_model import ColumnModel
from inverter.model.standardise import standardise
from inverter.relations.maps.attention import choose_origins, mean_map_rows
from inverter.relations.maps.clustering import cluster_order
from inverter.relations.maps.table import top_partners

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
    def of(cls, network: ColumnModel, windows: Windows, at: object, block: int | None) -> "Overview":
        origins = choose_origins(network, windows, at)
        shown = np.arange(windows.variates)
        if len(shown) > MOST_SHOWN:
            weights, partners = top_partners(mean_map_rows(network, windows, origins, block), 1)
            strongest_first = np.column_stack([shown, partners])[np.argsort(-weights[:, 0])]
            shown = pd.unique(strongest_first.ravel())[:MOST_SHOWN]
        columns = torch.cat([piece[:, shown] for piece in mean_map_rows(network, windows, origins, block)])
        names = pd.Index(windows.names)[shown]
        attention = pd.DataFrame(columns[shown].double().numpy(), names, names)
        order = cluster_order(attention.div(attention.sum(axis=1), axis=0).fillna(0))

        series = windows.series[shown[names.get_indexer(pd.Index(order))]]
        past = series.unfold(1, windows.model_lookback, 1)[:, origins - windows.model_lookback]
        future = series.unfold(1, windows.horizon, 1)[:, origins]
        return cls(order, attention.loc[order, order].to_numpy(), _pearson(past), _pearson(future), len(origins))


def _pearson(stretches: Tensor) -> np.ndarray:
    """The mean correlation within (variates, windows, time)."""
    window = standardise(stretches.permute(1, 2, 0))
    series = window.series.transpose(0, 1).flatten(1)
    moving = (window.scale[..., 0] > 0).double()
    shared_steps = moving.T @ moving * stretches.shape[-1]
    return (series @ series.T / shared_steps).numpy()
