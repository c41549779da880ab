import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from bench.field import __main__ as command
from bench.field import models
from bench.field.report import report
from bench.field.scores import run, score
from bench.field.tasks import FEV, Task, general_task, load_task
from inverter import InverterError


def monthly(rows=72, columns=("a", "b")):
    rng = np.random.default_rng(0)
    values = 10 * np.sin(np.arange(rows) * np.pi / 6)[:, None] + rng.normal(size=(rows, len(columns)))
    levels = 100 * (1 + np.arange(len(columns)))
    return pd.DataFrame(values + levels, pd.date_range("2000-01", periods=rows, freq="MS", name="date"), list(columns))


@pytest.fixture
def folder(tmp_path):
    monthly(108, ["Sales"]).to_csv(tmp_path / "car_sales.csv")
    wide = monthly(48, [f"{sku} {name}" for sku in "xy" for name in ("volume", "price_actual", "price_regular")])
    series = [
        wide.filter(like=f"{sku} ").rename(columns=lambda name: name[2:]).assign(agency="north", sku=sku, discount=0.0)
        for sku in "xy"
    ]
    pd.concat(series).reset_index().sample(frac=1, random_state=0).to_parquet(tmp_path / "stallion.parquet")
    return tmp_path


@pytest.mark.parametrize(
    ("rows", "columns", "season", "horizon", "targets", "windows"),
    [(51, 300, 12, 12, 256, 1), (80, 3, 4, 8, 3, 3), (800, 100, 7, 14, 24, 6), (6000, 1, 288, 48, 1, 16)],
)
def test_windows_follow_from_the_step_and_the_size(rows, columns, season, horizon, targets, windows):
    task = general_task(pd.DataFrame(np.zeros((rows, columns))), season)
    assert (task.horizon, len(set(task.targets)), len(task.cutoffs)) == (horizon, targets, windows)
    assert set(np.diff([*task.cutoffs, rows])) == {horizon}

    held_out = task.validation()
    assert len(held_out.frame) == task.cutoffs[0]
    assert set(np.diff([*held_out.cutoffs, task.cutoffs[0]])) == {horizon}
    assert held_out.cutoffs[0] >= len(held_out.frame) / 2


def test_a_model_sees_only_the_known_columns_after_the_cutoff():
    task = Task(monthly(columns="abc"), 12, 12, (48,), ("a",), ("c",))
    given = task.given(48)
    assert given.count().to_dict() == {"a": 48, "b": 48, "c": 60}
    assert given["c"].equals(task.frame["c"][:60])
    assert task.without_known().given(48).equals(task.frame[["a", "b"]][:48])


def test_scores_match_a_sum_by_hand():
    frame = pd.DataFrame({"a": [0, 2, 4, 5, 9], "flat": [3, 3, 3, 3, 3], "ended": [0, 1, 0, np.nan, np.nan]})
    forecasts = np.broadcast_to([7.0, *range(2, 11)], (1, 2, 3, 10))  # a mean of 7, and deciles from 2 to 10
    scores = score(Task(frame, 2, 1, (3,), tuple(frame)), forecasts)
    assert scores["mase"] == pytest.approx((1 + 3) / 2 / 2)
    below, above = 0.3 + 0.4 + 0.3 + 0.7 + 1.2 + 1.5 + 1.6 + 1.5 + 1.2 + 0.7, 0.5 + 0.8 + 0.9 + 0.8 + 0.5 + 0.1
    assert scores["sql"] == pytest.approx(2 * (below + above) / 18 / 2)
    assert scores["coverage"] == 1
    assert scores["wape"] == pytest.approx((1 + 3 + 3 + 3) / 20)
    assert scores["wape_of_mean"] == pytest.approx((2 + 2 + 4 + 4) / 20)


def test_seasonal_naive_covers_a_seasonal_random_walk():
    walks = np.random.default_rng(0).normal(size=(50, 4, 200)).cumsum(axis=0).reshape(200, 200)
    task = Task(pd.DataFrame(walks), 12, 4, (176, 188), tuple(range(200)))
    assert run(models.seasonal, task)["coverage"] == pytest.approx(0.8, abs=0.025)


def test_seasonal_naive_takes_a_gap_from_the_season_before():
    task = Task(pd.DataFrame({"a": [1, 5, 2, 6, 3, np.nan, 0, 0]}), 2, 2, (6,), ("a",))
    assert models.seasonal(task)(task.given(6))[:, 0, 0].tolist() == [3, 6]


def test_an_empty_forecast_counts_as_seasonal_naive():
    task = general_task(monthly(), 12)
    empty = run(lambda task: lambda given: np.full((12, 2, 10), np.nan), task)
    assert empty["empty_share"] == 1
    assert empty["sql"] == run(models.seasonal, task)["sql"]


def test_chronos_gets_each_series_with_its_own_covariates(folder, monkeypatch):
    def predict_quantiles(inputs, horizon, levels, **_):
        assert all(item["target"].shape == (1, 42) for item in inputs)
        prices = [torch.tensor(item["future_covariates"]["0"]) for item in inputs]
        return [price[None, :, None] + torch.tensor(levels) for price in prices], None

    monkeypatch.setattr(models, "chronos_pipeline", lambda: SimpleNamespace(predict_quantiles=predict_quantiles))
    task = load_task("stallion", folder)
    prices = task.frame[["north x price_actual", "north y price_actual"]][42:].to_numpy()
    assert np.allclose(models.chronos(task)(task.given(42)), prices[..., None] + [0.5, *models.DECILES])


def test_ets_gives_rising_deciles_that_follow_the_season():
    pytest.importorskip("statsforecast")
    task = replace(general_task(monthly(), 12), cutoffs=(60,))
    assert (np.diff(models.ets(task)(task.given(60))[..., 1:]) > 0).all()
    assert run(models.ets, task)["mase"] < 1


def test_the_summary_counts_a_refusal_as_seasonal_naive_and_needs_every_task():
    def refuse(task):
        raise InverterError("Too few rows.")

    task = general_task(monthly(), 12)
    naive = run(models.seasonal, task)
    better = naive | {"mase": naive["mase"] / 4, "forecast_seconds": 1.0}
    slower = better | {"forecast_seconds": 30.0}
    text = report(
        {
            "car_sales": {"seasonal": naive, "inverter": better, "chronos": slower},
            "carparts": {"seasonal": naive, "inverter": run(refuse, task)},
        }
    )
    text = " ".join(text.split())
    assert "| refused | - | 1.000 | | **geometric mean** | | 0.500 | - | 1.000 |" in text
    assert "30.0 times as long" in text
    assert "inverter refused carparts: Too few rows." in text


def test_the_command_skips_what_is_missing_and_keeps_validation_apart(folder, monkeypatch, capsys):
    monkeypatch.setitem(command.PACKAGES, "ets", "no_such_package")
    out = folder / "field.json"
    for validation in (False, True):
        command.main(data=folder, only=("car_sales", "weather"), models=("ets",), out=out, validation=validation)
    runs, printed = json.loads(out.read_text())["runs"], capsys.readouterr()
    assert list(runs) == ["car_sales seasonal", "car_sales seasonal validation"]
    assert runs["car_sales seasonal"]["mase"] != runs["car_sales seasonal validation"]["mase"]
    assert "Skipped weather" in printed.err and "no_such_package is missing" in printed.err
    assert "1 x 3 x 12" in printed.out


@pytest.mark.slow
@pytest.mark.parametrize("name", FEV)
def test_seasonal_naive_gives_fev_benchs_published_scores(real_data, name):
    published = pd.read_csv(real_data / "fev_published.csv", index_col=[0, 1]).loc[name, "Seasonal Naive"]
    scores = run(models.seasonal, load_task(name, real_data))
    assert [scores["mase"], scores["sql"]] == pytest.approx([published["MASE"], published["SQL"]], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "model"),
    [("car_sales", models.prior), ("stallion", models.prior), ("stallion", partial(models.inverter, epochs=0))],
)
def test_inverter_forecasts_each_series_in_its_place(folder, name, model):
    task = load_task(name, folder)
    cutoff = task.cutoffs[-1]
    forecast = model(task)(task.given(cutoff))
    actual = task.frame[list(task.targets)][cutoff:].to_numpy()
    assert np.abs(forecast[..., 0] - actual).max() < 50  # the series' levels are 100 or more apart
    assert (np.diff(forecast[..., 1:]) >= 0).all()
