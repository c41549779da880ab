import signal

import numpy as np
import pytest

from inverter import Forecaster, InverterError, Training, fit, invert, load
from inverter.data import read_table
from inverter.relations.anomalies.alarms import gather_evidence
from inverter.training import calibrate, initialise, prepare, refit, score, train
from inverter.training.trainer import Trainer
from tests.quick import quick_fit, sawteeth, waves


@pytest.fixture(scope="module")
def refitted(tmp_path_factory):
    path = tmp_path_factory.mktemp("refit") / "model"
    quick_fit(waves(), split=None).save(path)
    return load(path)


def before_and_after(data, **settings):
    fitted, windows = prepare(invert(lookback=24, horizon=6, dim=16, depth=1), read_table(data), Training(**settings))
    for stage in (initialise, train, calibrate, score):
        fitted = stage(fitted, windows)
    return Forecaster(fitted), Forecaster(refit(fitted, windows))


@pytest.mark.parametrize(
    "settings", [{"epochs": 0}, {"epochs": 1, "batch_size": 8, "learning_rate": 1e-2}], ids=["linear", "trained"]
)
def test_what_only_the_held_out_rows_show_is_learned_and_the_scores_stay(settings):
    data = sawteeth(1000)
    data[:420] = np.random.default_rng(0).random((420, 4))
    before, after = before_and_after(data[:600], **settings)
    assert after.scores == before.scores
    assert after.fitted.intervals.windows == 175 > before.fitted.intervals.windows
    later = [each.evaluate(data, split="600,0,400").mse for each in (before, after)]
    assert later[1] < 0.95 * later[0]


def test_a_given_split_is_not_refitted():
    before, after = before_and_after(waves(), split="0.7,0.15,0.15", epochs=0)
    assert after.fitted is before.fitted


def test_the_same_table_gives_the_held_out_scores_and_says_so(refitted, caplog, tmp_path):
    waves().iloc[:, ::-1].to_csv(tmp_path / "data.csv")
    assert refitted.evaluate(tmp_path / "data.csv") == refitted.scores
    assert "held-out scores from before" in caplog.text
    assert refitted.evaluate(waves(), level=50).coverage == pytest.approx(50, abs=15)
    with pytest.raises(InverterError, match=r"For 42, evaluate it on later rows"):
        refitted.evaluate(waves(), level=42)


def test_rows_that_were_learned_are_never_scored_silently(refitted, caplog):
    assert refitted.evaluate(waves(700)).windows == 100 - 5
    for other in (waves(seed=1), waves()[:500]):
        with pytest.raises(InverterError, match="has none later"):
            refitted.evaluate(other)
    assert "flatter" not in caplog.text
    refitted.evaluate(waves(700), split="500,0,200")
    assert "learned from 100 of these test rows" in caplog.text


def test_without_times_the_table_is_known_by_its_values():
    data = waves(700).to_numpy()
    forecaster = quick_fit(data[:600], split=None, epochs=0)
    assert forecaster.evaluate(data[:600]) == forecaster.scores
    assert forecaster.evaluate(data).windows == 100 - 5
    with pytest.raises(InverterError, match="can't be told from others"):
        forecaster.evaluate(data[50:650])


def test_training_on_is_judged_on_the_new_rows_and_then_learns_them(refitted):
    again = fit(refitted, waves(660), training=Training(epochs=1, max_batches=2))
    assert (again.scores.windows, again.fitted.span.split) == (15, (660, 0, 0))
    assert fit(again, waves(660), training=Training(epochs=1, max_batches=2)).scores is None


def test_rows_that_hold_only_a_plan_are_not_held_out():
    data = waves(40).assign(offer=np.arange(40) % 5 == 0).astype(float)
    data.iloc[-12:, :3] = np.nan
    forecaster = fit("auto", data, horizon=12, training=Training(known="offer", epochs=0))
    assert forecaster.fitted.span.split.train == 28
    assert forecaster.evaluate(data) == forecaster.scores
    assert list(forecaster.forecast(data).index) == list(data.index[-12:])


@pytest.mark.parametrize("at", [3, 14], ids=["in training", "in the refit"])
def test_ctrl_c_skips_the_refit_and_says_so(at, monkeypatch, caplog):
    taken, step = [], Trainer.step

    def signalling(self, draw):
        taken.append(draw)
        if len(taken) == at:
            signal.raise_signal(signal.SIGINT)
        return step(self, draw)

    monkeypatch.setattr(Trainer, "step", signalling)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        forecaster = quick_fit(waves(), split=None)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert (len(taken), forecaster.fitted.span.split) == (at, (420, 90, 90))
    assert "The refit is skipped" in caplog.text
    assert forecaster.evaluate(waves()) == forecaster.scores


def test_the_attention_of_the_refitted_network_is_measured_on_its_own_scale():
    data = sawteeth(600)
    pair = before_and_after(data, epochs=1, batch_size=8, learning_rate=1e-2, prior=False)
    before, after = (
        gather_evidence(each.fitted.network, each.fitted.detector, each.match(data)).attention.mean() for each in pair
    )
    assert after == pytest.approx(before, rel=0.15)


def test_the_false_alarm_rate_stays_after_a_refit():
    data = waves(6000)[["load", "heat"]]
    rates = [
        each.detect(data[2000:], false_alarm_rate=0.05)["anomaly"].mean()
        for each in before_and_after(data[:2000], epochs=2, max_batches=10)
    ]
    assert rates[1] == pytest.approx(rates[0], abs=0.01)
    assert rates[1] == pytest.approx(0.05, abs=0.025)
