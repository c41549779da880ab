"""Peak memory and CPU time on wide and on long data, each case in a process of its own."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cyclopts
import numpy as np
import torch

from bench.store import RESULTS, Store
from inverter import Training, fit, invert
from inverter.display import markdown


def forecast_one_window(variates: int) -> None:
    with torch.no_grad():
        invert("flow", lookback=96, horizon=96, dim=256).eval()(torch.randn(1, 96, variates))


def fit_one_epoch(rows: int, variates: int) -> None:
    """Later epochs hold no more than the first."""
    values = np.random.default_rng(0).normal(size=(rows, variates)).cumsum(axis=0)
    training = Training(split="0.7,0.1,0.2", epochs=1, prior=False, accelerator="cpu")
    fit(invert(lookback=96, horizon=24), values, training=training)


CASES = {
    "`flow` at width 256, one window of 100,000 variates": partial(forecast_one_window, 100_000),
    "`fit`, 400 rows of 10,000 variates": partial(fit_one_epoch, 400, 10_000),
    "`fit`, 10,000 rows of 50 variates": partial(fit_one_epoch, 10_000, 50),
    "`fit`, 100,000 rows of 50 variates": partial(fit_one_epoch, 100_000, 50),
}


def measure(case: Callable[[], None]) -> dict[str, float]:
    begun = time.process_time()
    case()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"cpu_seconds": time.process_time() - begun, "peak_gb": peak / 1e9}


def isolated(case: Callable[[], None]) -> dict[str, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure, case).result()


def main(*, out: Path = RESULTS / "limits.json") -> None:
    """The memory is the whole process's, with Python and torch."""
    store = Store(out)
    runs = {name: store.run(name, partial(isolated, case)) for name, case in CASES.items()}
    rows = [[name, f"{run['cpu_seconds']:.0f}", f"{run['peak_gb']:.2f}"] for name, run in runs.items()]
    print(markdown(["case", "CPU seconds", "peak GB"], rows))


if __name__ == "__main__":
    cyclopts.run(main)
