"""The mean attention map as a named table: square, or each variate's top partners."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from inverter.data.windows import Windows
from inverter.errors import LARGEST_SIZE, log, option, require_count
from inverter.forecast.column_model import ColumnModel
from inverter.relations.maps.attention import choose_origins, mean_map_rows

MOST_SQUARE = 2048
DEFAULT_TOP = 10


def relation_table(
    network: ColumnModel, windows: Windows, at: object, block: int | None, top: int | None
) -> pd.DataFrame:
    if top is not None:
        require_count(option("top"), top, maximum=LARGEST_SIZE)
    elif windows.variates > MOST_SQUARE:
        log.warning(f"Above {MOST_SQUARE} variates, the table lists each variate's top {DEFAULT_TOP} partners.")
        top = DEFAULT_TOP
    if network.model.attention_name == "none":
        log.warning("This model has no attention, so each variate draws on itself alone.")
    origins = choose_origins(network, windows, at)
    pieces = mean_map_rows(network, windows, origins, block)
    table = _square(pieces, windows) if top is None else _partners(pieces, windows, top)
    table.attrs = {"kind": network.model.map_kind, "windows": len(origins)}
    return table


def top_partners(pieces: Iterable[Tensor], top: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights and positions of each row's heaviest other variates, both (variates, top)."""
    weights, positions, start = [], [], 0
    for piece in pieces:
        piece.diagonal(start).fill_(-1)
        best = piece.topk(min(top, piece.shape[1] - 1))
        weights.append(best.values)
        positions.append(best.indices)
        start += len(piece)
    return torch.cat(weights).double().numpy(), torch.cat(positions).numpy()


def _square(pieces: Iterable[Tensor], windows: Windows) -> pd.DataFrame:
    names = list(windows.table.names)
    weights = pd.DataFrame(torch.cat(list(pieces)).double().numpy(), windows.names, windows.names)
    return weights.loc[names, names].rename_axis(index="variate")


def _partners(pieces: Iterable[Tensor], windows: Windows, top: int) -> pd.DataFrame:
    weights, positions = top_partners(pieces, top)
    names, count = pd.Index(windows.names, name="variate"), weights.shape[1]
    order = names.get_indexer(pd.Index(windows.table.names))
    columns = {
        "rank": np.tile(np.arange(1, count + 1), len(names)),
        "partner": names[positions[order].ravel()],
        "weight": weights[order].ravel(),
    }
    return pd.DataFrame(columns, index=names[order].repeat(count))
