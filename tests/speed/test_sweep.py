import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from bench import scaling
from inverter.adapt import NAMES
from inverter.cli import main
from inverter.devices import CPU
from inverter.speed import report
from inverter.speed.cells import Cells, CurveEnded
from inverter.speed.curves import Comparison, Curve, median_seconds
from inverter.speed.measure import Load, peak_bytes
from inverter.speed.models import Size, build_models, label
from inverter.speed.settings import Setting, Sweep
from inverter.speed.sweep import Run
from inverter_variants import ATTENTIONS, Variant

SMALL = Sweep(dim=16, heads=2, lookback=8, accelerator="cpu")
KERNEL = Setting("attention", "train", "fp32", compiled=False)
LAYERS = """
import os, time, torch

class Odd(torch.nn.MultiheadAttention):
    def forward(self, query, key, value):
        if query.shape[1] == 128:
            self.habit()
        return super().forward(query, key, value, need_weights=False)

def odd(habit):
    layer = Odd(16, 2, batch_first=True)
    layer.habit = habit
    return layer

def plain(dim, heads): print("built"); return torch.nn.MultiheadAttention(dim, heads)
def narrow(): return torch.nn.MultiheadAttention(12, 3)
def picky(): return odd(lambda: 1 / 0)
def crashing(): return odd(lambda: os._exit(1))
def stuck(): return odd(lambda: time.sleep(1000))
"""


@pytest.fixture
def layers(tmp_path, monkeypatch):
    (tmp_path / "bench_layers.py").write_text(LAYERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delitem(sys.modules, "bench_layers", raising=False)


def curve(times, name="latent", spread=0.0, first=1024):
    """One window at doubling variate counts."""
    cells = [
        {
            "variates": first * 2**place,
            "batch": 1,
            "seconds": {"median": time, "low": time * (1 - spread), "high": time * (1 + spread)},
            "variates_per_second": first * 2**place / time,
            "peak_bytes": 2**20 * 4**place,
            "flops": 1e9,
        }
        for place, time in enumerate(times)
    ]
    return Curve(name, name, cells)


def prepared(name, setting=KERNEL, variates=8):
    cells = Cells(SMALL)
    cells.begin(setting, torch.get_num_threads())
    return cells.prepare(name, variates, 2)


def test_peak_memory_is_the_most_held_at_once():
    def work():
        for _ in range(3):
            torch.ones(2**20) + 1

    assert peak_bytes(work, CPU) == pytest.approx(2 * 4 * 2**20, rel=0.01)


def test_the_exponent_is_the_slope_on_log_axes():
    assert curve([3, 12, 48]).exponent(median_seconds) == pytest.approx(2)
    assert curve([3, 3, 3, 12, 48], first=128).exponent(median_seconds) == pytest.approx(2)  # small counts don't count


def test_overtaking_means_staying_clearly_ahead():
    full = curve([5, 5, 5, 5])
    assert curve([1, 9, 1, 1]).overtakes(full) == 4096
    assert curve([1, 1, 9]).overtakes(full) is None
    assert curve([4.9, 4.9], spread=0.1).overtakes(full) is None
    assert curve([1]).overtakes(full) is None
    assert replace(curve([1, 1]), label="latent (width 64)").overtakes(full) is None


def test_the_last_count_is_the_one_asked_for():
    assert Sweep(max_variates=1000, factor=4).limits().counts() == [8, 32, 128, 512, 1000]
    assert Sweep(max_variates=5).limits().counts() == [5]


def test_a_curve_ends_before_it_would_exhaust_time_memory_or_the_budget():
    def admitted(curves, seconds=100.0, memory=2**30):
        run = Run([], Sweep(step_seconds=3))
        run.facts = {"memory_bytes": memory}
        return [each.attention for each in run._admit(curves, 4096, 1, seconds)]

    assert admitted([curve([0.25, 1], "full"), curve([0.5, 1], "flow")]) == ["flow"]
    assert admitted([curve([0.1, 0.2])], memory=2**23) == []
    curves = [curve([0.2, 0.4], "flow"), curve([0.1, 0.2], "latent"), curve([0.5, 1], "mine:layer")]
    assert admitted(curves, seconds=13) == ["mine:layer", "latent"]
    assert curves[0].ended == "the --budget ran out"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"contested_cores": [0, 1]}, "other programs"),
        ({"matmul_rates": [2e9, 1e9]}, "fell to 50%"),
        ({"matmul_rates": [1e9 / 1.55]}, "beat the matmul rate"),
        ({"curves": [curve([1, 2], spread=0.3)]}, "quartiles"),
    ],
)
def test_a_noisy_machine_is_named_and_ranks_nothing(changes, reason):
    quiet = {"curves": [curve([1, 2]), curve([2, 8], "full")], "matmul_rates": [2e9, 2e9], "contested_cores": [0, 0]}
    record = Comparison(KERNEL, on_cpu=True, **quiet).records()[0]
    assert (record["noise"], record["overtakes_full_at"], record["cells"][0]["matmul_share"]) == ([], 1024, 0.5)

    noisy = Comparison(KERNEL, on_cpu=True, **quiet | changes)
    record = noisy.records()[0]
    assert (record["overtakes_full_at"], record["cells"][0]["matmul_share"]) == (None, None)
    assert "too noisy to rank" in report.tables(noisy) and reason in report.tables(noisy)


def test_other_programs_count_only_on_the_cores_that_are_wanted(monkeypatch):
    clock, busy = iter([0, 10, 10]), iter([0, 30, 30])
    monkeypatch.setattr("psutil.cpu_count", lambda: 8)
    monkeypatch.setattr(Load, "_others_seconds", lambda self: next(busy))
    monkeypatch.setattr("inverter.speed.measure.time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    load = Load()
    assert (load.taken_from(4), load.taken_from(7)) == (0, 2)


@pytest.mark.parametrize("scope", ["model", "attention"])
@pytest.mark.parametrize("name", ["full", "naive", "probsparse", "flow", "latent"])
def test_each_built_in_passes_its_check(name, scope):
    assert prepared(name, KERNEL._replace(scope=scope), variates=40)["error"] < 1e-5


def test_a_wrong_kernel_is_never_timed(monkeypatch):
    monkeypatch.setitem(ATTENTIONS, "flow", Variant(lambda q, k, v: v, ATTENTIONS["flow"].weights))
    with pytest.raises(CurveEnded, match="off the reference"):
        prepared("flow")


def test_a_wrong_folded_form_is_never_timed(monkeypatch):
    right = ATTENTIONS["latent"]
    monkeypatch.setitem(ATTENTIONS, "latent", Variant(right.kernel, right.weights, folded=lambda tokens, *_: tokens))
    with pytest.raises(CurveEnded, match="off the reference"):
        prepared("latent", KERNEL._replace(scope="model"), variates=40)


def test_the_cpu_stand_in_is_not_reported_as_xformers():
    with pytest.raises(CurveEnded, match="no CPU kernel"):
        prepared("xformers")


def test_everyone_takes_a_layers_own_size_or_the_difference_is_shown(layers):
    names = ["full", "bench_layers:plain", "bench_layers:narrow"]
    models, size = build_models(names, Sweep())
    assert size == Size(12, 3)
    assert [label(name, model, size) for name, model in models.items()] == names
    models, size = build_models(names, SMALL)
    assert label(names[2], models[names[2]], size) == "bench_layers:narrow (width 12, 3 heads)"


@pytest.mark.slow
def test_the_command_gives_table_json_and_plot_whatever_the_layers_do(layers, capfd):
    names = [f"bench_layers:{name}" for name in ("plain", "picky", "crashing")]
    flags = "--quick --max-variates 512 --dim 16 --heads 2 --lookback 8 --batch 3 --mode infer --budget 120"
    main(["bench", "latent", *names, *flags.split(), "--accelerator", "cpu", "--out", "a/b"])
    saved, table = json.loads(Path("a/b/scaling.json").read_text()), capfd.readouterr().out
    assert saved["model"] == {"lookback": 8, "horizon": 96, "depth": 2, "dim": 16, "heads": 2}
    counts = [[cell["variates"] for cell in each["cells"]] for each in saved["curves"]]
    assert counts == [[8, 32, 128, 512], [8, 32, 128, 512], [8, 32, 512], [8, 32]]
    assert all(text in table for text in ("512 x 3", "Refused 128 variates", "its process died"))
    assert "built" not in table
    assert Path("a/b/scaling-fp32-eager.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_layer_that_hangs_costs_only_its_own_curve(layers):
    main(["bench", "none", "bench_layers:stuck", "--quick", "--mode", "infer", "--accelerator", "cpu"])
    none, stuck = json.loads(Path("inverter-bench/scaling.json").read_text())["curves"]
    assert (none["cells"][-1]["variates"], stuck["cells"][-1]["variates"]) == (2048, 32)
    assert "no answer within" in stuck["ended"]


@pytest.mark.slow
def test_ctrl_c_keeps_the_cells_so_far(layers, monkeypatch, capsys):
    admit = Run._admit

    def interrupted(self, curves, variates, *others):
        if variates > 32:
            assert Path("inverter-bench/scaling.json").exists()
            raise KeyboardInterrupt
        return admit(self, curves, variates, *others)

    monkeypatch.setattr(Run, "_admit", interrupted)
    with pytest.raises(SystemExit, match="130"):
        main(["bench", "none", "--quick", "--dim", "16", "--accelerator", "cpu"])
    table = capsys.readouterr().out
    assert "32 x 16" in table and "Ended after 32: the run was interrupted" in table
    assert Path("inverter-bench/scaling-fp32-eager.png").exists()


def test_layers_run_beside_every_built_in_unless_some_are_named(monkeypatch):
    asked = []
    for module in (sys.modules["inverter.cli.bench"], scaling):
        monkeypatch.setattr(module, "run_sweep", lambda names, sweep, out: asked.append((names, sweep)))
    main(["bench", "mine:layer"])
    main(["bench", "flow", "mine:layer"])
    scaling.main("mine:layer", only=("full",))
    assert [names for names, _ in asked] == [[*NAMES, "mine:layer"], ["flow", "mine:layer"], ["full", "mine:layer"]]
    assert [len(sweep.settings("fp32")) for _, sweep in asked] == [2, 2, 24]
