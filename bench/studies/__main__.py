"""Run a study, print its table and draw its figure."""

import sys
from pathlib import Path

import cyclopts
import pandas as pd

from bench.store import RESULTS, Store
from bench.studies.trials import STUDIES
from inverter.display import markdown
from inverter.plots.canvas import canvas

KEYS = ["data", "row", "column"]
BASELINES = ["linear", "last"]
UNSHOWN = [*KEYS, *BASELINES, "seasonal", "validation"]


def main(name: str, /, *, data: Path, out: Path = RESULTS / "studies") -> None:
    """Finished runs are kept, so a stopped study resumes.

    Args:
        name: inversion, ablation, unseen, lookback, sampling, cka, few, rivals or patches.
        data: The folder of data files.
        out: The folder for the JSON file and the figure.
    """
    if name not in STUDIES:
        sys.exit(f"Unknown study {name!r}. There are: {', '.join(STUDIES)}.")
    store, title = Store(out / f"{name}.json"), STUDIES[name].__doc__ or name
    results = pd.DataFrame(
        dict(zip(KEYS, key, strict=True)) | store.run(" | ".join(map(str, key)), run)
        for *key, run in STUDIES[name](data)
    )
    measures = [column for column in results.columns if column not in UNSHOWN]
    print(f"{title}\n\n{_table(results, measures)}")
    _draw(results, measures, title, out / f"{name}.png")


def _table(results: pd.DataFrame, measures: list[str]) -> str:
    columns = list(results["column"].unique())
    rows = [
        [*map(str, key), *group[measures].to_numpy().ravel().tolist(), *group[BASELINES].iloc[0]]
        for key, group in results.groupby(["data", "row"], sort=False)
    ]
    return markdown(["data", "", *(measures if len(columns) == 1 else columns), *BASELINES], rows)


def _draw(results: pd.DataFrame, measures: list[str], title: str, path: Path) -> None:
    panels = [(data, measure, part) for measure in measures for data, part in results.groupby("data", sort=False)]
    across = min(len(panels), 3)
    down = len(panels) // across
    with canvas(path, (4.2 * across, 0.6 + 3 * down)) as figure:
        for axes, (data, measure, part) in zip(figure.subplots(down, across, squeeze=False).flat, panels, strict=True):
            ordered = pd.api.types.is_numeric_dtype(part["row"])
            for column, line in part.groupby("column", sort=False):
                axes.plot(line["row"].astype(str), line[measure], "o-" if ordered else "o", label=column)
            if measure == "MSE":
                axes.plot(line["row"].astype(str), line["linear"], "--", color="0.5", label="linear baseline")
            axes.set(title=data, ylabel=measure)
            axes.margins(x=0.15, y=0.1)
            axes.tick_params(axis="x", labelrotation=30 if part["row"].astype(str).str.len().sum() > 60 else 0)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
        figure.suptitle(title)


if __name__ == "__main__":
    cyclopts.run(main)
