import os
import subprocess
import sys
import warnings

import pytest
import torch

from inverter import InverterError, load
from tests.devices.stand_in import StandIn, standing_in
from tests.quick import quick_fit, waves


@pytest.fixture
def old_card(monkeypatch):
    """It counts as available, and no kernel runs on it."""

    def refuse(*_):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nand more advice")

    monkeypatch.setattr(StandIn, "mark", refuse)
    with standing_in("cuda"):
        yield "no kernel image"


@pytest.fixture
def old_driver(monkeypatch):
    def is_available():
        warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    return "too old"


@pytest.mark.parametrize("fault", ["old_card", "old_driver"])
def test_a_gpu_that_cannot_start_costs_one_line_unless_it_was_asked_for(fault, forecaster, request, caplog):
    reason = request.getfixturevalue(fault)
    assert quick_fit(waves(), accelerator="auto").scores == forecaster.scores
    (line,) = caplog.messages
    assert "Running on the CPU" in line and reason in line and "\n" not in line
    with pytest.raises(InverterError, match=reason):
        quick_fit(waves(), accelerator="cuda")


def test_a_machine_without_a_gpu_is_not_told_so(monkeypatch, caplog):
    for module in (torch.cuda, torch.mps):
        monkeypatch.setattr(module, "is_available", lambda: False)
    quick_fit(waves(), accelerator="auto")
    assert caplog.messages == []


@pytest.mark.slow
def test_one_device_looks_for_no_cluster_and_saves_whatever_the_environment_says(tmp_path):
    program = """
import sys
from tests.quick import quick_fit, waves
quick_fit(waves(), accelerator="auto").save(sys.argv[1])
print(*{"torch", "lightning_fabric", "mpi4py"} & set(sys.modules))
"""
    cluster = {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "2", "RANK": "2", "WORLD_SIZE": "4"}
    environment = os.environ | cluster | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model"], env=environment, text=True)
    assert output.split() == ["torch"]
    assert len(load(tmp_path / "model").forecast(waves())) == 6
