"""A backtest's forecasts as one long table, and the scores that forecasters use."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from inverter.data import Table
from inverter.display import Block, as_html, as_text
from inverter.errors import InverterError
from inverter.files import PathLike
from inverter.forecast.intervals import band
from inverter.forecast.long_format import id_columns, long_frame
from inverter.forecast.prediction import Uncertainty

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MODEL = "model"
HEADINGS = {"mase": "MASE", "wape": "WAPE", "bias": "bias", "quantile_loss": "quantile loss", "coverage": "coverage"}
TIE = 0.01  # a baseline must be better by this share to be said to win
MOST_ROWS_SHOWN = 12


class Points(NamedTuple):
    """Each array is (steps, targets), in the data's units."""

    mean: np.ndarray
    quantiles: dict[float, np.ndarray]


class Outcome(NamedTuple):
    """What was forecast at one cut-off, and what happened."""

    cutoff: Any  # the last time that was seen
    times: pd.Index
    targets: list[str]
    actual: np.ndarray  # (steps, targets)
    scale: np.ndarray  # by target: the mean absolute seasonal change up to the cut-off
    forecasts: dict[str, Points]  # the model's, and the baselines'
    seasons: tuple[float, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """What `backtest` gives. Print it for a summary.

    >>> from inverter import Training, backtest
    >>> result = backtest("auto", data[["a1"]], horizon=2, windows=2, training=Training(epochs=0))
    >>> result.by_step.columns.tolist()
    ['step', 'model', 'mase', 'wape', 'bias', 'quantile_loss', 'coverage']

    Attributes:
        forecasts: A row for each series, cut-off and time, with the forecast, its quantiles and the actual value.
        scores: A row for the model and one for each baseline.
        by_series: The same for each series, under its ids.
        by_step: The same for each step ahead.
        level: The interval, in percent, whose coverage was measured.
        is_complete: False if Ctrl-C ended the run early.
        table: The data, for the picture.
        outcomes: The arrays of each cut-off, for the picture.
    """

    forecasts: pd.DataFrame
    scores: pd.DataFrame
    by_series: pd.DataFrame
    by_step: pd.DataFrame
    level: float
    is_complete: bool
    table: Table = field(repr=False)
    outcomes: Sequence[Outcome] = field(repr=False)

    @classmethod
    def of(
        cls, table: Table, outcomes: list[Outcome], shown: Uncertainty, level: float, is_complete: bool
    ) -> "Backtest":
        quantiles = set(shown.columns.values()) or set(band(level))
        terms = pd.concat([_terms(each, name, quantiles, level) for each in outcomes for name in each.forecasts])
        if terms.empty:
            raise InverterError("No window holds a value that could be forecast. Give more windows, or other data.")
        terms["model"] = pd.Categorical(terms["model"], list(outcomes[0].forecasts))
        terms["variate"] = pd.Categorical(terms["variate"], table.names)
        by_series = _scores(terms, ["variate", "model"]).reset_index()
        ids = id_columns(table, by_series.pop("variate").tolist())
        ids = ids.rename(columns=lambda name: f"{name}_" if name in by_series else name)
        return cls(
            _long_table(table, outcomes, shown),
            _scores(terms, ["model"]),
            pd.concat([ids, by_series], axis=1),
            _scores(terms, ["step", "model"]).reset_index(),
            level,
            is_complete,
            table,
            outcomes,
        )

    @property
    def beaten_by(self) -> list[str]:
        """The baselines whose MASE or WAPE is over 1% below the model's."""
        errors = self.scores[["mase", "wape"]]
        return errors.index[(errors < (1 - TIE) * errors.iloc[0]).any(axis=1)].tolist()

    def plot(self, path: PathLike | None = None, *, columns: Sequence[str] | str | None = None) -> "Figure":
        """Draw each cut-off's forecast over what happened, and return the figure.

        Args:
            path: Also save it, as PNG, SVG, PDF or JPEG.
            columns: The columns or series to show. By default the first few or, in a long table, the largest.
        """
        from inverter.plots.backtest import Curves, plot_backtest

        low, high = band(self.level)
        curves = []
        for each in self.outcomes:
            mean, quantiles = each.forecasts[MODEL]
            frames = (pd.DataFrame(part, each.times, each.targets) for part in (mean, quantiles[low], quantiles[high]))
            curves.append(Curves(each.cutoff, *frames))
        return plot_backtest(self.table, curves, self.level, self.outcomes[0].seasons, columns, path)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "windows": len(self.outcomes),
            "horizon": len(self.outcomes[0].times),
            "level": self.level,
            "is_complete": self.is_complete,
            "scores": dict(zip(self.scores.index, as_records(self.scores), strict=True)),
            "beaten_by": self.beaten_by,
            "by_series": as_records(self.by_series),
            "by_step": as_records(self.by_step),
        }

    def _blocks(self) -> list[Block]:
        first, last = self.outcomes[0], self.outcomes[-1]
        cutoffs = self.forecasts["cutoff"].agg(["min", "max"]).astype(str).str.removesuffix(" 00:00:00")
        series = self.by_series.iloc[:, : -len(HEADINGS) - 1].astype(str).agg(" ".join, axis=1)
        verdict = f"A baseline beats the model on MASE or WAPE: {', '.join(self.beaten_by)}."
        blocks: list[Block] = [
            f"{len(self.outcomes)} cut-offs from {cutoffs.iloc[0]} to {cutoffs.iloc[1]}, {len(first.times)} steps "
            f"ahead, {len(last.targets):,} series.\nMASE is the median over the series, and coverage is that of the "
            f"{self.level:g}% interval.",
            (["", *HEADINGS.values()], _shown(self.scores.index, self.scores)),
            verdict if self.beaten_by else "No baseline beats the model on MASE or WAPE.",
        ]
        if len(first.times) > 1:
            stride = -(-len(first.times) // MOST_ROWS_SHOWN)
            blocks.append(_beside_seasonal("step", self.by_step["step"], self.by_step, slice(None, None, stride)))
        if 1 < len(last.targets) <= MOST_ROWS_SHOWN:
            blocks.append(_beside_seasonal("series", series, self.by_series, slice(None)))
        return blocks

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())


def as_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """With None for NaN, which JSON lacks."""
    return json.loads(frame.to_json(orient="records", double_precision=15, date_format="iso"))


def _terms(outcome: Outcome, name: str, quantiles: set[float], level: float) -> pd.DataFrame:
    """What each cell adds to the scores of one model. All are scored where the model itself has a forecast."""
    actual, (mean, by_quantile) = outcome.actual, outcome.forecasts[name]
    terms = {
        "step": 1 + np.arange(len(actual))[:, None],
        "variate": np.array(outcome.targets, dtype=object),
        "size": np.abs(actual),
        "error": mean - actual,
        "absolute": np.abs(mean - actual),
        "scaled": np.abs(mean - actual) / np.where(outcome.scale > 0, outcome.scale, np.nan),
        "pinball": np.nan,
        "inside": np.nan,
    }
    if by_quantile:
        misses = {q: actual - by_quantile[q] for q in quantiles}
        terms["pinball"] = np.mean([np.maximum(q * miss, (q - 1) * miss) for q, miss in misses.items()], axis=0)
        low, high = (by_quantile[q] for q in band(level))
        terms["inside"] = 1.0 * ((low <= actual) & (actual <= high))
    is_scored = ~np.isnan(actual) & ~np.isnan(outcome.forecasts[MODEL].mean)
    cells = {key: np.broadcast_to(values, actual.shape)[is_scored] for key, values in terms.items()}
    return pd.DataFrame(cells).assign(model=name)


def _scores(terms: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Sums weigh each series by its size. A mean of MASEs would instead be decided by one series that hardly moved."""
    groups = terms.groupby(by, observed=True)
    sums = groups[["size", "error", "absolute", "pinball"]].sum(min_count=1)
    size = sums["size"].where(sums["size"] > 0)
    of_series = terms.groupby(list(dict.fromkeys([*by, "variate"])), observed=True)["scaled"].mean()
    scores = {
        "mase": of_series.groupby(by, observed=True).median(),
        "wape": sums["absolute"] / size,
        "bias": sums["error"] / size,
        "quantile_loss": 2 * sums["pinball"] / size,
        "coverage": 100 * groups["inside"].mean(),
    }
    return pd.DataFrame(scores).rename(index=str, level="model" if len(by) > 1 else None)


def _long_table(table: Table, outcomes: list[Outcome], shown: Uncertainty) -> pd.DataFrame:
    pieces = []
    for each in outcomes:
        mean, quantiles = each.forecasts[MODEL]
        around = {ending.removeprefix("-"): quantiles[quantile] for ending, quantile in shown.columns.items()}
        values = {"forecast": mean, **around, "actual": each.actual}
        cells = pd.MultiIndex.from_product(
            [each.targets, [each.cutoff], each.times], names=["variate", "cutoff", "time"]
        )
        pieces.append(cells.to_frame(index=False).assign(**{key: array.T.ravel() for key, array in values.items()}))
    rows = pd.concat(pieces, ignore_index=True)
    rows = rows.iloc[np.argsort(pd.Index(table.names).get_indexer(pd.Index(rows["variate"])), kind="stable")]
    return long_frame(table, rows.pop("variate").tolist(), {str(key): pd.Index(values) for key, values in rows.items()})


def _shown(labels: Sequence[Any] | pd.Index | pd.Series, scores: pd.DataFrame) -> list[list[Any]]:
    percent = scores["coverage"].map("{:.1f}%".format).where(scores["coverage"].notna(), "-")
    rows = scores[list(HEADINGS)].assign(coverage=percent).to_numpy().tolist()
    return [[label, *row] for label, row in zip(labels, rows, strict=True)]


def _beside_seasonal(heading: str, labels: pd.Series, scores: pd.DataFrame, chosen: slice) -> Block:
    is_model, seasonal = scores["model"] == MODEL, scores.loc[scores["model"] == "seasonal", "wape"]
    rows = [[*row, wape] for row, wape in zip(_shown(labels[is_model], scores[is_model]), seasonal, strict=True)]
    return [heading, *HEADINGS.values(), "seasonal's WAPE"], rows[chosen]
