"""Which windows, variates and identities each training step sees. Every process draws the same ones."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from inverter.data.schema import UNSEEN
from inverter.data.windows import Windows
from inverter.errors import InverterError, log, option
from inverter.forecast.column_model import ColumnModel
from inverter.forecast.places import require_tokens
from inverter.training.settings import Training

TOKENS_PER_STEP = 2048
MIN_BATCH, MAX_BATCH = 4, 64
MAX_VARIATES = 512
RATE_PER_TOKEN = 1e-6
MIN_RATE, MAX_RATE = 4e-4, 2e-3
IDENTITY_DROPOUT = 0.1  # so that the model learns to forecast unseen names too
# The pool's most variate windows, and the most steps of theirs: the prior forecasts each once, and that is kept.
POOL_TOKENS, POOL_CELLS = 2**15, 2**23
FEWEST_POOLED, LEAST_POOLED_SHARE = 16, 0.25  # windows in the pool, and the pool's share of a batch
VARIED_POOL = 8192  # windows, which are enough to fill whole batches


class Draw(NamedTuple):
    origins: Tensor
    variates: Tensor | None  # in the schema's order; None: all of them
    identity_ids: Tensor  # their ids, after identity dropout
    pooled: Tensor  # the first origins' places in the pool; only those windows train the prior's correction


class Sampler:
    """Also settles the sizes that follow from the data: the batch, the steps in an epoch and the learning rate."""

    def __init__(self, windows: Windows, origins: range, training: Training, processes: int) -> None:
        if len(origins) < processes:
            raise InverterError(f"{processes} devices need as many training windows, and there are {len(origins)}.")
        self.device = windows.series.device
        self.ids = windows.ids.cpu()
        self.origins = torch.tensor(origins)
        self.generator = torch.Generator().manual_seed(training.seed)
        # Random numbers are dealt out by name, so that a table trains the same with its columns in any order.
        self.by_name = torch.tensor(sorted(range(windows.variates), key=windows.names.__getitem__))

        batch_size = _batch_size(training, windows.variates)
        self.batch_size = min(max(batch_size, processes), len(origins))
        self.steps = min(len(origins) // self.batch_size, training.max_batches)

        self.variates, self.always_drawn = _sample(windows, training)

        rate = min(max(RATE_PER_TOKEN * self.batch_size * windows.variates, MIN_RATE), MAX_RATE)
        rate *= (_asked_for(windows, training) / windows.variates) ** 0.5  # a sample's gradient is noisier
        self.learning_rate = training.learning_rate or rate
        self.horizon, self.processes = windows.horizon, processes
        self.pool, self.pooled = self.origins[:0], 0

    def make_pool(self, epochs: int) -> Tensor:
        """The origins that each batch is to begin with: all of them, or a sample that leans to the recent ones."""
        size = max(min(POOL_TOKENS, POOL_CELLS // self.horizon) // len(self.ids), FEWEST_POOLED)
        size = min(size, epochs * self.steps * self.batch_size)
        if size >= len(self.origins):
            self.pool, self.pooled = self.origins, self.batch_size
            return self.pool
        share = min(max(size / min(len(self.origins), VARIED_POOL), LEAST_POOLED_SHARE), 1)
        self.pooled = max(round(share * self.batch_size), self.processes)
        ages = torch.arange(len(self.origins), 0, -1)
        size = min(size, epochs * self.steps * self.pooled)
        drawn = torch.multinomial(1 / (ages + len(ages) / 4), size, generator=self.generator)
        self.pool = self.origins[drawn.sort().values]  # the early windows have gaps to fill, and stay together
        return self.pool

    def epoch(self) -> Iterator[Draw]:
        """An epoch's draws, sent to the device at once so that no step waits for the host."""
        shuffled = torch.randperm(len(self.origins), generator=self.generator)[: self.steps * self.batch_size]
        origins = self.origins[shuffled].view(self.steps, -1)
        pooled = shuffled.view(self.steps, -1)[:, : self.pooled]
        if 0 < len(self.pool) < len(self.origins):
            pooled = torch.randint(len(self.pool), pooled.shape, generator=self.generator)
            origins[:, : self.pooled] = self.pool[pooled]
        if self.variates < len(self.ids):
            drawn = self._draw_variates()
            subsets, order = drawn.sort(dim=1)
            identity_ids = self._drop_identities(self.ids[drawn]).gather(1, order)
            variates: list[Tensor | None] = list(subsets.to(self.device))
        else:
            identity_ids = self._drop_identities(self.ids[self.by_name].expand(self.steps, -1))
            identity_ids = identity_ids[:, self.by_name.argsort()]
            variates = [None] * self.steps
        return map(Draw, origins.to(self.device), variates, identity_ids.to(self.device), pooled.to(self.device))

    def _draw_variates(self) -> Tensor:
        """(steps, variates drawn)."""
        lots = torch.rand(self.steps, len(self.ids), generator=self.generator) + self.always_drawn[self.by_name]
        return self.by_name[lots.topk(self.variates).indices]

    def _drop_identities(self, ids: Tensor) -> Tensor:
        return ids.masked_fill(torch.rand(ids.shape, generator=self.generator) < IDENTITY_DROPOUT, UNSEEN)


def suit_layer(training: Training, network: ColumnModel, windows: Windows) -> Training:
    """`training`, with batches that the layer can take and learn from."""
    training = replace(training, batch_size=_batch_size(training, network.count_tokens(windows)))
    count, _ = _sample(windows, training)
    if count == windows.variates:
        return training

    name, share = network.model.attention_name, option("Training.variate_share")
    unsampled = replace(training, variate_share=1)
    if training.variate_share is None and network.uses_order:
        log.info(f"A sample would move the columns, so each batch holds all {windows.variates}. {share} samples them.")
        return unsampled
    try:
        require_tokens(network.model, count)
    except InverterError:
        level = logging.INFO if training.variate_share is None else logging.WARNING
        log.log(level, f"{name} can't take a sample of {count} variates, so each batch holds all {windows.variates}.")
        return unsampled
    if network.uses_order:
        log.warning(f"{share} gives each column other places and neighbours in each batch, so {name} may not learn.")
    return training


def _batch_size(training: Training, tokens: int) -> int:
    return training.batch_size or min(max(TOKENS_PER_STEP // tokens, MIN_BATCH), MAX_BATCH)


def _asked_for(windows: Windows, training: Training) -> int:
    if training.variate_share is None:
        return min(windows.variates, MAX_VARIATES)
    return max(round(training.variate_share * windows.variates), 1)


def _sample(windows: Windows, training: Training) -> tuple[int, Tensor]:
    """How many variates a batch holds, and for each whether it is always among them."""
    count = _asked_for(windows, training)
    always_drawn = torch.zeros(windows.variates, dtype=torch.bool)
    always_drawn[windows.known.cpu()] = True
    if windows.schema.targets and windows.is_target.sum() < count:
        always_drawn |= windows.is_target.cpu()
    count = max(count, int(always_drawn.sum()) + 1)
    return min(count, windows.variates), always_drawn
