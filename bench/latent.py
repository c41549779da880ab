"""Where the linear `latent` attention forecasts as well as `full`, and where it doesn't."""

from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import cyclopts
import numpy as np

from bench.accuracy import seeded_runs
from bench.datasets import DATASETS, SPLIT
from bench.store import RESULTS, Store
from inverter.data import Table, read_table
from inverter.display import markdown

WIDE_SETS = ("los_speed", "nyc_taxi", "PEMS08")
ATTENTIONS = ("full", "latent", "none")
PARTNER_COUNTS, LAG = (8, 32, 128), 12


def main(*, data: Path, seeds: int = 3, out: Path = RESULTS / "latent.json") -> None:
    """Test MSE under the default recipe. Finished runs are kept, so a stopped benchmark resumes.

    Args:
        data: The folder of data files.
        seeds: Runs of each attention on each table.
        out: The JSON file of finished runs.
    """
    tasks = [
        (name, partial(DATASETS[name].read, data), DATASETS[name].split, DATASETS[name].horizons[0])
        for name in WIDE_SETS
    ]
    tasks += [(f"partners, {count}", partial(partners, count), SPLIT, LAG) for count in PARTNER_COUNTS]
    store, rows = Store(out), []
    for name, read, split, horizon in tasks:
        runs = {each: seeded_runs(store, name, read, split, horizon, each, seeds) for each in ATTENTIONS}
        rows.append([name, horizon, *_figures(runs)])
    print(markdown(["data", "horizon", *ATTENTIONS, "linear", "last", "latent's error"], rows))


def partners(variates: int, rows: int = 6000) -> Table:
    """Independent AR(1) leaders, each with one follower that repeats it LAG steps later."""
    values = np.random.default_rng(0).normal(size=(rows + LAG, variates // 2))
    for row in range(1, len(values)):
        values[row] += 0.8 * values[row - 1]
    return read_table(np.hstack([values[LAG:], values[:rows]]))


def _figures(runs: dict[str, list[dict[str, float]]]) -> list[Any]:
    def average(attention: str, key: str) -> float:
        return mean(run[key] for run in runs[attention])

    def error(attention: str) -> str:
        errors = [run["mse"] for run in runs[attention]]
        return f"{mean(errors):.4f} ± {(max(errors) - min(errors)) / 2:.4f}"

    return [
        *map(error, ATTENTIONS),
        average("full", "linear"),
        average("full", "last"),
        f"{average('latent', 'mse') / average('full', 'mse') - 1:+.1%}",
    ]


if __name__ == "__main__":
    cyclopts.run(main)
