"""python -m bench.field --data DIR"""

import sys
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import cyclopts
import pandas as pd

from bench.field.models import MODELS, PACKAGES, chronos_pipeline
from bench.field.report import Results, report
from bench.field.scores import run
from bench.field.tasks import TASKS, load_task
from bench.store import RESULTS, Many, Store


def main(
    *,
    data: Path,
    only: Annotated[tuple[str, ...], Many] = TASKS,
    models: Annotated[tuple[str, ...], Many] = tuple(MODELS),
    out: Path = RESULTS / "field.json",
    validation: Annotated[bool, cyclopts.Parameter(negative=())] = False,
) -> None:
    """Run each model on each task that the folder holds. Finished runs are kept, so a stopped benchmark resumes.

    Args:
        data: The folder of data files.
        only: The tasks to run.
        models: The models to run. Seasonal naive always runs, as the others are measured against it.
        out: The JSON file of finished runs. They outlast a change to the code, so give a new file after one.
        validation: Cut the test windows off, and score the windows before them. Choose settings on these alone.
    """
    for kind, chosen, names in (("task", only, TASKS), ("model", models, MODELS)):
        if unknown := [name for name in chosen if name not in names]:
            sys.exit(f"Unknown {kind} {', '.join(unknown)}. There are: {', '.join(names)}.")
    absent = [model for model in models if model in PACKAGES and find_spec(PACKAGES[model]) is None]
    for model in absent:
        print(f"Skipped new runs of {model}: {PACKAGES[model]} is missing. Install the field extra.", file=sys.stderr)

    store = Store(out)
    results: Results = {}
    for name in only:
        try:
            results[name] = _runs(store, name, data, validation, ("seasonal", *models), absent)
        except FileNotFoundError as error:
            print(f"Skipped {name}: {error}.", file=sys.stderr)
    if not results:
        sys.exit(f"{data} holds none of the tasks' files.")
    print(report(results, None if validation else _published(data)))


def _runs(
    store: Store, name: str, folder: Path, validation: bool, models: tuple[str, ...], absent: list[str]
) -> dict[str, Any]:
    task = cache(partial(load_task, name, folder, validation))

    def compute(model: str) -> dict[str, Any]:
        # Loading a package or its weights is not part of any task's time.
        if model in PACKAGES:
            import_module(PACKAGES[model])
        if model == "chronos":
            chronos_pipeline()
        return run(MODELS[model], task())

    keys = {model: f"{name} {model} validation" if validation else f"{name} {model}" for model in models}
    return {
        model: store.run(key, partial(compute, model))
        for model, key in keys.items()
        if model not in absent or key in store.runs
    }


def _published(folder: Path) -> pd.DataFrame | None:
    path = folder / "fev_published.csv"
    return pd.read_csv(path).pivot(index="task_name", columns="model_name", values="SQL") if path.exists() else None


if __name__ == "__main__":
    cyclopts.run(main)
