import io
import json
import sys

import pandas as pd
import pytest
from torch import nn

from inverter import __version__, invert, load
from tests.quick import waves

QUICK = "--lookback 24 --horizon 6 --dim 16 --depth 1 --epochs 1 --max-batches 4 --accelerator cpu"
PNG = b"\x89PNG"


def table(text):
    return pd.read_csv(io.StringIO(text), index_col=0)


def test_fit_prints_one_json_object_that_evaluate_and_the_same_seed_repeat(run):
    line = f"fit data.csv --out new --split 400,100,50 --seed 3 --json {QUICK}"
    status, out, err = run(line)
    scores = json.loads(out)
    assert (status, scores["windows"]) == (0, 45)
    assert {name: set(errors) for name, errors in scores["baselines"].items()} == {
        name: {"mse", "mae"} for name in ("last", "seasonal", "linear")
    }
    assert list(scores["columns"]) == ["load", "heat", "drift"]
    assert "validation MSE" in err
    assert json.loads(run("evaluate new data.csv --json")[1]) == scores == json.loads(run(line)[1])


def test_fit_without_a_name_saves_under_the_datas_and_replaces_nothing(run):
    for name in ("data.safetensors", "data-2.safetensors"):
        assert f"Wrote {name}." in run(f"fit data.csv {QUICK}")[2]
        assert run(f"forecast {name} data.csv")[0] == 0


def test_the_flags_reach_every_argument_of_invert(run):
    paper = "--dim 16 --ff-dim 32 --heads 8 --depth 1 --dropout 0.1 --patch 12 --no-linear-path --no-normalize"
    assert run(f"fit data.csv --out new --lookback 24 --horizon 6 --epochs 0 --order content {paper}")[0] == 0
    sizes = {"dim": 16, "ff_dim": 32, "heads": 8, "depth": 1, "dropout": 0.1, "patch": 12}
    expected = invert(lookback=24, horizon=6, linear_path=False, normalize=False, order="content", **sizes)
    assert load("new").model.architecture == expected.architecture
    assert "The FFN's hidden width" in " ".join(run("fit --help")[1].split())


def test_fit_trains_on_from_a_file_and_may_use_every_row(run):
    waves(700).assign(more=waves(700, seed=1)["heat"]).to_csv("newer.csv")
    status, out, err = run("fit newer.csv --from model --out new --split 1,0,0 --epochs 1 --max-batches 4 --json")
    assert (status, out) == (0, "{}\n")
    assert "no test part" in err
    status, out, err = run("forecast new newer.csv --level 90")
    assert table(out).shape == (6, 12)
    assert "Unseen" not in err


def test_the_version_is_the_packages(run):
    assert run("--version")[1].strip() == __version__


def test_forecast_prints_or_writes_the_same_csv_and_draws(run, tmp_path, forecaster):
    _, out, _ = run("forecast model data.csv --level 90")
    assert out.startswith("time,load,heat,drift,load-lo-90,load-hi-90,")
    assert table(out).index[0] == "2025-01-26 00:00:00"
    assert table(out)["load"].tolist() == pytest.approx(forecaster.forecast(waves())["load"].tolist())
    assert run("forecast model data.csv --level 90 --out f.csv --plot f.png")[:2] == (0, "")
    assert (tmp_path / "f.csv").read_text() == out
    assert (tmp_path / "f.png").read_bytes().startswith(PNG)


def test_forecast_takes_a_horizon_and_several_levels_and_quantiles_before_or_after_its_files(run):
    flags = "--horizon 2 --level 80 95 --quantile 0.1 0.5"
    _, out, _ = run(f"forecast model data.csv {flags} --plot f.png")
    assert "drift,load-lo-80,load-hi-80,load-lo-95,load-hi-95,load-q10,load-q50,heat-lo-80" in out
    assert len(table(out)) == 2
    assert run(f"forecast {flags} model data.csv")[1] == out


def test_forecast_fits_on_the_spot_as_fit_would_and_writes_no_model(run, tmp_path):
    flags = "--horizon 3 --target load --epochs 1 --max-batches 2 --dim 16"
    status, out, err = run(f"forecast data.csv {flags} --level 80")
    assert (status, table(out).shape, len(list(tmp_path.iterdir()))) == (0, (3, 3), 2)
    assert "Chose full attention; a lookback of 168" in err and "test windows" in err
    assert "The 80% interval covers" in err
    run(f"fit data.csv --out new --attention auto {flags}")
    assert run("forecast new data.csv --level 80")[1] == out


def test_a_wild_reading_is_named_once_unless_it_is_kept(run):
    data = waves()
    data.iloc[-5, 0] = 1e9
    data.to_csv("wild.csv")
    assert run("forecast wild.csv --horizon 3 --epochs 0")[2].count("'load' is 1000000000") == 1
    _, out, err = run("forecast model wild.csv --outliers keep")
    assert table(out)["load"].abs().max() > 1e6 and "Far outside" not in err


def test_relations_has_names_on_both_axes(run):
    frame = table(run("relations model data.csv --at 2025-01-20 --block 0")[1])
    assert list(frame.index) == list(frame.columns) == ["load", "heat", "drift"]


def test_detect_gives_a_row_for_each_row_and_scores_labels(run, tmp_path):
    data = waves().assign(fault=0)
    data.iloc[550:570, [1, 3]] += [30, 1]
    data.to_csv("broken.csv")
    status, out, err = run("detect model broken.csv --labels fault --events events.csv --plot d.png")
    frame = table(out)
    assert (status, len(frame), list(frame.columns)) == (0, 600, ["score", "anomaly", "blame"])
    assert frame["anomaly"].iloc[555]
    assert frame["blame"].iloc[555].startswith("heat")
    assert "z-score" in err
    assert out.splitlines()[24].endswith(":00,,,") and frame[24:].notna().all(axis=None)
    assert "without a score: 24 of 600 rows" in err and "of 576 rows" in err
    assert "heat" in (tmp_path / "events.csv").read_text()


def test_labels_that_the_fit_dropped_are_still_found(run):
    data = waves().assign(fault=0)
    data.iloc[550:570, [1, 3]] += [30, 1]
    data.to_csv("broken.csv")
    run(f"fit broken.csv --out new --drop fault {QUICK}")
    assert "fault" not in run("forecast new broken.csv")[1]
    status, out, _ = run("detect new broken.csv --labels fault --out alarms.csv")
    assert status == 0 and "z-score" in out


def test_detect_on_healthy_data_reports_no_events(run):
    status, out, err = run("detect model data.csv --false-alarm-rate 0.0001 --events events.csv --plot d.png")
    assert (status, table(out)["anomaly"].sum()) == (0, 0)
    assert "in 0 events" in err


def test_dated_labels_are_matched_by_time(run):
    data = waves()
    data.iloc[550:570, 1] += 30
    data[::-1].to_csv("newest-first.csv")
    (data["heat"] > 40).astype(int).to_csv("labels.csv")
    out = run("detect model newest-first.csv --labels labels.csv --out d.csv")[1]
    assert float(out.splitlines()[1].split()[1]) > 0.95


def test_an_input_under_the_home_folder_is_not_overwritten(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "overwritten" in run("forecast model ~/data.csv --out data.csv")[2]


def test_reading_flags_given_to_fit_carry_over(run):
    data = waves()
    data.iloc[-3, 1] = -200
    data.to_csv("coded.csv")
    data.replace(-200, None).to_csv("clean.csv")
    run(f"fit coded.csv --out new --missing -200 --time none {QUICK}")
    assert run("forecast new coded.csv")[1] == run("forecast new clean.csv")[1]
    assert table(run("forecast new coded.csv")[1]).index[0] == 600


def test_a_layer_in_the_current_folder_is_checked_trained_and_restored(run, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "my_layers", raising=False)
    (tmp_path / "my_layers.py").write_text(
        "from torch import nn\n"
        "def two(): return nn.MultiheadAttention(16, 2)\n"
        "def four(): return nn.MultiheadAttention(16, 4)\n"
        "def inert(): return nn.Linear(16, 16)\n"
    )
    assert (run("check my_layers:two")[0], run("check my_layers:inert")[0]) == (0, 1)
    assert run(f"fit data.csv --out new --attention my_layers:two {QUICK}")[0] == 0
    assert len(table(run("forecast new data.csv --attention my_layers:two")[1])) == 6
    assert "Pass the same layer as --attention." in run("forecast new data.csv")[2]
    assert "computes something else" in run("forecast new data.csv --attention my_layers:four")[2]


def test_column_names_stay_text(run, tmp_path):
    names = ["=SUM(A1)", "$x^{$", "[red]a\x1b[2J", "気温"]
    waves().assign(more=waves(seed=1)["load"]).set_axis(names, axis=1).to_csv("odd.csv")
    _, out, err = run(f"fit odd.csv --out new {QUICK}")
    assert all(name in out for name in ["=SUM(A1)", "$x^{$", "[red]a", "気温"])
    assert "\x1b" not in out + err
    status, out, _ = run("forecast new odd.csv --plot f.png")
    assert status == 0
    assert table(out).columns[0] == "'=SUM(A1)"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --out new", "absent.csv"),
        ("fit data.csv --out data.csv", "overwritten"),
        ("fit data.csv --out no/new", "folder"),
        ("fit data.csv --out new --horizon 96 --split 0.7,0.1,0.2", "need 960 rows"),
        ("fit data.csv --out new --attention flash", "flash"),
        ("fit data.csv --out new --attention absent:layer", "absent"),
        ("fit data.csv --out new --split 0.5,0.5", "0.5,0.5"),
        ("fit data.csv --out new --epochs many", "many"),
        ("fit data.csv --out new --batch-size 0", "--batch-size must be"),
        ("fit data.csv --out new --target haet", "--target names 'haet'"),
        ("fit data.csv --from model --out model", "overwritten"),
        ("fit data.csv --from model --out new --horizon 24", "With --from"),
        ("fit data.csv --accelerator gpu", "cuda:N"),
        ("forecast model data.csv --accelerator cuda:99", "Can't run on cuda:99"),
        ("demo --accelerator cuda:99", "Can't run on cuda:99"),
        ("forecast data.csv model", "not an inverter model"),
        ("forecast model data.csv --out ./data.csv", "overwritten"),
        ("forecast model data.csv --out model", "overwritten"),
        ("forecast model data.csv --out f.png --plot f.png", "overwritten"),
        ("forecast model data.csv --out f.csv --plot f.doc", "png"),
        ("forecast model absent.csv --out f.xls", "endings .csv, .tsv, .parquet, .xlsx, .json, .jsonl, .csv.gz"),
        ("forecast absent.csv --horizon 3 --out f.tsv.gz", "one of the endings"),
        ("relations model absent.csv --out f.png", "one of the endings"),
        ("detect model absent.csv --out f.csv --events e.html", "one of the endings"),
        ("detect model data.csv --events -", "only one table"),
        ("fit - --devices 2", "read only once"),
        ("forecast - --horizon 3 --devices 2", "read only once"),
        ("forecast - data.csv", "Only the table"),
        ("fit data.csv --out -", "Only a table"),
        ("fit absent.csv --out new.CSV", "End the name in .safetensors"),
        ("fit absent.csv --out new.onnx", "End the name in .safetensors"),
        ("export model --out new.png", "End the name in .onnx"),
        ("fit data.csv --horizon 1000000000", "at most 8192"),
        ("forecast model data.csv --horizon 1000000000", "--horizon must be at most"),
        ("fit data.csv --dim 1000000000", "--dim must be at most"),
        ("fit data.csv --dim 1000000", "GB to train"),
        ("fit data.csv --depth 100000", "--depth must be at most"),
        ("fit data.csv --batch-size 1000000000", "--batch-size must be at most"),
        ("relations model data.csv --top 1000000000", "--top must be at most"),
        ("check full --dim 1000000", "GB to train"),
        ("check full --counts 1000000000", "--counts must be at most"),
        ("forecast model data.csv --out f.csv --level 100", "percentage"),
        ("forecast model data.csv --horizon 7", "fit again with --horizon 7"),
        ("forecast model data.csv --epochs 3", "fitted already"),
        ("forecast data.csv", "a table and --horizon"),
        ("forecast data.csv --horizon 3 --quantile 10", "A quantile is"),
        ("relations model data.csv --at 01/10/2025", "ISO"),
        ("demo --out .", "would overwrite"),
        ("predict model", "predict"),
    ],
)
def test_bad_input_gives_one_message_and_touches_no_file(run, tmp_path, line, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = run(line)
    assert (status, out, f"\n{err}".count("\nError: ")) == (2, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_call_is_named_like_a_layer_and_is_needed_again(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_call.py").write_text(
        "def call(layer, x):\n    return layer(*[x.transpose(0, 1)] * 3)[0].transpose(0, 1)"
    )
    layer = "--attention torch.nn:MultiheadAttention"
    assert run(f"fit data.csv --out new {layer} --call my_call:call --feedforward --no-residual {QUICK}")[0] == 0
    assert load("new", nn.MultiheadAttention, call=sys.modules["my_call"].call).model.blocks[0].feedforward is None
    assert run(f"forecast new data.csv {layer} --call my_call:call")[0] == 0
    status, _, err = run(f"forecast new data.csv {layer}")
    assert (status, "--call" in err) == (2, True)
