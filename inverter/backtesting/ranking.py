"""A comparison's runs as one row for each attention, and which of the differences are beyond chance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from inverter.backtesting.accuracy import as_records
from inverter.display import Block, as_html, as_text
from inverter.files import PathLike
from inverter.forecast.scores import Scores
from inverter.model.architecture import Architecture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REFERENCE = "none"
BETTER, WORSE, WITHIN_CHANCE, MIXED, UNKNOWN = "better", "worse", "within chance", "mixed", "unknown"
SIGNIFICANCE = 0.05
MOST_STRETCHES = 10
COSTS = ["epochs", "train_seconds", "forecast_ms", "peak_mb", "parameters", "width"]


class Run(NamedTuple):
    """One attention with one seed."""

    attention: str
    seed: int
    scores: Scores
    validation_mse: float
    epochs: int
    train_seconds: float
    forecast_ms: float
    peak_mb: float
    parameters: int
    architecture: Architecture

    def row(self) -> dict[str, Any]:
        figures = {key: value for key, value in self._asdict().items() if key not in ("scores", "architecture")}
        return figures | {"width": self.architecture.dim, "mse": self.scores.mse, "mae": self.scores.mae}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` gives. Print it for a summary.

    >>> from inverter import Training, compare
    >>> result = compare(["no:such"], data, horizon=6, seeds=1, dim=16, training=Training(epochs=1, max_batches=2))
    >>> result.table["failure"].notna().tolist()
    [False, True]

    Attributes:
        table: A row for each attention, the lowest test MSE first, with its spread over the seeds and its costs.
        runs: A row for each attention and seed.
        baselines: The `mse` and `mae` of the simple forecasts on the same cells.
        setting: One sentence on what was run.
        verdict: What the differences show.
        is_complete: False if Ctrl-C ended the run early.
    """

    table: pd.DataFrame
    runs: pd.DataFrame
    baselines: pd.DataFrame
    setting: str
    verdict: str
    is_complete: bool

    @classmethod
    def of(cls, runs: Sequence[Run], failures: Mapping[str, str], is_complete: bool) -> "Comparison":
        rows = pd.DataFrame([run.row() for run in runs])
        groups = rows.groupby("attention", sort=False)
        errors = {"mse": ("mse", "mean"), "mse_sd": ("mse", "std"), "mae": ("mae", "mean"), "mae_sd": ("mae", "std")}
        table = groups.agg(**errors, validation_mse=("validation_mse", "mean"), seeds=("seed", "size"))
        table = table.sort_values("mse", kind="stable")
        by_name = {name: [run for run in runs if run.attention == name] for name in table.index}
        for column, other in {"vs_none": REFERENCE, "vs_best": table.index[0]}.items():
            table[column] = [None if name == other else difference(by_name[name], by_name[other]) for name in by_name]
        table = table.join(groups[COSTS].median()).reindex([*table.index, *failures])
        table = table.astype(dict.fromkeys(["seeds", "parameters", "width"], "Int64"))
        table["failure"] = pd.Series(failures, dtype=object)

        scores, shape = runs[0].scores, runs[0].architecture
        baselines = pd.DataFrame({name: vars(each) for name, each in scores.baselines.items()}).T
        setting = (
            f"{scores.windows:,} test windows, {shape.lookback} steps to {shape.horizon}, on the standardised scale. "
            f"Errors are the mean and the standard deviation over {table['seeds'].max()} seeds."
        )
        verdict = _verdict(table[table["failure"].isna()], baselines)
        return cls(table.rename_axis("attention").reset_index(), rows, baselines, setting, verdict, is_complete)

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draw the error against the time to train and to forecast, and return the figure.

        Args:
            path: Also save it, as PNG, SVG, PDF or JPEG.
        """
        from inverter.plots.comparison import plot_comparison

        return plot_comparison(self.table[self.table["failure"].isna()], self.baselines["mse"], path)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "attentions": as_records(self.table),
            "runs": as_records(self.runs),
            "baselines": self.baselines.to_dict("index"),
            "verdict": self.verdict,
            "is_complete": self.is_complete,
        }

    def _blocks(self) -> list[Block]:
        header = ["attention", "MSE", "MAE", "vs none", "train s", "forecast ms", "peak MB", "parameters"]
        rows, reasons = [], []
        for row in as_records(self.table):
            if row["failure"] is not None:
                rows.append([row["attention"], "failed", *[None] * 6])
                reasons.append(f"{row['attention']} failed: {row['failure']}")
                continue
            errors = [_with_spread(row[key], row[f"{key}_sd"]) for key in ("mse", "mae")]
            costs = [
                f"{row[key]:,.{2 if row[key] < 10 else 0}f}" for key in ("train_seconds", "forecast_ms", "peak_mb")
            ]
            rows.append([row["attention"], *errors, row["vs_none"], *costs, f"{row['parameters']:,}"])
        for name, mse, mae in self.baselines.itertuples():
            rows.append([f"{name} (baseline)", _with_spread(mse, None), _with_spread(mae, None), *[None] * 5])
        return [self.setting, (header, rows), self.verdict, *reasons]

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())


def difference(ours: Sequence[Run], theirs: Sequence[Run]) -> str:
    """How one attention's MSE compares with another's, over the seeds that both have run."""
    pairs = list(zip(ours, theirs, strict=False))
    by_window = np.array([np.subtract(one.scores.by_window, other.scores.by_window) for one, other in pairs])
    chance = chance_of(by_window, ours[0].architecture.horizon)
    if chance is None or chance > SIGNIFICANCE:
        return UNKNOWN if chance is None else WITHIN_CHANCE
    is_lower = by_window.mean() < 0
    if is_lower != (sum(one.scores.mae - other.scores.mae for one, other in pairs) < 0):
        return MIXED
    return BETTER if is_lower else WORSE


def chance_of(differences: np.ndarray, horizon: int) -> float | None:
    """The two-sided p-value for a mean of zero among (seeds, windows). None if there is only one of either.

    Other seeds would give another mean, and so would other test rows. Neighbouring windows share most of their rows, so
    those count by stretches of two horizons or more. The two variances are joined as in Welch's test.

    >>> random = np.random.default_rng(0)
    >>> chance_of(random.normal(size=(3, 90)), 6) > 0.05, chance_of(random.normal(1, size=(3, 90)), 6) < 0.05
    (True, True)
    """
    seeds, windows = differences.shape
    if seeds < 2 or windows < 2:
        return None
    stretches = np.array_split(differences, min(max(windows // (2 * horizon), 2), MOST_STRETCHES), axis=1)
    samples = [differences.mean(axis=1), np.array([stretch.mean() for stretch in stretches])]
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not variances.any():
        return float(not differences.any())
    freedom = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
    return float(2 * stdtr(freedom, -abs(differences.mean()) / variances.sum() ** 0.5))


def _verdict(table: pd.DataFrame, baselines: pd.DataFrame) -> str:
    best, sentences = table.index[0], []
    if len(table) > 1:
        level = ", ".join(table.index[table["vs_best"].isin([WITHIN_CHANCE, MIXED])])
        sentences.append(f"{best} has the lowest MSE" + (f", and is within chance of {level}." if level else "."))
    if (table["vs_none"] == UNKNOWN).any():
        sentences.append("To tell a difference from chance takes two seeds and two test windows.")
    elif len(table) > 1 and not (table["vs_none"] == BETTER).any():
        sentences.append("No attention is better than none by more than chance.")
    if winners := ", ".join(baselines.index[baselines["mse"] < table["mse"].iloc[0]]):
        sentences.append(f"A baseline beats them all: {winners}.")
    if table["width"].nunique() > 1:
        sentences.append("Their widths differ, since some layers have their own.")
    return " ".join(sentences) or "No attention has finished a run."


def _with_spread(mean: float, spread: float | None) -> str:
    return f"{mean:.4f}" if spread is None else f"{mean:.4f} +- {spread:.4f}"
