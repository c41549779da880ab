import pytest
import torch

from bench.speed import curve, report
from bench.speed.curve import CurveEnded, Limits, Setting, run_curve
from bench.speed.measure import DEVICE, peak_bytes
from bench.store import Store
from inverter_variants import ATTENTIONS, Variant

ROOMY = Limits(step_seconds=60, cell_seconds=0, memory_bytes=2**34, tokens=8)
KERNEL = Setting("attention", "train", "fp32", compiled=False)


def cells(rates):
    return [{"variates": 1024 * 2**step, "batch": 1, "variates_per_second": rate} for step, rate in enumerate(rates)]


def test_peak_memory_is_the_most_held_at_once():
    def work():
        for _ in range(3):
            torch.ones(2**20, device=DEVICE) + 1

    assert peak_bytes(work) == pytest.approx(2 * 4 * 2**20, rel=0.01)


def test_the_exponent_is_the_slope_on_log_axes():
    assert report.exponent(cells([1, 1, 1]), lambda cell: 3 * cell["variates"] ** 2) == pytest.approx(2)


def test_overtaking_means_staying_ahead():
    assert report.overtakes(cells([9, 1, 9, 9]), cells([5, 5, 5, 5])) == 4096
    assert report.overtakes(cells([9, 9, 1]), cells([5, 5, 5])) is None


def test_a_curve_ends_before_it_would_exhaust_memory():
    measured = []
    with pytest.raises(CurveEnded, match="100000 would take over"):
        measured.extend(run_curve("naive", KERNEL, [64, 128, 100_000], Limits(1e9, 0, 2**30, 8), rate=1e9))
    assert [cell["variates"] for cell in measured] == [64, 128]


def test_a_wrong_kernel_is_never_timed(monkeypatch):
    monkeypatch.setitem(ATTENTIONS, "flow", Variant(lambda q, k, v: v, ATTENTIONS["flow"].weights))
    with pytest.raises(CurveEnded, match="off the reference"):
        next(run_curve("flow", KERNEL, [8], ROOMY, rate=1e9))


def test_the_cpu_stand_in_is_not_reported_as_xformers(monkeypatch):
    monkeypatch.setattr(curve, "DEVICE", torch.device("cpu"))
    with pytest.raises(CurveEnded, match="no CPU kernel"):
        next(run_curve("xformers", KERNEL, [8], ROOMY, rate=1e9))


def test_a_finished_run_is_not_repeated(tmp_path):
    assert Store(tmp_path / "runs.json").run("a", lambda: 1) == 1
    assert Store(tmp_path / "runs.json").run("a", lambda: 2) == 1
    assert Store(tmp_path / "runs.json").run("b", lambda: 3) == 3
