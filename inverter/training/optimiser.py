"""Adam, its schedule, and the running average of the weights that is validated and kept."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn

from inverter.forecast.column_model import ColumnModel

WARM_UP = 0.03  # of all steps
AVERAGED = 0.05  # of all steps
IDENTITY_RATE = 15  # identities start at zero, and must grow to a token's size within a short run
CORRECTION_RATE = 4  # likewise


class Adam(torch.optim.Adam):
    """torch's fused Adam, without the check that starts a GPU at every step, even one that is broken and unused."""

    def __init__(self, weights: Iterable[Any], learning_rate: float, fused: bool = True) -> None:
        super().__init__(weights, lr=learning_rate, fused=fused)

    def _accelerator_graph_capture_health_check(self) -> None:
        pass


def make_optimiser(network: ColumnModel, learning_rate: float, steps: int) -> tuple[Adam, LambdaLR]:
    trained = _trained(network)
    correcting = [weight for name, weight in trained.items() if name.startswith("correction.")]
    shared = [weight for name, weight in trained.items() if not name.startswith(("correction.", "identities"))]
    groups = [
        {"params": shared},
        {"params": [network.identities], "lr": IDENTITY_RATE * learning_rate},
    ]
    if correcting:
        groups.append({"params": correcting, "lr": CORRECTION_RATE * learning_rate})
    has_complex = any(weight.is_complex() for weight in shared)  # as FEDformer's are; the fused kernel takes none
    optimiser = Adam(groups, learning_rate, fused=not has_complex)
    return optimiser, schedule(optimiser, steps)


def schedule(optimiser: Adam, steps: int) -> LambdaLR:
    """The rate warms up along a line while it decays along a cosine."""

    def share_of_peak(step: int) -> float:
        warm_up = min((step + 1) / (WARM_UP * steps), 1)
        return warm_up * (1 + math.cos(math.pi * step / steps)) / 2

    return LambdaLR(optimiser, share_of_peak)


def _trained(network: ColumnModel) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in network.named_parameters() if not name.startswith("starter.")}


class WeightAverage:
    """torch's moving average, but not through its AveragedModel, which makes the host wait for a GPU at every step."""

    def __init__(self, network: ColumnModel, steps: int) -> None:
        self._network, self._average = network, copy.deepcopy(network)
        self._weights: list[Any] = list(_trained(network).values())
        self._averaged: list[Any] = list(_trained(self._average).values())
        self._longest = max(AVERAGED * steps, 1)

    def update(self, steps_taken: int) -> None:
        # Never longer than the steps taken, so that the untrained weights are no part of it.
        length = min(self._longest, steps_taken)
        get_ema_multi_avg_fn(decay=1 - 1 / length)(self._averaged, self._weights, None)

    def network(self) -> ColumnModel:
        for kept, current in zip(self._average.buffers(), self._network.buffers(), strict=True):
            kept.copy_(current)  # such as BatchNorm's statistics
        return self._average
