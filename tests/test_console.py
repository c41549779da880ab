"""The command line among streams, consoles, disks and signals."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from inverter import Forecaster, InverterError, Training, invert
from inverter.cli import main
from tests.manual import ROOT
from tests.quick import quick_fit, waves

needs_devices = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
INVERTER = [sys.executable, "-m", "inverter"]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "variants")])}


def test_every_table_takes_the_format_of_its_name(run, forecaster):
    assert run("forecast model data.csv --out f.PARQUET")[0] == 0
    assert pd.read_parquet("f.PARQUET")["load"].tolist() == pytest.approx(forecaster.forecast(waves())["load"].tolist())
    assert run("relations model data.csv --top 1 --out r.jsonl")[0] == 0
    assert pd.read_json("r.jsonl", lines=True)["variate"].tolist() == ["load", "heat", "drift"]
    assert run("detect model data.csv --false-alarm-rate 0.0001 --out d.json --events e.xlsx")[0] == 0
    assert [row["anomaly"] for row in json.loads(Path("d.json").read_text())] == [None] * 24 + [False] * 576
    assert list(pd.read_excel("e.xlsx")) == ["event", "start", "end", "flagged", "peak", "blame"]
    assert run("forecast model data.csv --out -")[1] == run("forecast model data.csv")[1]


@pytest.mark.parametrize(
    "line",
    [
        "fit - --epochs 0 --no-prior --lookback 24",
        "forecast - --horizon 3 --epochs 0 --no-prior --lookback 24",
        "forecast --level 90 model - --plot f.svg",
        "evaluate model -",
        "relations model - --plot f.svg",
        "detect model - --plot f.svg",
    ],
)
def test_a_dash_reaches_the_reader_once(run, monkeypatch, line):
    with Path("data.csv").open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        status, _, err = run(line)
    assert (status, err.count("Read 600 rows")) == (0, 1)
    assert Path("model.safetensors").exists() == line.startswith("fit")


@pytest.mark.parametrize(
    ("line", "escapes"),
    [("forecast odd odd.csv", True), ("evaluate odd odd.csv", True), ("evaluate odd odd.csv --json", False)],
)
def test_a_console_escapes_what_it_cannot_show_and_says_so_once(run, monkeypatch, line, escapes):
    data = waves(300).set_axis(["温度", "é", "서울"], axis=1)
    data.to_csv("odd.csv")
    quick_fit(data, epochs=0).save("odd")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(content := io.BytesIO(), "cp1252"))
    status, _, err = run(line)
    out = content.getvalue().decode("cp1252")
    assert (status, r"\u6e29\u5ea6" in out, err.count("--out keeps the names")) == (0, True, escapes)
    assert "é" in out if escapes else list(json.loads(out)["columns"]) == list(data)
    assert sys.stdout.errors == "strict"


@needs_devices
@pytest.mark.parametrize("flag", ["--out", "--plot"])
def test_a_full_disk_gives_one_line(run, flag):
    status, _, err = run(f"forecast model data.csv {flag} /dev/full")
    assert status == 2 and err.splitlines()[-1].startswith("Error: Can't write /dev/full: No space left on device.")


@needs_devices
def test_a_pipe_named_as_a_file_gets_csv(run):
    ends = os.pipe()
    with os.fdopen(ends[0]) as reader:
        with os.fdopen(ends[1], "w"):
            assert run(f"forecast model data.csv --out /dev/fd/{ends[1]}")[0] == 0
        assert reader.read() == run("forecast model data.csv")[1]


@pytest.mark.parametrize("allocate", [lambda: bytearray(2**60), lambda: torch.empty(2**58)])
def test_running_out_of_memory_gives_one_line(run, monkeypatch, allocate):
    monkeypatch.setattr(Forecaster, "evaluate", lambda *arguments, **options: allocate())
    status, _, err = run("evaluate model data.csv")
    assert (status, len(err.splitlines()), err.startswith("Error: Out of memory")) == (2, 1, True)


def test_a_bug_keeps_its_traceback(run, monkeypatch):
    monkeypatch.setattr(Forecaster, "evaluate", lambda *arguments, **options: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run("evaluate model data.csv")


def test_absurd_sizes_are_refused_in_python_too():
    with pytest.raises(InverterError, match="GB to train"):
        invert(lookback=24, horizon=6, ff_dim=10**6, depth=1000)
    with pytest.raises(InverterError, match="devices must be at most 64"):
        Training(devices=10_000)


def test_ctrl_c_that_a_library_turns_into_another_error_still_counts(run, monkeypatch):
    def interrupted(*arguments, **options):
        try:
            raise KeyboardInterrupt
        except KeyboardInterrupt as error:
            raise ImportError("initialization failed") from error

    monkeypatch.setattr(Forecaster, "evaluate", interrupted)
    assert run("evaluate model data.csv") == (130, "", "")


@pytest.mark.slow
@pytest.mark.parametrize("module", ["torch", "pandas"])
def test_ctrl_c_during_an_import_that_swallows_it_ends_quietly(module):
    program = f"""
import signal, sys
class Interrupting:
    def find_spec(self, name, *arguments):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except BaseException:
                pass
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupting())
from inverter.cli import main
main(["--version"])
"""
    done = subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


@pytest.mark.slow
@needs_devices
@pytest.mark.parametrize("line", ["forecast model data.csv", "detect model data.csv", "--help"])
def test_standard_output_on_a_full_disk_gives_one_line_and_nothing_at_exit(run, line):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*INVERTER, *line.split()], env=ENVIRONMENT, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith(b"Error: Can't write the output: No space left on device.")


@pytest.mark.slow
@needs_devices
def test_standard_error_on_a_full_disk_does_not_cost_the_result(run):
    line = "forecast model data.csv"
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*INVERTER, *line.split()], env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=full)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 7)


@pytest.mark.parametrize("command", [[], ["forecast"]])
def test_help_suits_any_console(monkeypatch, command):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(content := io.BytesIO(), "ascii"))
    main([*command, "--help"])
    assert b"Forecast past the end" in content.getvalue()
