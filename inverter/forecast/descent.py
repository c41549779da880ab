"""Adam with its schedule, and the running average of the weights that is validated and kept."""

import copy
import math

import torch

from inverter.forecast.named_model import NamedModel

WARM_UP = 0.03  # of all steps
AVERAGED = 0.05  # of all steps
IDENTITY_RATE = 15  # identities start at zero, and must grow to a token's size within a short run


class Descent:
    def __init__(self, network: NamedModel, rate: float, steps: int) -> None:
        self.network, self.steps, self.steps_taken = network, steps, 0
        self._average = copy.deepcopy(network)
        self._weights, self._averaged = list(network.parameters()), list(self._average.parameters())
        shared = [weight for weight in self._weights if weight is not network.identities]
        self._rates = (rate, IDENTITY_RATE * rate)
        self._adam = torch.optim.Adam([{"params": shared}, {"params": [network.identities]}], fused=True)

    @torch.no_grad()
    def step(self) -> None:
        warmth = min((self.steps_taken + 1) / (WARM_UP * self.steps), 1)
        decay = (1 + math.cos(math.pi * self.steps_taken / self.steps)) / 2
        for group, rate in zip(self._adam.param_groups, self._rates, strict=True):
            group["lr"] = rate * warmth * decay
        self._adam.step()
        self._adam.zero_grad()
        self.steps_taken += 1
        # Never longer than the steps taken, so that the untrained weights are no part of it.
        span = min(max(AVERAGED * self.steps, 1), self.steps_taken)
        torch._foreach_lerp_(list(self._averaged), list(self._weights), 1 / span)

    def average(self) -> NamedModel:
        for kept, current in zip(self._average.buffers(), self.network.buffers(), strict=True):
            kept.copy_(current)  # such as BatchNorm's statistics
        return self._average
