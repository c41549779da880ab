"""Finding the targets that are forecast better when their covariates' effects are resized in each window."""

from dataclasses import replace

import torch
from torch import Tensor

from inverter.data.names import quoted
from inverter.data.windows import Windows
from inverter.errors import log
from inverter.forecast.by_step import MOST_ROLES
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.drift import lag_of_changes
from inverter.forecast.start import Starter

FEWEST_ROWS, FEWEST_LAGS = 200, 8  # in a window
TRIED_ROWS = 8192  # the newest
FEWEST_WINDOWS, MOST_WINDOWS, MOST_TOKENS = 32, 256, 4096
HANDICAP = 1.05  # on the error with fixed sizes, which were fitted to the trial's rows too


@torch.no_grad()
def find_drifting(network: ColumnModel, windows: Windows, rows: int) -> tuple[int, ...]:
    """Their ids, from a trial on the first `rows`."""
    fixed = network.starter
    assert fixed is not None
    # A window holds too few holidays or fairs to tell the size of their effects.
    is_amount = torch.tensor([not feature.is_level for feature in network.effects.features], dtype=torch.bool)
    may_drift = network.effects.weights[:, is_amount].any(dim=1)
    may_drift[[id for link in fixed.leaders.links for id in (link.follower, link.leader)]] = False
    ids = tuple(may_drift.nonzero()[:, 0].tolist())
    shortest = max(FEWEST_ROWS, FEWEST_LAGS * lag_of_changes(fixed.seasons, windows.horizon))
    origins = range(max(rows - TRIED_ROWS, shortest), rows - windows.horizon)
    count = min(len(origins) // windows.horizon, MOST_WINDOWS, MOST_TOKENS // windows.variates)
    if not ids or windows.lookback < shortest or count < FEWEST_WINDOWS or len(windows.schema.roles) > MOST_ROLES:
        return ()

    drifting = Starter(fixed.prior, fixed.seasons, fixed.horizon, network.is_target, fixed.leaders.links, ids)
    windows, tried = replace(windows, end=rows), windows.sample(origins, count * windows.variates)
    is_better = _errors(drifting, network, windows, tried) < HANDICAP * _errors(fixed, network, windows, tried)
    variates = (is_better & may_drift[windows.ids]).nonzero()[:, 0].tolist()
    if variates:
        names = quoted([windows.names[variate] for variate in variates])
        log.info(f"Each forecast sizes the covariates' effects on {names} from the recent rows.")
    return tuple(sorted(windows.ids[variates].tolist()))


def _errors(starter: Starter, network: ColumnModel, windows: Windows, origins: Tensor) -> Tensor:
    """(variates,): the median's absolute error."""
    errors = []
    for batch in windows.batches(origins):
        median = starter(batch, network.effects).median.maximum(windows.floor)
        errors.append((median - batch.target).abs().nansum(dim=(0, 1)))
    return torch.stack(errors).sum(dim=0)
