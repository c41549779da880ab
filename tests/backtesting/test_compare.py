import json
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from inverter import InverterError, Training, compare, fit, invert
from inverter.backtesting.ranking import chance_of
from inverter.backtesting.trials import Trial
from tests.quick import PUBLISHED, waves

BRIEF = Training(epochs=1, max_batches=2, split=PUBLISHED)
SMALL = {"horizon": 6, "lookback": 24, "depth": 1, "training": BRIEF}
FLAGS = "--horizon 6 --lookback 24 --dim 16 --depth 1 --epochs 1 --max-batches 2"


class FailsInTraining(nn.MultiheadAttention):
    def forward(self, query, key, value):
        if self.training and query.shape[1] > 8:
            raise ZeroDivisionError("<b>no</b>")
        return super().forward(query, key, value)


@pytest.fixture(scope="module")
def result():
    layers = ["flow", nn.MultiheadAttention(24, 2), nn.Identity(), FailsInTraining, "flow", "none"]
    return compare(layers, waves(300), seeds=2, **SMALL)


def test_each_layer_gets_a_row_beside_none_at_one_width(result):
    table = result.table.set_index("attention")
    assert set(table.index[:3]) == {"none", "flow", "MultiheadAttention"}
    assert table["mse"][:3].is_monotonic_increasing and table["width"][:3].tolist() == [24] * 3
    assert (table[["mse_sd", "train_seconds", "forecast_ms", "peak_mb"]][:3] > 0).all(axis=None)
    runs = result.runs.query("attention == 'flow'")
    assert (runs["seed"].tolist(), table.loc["flow", "mse"]) == ([0, 1], pytest.approx(runs["mse"].mean()))
    model = invert("flow", lookback=24, horizon=6, dim=24, depth=1)
    assert table.loc["flow", "parameters"] == sum(weights.numel() for weights in model.parameters())
    assert list(result.baselines.index) == ["last", "seasonal", "linear"]


def test_a_run_is_the_fit_of_that_model(result):
    torch.manual_seed(0)
    scores = fit(invert("flow", lookback=24, horizon=6, dim=24, depth=1), waves(300), training=BRIEF).scores
    assert result.runs.query("attention == 'flow'")["mse"].iloc[0] == pytest.approx(scores.mse)
    assert sum(scores.by_window) == pytest.approx(scores.mse)


def test_a_layer_that_fails_is_a_row_with_its_reason(result):
    failures = result.table.set_index("attention")["failure"].dropna()
    assert list(failures.index) == ["Identity", "FailsInTraining"]
    assert "<b>no</b>" in failures["FailsInTraining"] and "<b>no</b>" in str(result)
    assert "&lt;b&gt;no" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert len(result.plot().axes[0].containers) == 3


@pytest.mark.slow
def test_a_real_gain_is_told_from_chance():
    noise = np.random.default_rng(0).normal(size=2004)
    data = pd.DataFrame({"leader": noise[4:], "follower": noise[:-4]})
    training = Training(epochs=6, target="follower", learning_rate=5e-3)
    layers = {"one": "full", "twin": "naive"}
    table = compare(layers, data, horizon=4, lookback=8, dim=32, training=training).table.set_index("attention")
    assert table.loc[["one", "twin"], "vs_none"].tolist() == ["better", "better"]
    assert table["vs_best"].iloc[1] == "within chance"


@pytest.mark.parametrize(("of_seeds", "of_rows"), [(1, 0), (0, 1), (1, 1)])
def test_chance_alone_seldom_passes_for_a_difference(of_seeds, of_rows):
    random, passes = np.random.default_rng(0), []
    for _ in range(300):
        overlapping = np.convolve(random.normal(size=131), np.ones(12), "valid") / 12**0.5
        passes.append(chance_of(of_seeds * random.normal(size=(3, 1)) + of_rows * overlapping, horizon=12) < 0.05)
    assert np.mean(passes) < 0.1


def test_the_command_gives_json_a_table_and_a_picture_and_one_seed_no_verdict(run, tmp_path):
    status, out, _ = run(f"compare data.csv flow no:such --seeds 1 --json --out c.csv --plot c.png {FLAGS}")
    figures, table = json.loads(out), pd.read_csv("c.csv")
    assert status == 0 and [row["attention"] for row in figures["attentions"]] == table["attention"].tolist()
    assert "Can't load" in table["failure"].iloc[-1] and "takes two seeds" in figures["verdict"]
    assert (tmp_path / "c.png").exists()


def test_an_interrupt_keeps_the_finished_runs(run, monkeypatch):
    usual, begun = Trial.run, []

    def interrupted(*arguments):
        begun.append(None)
        if len(begun) == 4:
            signal.raise_signal(signal.SIGINT)
        return usual(*arguments)

    monkeypatch.setattr(Trial, "run", interrupted)
    status, out, _ = run(f"compare data.csv flow --out c.csv {FLAGS}")
    assert (status, dict(pd.read_csv("c.csv")[["attention", "seeds"]].to_numpy())) == (130, {"none": 2, "flow": 1})
    assert "| flow " in out


@pytest.mark.parametrize(
    ("layers", "arguments", "message"),
    [
        ([], {}, "Name an attention"),
        ("full", {}, "takes a list"),
        (["full"], {"seeds": 0}, "seeds must be"),
        (["full"], {"depth": 0}, "depth must be"),
        (["full"], {"training": Training(epochs=0)}, "Without training"),
        (["full"], {"training": Training(split="0.9,0.1,0")}, "no test part"),
        (["full"], {"training": Training(target="nothing")}, "'nothing'"),
    ],
)
def test_a_fault_of_the_settings_is_not_laid_on_a_layer(layers, arguments, message):
    with pytest.raises(InverterError, match=message):
        compare(layers, waves(200), **SMALL | arguments)
