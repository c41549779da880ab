"""Adam with its schedule, and the running average of the weights that is validated and kept."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from inverter.forecast.named_model import NamedModel

WARM_UP = 0.03  # of all steps
AVERAGED = 0.05  # of all steps
IDENTITY_RATE = 15  # identities start at zero, and must grow to a token's size within a short run
ADAM_DEFAULTS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}


class Adam:
    """torch's fused Adam. Its Optimizer class would start a GPU at every step, even one that is broken and unused."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._states = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros((), dtype=torch.float32))
            for weight in weights
            if weight.requires_grad
        }

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move the weights that have a gradient, and clear it."""
        moved = [(weight, weight.grad, *state) for weight, state in self._states.items() if weight.grad is not None]
        if not moved:
            return
        weights, gradients, means, squares, steps = map(list, zip(*moved, strict=True))
        adam(weights, gradients, means, squares, [], steps, lr=rate, fused=True, **ADAM_DEFAULTS)
        for weight in weights:
            weight.grad = None


class Descent:
    def __init__(self, network: NamedModel, rate: float, steps: int) -> None:
        self.network, self.steps, self.steps_taken = network, steps, 0
        self._average = copy.deepcopy(network)
        self._weights, self._averaged = list(network.parameters()), list(self._average.parameters())
        shared = [weight for weight in self._weights if weight is not network.identities]
        self._groups = [(Adam(shared), rate), (Adam([network.identities]), IDENTITY_RATE * rate)]

    @torch.no_grad()
    def step(self) -> None:
        warmth = min((self.steps_taken + 1) / (WARM_UP * self.steps), 1)
        decay = (1 + math.cos(math.pi * self.steps_taken / self.steps)) / 2
        for group, rate in self._groups:
            group.step(rate * warmth * decay)
        self.steps_taken += 1
        # Never longer than the steps taken, so that the untrained weights are no part of it.
        span = min(max(AVERAGED * self.steps, 1), self.steps_taken)
        torch._foreach_lerp_(list(self._averaged), list(self._weights), 1 / span)

    def average(self) -> NamedModel:
        for kept, current in zip(self._average.buffers(), self.network.buffers(), strict=True):
            kept.copy_(current)  # such as BatchNorm's statistics
        return self._average
