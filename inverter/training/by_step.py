"""Fitting the network that moves each step of the prior's forecast. It learns from single steps, which cost little."""

from collections.abc import Iterator

import torch
from torch import Tensor

from inverter.data.windows import Batch, Windows
from inverter.forecast.blend import pooled_samples
from inverter.forecast.column_model import ColumnModel
from inverter.prior.outlook import Outlook
from inverter.training.losses import calm_weights, outlook_loss, usual_doubt
from inverter.training.optimiser import Adam, schedule
from inverter.training.settings import Training

RATE, CELLS_PER_STEP = 3e-3, 1024
MOST_STEPS = 900
STEPS_PER_BATCH = 6  # of an epoch's most batches, so that a run that is meant to be brief stays so
VALUES_PER_STEP = 8  # independent ones; with more steps, they would be learned by heart
FEWEST_STEPS = 30
MOST_NUMBERS = 2**25  # of features, which are kept


def fit_by_step(
    network: ColumnModel, part: Windows, origins: Tensor, starts: Tensor, training: Training, pace: float
) -> None:
    """In place, on the windows at `origins`, whose packed `starts` are given."""
    assert network.correction is not None
    head = network.correction.by_step
    values = int(pooled_samples(part.series[part.is_target, : part.end].isfinite().sum(dim=1)))
    steps = min(values // VALUES_PER_STEP, MOST_STEPS, STEPS_PER_BATCH * training.max_batches)
    if steps < FEWEST_STEPS:
        return
    generator = torch.Generator().manual_seed(training.seed)
    features, outcomes = _cells(network, part, origins, starts, generator)
    if not len(features):
        return

    optimiser = Adam(head.requires_grad_().parameters(), pace * RATE)
    scheduler = schedule(optimiser, steps)
    for drawn in torch.randint(len(features), (steps, CELLS_PER_STEP), generator=generator).to(features.device):
        *prior, target, floor, weights = outcomes[drawn].unbind(dim=-1)
        loss = outlook_loss(head(Outlook(*prior), features[drawn]), target, floor, target.isfinite(), weights)
        (loss / CELLS_PER_STEP).backward()
        optimiser.step()
        optimiser.zero_grad()
        scheduler.step()
    head.requires_grad_(False)


@torch.no_grad()
def stepped_starts(network: ColumnModel, windows: Windows, origins: Tensor, starts: Tensor) -> Tensor:
    """The packed `starts` after `ColumnModel.step_by_step`."""
    stepped = [network.step_by_step(*pair).packed() for pair in _with_starts(network, windows, origins, starts)]
    return torch.cat(stepped) if stepped else starts


@torch.no_grad()
def _cells(
    network: ColumnModel, part: Windows, origins: Tensor, starts: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """A sample of the scored cells: their features, and their outlook, target, floor and weight."""
    usual = usual_doubt(Outlook.unpack(starts))
    features, outcomes = [], []
    for batch, prior in _with_starts(network, part, origins, starts):
        given = network.step_features(batch, prior)
        parts = torch.broadcast_tensors(*prior, batch.target, part.floor, calm_weights(prior, usual))
        share = MOST_NUMBERS / (len(origins) * part.horizon * int(part.is_target.sum()) * given.shape[-1])
        is_drawn = torch.rand(batch.target.shape, generator=generator).to(given.device) < share
        kept = is_drawn & batch.scored_cells() & prior.median.isfinite()
        features.append(given[kept])
        outcomes.append(torch.stack([each[kept].float() for each in parts], dim=-1))
    return torch.cat(features), torch.cat(outcomes)


def _with_starts(
    network: ColumnModel, windows: Windows, origins: Tensor, starts: Tensor
) -> Iterator[tuple[Batch, Outlook]]:
    done = 0
    for batch in windows.batches(origins, windows.variates * max(windows.horizon // 16, windows.lookback // 256, 1)):
        yield batch, Outlook.unpack(starts[done : done + len(batch.target)])
        done += len(batch.target)
