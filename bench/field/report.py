"""The benchmark's Markdown tables."""

from statistics import geometric_mean, mean
from typing import Any

import pandas as pd

from bench.field.tasks import FEV, GENERAL, STALLION
from inverter.display import markdown

LABELS = {
    "inverter": "inverter",
    "prior": "no training",
    "chronos": "Chronos-2",
    "ets": "AutoETS",
    "seasonal": "seasonal naive",
}
PUBLISHED = ("Chronos-2", "AutoETS", "Seasonal Naive")

# By task and then by model. Every task has seasonal naive; another model may lack some tasks.
Results = dict[str, dict[str, dict[str, Any]]]


def report(results: Results, published: pd.DataFrame | None = None) -> str:
    """`published` is fev-bench's scaled quantile loss, as tasks by models."""
    general, stallion, fev = ({n: results[n] for n in names if n in results} for names in (GENERAL, STALLION, FEV))
    parts = []
    if fev:
        parts += ["## fev-bench: scaled quantile loss", _quantile_loss(fev, published)]
    if general:
        parts += ["## General tables: the median's MAE, relative to seasonal naive", _relative_error(general)]
        parts += ["## General tables: coverage of the 80% band", _coverage(general)]
    if stallion:
        parts += ["## stallion: WAPE of the median (and of the mean)", _wape(stallion)]
    parts += ["## CPU seconds: the fit + one forecast", _seconds(results), *_speedup(results), *_notes(results)]
    return "\n\n".join(parts)


def _quantile_loss(results: Results, published: pd.DataFrame | None) -> str:
    models = _models(results)
    header = ["task", *(LABELS[model] for model in models)]
    rows = [[name, *(_cell(runs, model, "{sql:.3f}") for model in models)] for name, runs in results.items()]
    ratios = [_ratios(results, model, "sql") for model in models]
    if published is not None:
        theirs = published.loc[list(results), list(PUBLISHED)]
        header += [f"{model}, published" for model in PUBLISHED]
        rows = [row + losses for row, losses in zip(rows, theirs.to_numpy().tolist(), strict=True)]
        ratios += [dict(theirs[model] / theirs["Seasonal Naive"]) for model in PUBLISHED]
    skills = [f"{100 * (1 - geometric_mean(ratio.values())):.1f}" if ratio else None for ratio in ratios]
    return markdown(header, [*rows, ["**skill, %**", *skills]])


def _relative_error(results: Results) -> str:
    models = _models(results)
    rows: list[list[Any]] = []
    for name, runs in results.items():
        naive = runs["seasonal"]
        relative = [_cell(runs, model, "{mase:.3f}", naive["mase"]) for model in models]
        rows.append([name, "{targets} x {windows} x {horizon}".format(**naive), *relative])
    ratios = [_ratios(results, model, "mase") for model in models]
    worst = [max(ratio.items(), key=lambda pair: pair[1], default=None) for ratio in ratios]
    rows.append(["**geometric mean**", "", *(geometric_mean(ratio.values()) if ratio else None for ratio in ratios)])
    rows.append(["**worst**", "", *(f"{pair[1]:.3f} {pair[0]}" if pair and pair[1] != 1 else None for pair in worst)])
    return markdown(["table", "series x windows x steps", *(LABELS[model] for model in models)], rows)


def _coverage(results: Results) -> str:
    means = []
    for model in _models(results):
        shares = [runs[model]["coverage"] for runs in results.values() if "coverage" in runs.get(model, {})]
        means.append(f"{mean(shares):.1%}" if len(shares) == len(results) else None)
    return _table(results, "{coverage:.1%}", ["**mean**", *means])


def _wape(results: Results) -> str:
    return _table(results, "{wape:.3f} ({wape_of_mean:.3f})")


def _seconds(results: Results) -> str:
    return _table(results, "{fit_seconds:.1f} + {forecast_seconds:.3f}")


def _speedup(results: Results) -> list[str]:
    seconds = {
        name: [runs.get(model, {}).get("forecast_seconds") for model in ("chronos", "inverter")]
        for name, runs in results.items()
    }
    ratios = {name: theirs / ours for name, (theirs, ours) in seconds.items() if theirs and ours}
    if not ratios:
        return []
    least = min(ratios, key=lambda name: ratios[name])
    return [
        f"A forecast takes Chronos-2 {geometric_mean(ratios.values()):.1f} times as long as inverter, as a geometric "
        f"mean over {len(ratios)} tasks. The least is {ratios[least]:.1f} times, on {least}."
    ]


def _notes(results: Results) -> list[str]:
    notes = []
    for name, runs in results.items():
        for model, run in runs.items():
            if "refused" in run:
                notes.append(f"- {LABELS[model]} refused {name}: {run['refused']}")
            elif run["empty_share"]:
                notes.append(f"- {LABELS[model]} left {run['empty_share']:.1%} of {name} empty.")
    return ["Seasonal naive's forecast counts where a model gave none:", "\n".join(notes)] if notes else []


def _table(results: Results, template: str, *footer: list[Any]) -> str:
    models = _models(results)
    rows = [[name, *(_cell(runs, model, template) for model in models)] for name, runs in results.items()]
    return markdown(["task", *(LABELS[model] for model in models)], [*rows, *footer])


def _models(results: Results) -> list[str]:
    return [model for model in LABELS if any(model in runs for runs in results.values())]


def _cell(runs: dict[str, dict[str, Any]], model: str, template: str, naive_mase: float = 1) -> str | None:
    if model not in runs:
        return None
    run = runs[model]
    return "refused" if "refused" in run else template.format(**run | {"mase": run["mase"] / naive_mase})


def _ratios(results: Results, model: str, key: str) -> dict[str, float]:
    """To seasonal naive, with a refusal as 1. Empty unless the model ran every task: means must be comparable."""
    if any(model not in runs for runs in results.values()):
        return {}
    return {
        name: 1.0 if "refused" in runs[model] else runs[model][key] / runs["seasonal"][key]
        for name, runs in results.items()
    }
