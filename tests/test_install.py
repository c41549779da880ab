import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_the_demo_fit_and_bench_work(source, tmp_path):
    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("-m", "pip", "wheel", "--no-deps", ROOT)
        (package,) = tmp_path.glob("*.whl")
    run("-m", "pip", "install", "--no-deps", "--target", "site", package)
    places = run("-c", "import inverter, inverter_variants as v; print(inverter.__file__, v.__file__, sep='\\n')")
    assert [Path(place).parent.parent for place in places.splitlines()] == [tmp_path / "site"] * 2
    assert (tmp_path / "site/inverter/py.typed").exists()

    assert "beats every baseline" in run("site/bin/inverter", "demo", "--out", "demo")
    made = {path.name for path in (tmp_path / "demo").iterdir()}
    assert made >= {"data.csv", "model.safetensors", "forecast.png", "relations.png", "anomalies.png"}
    scores = json.loads(run("site/bin/inverter", "fit", "demo/data.csv", "--out", "again", "--epochs", "1", "--json"))
    assert scores["mse"] < 0.97 * scores["baselines"]["linear"]["mse"]  # where training starts

    if source == "wheel":
        (tmp_path / "mine.py").write_text("import torch\ndef layer(dim): return torch.nn.MultiheadAttention(dim, 8)\n")
        assert "| mine:layer |" in run("site/bin/inverter", "bench", "--quick", "mine:layer")
        assert {path.suffix for path in (tmp_path / "inverter-bench").iterdir()} == {".json", ".png"}
