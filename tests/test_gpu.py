import pandas as pd
import pytest
import torch

from inverter import invert, load
from inverter.adapt.blueprint import NAMES
from inverter.forecast.loss import errors, scored_cells, total_loss
from inverter_variants import ATTENTIONS, flow_attention, naive_attention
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


@pytest.mark.parametrize("attention", ["full", "probsparse", "flow"])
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


def test_flow_is_finite_in_fp16_at_many_tokens():
    assert flow_attention(*torch.randn(3, 1, 4, 131072, 32, device="cuda", dtype=torch.float16) + 1).isfinite().all()


def test_a_step_never_waits_for_the_host():
    fitted = quick_fit(waves(), accelerator="cuda")
    windows, origins = fitted.match(waves()).windows.to(torch.device("cuda")), torch.arange(24, 56, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        batch = windows.batch(origins)
        loss = total_loss(errors(fitted.fitted.network(batch), batch, scored_cells(batch)).float(), "mixed")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("attention", ["full", "xformers"])
def test_fit_finds_the_gpu_and_its_model_opens_on_the_cpu(attention, tmp_path):
    require(attention)
    fitted = quick_fit(waves(), attention, accelerator="auto")
    assert fitted.fitted.network.device.type == "cuda"
    fitted.save(tmp_path / "model")
    pd.testing.assert_frame_equal(
        load(tmp_path / "model").forecast(waves()), fitted.forecast(waves()), rtol=1e-3, atol=1e-3
    )
