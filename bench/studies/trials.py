"""What each study runs. A cell of its table has its data, its row and column, and the trial that fills it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bench.datasets import UNCHANGED
from bench.layer_zoo import ZOO
from bench.studies.lab import Task, figures, task
from bench.studies.models import NeuralForecast, Rewired, arrangement
from inverter import Forecaster, Training, invert
from inverter.backtesting.trials import Trial
from inverter.model.block import Block
from inverter.model.network import evaluating
from inverter.training import Fitted

TOKENS = ("time", "variate")
FOLDS = 5


class Cell(NamedTuple):
    data: str
    row: str | float
    column: str
    run: Callable[[], dict[str, float]]


def _simple(
    job: Task, attention: Any = "full", settings: dict[str, Any] | None = None, **options: Any
) -> dict[str, float]:
    return job.run(job.model(attention, **options), **settings or {})


def inversion(folder: Path) -> Iterator[Cell]:
    """The same attention on time tokens and on variate tokens"""
    layers = {name: name for name in ("full", "probsparse", "flow")} | {
        "LSH": ZOO["reformer-pytorch LSHSelfAttention"].make
    }
    for data, (name, layer), tokens in product(("ETTh1", "los_speed"), layers.items(), TOKENS):
        yield Cell(data, name, f"{tokens} tokens", partial(_simple, task(data, folder), layer, tokens=tokens))


def ablation(folder: Path) -> Iterator[Cell]:
    """What runs across variates / along time"""

    def run(job: Task, across: str, along: str) -> dict[str, float]:
        like = job.model()
        return job.run(Rewired(like, arrangement(like, job.variates, across, along)))

    rows = ("attention/FFN", "attention/attention", "FFN/attention", "FFN/FFN", "attention/none", "none/FFN")
    for data, row in product(("los_speed", "beijing_air"), rows):
        yield Cell(data, row, "model", partial(run, task(data, folder), *row.split("/")))


def unseen(folder: Path) -> Iterator[Cell]:
    """Trained on a fifth of the variates (mean of five folds) or on all, and tested on all"""

    def run(job: Task, attention: str) -> dict[str, float]:
        folds = np.array_split(np.random.default_rng(0).permutation(job.variates), FOLDS)
        scores = []
        for fold in folds:
            trial = job.columns(fold.tolist()).fit(job.model(attention))
            on_all = Forecaster(_on_all_columns(trial.fitted, job)).evaluate(job.table)
            scores.append(figures(replace(trial, scores=on_all)))
        return {key: mean(score[key] for score in scores) for key in scores[0]}

    for data, attention in product(("los_speed", "beijing_air"), ("full", "none")):
        yield Cell(data, "all", attention, partial(_simple, task(data, folder), attention))
        yield Cell(data, "a fifth", attention, partial(run, task(data, folder), attention))


def _on_all_columns(fitted: Fitted, job: Task) -> Fitted:
    """Put every column's errors on its training scale, as for a model that trained on them all."""
    schema = fitted.schema.with_columns(job.table, fitted.span.split)
    return replace(fitted, network=fitted.network.extended(schema).to(fitted.network.device), schema=schema)


def lookback(folder: Path) -> Iterator[Cell]:
    """Lookback, for both kinds of token"""
    for data, steps, tokens in product(("ETTh1", "los_speed"), (48, 96, 192, 336, 720), TOKENS):
        job = replace(task(data, folder), lookback=steps, batch_size=8)
        yield Cell(data, steps, f"{tokens} tokens", partial(_simple, job, tokens=tokens))


def sampling(folder: Path) -> Iterator[Cell]:
    """Share of the variates in each training batch, with the default recipe"""

    def run(job: Task, share: float) -> dict[str, float]:
        torch.manual_seed(0)
        model = invert(lookback=job.lookback, horizon=job.horizon)
        training = Training(split=job.split, variate_share=share, prior=False)
        trial = Trial.run(model, job.table, training, UNCHANGED)
        costs = {"CPU seconds": trial.train_cpu_seconds, "peak MiB of a step": trial.step_bytes() / 2**20}
        return figures(trial) | costs

    for share in (0.1, 0.2, 0.5, 1.0):
        yield Cell("los_speed", share, "model", partial(run, task("los_speed", folder), share))


def cka(folder: Path) -> Iterator[Cell]:
    """Linear CKA of the first and the last of three blocks' outputs"""

    def run(job: Task, tokens: str) -> dict[str, float]:
        trial = job.fit(job.model(tokens=tokens, depth=3))
        fitted, windows, outputs = trial.fitted, trial.windows.to(trial.fitted.network.device), []
        blocks = [part for part in fitted.network.modules() if isinstance(part, Block)]
        hooks = [block.register_forward_hook(lambda _, __, y: outputs.append(y.flatten(0, -2))) for block in blocks]
        with evaluating(fitted.network):
            origins = fitted.span.split.origins("test", job.lookback, job.horizon)
            fitted.network(windows.batch(torch.tensor(origins[:: len(origins) // 200])))
        for hook in hooks:
            hook.remove()
        return figures(trial) | {"CKA": linear_cka(outputs[0], outputs[-1])}

    for data, tokens in product(("ETTh1", "los_speed", "beijing_air"), TOKENS):
        yield Cell(data, f"{tokens} tokens", "model", partial(run, task(data, folder), tokens))


def linear_cka(a: Tensor, b: Tensor) -> float:
    """Similarity of two (samples, features) representations, blind to rotation and scale."""
    a, b = a - a.mean(dim=0), b - b.mean(dim=0)
    return float((a.T @ b).norm() ** 2 / ((a.T @ a).norm() * (b.T @ b).norm()))


def few(folder: Path) -> Iterator[Cell]:
    """One target's error against the number of variates that the model sees"""
    # The target comes first: a noisy member of a group, then its clean partners; ETTh1's oil temperature.
    orders = {
        "two groups": ([3, 0, 1, 2, 4, 5, 6, 7, 8, 9], (1, 2, 5, 10)),
        "ETTh1": ([6, 0, 1, 2, 3, 4, 5], (1, 2, 4, 7)),
    }
    for data, (order, counts) in orders.items():
        for count, attention in product(counts, ("full", "none")):
            job = task(data, folder).columns(order[:count])
            yield Cell(data, count, attention, partial(_simple, job, attention, {"target": job.table.names[0]}))


def rivals(folder: Path) -> Iterator[Cell]:
    """NeuralForecast's models on the same windows and budget, each at its best of two rates on validation"""

    def run(job: Task, name: str) -> dict[str, float]:
        ours = name == "inverter"
        model = job.model(linear_path=ours)
        if not ours:
            model = Rewired(model, NeuralForecast(name, model, job.variates))
        fits = [job.fit(model, plain=not ours, learning_rate=rate) for rate in (1e-3, 5e-3)]
        return figures(min(fits, key=lambda trial: trial.validation_mse))

    for data, name in product(("ETTh1", "los_speed"), ("inverter", "iTransformer", "PatchTST", "DLinear")):
        job = task(data, folder)
        yield Cell(data, name, "model", partial(run, replace(job, batch_size=job.batch_size // 2), name))


def patches(folder: Path) -> Iterator[Cell]:
    """Patch length, with the library's additions; 96 is the whole lookback"""
    lengths = {"brief couplings": (96, 24, 12), "ETTh1": (96, 24, 12), "los_speed": (96, 24)}
    for data, options in lengths.items():
        settings = {"plain": False} | ({"epochs": 8} if data == "brief couplings" else {})
        for patch in options:
            yield Cell(
                data,
                str(patch),
                "model",
                partial(_simple, task(data, folder), "full", settings, patch=patch, linear_path=True),
            )


STUDIES = {
    study.__name__: study for study in (inversion, ablation, unseen, lookback, sampling, cka, few, rivals, patches)
}
