"""Every public name is in the reference as it is in the code, and has a docstring to learn it from."""

import inspect
import re
from dataclasses import fields, is_dataclass
from importlib import import_module

import pytest

from inverter import Forecaster, Reading, Training
from inverter.data.synthetic import plant_break, two_groups
from inverter.model import InvertedModel
from inverter.plots.anomalies import plot_anomalies
from inverter.plots.relations import plot_relations
from tests.manual import ROOT

REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
PACKAGES = ("", ".testing", ".testing.strategies", ".variants", ".data", ".training", ".relations", ".backtesting")


def public_names():
    found = [
        two_groups,
        plant_break,
        plot_relations,
        plot_anomalies,
        InvertedModel.encode,
        InvertedModel.attention_maps,
    ]
    found += [method for name, method in vars(Forecaster).items() if not name.startswith("_")]
    for package in map(import_module, (f"inverter{ending}" for ending in PACKAGES)):
        found += [getattr(package, name) for name in package.__all__]
    return {each.__name__: each for each in found if callable(each)}


PUBLIC = public_names()


def arguments(function):
    return [each for name, each in inspect.signature(function).parameters.items() if name != "self"]


@pytest.mark.parametrize("name", PUBLIC)
def test_the_reference_shows_it_with_its_arguments(name):
    if inspect.isclass(PUBLIC[name]):
        assert f"| `{name}` |" in REFERENCE
        return
    by_keyword = [each.name for each in arguments(PUBLIC[name]) if each.kind is each.KEYWORD_ONLY]
    by_keyword += [str(each).partition(":")[0] for each in arguments(PUBLIC[name]) if each.kind is each.VAR_KEYWORD]
    listed = [each.name for each in arguments(PUBLIC[name]) if each.kind is each.POSITIONAL_OR_KEYWORD]
    if by_keyword:
        listed += ["*", *by_keyword]
    assert re.findall(rf"[`.]{name}\((.*?)\)`", REFERENCE) == [", ".join(listed)]


@pytest.mark.parametrize("settings", [Training, Reading])
def test_the_reference_has_every_setting(settings):
    assert [field.name for field in fields(settings) if f"`{field.name}`" not in REFERENCE] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_its_docstring_has_an_example_and_explains_each_argument(name):
    public = PUBLIC[name]
    assert ">>> " in public.__doc__
    if public in (Training, Reading):  # a string under each field explains it, there and in --help
        explained = re.findall(r'^    (\w+): .*\n    """', inspect.getsource(public), re.MULTILINE)
    else:
        explained = " ".join(re.findall(r"^ +([\w, ]+): ", public.__doc__, re.MULTILINE)).replace(",", "").split()
    if inspect.isfunction(public) or is_dataclass(public):
        assert [each.name for each in arguments(public) if each.name not in explained] == []
