"""A back end's cells in one setting, and what follows from them: growth, the crossover, and whether to trust them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inverter.speed.settings import Setting

Cell = dict[str, Any]

FIT_FROM = 512  # below it, the work per token hides the growth of attention
# The signs of noise.
SLOW_MATMUL = 0.8  # of the best rate
WIDE_SPREAD = 0.25  # of the median time
BUSY_CORES = 0.25  # cores that other programs took
TOLERATED = 0.25  # how large a share of a setting may show a sign


def median_seconds(cell: Cell) -> float:
    return cell["seconds"]["median"]


def memory(cell: Cell) -> float:
    return max(cell["peak_bytes"], 1)


@dataclass
class Curve:
    attention: str
    label: str
    cells: list[Cell] = field(default_factory=list)
    refused: dict[int, str] = field(default_factory=dict)  # variate counts that the layer doesn't take, and why
    ended: str | None = None
    preparing: float = 0  # the seconds that checking and warming up took for the last cell

    def expected(self, cost: Callable[[Cell], float], variates: int, batch: int) -> float:
        """The next cell's cost, so that the one which would exhaust the machine never starts."""
        if not self.cells:
            return 0
        last = self.cells[-1]
        growth = _slope(self.cells[-2:], cost) or 1
        growth = min(max(growth, 1), 2)  # between linear and quadratic
        return cost(last) * batch / last["batch"] * (variates / last["variates"]) ** growth

    def exponent(self, cost: Callable[[Cell], float]) -> float | None:
        return _slope([cell for cell in self.cells if cell["variates"] >= FIT_FROM], cost)

    def overtakes(self, other: "Curve") -> int | None:
        """The smallest count from which it is faster wherever both were measured, with quartiles that don't overlap."""
        theirs = {cell["variates"]: cell for cell in other.cells}
        ours = [cell for cell in self.cells if cell["variates"] in theirs]
        if len(ours) < 2 or self.label != self.attention:  # too little to go on, or a model of another size
            return None
        found = None
        for cell in reversed(ours):
            if cell["seconds"]["high"] >= theirs[cell["variates"]]["seconds"]["low"]:
                break
            found = cell["variates"]
        return found


def _slope(cells: list[Cell], cost: Callable[[Cell], float]) -> float | None:
    """Of one window's cost against the variate count, on log-log axes."""
    if len(cells) < 2:
        return None
    counts, costs = np.log([[cell["variates"], cost(cell) / cell["batch"]] for cell in cells]).T
    return float(np.polyfit(counts, costs, 1)[0])


@dataclass
class Comparison:
    """All curves of one setting, with what was seen of the machine at each variate count."""

    setting: Setting
    curves: list[Curve]
    on_cpu: bool
    matmul_rates: list[float] = field(default_factory=list)
    contested_cores: list[float] = field(default_factory=list)  # wanted both by other programs and by this one

    @property
    def matmul_rate(self) -> float:
        """The best, since noise only ever slows a product down."""
        return max(self.matmul_rates, default=0)

    def share(self, cell: Cell) -> float | None:
        """A cell's operations per second as a share of the matmul rate. None if its work is unknown."""
        return cell["flops"] and cell["flops"] / median_seconds(cell) / self.matmul_rate

    def noise(self) -> list[str]:
        """Why the back ends can't be ranked. Empty if they can."""
        return self._noise_in_machine() + self._noise_in_cells()

    def _noise_in_machine(self) -> list[str]:
        reasons = []
        if _often([cores > BUSY_CORES for cores in self.contested_cores]):
            reasons.append(f"other programs took up to {max(self.contested_cores):.1f} of the cores in use")
        if _often([rate < SLOW_MATMUL * self.matmul_rate for rate in self.matmul_rates]):
            reasons.append(f"the matmul rate fell to {min(self.matmul_rates) / self.matmul_rate:.0%} of its best")
        return reasons

    def _noise_in_cells(self) -> list[str]:
        cells = [cell for curve in self.curves for cell in curve.cells]
        reasons = []
        if _often([_spread(cell) > WIDE_SPREAD for cell in cells]):
            reasons.append(f"the quartiles of many cells lie over {WIDE_SPREAD:.0%} apart")
        # Elsewhere a fused kernel may use faster units than the plain product does.
        plain = self.on_cpu and self.setting.precision == "fp32"
        if plain and any((self.share(cell) or 0) > 1 for cell in cells):
            reasons.append("a step seemed to beat the matmul rate")
        return reasons

    def records(self) -> list[dict[str, Any]]:
        """The curves as they are saved. What noise would falsify is left empty."""
        noise = self.noise()
        full = next((curve for curve in self.curves if curve.attention == "full"), None)
        return [
            {
                "attention": curve.attention,
                "label": curve.label,
                **self.setting._asdict(),
                "cells": [cell | {"matmul_share": None if noise else self.share(cell)} for cell in curve.cells],
                "refused": curve.refused,
                "ended": curve.ended,
                "noise": noise,
                "time_exponent": None if noise else curve.exponent(median_seconds),
                "memory_exponent": curve.exponent(memory),
                "overtakes_full_at": None if noise or full is None else curve.overtakes(full),
            }
            for curve in self.curves
        ]


def _spread(cell: Cell) -> float:
    """The distance between the quartiles of its times, as a share of the median."""
    return (cell["seconds"]["high"] - cell["seconds"]["low"]) / median_seconds(cell)


def _often(signs: list[bool]) -> bool:
    return sum(signs) > TOLERATED * len(signs)
