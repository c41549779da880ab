"""How long a whole default `fit` takes, from the table to the scores, on generated data."""

import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import cyclopts
import torch

from bench.latent import LAG, partners
from bench.store import RESULTS, Many, Store
from inverter import Training, fit, invert
from inverter.display import markdown


def main(
    *, variates: Annotated[tuple[int, ...], Many] = (22, 322, 862), out: Path = RESULTS / "whole-fit.json"
) -> None:
    """It runs on a GPU if there is one. Finished runs are kept, so a stopped benchmark resumes.

    Args:
        variates: Even counts, since the variates come in pairs.
        out: The JSON file of finished runs.
    """
    store, rows = Store(out), []
    for count, attention in product(variates, ("full", "latent")):
        run = store.run(f"{count} {attention}", partial(_run, count, attention))
        rows.append([count, attention, f"{run['seconds']:.1f}", run["epochs"], run["mse"], run["linear"], run["last"]])
    print(markdown(["variates", "attention", "seconds", "epochs", "MSE", "linear", "last"], rows))


def _run(variates: int, attention: str) -> dict[str, float]:
    table = partners(variates)
    torch.manual_seed(0)
    begun = time.perf_counter()
    forecaster = fit(
        invert(attention, lookback=96, horizon=LAG),
        table,
        training=Training(split="0.7,0.1,0.2", prior=False, progress=False),
    )
    seconds, scores = time.perf_counter() - begun, forecaster.scores
    assert scores is not None
    baselines = {name: errors.mse for name, errors in scores.baselines.items()}
    return {"seconds": seconds, "epochs": len(forecaster.fitted.history), "mse": scores.mse, **baselines}


if __name__ == "__main__":
    cyclopts.run(main)
