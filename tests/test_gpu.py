import numpy as np
import pandas as pd
import pytest
import torch

from inverter import Forecaster, invert, load
from inverter.adapt.blueprint import NAMES
from inverter.training.trainer import Trainer
from inverter_variants import ATTENTIONS, naive_attention
from tests.devices.subjects import busy_table, multihead, sampling
from tests.quick import quick_fit, waves

pytestmark = pytest.mark.gpu

TOLERANCE = {torch.float32: 2e-3, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def require(attention):
    if attention == "xformers":
        pytest.importorskip("xformers.ops")


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("size", [32, 5])
@pytest.mark.parametrize("attention", ["full", "xformers"])
def test_fused_kernels_match_naive_in_outputs_and_gradients(attention, size, dtype):
    require(attention)
    qkv = torch.randn(3, 2, 4, 321, size, device="cuda", requires_grad=True)
    results = []
    for output in (ATTENTIONS[attention].kernel(*qkv.to(dtype)).float(), naive_attention(*qkv)):
        results.append((output, *torch.autograd.grad(output.square().sum(), qkv)))
    torch.testing.assert_close(*results, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("attention", NAMES)
def test_the_gpu_agrees_with_the_cpu(attention):
    require(attention)
    model, x = invert(attention, lookback=24, horizon=6).eval(), torch.randn(4, 24, 100)
    x[0, 3, 5] = torch.nan
    expected = model(x)
    torch.testing.assert_close(model.cuda()(x.cuda()).cpu(), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("attention", ["full", "probsparse", "flow", "latent"])
def test_a_compiled_model_matches_at_changing_variate_counts(attention):
    model = invert(attention, lookback=24, horizon=6, depth=1).cuda().eval()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    with torch.no_grad():
        for variates in (30, 200):
            x = torch.randn(4, 24, variates, device="cuda")
            torch.testing.assert_close(compiled(x), model(x), atol=2e-3, rtol=2e-3)


def test_full_trains_in_less_memory_than_one_square_matrix():
    model, x = invert(lookback=24, horizon=6).cuda(), torch.randn(1, 24, 32768, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    model(x).sum().backward()
    assert torch.cuda.max_memory_allocated() < 4 * 32768**2


@pytest.mark.parametrize("attention", ["flow", "latent"])
def test_a_linear_attention_is_finite_in_fp16_at_many_tokens(attention):
    qkv = torch.randn(3, 1, 4, 131072, 32, device="cuda", dtype=torch.float16) + 1
    assert ATTENTIONS[attention].kernel(*qkv).isfinite().all()


def test_latent_forecasts_a_million_variates():
    model, x = invert("latent", lookback=96, horizon=24).cuda().eval(), torch.randn(1, 96, 10**6, device="cuda")
    with torch.no_grad():
        assert model(x).isfinite().all()


@pytest.mark.parametrize("attention", ["full", "xformers", multihead])
def test_no_batch_is_too_large_for_a_fused_kernel(attention):
    require(attention)
    model = invert(attention, lookback=8, horizon=2, dim=16, heads=2, depth=1, patch=4).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        forecast = model(torch.randn(70_000, 8, 3, device="cuda"))
    forecast.sum().backward()
    assert forecast.isfinite().all() and model.tokens.values.weight.grad.isfinite().all()


@pytest.mark.parametrize("attention", ["full", "latent", multihead])
def test_a_step_never_waits_for_the_host(attention, monkeypatch):
    taken, step = [], Trainer.step

    def watched(self, draw):
        loss = step(self, draw)
        taken.append(self.steps_taken)
        torch.cuda.set_sync_debug_mode("error" if self.steps_taken < 4 else "default")
        return loss

    monkeypatch.setattr(Trainer, "step", watched)
    try:
        quick_fit(busy_table(), attention, known="offer", accelerator="cuda", epochs=1, max_batches=4, progress=False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert taken == [1, 2, 3, 4]


@pytest.mark.parametrize("attention", ["full", "probsparse", "latent", multihead])
def test_the_same_seed_gives_the_same_model(attention):
    data = np.random.default_rng(0).normal(size=(400, 300)).cumsum(axis=0)
    first, second = (quick_fit(data, attention, accelerator="cuda").model.state_dict() for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize("attention", ["full", "latent", "xformers"])
def test_fit_finds_the_gpu_and_its_model_opens_on_the_cpu(attention, tmp_path):
    require(attention)
    data = busy_table()
    fitted = quick_fit(data, attention, known="offer", accelerator="auto")
    assert fitted.fitted.network.device.type == "cuda"
    fitted.save(tmp_path / "model")
    for method in (Forecaster.forecast, Forecaster.relations, lambda self, data: self.detect(data)[["score"]]):
        pd.testing.assert_frame_equal(
            method(load(tmp_path / "model"), data), method(fitted, data), rtol=1e-2, atol=1e-3
        )


def test_a_sampling_layer_trained_under_tf32_opens_on_the_cpu(tmp_path):
    torch.set_float32_matmul_precision("high")
    try:
        quick_fit(waves(), sampling, accelerator="cuda").save(tmp_path / "model")
    finally:
        torch.set_float32_matmul_precision("highest")
    assert load(tmp_path / "model", sampling).forecast(waves()).notna().all(axis=None)
