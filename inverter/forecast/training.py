"""The training loop."""

import copy
import logging
import math
from typing import TYPE_CHECKING, NamedTuple

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from torch import Tensor, nn

from inverter.data.split import Split
from inverter.data.windows import Windows
from inverter.errors import InverterError, cause
from inverter.forecast.descent import Descent
from inverter.forecast.devices import autocast
from inverter.forecast.loss import errors, scored_cells, total_loss
from inverter.forecast.named_model import NamedModel
from inverter.forecast.sampler import Draw, Sampler
from inverter.forecast.settings import Training
from inverter.model.network import evaluating

if TYPE_CHECKING:
    from lightning_fabric import Fabric

log = logging.getLogger("inverter")

PATIENCE = 3  # epochs without a new best
VALIDATION_TOKENS = 2**18  # past this many variate windows, a fixed sample ranks the epochs as well


class Validation(NamedTuple):
    mse: float
    windows: int


def train(
    network: NamedModel, windows: Windows, split: Split, training: Training, fabric: "Fabric"
) -> list[Validation]:
    """Leave `network` with the weights of its best epoch, and return every epoch's validation."""
    network.to(fabric.device).train()
    windows = windows.to(fabric.device)
    origins = split.origins("train", windows.lookback, windows.horizon)
    held_out = windows.sample(split.origins("validation", windows.lookback, windows.horizon), VALIDATION_TOKENS)
    sampler = Sampler(windows, origins, training, fabric.world_size)
    steps = training.epochs * sampler.steps

    network.identities.requires_grad_(training.identities)
    descent = Descent(network, training.learning_rate or sampler.learning_rate, steps)
    runner = fabric.setup_module(torch.compile(network) if training.compile else network)  # type: ignore[arg-type]
    history: list[Validation] = []
    best, best_mse = None, math.inf

    def validate() -> None:
        nonlocal best, best_mse
        average = descent.average()
        history.append(validation(average, windows, held_out, fabric))
        if history[-1].mse < best_mse:  # never true of NaN
            best, best_mse = copy.deepcopy(average.state_dict()), history[-1].mse

    with _progress_bar(training.progress and fabric.is_global_zero) as bar:
        task = bar.add_task("Training", total=steps)
        try:
            for epoch in range(1, training.epochs + 1):
                for step, draw in enumerate(sampler.epoch()):
                    loss = _loss(runner, windows, draw, training, fabric)
                    fabric.backward(loss)
                    descent.step()
                    bar.advance(task)
                    if step % 50 == 0:  # reading the loss makes a GPU wait
                        bar.update(task, description=f"Epoch {epoch}/{training.epochs}, loss {loss.item():.4f}")
                validate()
                log.info(f"Epoch {epoch}/{training.epochs}: validation MSE {history[-1].mse:.4f}")
                if epoch >= PATIENCE and best_mse not in [recent.mse for recent in history[-PATIENCE:]]:
                    break
        except InverterError:
            raise
        except (RuntimeError, ValueError) as error:  # no memory, no compiler, or a layer that can't train on this batch
            raise InverterError(
                f"Training failed after {descent.steps_taken} steps ({cause(error)}). "
                "Check the batch size, the layer, and --compile if it is on."
            ) from error
        except KeyboardInterrupt:
            if descent.steps_taken == 0:
                raise
            log.warning("Interrupted: keeping the best model so far.")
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


def validation(network: NamedModel, windows: Windows, origins: Tensor, fabric: "Fabric") -> Validation:
    """The error over all of `origins`, which the processes share out among them."""
    sums = torch.zeros(3, dtype=windows.series.dtype, device=fabric.device)
    with evaluating(network):
        for batch in windows.batches(origins[fabric.global_rank :: fabric.world_size]):
            scored = scored_cells(batch)
            sums[0] += errors(network(batch), batch, scored).square().sum()
            sums[1] += scored.sum()
            sums[2] += len(scored)
    squares, cells, count = torch.as_tensor(fabric.strategy.all_reduce(sums, reduce_op="sum")).tolist()
    return Validation(squares / cells, int(count))


def _loss(runner: nn.Module, windows: Windows, draw: Draw, training: Training, fabric: "Fabric") -> Tensor:
    batch = windows.batch(draw.origins[fabric.global_rank :: fabric.world_size], draw.variates)
    scored = scored_cells(batch)
    # DDP averages gradients, so each process divides by the mean count and the result is that of one process.
    cells = fabric.strategy.all_reduce(scored.sum().float(), reduce_op="mean")
    with autocast(fabric.device, training.precision):
        forecast = runner(batch, draw.shown)
    return total_loss(errors(forecast, batch, scored).float(), training.loss) / cells.clamp(min=1e-3)


def _progress_bar(wanted: bool) -> Progress:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, disable=not (wanted and console.is_terminal))
