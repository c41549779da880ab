"""Which windows, variates and identities each training step sees. Every process draws the same ones."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from inverter.data.windows import Windows
from inverter.errors import InverterError
from inverter.forecast.settings import Training

MAX_BATCH, MIN_BATCH, TOKENS_PER_STEP = 64, 4, 2048
MAX_VARIATES = 512
RATE_PER_TOKEN, MIN_RATE, MAX_RATE = 1e-6, 4e-4, 2e-3
IDENTITY_DROP = 0.1


class Draw(NamedTuple):
    origins: Tensor
    variates: Tensor | None
    shown: Tensor  # the ids, with some hidden so that the model learns to forecast unseen names


class Sampler:
    def __init__(self, windows: Windows, origins: range, training: Training, processes: int) -> None:
        if len(origins) < processes:
            raise InverterError(f"{processes} devices need as many training windows, and there are {len(origins)}.")
        self.device = windows.series.device
        self.ids = windows.ids.cpu()
        self.origins = torch.tensor(origins)
        self.generator = torch.Generator().manual_seed(training.seed)
        size = training.batch_size or min(max(TOKENS_PER_STEP // windows.variates, MIN_BATCH), MAX_BATCH)
        self.batch_size = min(max(size, processes), len(origins))
        self.steps = min(len(origins) // self.batch_size, training.max_batches)
        share = training.variate_share
        self.variates = min(windows.variates, MAX_VARIATES) if share is None else max(round(share * len(self.ids)), 1)
        rate = min(max(RATE_PER_TOKEN * self.batch_size * windows.variates, MIN_RATE), MAX_RATE)
        self.learning_rate = rate * (self.variates / windows.variates) ** 0.5  # a sample's gradient is noisier
        self.essential = torch.zeros(windows.variates, dtype=torch.bool)
        self.essential[windows.known.cpu()] = True
        if training.target and windows.is_target.sum() < self.variates:
            self.essential |= windows.is_target.cpu()

    def epoch(self) -> Iterator[Draw]:
        """An epoch's draws, sent to the device at once so that no step waits for the host."""
        order = torch.randperm(len(self.origins), generator=self.generator)[: self.steps * self.batch_size]
        origins = self.origins[order].view(self.steps, -1).to(self.device)
        ids, subsets = self.ids.expand(self.steps, -1), None
        if self.variates < len(self.ids):
            lots = torch.rand(ids.shape, generator=self.generator) + self.essential
            subsets = lots.topk(min(max(self.variates, int(self.essential.sum()) + 1), len(self.ids))).indices
            ids, subsets = self.ids[subsets], subsets.to(self.device)
        shown = (ids * (torch.rand(ids.shape, generator=self.generator) >= IDENTITY_DROP)).to(self.device)
        for step in range(self.steps):
            yield Draw(origins[step], None if subsets is None else subsets[step], shown[step])
