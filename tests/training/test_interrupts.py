import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import torch

from bench.store import Store
from inverter import load
from inverter.cli import main
from inverter.training import interrupts, stages
from inverter.training.trainer import Trainer
from tests.quick import quick_fit, waves

FLAGS = "--lookback 24 --horizon 6 --dim 16 --depth 1 --accelerator cpu --json"
LAGGING = """
import pathlib, time, torch

class Layer(torch.nn.MultiheadAttention):
    def forward(self, query, key, value, need_weights=False):
        if self.training and torch.is_grad_enabled() and torch.distributed.is_initialized():
            pathlib.Path(f"training-{torch.distributed.get_rank()}").touch()
            time.sleep(0.3 * torch.distributed.get_rank())
        return super().forward(query, key, value, need_weights=need_weights)

def make():
    return Layer(16, 2)
"""


@pytest.fixture(autouse=True)
def _default_handler():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.fixture
def signal_at(monkeypatch):
    """Raises signals just after a training step, and gives the list of steps taken."""

    def arrange(at, *numbers):
        taken, step = [], Trainer.step

        def signalling(self, draw):
            loss = step(self, draw)
            taken.append(self.steps_taken)
            for number in numbers if self.steps_taken == at else ():
                signal.raise_signal(number)
            return loss

        monkeypatch.setattr(Trainer, "step", signalling)
        return taken

    return arrange


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("at", "epochs"), [(2, 1), (14, 2)])
def test_a_signal_and_its_echo_end_training_with_the_best_model(number, at, epochs, signal_at, caplog):
    taken = signal_at(at, number, number)
    forecaster = quick_fit(waves(), epochs=5)
    assert (taken[-1], len(forecaster.fitted.history)) == (at, epochs)
    assert forecaster.model.head.weight.any()  # it starts at zero, so the steps taken were kept
    validation = forecaster.evaluate(waves(), split="420,0,60").mse
    assert validation == pytest.approx(min(epoch.mse for epoch in forecaster.fitted.history), rel=1e-6)
    assert f"Interrupted after {at} of 30 steps" in caplog.text
    assert signal.getsignal(number) is interrupts.DEFAULT_HANDLERS[number]


def test_a_second_ctrl_c_stops_at_once_and_a_second_sigterm_does_not(signal_at, monkeypatch):
    monkeypatch.setattr(interrupts, "ECHO_SECONDS", -1)
    signal_at(2, signal.SIGTERM, signal.SIGTERM)
    assert quick_fit(waves()).scores.windows == 115
    signal_at(1, signal.SIGINT, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        quick_fit(waves())


def test_ctrl_c_just_after_training_does_not_lose_the_model(monkeypatch, caplog):
    calibrate = stages.calibrate_forecasts
    monkeypatch.setattr(
        stages, "calibrate_forecasts", lambda *given: signal.raise_signal(signal.SIGINT) or calibrate(*given)
    )
    assert quick_fit(waves()).scores.windows == 115
    assert "Ctrl-C again" in caplog.text


def test_the_command_saves_before_it_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    waves().to_csv("data.csv")
    monkeypatch.setattr(stages, "score_split", lambda *_: sys.exit("killed"))
    with pytest.raises(SystemExit, match="killed"):
        main(f"fit data.csv --out model --epochs 1 {FLAGS}".split())
    assert len(load("model").forecast(waves())) == 6


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_benchmark_keeps_no_run_that_was_cut_short(number, signal_at, tmp_path):
    signal_at(2, number)
    with pytest.raises(SystemExit):
        Store(tmp_path / "runs.json").run("a", lambda: quick_fit(waves()).scores.mse)
    assert Store(tmp_path / "runs.json").runs == {}


@pytest.mark.slow
@pytest.mark.parametrize(("number", "ranks"), [(signal.SIGINT, [0, 1]), (signal.SIGTERM, [0]), (signal.SIGTERM, [1])])
def test_two_processes_stop_together_although_one_lags(number, ranks, tmp_path):
    waves().to_csv(tmp_path / "data.csv")
    (tmp_path / "lagging.py").write_text(LAGGING)
    line = f"-m inverter fit data.csv --out model --attention lagging:make --devices 2 --epochs 1000 {FLAGS}"
    # A batch job that was not started by srun, which must not be taken for a cluster.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "SLURM_NTASKS": "4", "PYTHONPATH": os.pathsep.join(sys.path)}
    first = psutil.Popen([sys.executable, *line.split()], cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
    both = [first]
    try:
        while not (tmp_path / "training-1").exists():
            assert first.poll() is None
            time.sleep(0.1)
        both += first.children()
        for rank in ranks:
            both[rank].send_signal(number)
        output, _ = first.communicate(timeout=120)
    finally:
        for process in both:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert first.returncode == 0
    saved = load(tmp_path / "model", lambda: torch.nn.MultiheadAttention(16, 2))
    assert len(saved.fitted.history) == 1
    assert saved.evaluate(waves()).mse == pytest.approx(json.loads(output)["mse"])


@pytest.mark.slow
def test_a_helper_does_not_outlive_a_first_process_that_is_killed_while_it_starts(tmp_path):
    waves().to_csv(tmp_path / "data.csv")
    line = f"-m inverter fit data.csv --devices 2 {FLAGS}"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    first = psutil.Popen([sys.executable, *line.split()], cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
    while not (helpers := [child for child in first.children() if child.environ().get("LOCAL_RANK") == "1"]):
        assert first.poll() is None
        time.sleep(0.1)
    try:
        first.terminate()
        assert first.communicate(timeout=120)[0] == b""  # the pipe closes only once the helper has gone too
    finally:
        with suppress(psutil.NoSuchProcess):
            helpers[0].kill()
