"""Test error beside the paper, the model without attention or with the prior, and the baselines."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import cyclopts
import torch

from bench.datasets import DATASETS, UNCHANGED, Dataset
from bench.store import RESULTS, Many, Store
from inverter import Training, fit, invert
from inverter.data import Table
from inverter.display import markdown

LOOKBACK = 96


def main(
    *,
    data: Path,
    only: Annotated[tuple[str, ...], Many] = tuple(DATASETS),
    out: Path = RESULTS / "accuracy.json",
) -> None:
    """Run each data set that the folder holds. Finished runs are kept, so a stopped benchmark resumes.

    Args:
        data: The folder of data files.
        only: The data sets to run.
        out: The JSON file of finished runs.
    """
    if unknown := set(only) - set(DATASETS):
        sys.exit(f"Unknown data set {', '.join(unknown)}. There are: {', '.join(DATASETS)}.")
    store, rows = Store(out), []
    for name in only:
        dataset = DATASETS[name]
        if dataset.find(data) is None:
            print(f"Skipped {name}: no {' or '.join(dataset.stems)} file in {data}.", file=sys.stderr)
            continue
        by_horizon = [_row(store, name, dataset, data, horizon) for horizon in dataset.horizons]
        rows += [[name, horizon, *row] for horizon, row in zip(dataset.horizons, by_horizon, strict=True)]
        if len(by_horizon) > 1:
            means = [None if None in column else mean(column) for column in zip(*by_horizon, strict=True)]
            rows.append([f"**{name}**", "**mean**", *means])
    header = ["data", "horizon", "MSE", "range over seeds", "MAE", "paper MSE", "paper MAE"]
    header += ["`none`", "with prior", "prior alone", "linear", "last"]
    print(markdown(header, rows))


def _row(store: Store, name: str, dataset: Dataset, folder: Path, horizon: int) -> list[Any]:
    read = partial(dataset.read, folder)
    runs = partial(seeded_runs, store, name, read, dataset.split, horizon, seeds=dataset.seeds)
    full, none, with_prior = runs("full"), runs("none"), runs("full", seeds=1, prior=True)

    def average(runs: list[dict[str, float]], key: str) -> float:
        return mean(run[key] for run in runs)

    errors = [run["mse"] for run in full]
    spread = max(errors) - min(errors) if len(errors) > 1 else None
    paper = dataset.paper.get(horizon, (None, None))
    others = average(none, "mse"), average(with_prior, "mse"), average(with_prior, "prior")
    return [mean(errors), spread, average(full, "mae"), *paper, *others, average(full, "linear"), average(full, "last")]


def seeded_runs(
    store: Store,
    name: str,
    read: Callable[[], Table],
    split: str,
    horizon: int,
    attention: str,
    seeds: int,
    prior: bool = False,
) -> list[dict[str, float]]:
    """The scores, once for each seed. Without the prior, they show what the attention does by itself."""
    run = partial(_run, read, split, horizon, attention, prior)
    model = f"{attention}+prior" if prior else attention
    return [store.run(f"{name} {horizon} {model} {seed}", partial(run, seed)) for seed in range(seeds)]


def _run(
    read: Callable[[], Table], split: str, horizon: int, attention: str, prior: bool, seed: int
) -> dict[str, float]:
    table = read()
    begun = time.process_time()
    torch.manual_seed(seed)
    model = invert(attention, lookback=LOOKBACK, horizon=horizon)
    forecaster = fit(model, table, training=Training(split=split, seed=seed, prior=prior), reading=UNCHANGED)
    scores = forecaster.scores
    assert scores is not None and scores.coverage is not None
    return {
        "mse": scores.mse,
        "mae": scores.mae,
        **{name: errors.mse for name, errors in scores.baselines.items()},
        "validation_mse": min(epoch.mse for epoch in forecaster.fitted.history),
        "coverage": scores.coverage,
        "cpu_seconds": time.process_time() - begun,
    }


if __name__ == "__main__":
    cyclopts.run(main)
