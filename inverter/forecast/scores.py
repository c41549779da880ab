"""A model's errors beside the baselines'."""

from dataclasses import asdict, dataclass
from typing import Any

import torch

from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.forecast.baselines import NAMES, Baselines
from inverter.forecast.columns import Matched
from inverter.forecast.intervals import Intervals
from inverter.forecast.loss import errors, scored_cells
from inverter.forecast.named_model import NamedModel
from inverter.model.network import evaluating


@dataclass(frozen=True)
class Errors:
    mse: float
    mae: float


@dataclass(frozen=True)
class Scores:
    """`mse`, `mae` and `baselines` are on the standardised scale, as the papers report; `columns` in data units."""

    mse: float
    mae: float
    windows: int
    baselines: dict[str, Errors]
    columns: dict[str, Errors]
    seasonal_period: int
    level: float
    coverage: float  # the percentage of values inside the `level` interval

    @property
    def beaten_by(self) -> list[str]:
        """The baselines with a lower MSE than the model's."""
        return [name for name, baseline in self.baselines.items() if baseline.mse < self.mse]

    @property
    def verdict(self) -> str:
        if self.beaten_by:
            return f"A baseline beats the model on MSE: {', '.join(self.beaten_by)}."
        if all(self.mse < baseline.mse for baseline in self.baselines.values()):
            return "The model beats every baseline on MSE."
        return "The model does no better than a baseline on MSE."

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"beaten_by": self.beaten_by}

    def __str__(self) -> str:
        rows = {"model": Errors(self.mse, self.mae)} | self.baselines
        return "\n".join(
            [
                f"{self.windows} test windows, standardised scale (seasonal repeats {self.seasonal_period} steps)",
                f"{'':10}{'MSE':>9}{'MAE':>9}",
                *(f"{name:10}{row.mse:9.4f}{row.mae:9.4f}" for name, row in rows.items()),
                self.verdict,
                f"The {self.level:g}% interval covers {self.coverage:.1f}% of the values.",
            ]
        )


def score(
    network: NamedModel, baselines: Baselines, intervals: Intervals, data: Matched, origins: range, level: float
) -> Scores:
    windows: Windows = data.windows.to(network.device)
    sums = windows.series.new_zeros(1 + len(NAMES), 2, windows.variates)
    cells, covered = windows.series.new_zeros(windows.variates), windows.series.new_zeros(())
    with evaluating(network):
        for batch in windows.batches(origins):
            scored = scored_cells(batch)
            cells += scored.sum(dim=(0, 1))
            for row, forecast in enumerate([network(batch), *baselines.forecasts(batch)]):
                size = errors(forecast, batch, scored).abs()
                sums[row] += torch.stack([size.square().sum(dim=(0, 1)), size.sum(dim=(0, 1))])
                if row == 0:
                    covered += (scored & (size <= intervals.half_widths(batch, level))).sum()
    if not cells.any():
        raise InverterError(f"Rows {origins.start + 1} onward have no target value to score. Change the split.")

    model, *others = (Errors(*pair) for pair in (sums.sum(dim=-1) / cells.sum()).tolist())
    columns = {
        name: Errors(mse * scale**2, mae * scale)
        for name, scale, count, (mse, mae) in zip(
            data.names, data.scale.tolist(), cells.tolist(), (sums[0] / cells).T.tolist(), strict=True
        )
        if count
    }
    return Scores(
        mse=model.mse,
        mae=model.mae,
        windows=len(origins),
        baselines=dict(zip(NAMES, others, strict=True)),
        columns={name: columns[name] for name in data.targets if name in columns},
        seasonal_period=baselines.period,
        level=level,
        coverage=float(100 * covered / cells.sum()),
    )
