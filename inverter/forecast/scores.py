"""A model's errors beside the baselines'."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from inverter.data.scales import column_statistics
from inverter.data.windows import Batch, Windows
from inverter.display import Block, as_html
from inverter.errors import InverterError
from inverter.forecast.baselines import Baselines
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.intervals import Intervals, band
from inverter.forecast.prediction import predict
from inverter.prior.outlook import Outlook

DEFAULT_LEVEL = 90
MOST_COLUMNS_SHOWN = 30
TIE = 1e-4  # MSEs that differ by a smaller share differ only by rounding
PRIOR_TIE = 0.01  # the model is mostly the prior on many tables, and then they differ only by chance


@dataclass(frozen=True)
class Errors:
    """The mean squared error and the mean absolute error."""

    mse: float
    mae: float


@dataclass(frozen=True)
class Scores:
    """How a model did on rows that it hadn't learned from. Print it for a table.

    >>> scores = forecaster.scores
    >>> scores.windows, list(scores.baselines), scores.mse < scores.baselines["last"].mse
    (85, ['last', 'seasonal', 'linear', 'prior'], True)

    Attributes:
        mse: The mean squared error on the standardised scale, as papers report it.
        mae: The mean absolute error on that scale.
        windows: How many forecasts were scored.
        baselines: The `mse` and `mae` of each baseline, on the same cells.
        columns: The `mse` and `mae` of each column, in its own units.
        seasonal_period: The steps in the season that the `seasonal` baseline repeats.
        level: The interval, in percent, whose coverage was measured.
        coverage: The percentage of values inside that interval. None if the model has no intervals.
        coverages: The same by level, for any others that were measured too.
        by_window: Each forecast's share of `mse`. A model file doesn't keep these.
    """

    mse: float
    mae: float
    windows: int
    baselines: dict[str, Errors]
    columns: dict[str, Errors]
    seasonal_period: int
    level: float
    coverage: float | None
    coverages: dict[float, float] = field(default_factory=dict, compare=False)
    by_window: tuple[float, ...] = field(default=(), compare=False, repr=False)

    @property
    def beaten_by(self) -> list[str]:
        """The baselines with a lower MSE than the model's."""
        return [name for name, baseline in self.baselines.items() if baseline.mse < (1 - _tie(name)) * self.mse]

    @property
    def verdict(self) -> str:
        """One sentence on how the model compares with the baselines."""
        if self.beaten_by:
            return f"A baseline beats the model on MSE: {', '.join(self.beaten_by)}."
        level = [name for name, baseline in self.baselines.items() if not self.mse < (1 - _tie(name)) * baseline.mse]
        if not level:
            return "The model beats every baseline on MSE."
        if level == ["prior"]:
            return "The model is level with the prior alone, and beats the other baselines on MSE."
        return "The model does no better than a baseline on MSE."

    def at_level(self, level: float) -> "Scores":
        """With the coverage of another of the levels that were measured."""
        return replace(self, level=level, coverage=self.coverages.get(level))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        shown = {key: value for key, value in asdict(self).items() if key not in ("coverages", "by_window")}
        return shown | {"beaten_by": self.beaten_by}

    def __str__(self) -> str:
        heading, rows, remarks = self._parts()
        lines = [f"{name:10}{mse:>9}{mae:>9}" for name, mse, mae in [["", "MSE", "MAE"], *rows]]
        return "\n".join([heading, *lines, *remarks])

    def _repr_html_(self) -> str:
        heading, rows, remarks = self._parts()
        blocks: list[Block] = [heading, (["", "MSE", "MAE"], rows), *remarks]
        if len(self.columns) <= MOST_COLUMNS_SHOWN:
            by_column = [[name, f"{each.mse**0.5:.5g}", f"{each.mae:.5g}"] for name, each in self.columns.items()]
            blocks.append((["In the data's units", "RMSE", "MAE"], by_column))
        return as_html(blocks)

    def _parts(self) -> tuple[str, list[list[str]], list[str]]:
        heading = f"{self.windows} test windows, standardised scale (seasonal repeats {self.seasonal_period} steps)"
        errors = {"model": Errors(self.mse, self.mae)} | self.baselines
        remarks = [self.verdict]
        if self.coverage is not None:
            remarks.append(f"The {self.level:g}% interval covers {self.coverage:.1f}% of the values.")
        return heading, [[name, f"{each.mse:.4f}", f"{each.mae:.4f}"] for name, each in errors.items()], remarks


def score_windows(
    network: ColumnModel,
    intervals: Intervals | None,
    baselines: Baselines,
    windows: Windows,
    origins: range,
    level: float,
    other_levels: Sequence[float] = (),
    tames: bool = False,
) -> Scores:
    """Forecast from each of `origins`. The model and the baselines skip the same cells.

    A column that hardly moved in training and then took off has huge errors on its training scale, and would decide the
    scores alone. With `tames`, no scale is below half of the column's standard deviation over the whole table.
    """
    stretch = torch.ones(windows.variates, dtype=torch.float64)
    if tames:
        _, spread = column_statistics(windows.series.cpu().numpy().T, windows.rows)
        stretch = stretch.maximum(torch.from_numpy(spread) / 2)
    bands = {each: band(each) for each in (level, *other_levels)}
    covered = dict.fromkeys(bands if intervals else (), 0)
    quantiles = [quantile for each in covered for quantile in bands[each]]
    windows = windows.to(network.device)
    cells = torch.zeros(windows.variates, dtype=torch.int64)
    sums = torch.zeros(2, windows.variates, dtype=torch.float64)  # in the data's units
    baseline_sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros_like(sums))  # standardised
    scale, by_window = torch.from_numpy(windows.scale) * stretch, []

    for batch in network.batches(windows, origins):
        scored = batch.scored_cells()
        cells += scored.sum(dim=(0, 1)).cpu()
        rivals, start = rival_forecasts(network, baselines, windows, batch)
        for name, forecast in rivals.items():
            baseline_sums[name] += _error_sums(forecast.maximum(windows.floor) - batch.target, scored)

        prediction = predict(network, intervals, windows, batch, quantiles, start)
        truth = windows.in_units(batch.target)
        truth = truth.masked_fill((batch.target == windows.floor).to(truth.device), 0)  # exactly, as a bound may be
        scored = scored.to(truth.device)
        sums += _error_sums(prediction.mean - truth, scored)
        standardised = torch.where(scored, prediction.mean - truth, 0).cpu() / scale
        by_window += standardised.square().sum(dim=(1, 2)).tolist()
        for each in covered:
            low, high = prediction.interval(each)
            covered[each] += int((scored & (low <= truth) & (truth <= high)).sum())

    total = int(cells.sum())
    if not total:
        raise InverterError(f"Rows {origins.start + 1} onward have no target value to score. Change the split.")
    model = _mean_errors(sums, scale, total)
    coverages = {each: 100 * count / total for each, count in covered.items()}
    return Scores(
        mse=model.mse,
        mae=model.mae,
        windows=len(origins),
        baselines={name: _mean_errors(each, stretch, total) for name, each in baseline_sums.items()},
        columns=_errors_by_column(sums, cells, windows),
        seasonal_period=baselines.period,
        level=level,
        coverage=coverages.get(level),
        coverages=coverages,
        by_window=tuple(error / total for error in by_window),
    )


def rival_forecasts(
    network: ColumnModel, baselines: Baselines, windows: Windows, batch: Batch
) -> tuple[dict[str, Tensor], Outlook | None]:
    """Each baseline's standardised forecast, and the prior's run, which the model needs too."""
    rivals = baselines.forecasts(windows, batch)
    if network.correction is None:
        return rivals, None
    start = network.start(batch)
    return rivals | {"prior": network.prior_alone(batch, start)}, start


def _tie(baseline: str) -> float:
    return PRIOR_TIE if baseline == "prior" else TIE


def _error_sums(error: Tensor, scored: Tensor) -> Tensor:
    """(2, variates): the summed squared and absolute errors."""
    size = torch.where(scored, error, 0).abs_()
    return torch.stack([size.square().sum(dim=(0, 1)), size.sum(dim=(0, 1))]).cpu()


def _mean_errors(sums: Tensor, scale: Tensor, cells: int) -> Errors:
    return Errors(*((sums / torch.stack([scale.square(), scale])).sum(dim=1) / cells).tolist())


def _errors_by_column(sums: Tensor, cells: Tensor, windows: Windows) -> dict[str, Errors]:
    means = dict(zip(windows.names, (sums / cells).T.tolist(), strict=True))
    counts = dict(zip(windows.names, cells.tolist(), strict=True))
    return {name: Errors(*means[name]) for name in windows.targets if counts[name]}
