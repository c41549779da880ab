import io
import re
import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from cyclopts import App

from inverter.cli import main
from inverter.cli.app import app
from inverter.data.synthetic import two_groups
from tests.manual import PAGES, RELEASED, ROOT, blocks, commands, name

TUTORIAL = ROOT / "docs" / "tutorial.md"
COMMANDS = {command for command in app if not command.startswith("-")}


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_tutorials_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for table in (ROOT / "docs").glob("*.csv"):
        shutil.copy(table, tmp_path)


def with_examples(pages, *marks):
    return [pytest.param(page, marks=marks, id=name(page)) for page in pages if blocks(page, "python")]


LONG_NAMES = ("anomalies", "backtesting", "forecasting", "integrations", "testing", "training", "tutorial")
LONG = [page for page in PAGES if page.stem in LONG_NAMES]


@pytest.mark.parametrize(
    "page",
    with_examples([page for page in PAGES if page not in LONG]) + with_examples(LONG + RELEASED, pytest.mark.slow),
)
def test_the_python_examples_run(page):
    for other in ("transformers", "neuralforecast", "sktime"):
        if re.search(rf"^from (inverter\.integrations\.)?{other}", page.read_text(encoding="utf-8"), re.MULTILINE):
            pytest.importorskip(other)
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)


def test_every_command_has_an_example_and_every_example_parses():
    shown = [words[1:] for page in PAGES + RELEASED for words in commands(page, "inverter")]
    for words in shown:
        app.parse_args(words, exit_on_error=False)
    assert {words[1] for page in PAGES for words in commands(page, "inverter")} == COMMANDS


def test_every_benchmark_has_an_example_and_every_example_parses():
    shown = [words for page in PAGES + RELEASED for words in commands(page, r"bench\.\w+")]
    for module, *arguments in shown:
        script = import_module(
            f"{module}.__main__" if module in ("bench.field", "bench.pretrain", "bench.studies") else module
        )
        parser = script.app if hasattr(script, "app") else App(default_command=script.main)
        parser.parse_args([word.replace("NAME", "inversion") for word in arguments], exit_on_error=False)
    scripts = {path for path in (ROOT / "bench").rglob("*.py") if '== "__main__"' in path.read_text()}
    assert {words[0] for words in shown} == {
        f"bench.{path.relative_to(ROOT).parts[1].removesuffix('.py')}" for path in scripts
    }


def test_every_flag_that_a_guide_names_exists():
    flags = {"--help", "--version", "--data", "--validation"}  # the last two are the benchmarks'
    for command in COMMANDS:
        for argument in app[command].assemble_argument_collection(parse_docstring=False):
            flags.update(argument.names)
    guides = [page for page in PAGES if page.name != "recipes.md"]  # which names other programs' flags
    named = {flag for page in guides for flag in re.findall(r"`(--[a-z-]+)", page.read_text(encoding="utf-8"))}
    assert named - flags == set()
    assert len(named) > 30


@pytest.mark.slow
@pytest.mark.parametrize("pages", [PAGES, RELEASED], ids=["today's", "released"])
def test_the_commands_on_a_table_run(pages):
    data = two_groups(1200)
    data[:1000].to_csv("data.csv")
    data.to_csv("newer.csv")
    data.assign(fault=(data.index.day == 1).astype(int)).to_csv("labelled.csv")
    shown = [words[1:] for page in pages for words in commands(page, "inverter")]
    # Several processes have tests of their own.
    runnable = [words for words in shown if {"data.csv", "model.safetensors"} & set(words) and "--devices" not in words]
    for words in runnable:
        brief = {"fit": ["--epochs", "1"], "backtest": ["--epochs", "1"], "compare": ["--epochs", "1", "--seeds", "1"]}
        main([*words, *brief.get(words[0], [])])
    assert {words[0] for words in runnable} >= {"fit", "forecast", "evaluate", "relations", "detect", "export"}


@pytest.mark.slow
def test_the_tutorials_commands_print_what_it_shows(capsys):
    for words in commands(TUTORIAL, "inverter"):
        main(words[1:])
    printed = capsys.readouterr()
    table, how_it_was_read, scores, verdict, forecast = blocks(TUTORIAL, "text")
    assert Path("sales.csv").read_text().startswith(table)
    assert how_it_was_read in printed.err and verdict.strip() in printed.out

    number, summary = r"-?\d+\.\d+", "\n".join(printed.out.splitlines()[: len(scores.splitlines())])
    assert re.sub(number, "", summary).split() == re.sub(number, "", scores).split()
    found, shown = ([float(each) for each in re.findall(number, text)] for text in (summary, scores))
    assert found == pytest.approx(shown, rel=0.03, abs=0.0011)  # another CPU rounds differently, in the last digit too
    rows = pd.read_csv(io.StringIO(forecast))
    pd.testing.assert_frame_equal(
        pd.read_csv("forecast.csv")[:3], rows, check_dtype=False, check_exact=False, rtol=0.03
    )
    assert pd.read_csv("february.csv")["month"].min() == "2026-02-01"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
