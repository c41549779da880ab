import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from bench.pretrain import __main__ as pretrain
from bench.pretrain.windows import WINDOWS_PER_SERIES, groups
from inverter.prior.network import WEIGHTS, frozen


def test_a_seed_gives_the_same_windows_and_none_lies_below_its_floor():
    first, second = (list(groups(np.random.default_rng(0), 5 * WINDOWS_PER_SERIES, 32)) for _ in range(2))
    for one, other in zip(first, second, strict=True):
        torch.testing.assert_close(one.history, other.history, equal_nan=True, rtol=0, atol=0)
        assert one.target.isfinite().all() and (one.target >= one.floor).all()
        assert not one.history.isnan().all(dim=0).any()
    assert len({len(group.history) for group in first}) > 20


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    for name, size in {"STEPS_PER_ROUND": 2, "GROUPS_PER_STEP": 10, "GROUP_SIZE": 4}.items():
        monkeypatch.setattr(pretrain, name, size)
    monkeypatch.setattr(torch, "set_flush_denormal", lambda on: None)  # it would outlast the test
    pretrain.main(rounds=2, out=tmp_path / "whole")
    with monkeypatch.context() as stopping, pytest.raises(SystemExit):
        stopping.setattr("builtins.print", lambda *_, **__: exit())
        pretrain.main(rounds=2, out=tmp_path / "stopped")
    with pytest.raises(SystemExit, match="other settings"):
        pretrain.main(rounds=3, out=tmp_path / "stopped")
    pretrain.main(rounds=2, out=tmp_path / "stopped")
    whole, resumed = (frozen(load_file(tmp_path / name)).state_dict() for name in ("whole", "stopped"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_the_shipped_weights_are_those_of_the_default_run():
    with safe_open(WEIGHTS, "pt") as file:
        run = file.metadata()
    assert {name: int(run[name]) for name in ("rounds", "seed")}.items() <= pretrain.main.__kwdefaults__.items()
    assert int(run["seconds"]) >= 3600
