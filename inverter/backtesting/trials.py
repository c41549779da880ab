"""One training run, measured. `compare` and the benchmarks are loops over these."""

import logging
import math
import time
from dataclasses import dataclass
from functools import cache
from statistics import median

import torch

from inverter.data import Reading, Table, read_table
from inverter.data.synthetic import two_groups
from inverter.data.windows import Windows
from inverter.errors import InverterError, option
from inverter.forecast.prediction import predict
from inverter.forecast.scores import Scores
from inverter.model import InvertedModel
from inverter.seeding import seeded
from inverter.speed.measure import peak_bytes, repeat
from inverter.training import Fitted, Training, calibrate, initialise, prepare, score, train
from inverter.training.choices import Outline
from inverter.training.progress import Steps
from inverter.training.sampler import Sampler, suit_layer

TIMING_SECONDS = 0.1


@dataclass(frozen=True, eq=False)
class Trial:
    """A model that is trained on the training part and scored on the test part. It is not refitted."""

    fitted: Fitted
    windows: Windows
    scores: Scores
    train_seconds: float
    train_cpu_seconds: float

    @classmethod
    def run(cls, start: InvertedModel | Outline, table: Table, training: Training, reading: Reading) -> "Trial":
        fitted, windows = prepare(start, table, training, reading)
        if not fitted.span.split.test:
            raise InverterError(f"There is no test part to compare on. Give another {option('Training.split')}.")
        fitted = initialise(fitted, windows)
        _warm_up(training.accelerator)
        begun, cpu_begun = time.perf_counter(), time.process_time()
        fitted = train(fitted, windows)
        seconds = time.perf_counter() - begun, time.process_time() - cpu_begun
        if fitted.network.correction is not None:  # which settles how much of the network to use
            fitted = calibrate(fitted, windows)
        scores = score(fitted, windows).scores
        assert scores is not None
        return cls(fitted, windows, scores, *seconds)

    @property
    def validation_mse(self) -> float:
        """That of the epoch that was kept. NaN without a validation part."""
        return min((epoch.mse for epoch in self.fitted.history if not math.isnan(epoch.mse)), default=math.nan)

    def forecast_seconds(self) -> float:
        """For one window of all the variates."""
        network = self.fitted.network
        batch = self.windows.to(network.device).batch(torch.tensor([self.fitted.span.split.learned]))
        return median(repeat(lambda: predict(network, None, self.windows, batch), network.device, TIMING_SECONDS))

    def step_bytes(self) -> int:
        """The most memory that the forward and the backward pass of one training batch hold."""
        network = self.fitted.network
        windows = self.windows.to(network.device).part(self.fitted.span.split, "train").shortened()
        training = suit_layer(self.fitted.training or Training(), network, windows)
        draw = next(Sampler(windows, windows.origins, training, processes=1).epoch())
        batch = windows.batch(draw.origins, draw.variates)
        with seeded(network.device), torch.enable_grad():
            held = peak_bytes(lambda: network.train()(batch).nansum().backward(), network.device)
        network.eval().zero_grad()
        return held


@cache
def _warm_up(accelerator: str) -> None:
    """A process's first training loads much of torch, which must not count against whichever layer comes first."""
    start, training = Outline("full", 2, 4), Training(epochs=1, prior=False, accelerator=accelerator, progress=False)
    with Steps().quietly(logging.ERROR):
        fitted, windows = prepare(start, read_table(two_groups(40)), training)
        train(initialise(fitted, windows), windows)


def require_one_device(training: Training) -> Training:
    if training.devices > 1:
        raise InverterError(f"A run of several fits takes one device. Leave out {option('Training.devices')}.")
    return training
