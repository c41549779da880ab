"""The training loop."""

import copy
import logging
import math
from functools import partial
from typing import NamedTuple, cast

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from torch import Tensor, nn

from inverter.data.split import Split
from inverter.data.windows import Windows
from inverter.devices import autocast, choose_precision, deterministic
from inverter.errors import InverterError, cause
from inverter.forecast.descent import Descent
from inverter.forecast.interrupts import Interrupt
from inverter.forecast.loss import errors, scored_cells, total_loss
from inverter.forecast.named_model import NamedModel
from inverter.forecast.processes import Processes
from inverter.forecast.sampler import Draw, Sampler
from inverter.forecast.settings import Loss, Training
from inverter.model.network import evaluating

log = logging.getLogger("inverter")

PATIENCE = 3  # epochs without a new best
VALIDATION_TOKENS = 2**18  # past this many variate windows, a fixed sample ranks the epochs as well


class Validation(NamedTuple):
    mse: float
    windows: int


def train(
    network: NamedModel, windows: Windows, split: Split, training: Training, processes: Processes, interrupt: Interrupt
) -> list[Validation]:
    """Leave `network` with the weights of its best epoch, and return every epoch's validation."""
    network.to(processes.device).train()
    network.identities.requires_grad_(training.identities)
    windows = windows.to(processes.device)
    origins = split.origins("train", windows.lookback, windows.horizon)
    held_out = windows.sample(split.origins("validation", windows.lookback, windows.horizon), VALIDATION_TOKENS)
    sampler = Sampler(windows, origins, training, processes.count)
    steps = training.epochs * sampler.steps
    descent = Descent(network, training.learning_rate or sampler.learning_rate, steps)
    runner = processes.wrap(cast(nn.Module, torch.compile(network)) if training.compile else network)
    loss_of = partial(
        batch_loss, windows, processes, training.loss, choose_precision(training.precision, processes.device)
    )
    history: list[Validation] = []
    best, best_mse = None, math.inf

    def rehearse() -> None:
        draw = next(Sampler(windows, origins, training, processes.count).epoch())
        loss_of(copy.deepcopy(network), draw).backward()

    def validate() -> None:
        nonlocal best, best_mse
        average = descent.average()
        history.append(validation(average, windows, held_out, processes))
        if history[-1].mse < best_mse:  # never true of NaN
            best, best_mse = copy.deepcopy(average.state_dict()), history[-1].mse

    def run_epochs(bar: Progress) -> bool:
        """Whether they ran to their end."""
        task = bar.add_task("Training", total=steps)
        for epoch in range(1, training.epochs + 1):
            for step, draw in enumerate(sampler.epoch()):
                loss = loss_of(runner, draw)
                loss.backward()
                descent.step()
                bar.advance(task)
                if step % 50 == 0 and not bar.disable:  # reading the loss makes a GPU wait
                    bar.update(task, description=f"Epoch {epoch}/{training.epochs}, loss {loss.item():.4f}")
                if processes.agree(interrupt.asked):
                    return False
            validate()
            log.info(f"Epoch {epoch}/{training.epochs}: validation MSE {history[-1].mse:.4f}")
            if epoch >= PATIENCE and best_mse not in [recent.mse for recent in history[-PATIENCE:]]:
                break
        return True

    try:
        with deterministic(processes.device, rehearse), _progress_bar(training.progress and not processes.rank) as bar:
            finished = run_epochs(bar)
    except InverterError:
        raise
    except (RuntimeError, ValueError) as error:  # no memory, no compiler, or a layer that can't train on this batch
        raise InverterError(
            f"Training failed after {descent.steps_taken} steps ({cause(error)}). "
            "Check the batch size, the layer, and --compile if it is on."
        ) from error
    except KeyboardInterrupt:  # a second Ctrl-C, or the first under a handler of the program's own
        if interrupt.asked or processes.count > 1 or descent.steps_taken == 0:
            raise
        finished = False
    if not finished:
        log.warning(f"Interrupted after {descent.steps_taken} of {steps} steps.")
        if best is None:
            validate()
    if best is None:
        raise InverterError(
            "Training diverged: no epoch had a finite validation error. "
            "Lower the learning rate, or check that the attention layer gives finite outputs."
        )
    network.load_state_dict(best)
    network.eval().zero_grad()
    return history


def batch_loss(
    windows: Windows, processes: Processes, kind: Loss, precision: str, runner: nn.Module, draw: Draw
) -> Tensor:
    batch = windows.batch(draw.origins, draw.variates)
    scored = scored_cells(batch)
    # DDP averages gradients, so each process divides by the mean count and the result is that of one process.
    cells = scored.sum().clamp(min=1) / processes.count
    if processes.count > 1:
        own = slice(processes.rank, None, processes.count)
        batch, scored = windows.batch(draw.origins[own], draw.variates), scored[own]
    # Fabric's own mixed precision would round the input to bf16 before it is standardised.
    with autocast(processes.device, precision):
        forecast = runner(batch, draw.shown)
    return total_loss(errors(forecast, batch, scored).float(), kind) / cells


def validation(network: NamedModel, windows: Windows, origins: Tensor, processes: Processes) -> Validation:
    """The error over all of `origins`, which the processes share out among them."""
    sums = windows.series.new_zeros(3)
    with evaluating(network):
        for batch in windows.batches(origins[processes.rank :: processes.count]):
            scored = scored_cells(batch)
            sums[0] += errors(network(batch), batch, scored).square().sum()
            sums[1] += scored.sum()
            sums[2] += len(scored)
    squares, cells, count = processes.total(sums)
    return Validation(squares / cells, int(count))


def _progress_bar(wanted: bool) -> Progress:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, disable=not (wanted and console.is_terminal))
