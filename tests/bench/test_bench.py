import pytest
import torch

from bench import peers
from bench.store import Store


@pytest.mark.parametrize("mode", ["fit", "train", "infer"])
def test_the_peers_are_timed_in_our_precision(mode):
    field, seen = {"inverter": peers.ours("full", False), "peer": peers.PEERS["nn.TransformerEncoder"](3, False)}, {}
    layers = {"inverter": field["inverter"].model.blocks[0], "peer": field["peer"].model.layers[2]}
    for name, layer in layers.items():
        layer.register_forward_hook(lambda *_, name=name: seen.update({name: torch.is_autocast_enabled("cpu")}))
    peers._row(field, torch.randn(1, 96, 3), mode, "bf16", rounds=1)
    assert seen == {"inverter": True, "peer": True}


def test_a_finished_run_is_not_repeated(tmp_path):
    assert Store(tmp_path / "runs.json").run("a", lambda: 1) == 1
    assert Store(tmp_path / "runs.json").run("a", lambda: 2) == 1
    assert Store(tmp_path / "runs.json").run("b", lambda: 3) == 3
