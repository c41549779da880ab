import io
import json

import numpy as np
import pandas as pd
import pytest

from inverter import load
from inverter.cli import main
from inverter.data import read_table

pytestmark = pytest.mark.slow
PROTOCOL = ("--lookback", "96", "--split", "0.7,0.1,0.2", "--outliers", "keep")


def forecast(capsys, *arguments):
    capsys.readouterr()
    main(["forecast", *map(str, arguments)])
    return pd.read_csv(io.StringIO(capsys.readouterr().out), index_col=0)


def test_etth1_beats_the_paper_and_shrugs_off_hidden_cells(real_data, tmp_path, capsys):
    data, model = real_data / "ETTh1.csv.gz", tmp_path / "model"
    flags = "--lookback 96 --horizon 96 --split 8640,2880,2880 --json"
    main(["fit", str(data), "--out", str(model), *flags.split()])
    scores = json.loads(capsys.readouterr().out)
    assert scores["windows"] == 2785
    assert scores["mse"] <= 0.380
    assert scores["mae"] <= 0.397
    assert 86 <= scores["coverage"] <= 95  # the test months are calmer than the validation months
    frame = forecast(capsys, model, data)
    assert (len(frame), frame.index[0]) == (96, "2018-06-26 20:00:00")

    whole = pd.read_csv(data, index_col=0, parse_dates=True)
    holed = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.2)
    assert load(model).evaluate(holed).mse < 1.05 * scores["mse"]


def test_latent_is_within_a_percent_of_full_on_the_taxi_routes(real_data, tmp_path, monkeypatch, capsys):
    data = (real_data / "nyc_taxi.csv.xz").resolve()
    monkeypatch.chdir(tmp_path)
    main(["fit", str(data), "--attention", "latent", "--no-prior", "--json", *PROTOCOL])
    assert json.loads(capsys.readouterr().out)["mse"] <= 1.01 * 0.534
    assert load("nyc_taxi.safetensors").model.attention_name == "latent"


@pytest.mark.parametrize(
    ("name", "flags", "first", "columns"),
    [
        ("messy/AirQualityUCI.csv", "--missing -200", "2005-04-04 15:00:00", 13),
        ("messy/pollution.csv.gz", "", "2015-01-01 00:00:00", 7),
        ("weather.csv.gz", "--missing -9999", "2021-01-01 00:10:00", 21),
        ("exchange_rate.txt.gz", "", "7588", 8),
        ("los_speed.csv.gz", "", "2016", 207),
        ("beijing_air.csv.xz", "", "2017-03-01 00:00:00", 72),
    ],
)
def test_real_files_give_right_dates_and_units(real_data, tmp_path, capsys, name, flags, first, columns):
    data, model = real_data / name, tmp_path / "model"
    main(
        [
            "fit",
            str(data),
            "--out",
            str(model),
            "--epochs",
            "1",
            "--max-batches",
            "10",
            "--lookback",
            "96",
            *flags.split(),
        ]
    )
    frame = forecast(capsys, model, data)
    assert (str(frame.index[0]), frame.shape) == (first, (24, columns))
    values = read_table(data, load(model).fitted.reading).values
    supported = ~np.isnan(values[-96:]).all(axis=0)
    assert frame.notna().all().tolist() == supported.tolist()
    distance = abs(frame.iloc[0].to_numpy()[supported] - np.nanmean(values[-96:, supported], axis=0))
    assert (distance <= 4 * np.nanstd(values[:, supported], axis=0)).all()
