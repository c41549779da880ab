import sys

import pytest

from inverter import InverterError
from inverter.adapt import NAMES, resolve_attention


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "my_layer.py").write_text("SIZE = 3\ndef make():\n    return 'made'\n")
    (tmp_path / "my_broken_layer.py").write_text("import a_package_that_is_missing\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    yield tmp_path
    sys.modules.pop("my_layer", None)


def test_a_built_in_name_stays_as_it_is():
    assert tuple(map(resolve_attention, NAMES)) == NAMES


def test_a_module_is_found_in_the_current_folder(folder):
    assert resolve_attention("my_layer:make")() == "made"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("fulll", "one of full.*module:factory, got 'fulll'"),
        ("my_layer.py:make", "write my_layer:make"),
        ("my_layer:", "module:factory"),
        ("no_such_layer:make", "No module named 'no_such_layer'"),
        ("my_layer:mak", "no attribute 'mak'"),
        ("my_layer:SIZE", "got int"),
        ("my_broken_layer:make", "a_package_that_is_missing"),
    ],
)
def test_a_wrong_spec_is_refused_with_the_cause(folder, spec, message):
    with pytest.raises(InverterError, match=message):
        resolve_attention(spec)
