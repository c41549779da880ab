"""The table level on a stand-in GPU, so that a machine without one catches what would fail there."""

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from inverter import InverterError, Training, fit, invert, load
from inverter.cli import main
from inverter.forecaster import Forecaster
from inverter.training.trainer import Trainer
from tests.adapt.layers import Plain
from tests.devices.stand_in import standing_in
from tests.devices.subjects import busy_table, multihead, sampling
from tests.quick import quick_fit, shops, waves

BRIEF = {"accelerator": "auto", "epochs": 1, "max_batches": 3}


def rounding():
    """As TF32 does, only more."""
    return Plain(16, after=lambda y: y * 1.01 if y.is_cuda else y)


def steps_of(stand_in, monkeypatch):
    """Collects the waits and the operations between the end of one training step and the end of the next."""
    steps, step = [], Trainer.step

    def noting(self, draw):
        loss = step(self, draw)
        steps.append((stand_in.waits, stand_in.operations))
        stand_in.waits, stand_in.operations = [], []
        return loss

    monkeypatch.setattr(Trainer, "step", noting)
    return steps


def test_the_stand_in_catches_each_kind_of_fault():
    with standing_in("mps") as stand_in:
        x = nn.Linear(2, 2).to("mps")(torch.ones(3, 2, device="mps")).detach()
        assert (x.device.type, x.cpu().device.type) == ("mps", "cpu")
        for fault, message in [(lambda: x + torch.ones(2), "one device"), (x.double, "float64"), (x.numpy, "numpy")]:
            with pytest.raises((RuntimeError, TypeError), match=message):
                fault()
        for wait in (x.tolist, x.cpu, x.nonzero, x.sum().item, lambda: x[x > 0], lambda: bool(x.any())):
            stand_in.waits.clear()
            wait()
            assert stand_in.waits
        draws = []
        for device in ("cpu", "mps"):
            torch.manual_seed(1)
            draws.append(torch.rand(4, device=device).cpu())
        assert not torch.equal(*draws)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("attention", ["full", "probsparse", "flow", "latent", "none", multihead])
def test_every_method_works_on_the_device_and_agrees_with_the_cpu(kind, attention, tmp_path):
    def results(forecaster):
        alarms = forecaster.detect(data)[["score"]]
        return forecaster.forecast(data, level=90), forecaster.relations(data), alarms

    data, layer = busy_table(), None if isinstance(attention, str) else attention
    with standing_in(kind):
        settings = BRIEF | {"prior": attention == "full", "max_batches": 5}  # enough to fit the prior's step head
        trained = quick_fit(data, attention, model={"patch": 12}, known="offer", **settings)
        assert attention != "full" or trained.fitted.network.correction.by_step.is_trained
        assert trained.fitted.network.device.type == kind
        assert trained.fitted.network.calendar is not None
        trained.save(tmp_path / "model")
        on_device = results(trained)
        moved = load(tmp_path / "model", layer).to(kind)
        pd.testing.assert_frame_equal(moved.forecast(data, level=90), on_device[0])
    on_cpu = load(tmp_path / "model", layer)
    assert on_cpu.evaluate(data).mse == pytest.approx(trained.scores.mse, rel=1e-4)
    for expected, got in zip(results(on_cpu), on_device, strict=True):
        pd.testing.assert_frame_equal(got, expected, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("attention", ["full", "probsparse", "flow", "latent", multihead, sampling])
def test_a_training_step_never_waits_for_the_host(attention, monkeypatch):
    with standing_in("cuda") as stand_in:
        steps = steps_of(stand_in, monkeypatch)
        quick_fit(
            busy_table(),
            attention,
            model={"dropout": 0.1},
            known="offer",
            variate_share=0.75,
            prior=attention == "full",
            **BRIEF,
        )
    assert [waits for waits, _ in steps[1:]] == [[], []]  # the first step includes the set-up


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_proportional_effects_of_own_covariates_and_dates_run_on_the_device(kind, monkeypatch):
    data = shops(end="2023-12-27")
    data.loc[data["day"] > "2023-12-21", "sales"] = np.nan
    with standing_in(kind) as stand_in:
        steps = steps_of(stand_in, monkeypatch)
        trained = quick_fit(data, known="price,event", **BRIEF)
        assert trained.fitted.network.effects.patterns and trained.fitted.network.effects.scales
        on_device = trained.forecast(data)
        on_cpu = trained.to("cpu").forecast(data)
    assert kind == "mps" or [waits for waits, _ in steps[1:]] == [[], []]
    pd.testing.assert_frame_equal(on_device, on_cpu, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("gaps", [False, True])
def test_a_step_fills_gaps_only_if_the_table_has_some(gaps, monkeypatch):
    data = waves()
    data.iloc[100, 0] = np.nan if gaps else 500
    with standing_in("cuda") as stand_in:
        steps = steps_of(stand_in, monkeypatch)
        quick_fit(data, **BRIEF)
    assert (("mm", torch.float64) in steps[-1][1]) == gaps
    assert ("addmm", torch.bfloat16) in steps[-1][1]


@pytest.mark.parametrize("layer", [sampling, rounding])
def test_a_layer_that_computes_otherwise_on_the_gpu_still_loads_anywhere(layer, tmp_path):
    with standing_in("cuda"):
        quick_fit(waves(), layer, **BRIEF).save(tmp_path / "model")
        built_there = load(tmp_path / "model", lambda: layer().cuda())
        assert built_there.forecast(waves()).notna().all(axis=None)
    assert load(tmp_path / "model", layer).forecast(waves()).notna().all(axis=None)
    with pytest.raises(InverterError, match="computes something else"):
        load(tmp_path / "model", lambda: Plain(16, after=lambda y: 1.01 * y))


def test_a_layer_that_runs_only_on_a_gpu_is_saved_and_loaded_there(tmp_path):
    def cuda_only():
        return Plain(16, after=lambda y: y * torch.ones(16, device="cuda")).cuda()

    with standing_in("cuda"):
        trained = quick_fit(waves(), cuda_only, **BRIEF)
        trained.save(tmp_path / "model")
        pd.testing.assert_frame_equal(load(tmp_path / "model", cuda_only).forecast(waves()), trained.forecast(waves()))


@pytest.mark.parametrize("attention", ["full", "probsparse", lambda q, k, v: F.scaled_dot_product_attention(q, k, v)])
def test_no_batch_is_too_large_for_a_fused_kernel(attention):
    model, x = invert(attention, lookback=2, horizon=1, dim=8, heads=1, depth=1).eval(), torch.randn(66_000, 2, 2)
    with torch.no_grad():
        expected = model(x[-5:])
        with standing_in("cuda"):
            torch.testing.assert_close(model.cuda()(x.cuda()).cpu()[-5:], expected)


def test_cuda_trains_on_deterministic_kernels_and_the_setting_is_put_back(monkeypatch, caplog):
    def refusing(y):
        if y.requires_grad and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError("cumsum_cuda_kernel does not have a deterministic implementation")
        return y

    seen, step = [], Trainer.step
    monkeypatch.setattr(
        Trainer, "step", lambda *given: seen.append(torch.are_deterministic_algorithms_enabled()) or step(*given)
    )
    with standing_in("cuda"):
        quick_fit(waves(), **BRIEF)
        assert "same seed" not in caplog.text
        quick_fit(waves(), lambda: Plain(16, after=refusing), **BRIEF)
    assert seen == [True] * 3 + [False] * 3
    assert caplog.text.count("same seed may give") == 1
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_model_that_is_on_mps_trains_again_and_a_float64_one_stays_off_it():
    model, training = invert(lookback=24, horizon=6, dim=16), Training(**BRIEF)
    with standing_in("mps"):
        assert fit(model.to("mps"), waves(), training=training).fitted.network.device.type == "mps"
        precise = fit(model.cpu().double(), waves(), training=training)
        assert precise.fitted.network.device.type == "cpu"
        with pytest.raises(InverterError, match="float64"):
            precise.to("mps")


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_forecaster_on_the_device_trains_on_with_a_new_column_and_no_validation_part(kind):
    data = busy_table()
    with standing_in(kind):
        first = quick_fit(data.drop(columns="drift"), known="offer", **BRIEF)
        second = fit(first, data, training=Training(split="1,0,0", **BRIEF))
        assert first.fitted.network.device.type == second.fitted.network.device.type == kind
        assert second.forecast(data, level=90).notna().all(axis=None)


@pytest.mark.parametrize("command", ["evaluate", "forecast", "relations", "detect"])
def test_each_command_takes_the_gpu_unless_told_otherwise(command, forecaster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    waves().to_csv("data.csv")
    forecaster.save("model")
    used, match = [], Forecaster.match
    monkeypatch.setattr(Forecaster, "match", lambda self, *given: used.append(self) or match(self, *given))
    with standing_in("cuda"):
        for flags, expected in (([], "cuda"), (["--accelerator", "cpu"], "cpu")):
            main([command, "model", "data.csv", *flags])
            assert used[-1].fitted.network.device.type == expected
