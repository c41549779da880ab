"""The data and the one training budget that the studies share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.datasets import DATASETS, SPLIT, UNCHANGED
from bench.studies.models import Rewired, TimeTokens
from inverter import Training, invert
from inverter.adapt import Attention
from inverter.backtesting.trials import Trial
from inverter.data import Table, read_table
from inverter.data.synthetic import two_groups
from inverter.model import InvertedModel

SIZE: dict[str, Any] = {"dim": 64, "heads": 4}
BUDGET: dict[str, Any] = {"epochs": 3, "max_batches": 130, "learning_rate": 2e-3, "prior": False, "progress": False}
# The paper's model and loss: none of the library's additions.
PLAIN: dict[str, Any] = {"loss": "mse", "identities": False, "calendar": False}


@dataclass(frozen=True)
class Task:
    table: Table
    lookback: int
    horizon: int
    batch_size: int
    split: str = SPLIT

    @property
    def variates(self) -> int:
        return len(self.table.names)

    def columns(self, places: Sequence[int]) -> "Task":
        names = tuple(self.table.names[place] for place in places)
        return replace(self, table=replace(self.table, values=self.table.values[:, places], names=names))

    def model(self, attention: Attention = "full", *, tokens: str = "variate", **options: Any) -> InvertedModel:
        torch.manual_seed(0)
        options = SIZE | {"linear_path": False} | options
        model = invert(attention, lookback=self.lookback, horizon=self.horizon, **options)
        return model if tokens == "variate" else Rewired(model, TimeTokens(model, self.variates))

    def fit(self, model: InvertedModel, *, plain: bool = True, **settings: Any) -> Trial:
        training = Training(split=self.split, batch_size=self.batch_size, **BUDGET | (PLAIN if plain else {}))
        return Trial.run(model, self.table, replace(training, **settings), UNCHANGED)

    def run(self, model: InvertedModel, **settings: Any) -> dict[str, float]:
        return figures(self.fit(model, **settings))


def figures(trial: Trial) -> dict[str, float]:
    baselines = {name: errors.mse for name, errors in trial.scores.baselines.items()}
    return {"MSE": trial.scores.mse, "validation": trial.validation_mse, **baselines}


def task(name: str, folder: Path) -> Task:
    if name == "two groups":
        return Task(read_table(two_groups()), 24, 6, batch_size=32)
    if name == "brief couplings":
        return Task(read_table(brief_couplings()), 96, 4, batch_size=32)
    dataset = DATASETS[name]
    batch_size = {"ETTh1": 32, "beijing_air": 16, "los_speed": 8}[name]
    return Task(dataset.read(folder), 96, dataset.horizons[0], batch_size, dataset.split)


def brief_couplings(rows: int = 20_000, pairs: int = 3, episode: int = 48, lag: int = 4) -> np.ndarray:
    """Noisy leaders, and followers that repeat one of them `lag` steps later. Who follows whom changes each episode."""
    random = np.random.default_rng(0)
    shocks = random.normal(size=(rows + lag + 3, pairs))
    leaders = np.lib.stride_tricks.sliding_window_view(shocks, 4, axis=0).sum(axis=-1) / 2
    partners = np.repeat([random.permutation(pairs) for _ in range(0, rows, episode)], episode, axis=0)[:rows]
    followers = np.take_along_axis(leaders[:rows], partners, axis=1) + random.normal(scale=0.1, size=(rows, pairs))
    return np.hstack([leaders[lag:], followers])
