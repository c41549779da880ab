"""Linear forecasts in closed form, from sums that take the same memory for any amount of data."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)


@dataclass(frozen=True)
class Moments:
    """Mean products of pasts x, (samples, lookback), and futures y, (samples, horizon)."""

    xx: Tensor
    yx: Tensor
    yy: float

    @classmethod
    def of(cls, pairs: Iterable[tuple[Tensor, Tensor]]) -> "Moments":
        xx = yx = yy = torch.zeros((), dtype=torch.float64)
        samples = 0
        for x, y in pairs:
            xx, yx, yy = xx + x.T @ x, yx + y.T @ x, yy + y.square().sum()
            samples += len(x)
        samples = max(samples, 1)
        return cls(xx / samples, yx / samples, float(yy) / samples)

    def error(self, weight: Tensor) -> float:
        """The mean squared error of the forecast `x @ weight.T`."""
        return (self.yy + float((weight * (weight @ self.xx - 2 * self.yx)).sum())) / len(weight)

    def ridge(self, penalty: float) -> Tensor:
        """`penalty` is relative to the pasts' variance."""
        strength = penalty * float(self.xx.diagonal().mean()) or 1.0
        return torch.linalg.solve(self.xx + strength * torch.eye(len(self.xx)), self.yx.T).T.contiguous()

    def best_period(self) -> int:
        """The season, from 2 steps to the lookback, whose last repeat is the best forecast."""
        horizon, lookback = self.yx.shape
        steps = torch.arange(horizon)

        def error(period: int) -> float:
            source = season_source(lookback, horizon, period)
            return float((self.xx[source, source] - 2 * self.yx[steps, source]).sum())

        return min(range(min(2, lookback), lookback + 1), key=error)


def best_ridge(training: Moments, validation: Moments) -> Tensor:
    return min((training.ridge(penalty) for penalty in PENALTIES), key=validation.error)


def season_source(lookback: int, horizon: int, period: int) -> Tensor:
    """For each forecast step, the lookback step at the same point of the last season."""
    return lookback - period + torch.arange(horizon) % period
