"""The training loop."""

import copy
import math
from typing import cast

import torch
from rich.progress import Progress
from torch import Tensor, nn

from inverter.data.names import quoted
from inverter.data.split import Split
from inverter.data.windows import Batch, Windows
from inverter.devices import autocast, choose_precision, deterministic
from inverter.errors import InverterError, cause, log, option
from inverter.forecast.column_model import ColumnModel
from inverter.prior.outlook import Outlook
from inverter.training.by_step import fit_by_step, stepped_starts
from inverter.training.choices import choose_epochs, choose_patience, choose_rate
from inverter.training.fitted import Validation
from inverter.training.initialisation import is_trained
from inverter.training.interrupts import Interrupt
from inverter.training.losses import calm_weights, outlook_loss, own_loss, total_loss, usual_doubt
from inverter.training.optimiser import WeightAverage, make_optimiser
from inverter.training.processes import Processes
from inverter.training.progress import progress_bar
from inverter.training.sampler import Draw, Sampler, suit_layer
from inverter.training.settings import Training
from inverter.training.validation import Validator, packed_starts

CHECKED_TOKENS = 2**12  # enough to tell whether the forecasts are finite
STEPS_PER_READING = 50  # of the loss, for the progress bar; each reading makes a GPU wait


class Forecasts(nn.Module):
    """All that a step needs of the network in one call, which is what DDP and torch.compile wrap."""

    def __init__(self, network: ColumnModel) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch, identity_ids: Tensor, start: Outlook | None) -> tuple[Tensor, Outlook | None]:
        if start is None:
            return self.network(batch, identity_ids), None
        return self.network.correct(batch, start, identity_ids)


class Trainer:
    """Trains `network`, which is on the processes' device, in place, at `pace` times the settings' learning rate."""

    def __init__(
        self,
        network: ColumnModel,
        windows: Windows,
        split: Split,
        training: Training,
        processes: Processes,
        pace: float = 1.0,
    ) -> None:
        self.first_order = network.order
        if network.order == "auto":  # trained under the order guard, to which it returns if no epoch does better
            network.set_order("given")
        try:
            training = suit_layer(training, network.eval(), windows)
        except torch.OutOfMemoryError as error:  # the layer's first call on all the variates
            raise _failed(0, error) from error
        if network.uses_order:
            name, columns = network.model.attention_name, quoted(windows.schema.names)
            log.info(f"{name} uses the order of its tokens, and gets the columns in this one: {columns}.")

        self.network, self.training, self.processes = network.train(), training, processes
        windows = windows.to(processes.device)
        self.part, validation = windows.part(split, "train"), windows.part(split, "validation")
        self.windows = self.part.shortened()
        self.precision = choose_precision(training.precision, processes.device)
        self.epochs = choose_epochs(windows, split) if training.epochs is None else training.epochs
        self.sampler = Sampler(self.windows, self.windows.origins, training, processes.count)
        self.starts, self.patience = None, choose_patience(network, self.sampler.steps)
        if network.correction is not None:
            pool = self.sampler.make_pool(self.epochs)
            starts = packed_starts(network, self.part, pool)
            # Training on must be able to leave the weights as they were, so a trained head waits for the refit.
            if not (validation.origins and network.correction.by_step.is_trained):
                fit_by_step(network, self.part, pool, starts, training, pace)
            self.starts = stepped_starts(network, self.part, pool, starts)
            self.usual_doubt = usual_doubt(Outlook.unpack(self.starts))
        self.validator = Validator(network, validation, processes) if validation.origins else None

        self.steps, self.steps_taken = self.epochs * self.sampler.steps, 0
        network.identities.requires_grad_(training.identities)
        rate = choose_rate(network, training, self.sampler.learning_rate)
        self.optimiser, self.scheduler = make_optimiser(network, pace * rate, self.steps)
        self.average = WeightAverage(network, self.steps)
        runner = Forecasts(network)
        self.runner = processes.wrap(cast(nn.Module, torch.compile(runner)) if training.compile else runner)

        self.history: list[Validation] = []
        self.best_weights: dict[str, Tensor] | None = None
        self.best_mse, self.best_epoch = math.inf, 0

    def run(self, interrupt: Interrupt) -> list[Validation]:
        """Leave the network with the weights of its best epoch, and return every epoch's validation."""
        bar = progress_bar(self.training.progress and self.processes.rank == 0)
        try:
            with deterministic(self.processes.device, self._rehearse), bar:
                finished = self._run_epochs(bar, interrupt)
        except InverterError:
            raise
        except (RuntimeError, ValueError) as error:  # no memory, no compiler, or a layer that can't take this batch
            raise _failed(self.steps_taken, error) from error
        except KeyboardInterrupt:  # a second Ctrl-C, or the first under a handler of the program's own
            if interrupt.asked or self.processes.count > 1 or self.steps_taken == 0:
                raise
            finished, interrupt.asked = False, True
        if not finished:
            log.warning(f"Interrupted after {self.steps_taken} of {self.steps} steps.")
        self.network.load_state_dict(self._weights_to_keep())
        self.network.eval().zero_grad()
        return self.history

    def _run_epochs(self, bar: Progress, interrupt: Interrupt) -> bool:
        """Whether they ran to their end."""
        epochs, task = self.epochs, bar.add_task("Training", total=self.steps)
        if self.validator and is_trained(self.network.model):  # so that training on can't make it worse
            log.info(f"Before training: validation MSE {self._validate(epoch=0).mse:.4f}")
        for epoch in range(1, epochs + 1):
            for step, draw in enumerate(self.sampler.epoch()):
                loss = self.step(draw)
                bar.advance(task)
                if step % STEPS_PER_READING == 0 and not bar.disable:
                    bar.update(task, description=f"Epoch {epoch}/{epochs}, loss {loss.item():.4f}")
                if self.processes.agree(interrupt.asked):
                    return False
            if self.validator:
                self.history.append(self._validate(epoch))
                log.info(f"Epoch {epoch}/{epochs}: validation MSE {self.history[-1].mse:.4f}")
                if epoch - self.best_epoch >= self.patience:
                    break
        return True

    def step(self, draw: Draw) -> Tensor:
        loss = self._loss(self.runner, draw)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.scheduler.step()
        self.steps_taken += 1
        self.average.update(self.steps_taken)
        return loss

    def _loss(self, runner: nn.Module, draw: Draw) -> Tensor:
        batch = self.windows.batch(draw.origins, draw.variates)
        in_all_processes = scored = batch.scored_cells()
        pooled, cells = draw.pooled, self._mean_count(in_all_processes)
        if self.processes.count > 1:
            own = slice(self.processes.rank, None, self.processes.count)
            batch, scored, pooled = self.windows.batch(draw.origins[own], draw.variates), scored[own], pooled[own]
        start = None
        if self.starts is not None:
            packed = self.starts[pooled] if draw.variates is None else self.starts[pooled[:, None], draw.variates]
            start = Outlook.unpack(packed)

        # Fabric's own mixed precision would round the input to bf16 before it is standardised.
        with autocast(self.processes.device, self.precision):
            forecast, corrected = runner(batch, draw.identity_ids, start)
        error = torch.where(scored, forecast - batch.target, 0).float()
        if start is None:
            return total_loss(error, self.training.loss) / cells
        loss = own_loss(error, self.training.loss, batch) / cells
        assert batch.floor is not None
        corrected_cells = self._mean_count(in_all_processes[: len(draw.pooled)])
        target, scored = batch.target[: len(pooled)].float(), scored[: len(pooled)]
        weights = calm_weights(start, self.usual_doubt)
        return loss + outlook_loss(corrected, target, batch.floor.float(), scored, weights) / corrected_cells

    def _mean_count(self, scored: Tensor) -> Tensor:
        """DDP averages gradients, so each process divides by this and the result is that of one process."""
        return scored.sum().clamp(min=1) / self.processes.count

    def _rehearse(self) -> None:
        """A step that leaves the network and the sampler as they are."""
        self._loss(Forecasts(copy.deepcopy(self.network)), next(copy.deepcopy(self.sampler).epoch())).backward()

    def _validate(self, epoch: int) -> Validation:
        """Measure the averaged weights, and remember them if they are the best so far."""
        average = self.average.network()
        average.set_order(self.network.order if epoch else self.first_order)
        assert self.validator is not None
        validation = self.validator(average)
        if validation.mse < self.best_mse:  # never true of NaN
            self.best_weights = copy.deepcopy(average.state_dict())
            self.best_mse, self.best_epoch = validation.mse, epoch
        return validation

    def _weights_to_keep(self) -> dict[str, Tensor]:
        if not self.validator:  # there is nothing to choose on, so the last weights stay
            average = self.average.network()
            if not Validator(average, self.part, self.processes, CHECKED_TOKENS)(average).mse < math.inf:
                raise _diverged()
            return average.state_dict()
        if not self.history:  # interrupted in the first epoch
            self.history.append(self._validate(epoch=1))
        if self.best_weights is None:
            raise _diverged()
        if self.best_epoch == 0:
            log.warning("No epoch lowered the validation error, so the weights stay as they were.")
            self.network.set_order(self.first_order)
        return self.best_weights


def _failed(steps: int, error: Exception) -> InverterError:
    return InverterError(
        f"Training failed after {steps} steps ({cause(error)}). "
        f"Check the batch size, the layer, and {option('Training.compile')} if it is on."
    )


def _diverged() -> InverterError:
    return InverterError(
        "Training diverged: no epoch had a finite error. "
        "Lower the learning rate, or check that the attention layer gives finite outputs."
    )
