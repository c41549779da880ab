"""Whether layers that use the order of their tokens learn from it, on a table in which only neighbours matter."""

from functools import partial
from importlib import import_module
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
import torch
from torch import nn

from bench.datasets import SPLIT
from bench.store import RESULTS, Store
from inverter import Training, fit, invert
from inverter.adapt import Attention
from inverter.display import markdown
from inverter.model.architecture import Order

LOOKBACK, LAG = 16, 4
SEEDS = (0, 1, 2)


def neighbours(columns: int = 24, rows: int = 1500, seed: int = 0) -> pd.DataFrame:
    """White noise, in which each column follows the one to its left LAG steps later."""
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    for column in range(1, columns):
        values[LAG:, column] = 0.95 * values[:-LAG, column - 1] + 0.3 * values[LAG:, column]
    # Not in the order of their names.
    return pd.DataFrame(values, columns=[f"c{n}" for n in np.random.default_rng(1).permutation(columns)])


def convolution(dim: int) -> nn.Module:
    return nn.Conv1d(dim, dim, 3, padding=1)


def local_attention(dim: int, heads: int) -> nn.Module:
    sizes = {"dim": dim, "heads": heads, "dim_head": dim // heads}
    return import_module("local_attention").LocalMHA(**sizes, window_size=4, causal=False, look_forward=1)


MODELS: dict[str, tuple[Attention, Order]] = {
    "3-wide convolution": (convolution, "auto"),
    '3-wide convolution, `order="content"`': (convolution, "content"),
    "local-attention LocalMHA, window 4": (local_attention, "auto"),
    "`full`": ("full", "auto"),
}


def score(attention: Attention, order: Order, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    model = invert(attention, lookback=LOOKBACK, horizon=LAG, order=order)
    scores = fit(
        model, neighbours(seed=seed), training=Training(split=SPLIT, seed=seed, prior=False, progress=False)
    ).scores
    assert scores is not None
    return {"mse": scores.mse} | {name: errors.mse for name, errors in scores.baselines.items()}


def main(*, out: Path = RESULTS / "neighbours.json") -> None:
    """Test MSE under the default recipe. Finished runs are kept, so a stopped benchmark resumes.

    Args:
        out: The JSON file of finished runs.
    """
    store, rows = Store(out), []
    for name, (attention, order) in MODELS.items():
        runs = [store.run(f"{name} | {seed}", partial(score, attention, order, seed)) for seed in SEEDS]
        rows.append([name, *(run["mse"] for run in runs)])
    rows += [[baseline, *(run[baseline] for run in runs)] for baseline in ("linear", "last")]
    print(markdown(["Layer", *(f"seed {seed}" for seed in SEEDS)], rows))


if __name__ == "__main__":
    cyclopts.run(main)
