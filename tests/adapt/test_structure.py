import pytest
import torch
import torch.nn.functional as F
from torch import nn

from inverter import InverterError
from inverter.adapt.guards import guarded_layers
from tests.adapt.layers import Plain
from tests.properties import DIM, HEADS, small_model


class Wired(nn.Module):
    """The parts of a block, put together by `wiring(self, x)`."""

    def __init__(self, wiring, activation=F.gelu):
        super().__init__()
        self.wiring, self.activation = wiring, activation
        self.attend, self.norm, self.across = Plain(), nn.LayerNorm(DIM), nn.Conv1d(DIM, DIM, 3, padding=1)
        self.multihead = nn.MultiheadAttention(DIM, HEADS, batch_first=True)
        self.up, self.down, self.gate, self.out = (nn.Linear(DIM, DIM) for _ in range(4))

    def forward(self, x):
        return self.wiring(self, x)

    def ffn(self, x):
        return self.down(self.activation(self.up(x)))

    def with_ffn(self, x):
        return x + self.ffn(self.norm(x))


def in_place(m, x):
    y = m.attend(x)
    y += x
    z = y.clone()
    z += m.ffn(y)
    return z


def without_trend(x):
    return x - F.avg_pool1d(x.mT, 3, stride=1, padding=1).mT


def around_values(m, x):
    v = m.gate(x)
    return x + m.out(v + (x @ x.mT).softmax(-1) @ v)


NOTHING, RESIDUAL, BLOCK = (False, False), (True, False), (True, True)
WIRINGS = {
    "attention": (lambda m, x: m.attend(x), NOTHING),
    "FFN without a residual": (lambda m, x: m.ffn(m.attend(x)), NOTHING),
    "residual around the FFN only": (lambda m, x: m.with_ffn(m.attend(x)), (False, True)),
    "skip through a matrix": (lambda m, x: m.gate(x) + m.attend(x), NOTHING),
    "residual": (lambda m, x: m.norm(x + m.attend(x)), RESIDUAL),
    "cast to the input's type": (lambda m, x: x + m.attend(x).type_as(x), RESIDUAL),
    "gated attention": (lambda m, x: x + m.out(F.silu(m.gate(x)) * m.attend(x)), RESIDUAL),
    "activation after attention": (lambda m, x: x + F.relu(m.attend(x)), RESIDUAL),
    "highway": (lambda m, x: torch.lerp(x, m.attend(x), m.gate(x).sigmoid()), RESIDUAL),
    "linear branch": (lambda m, x: x + m.attend(x) + m.gate(x), RESIDUAL),
    "residual within the attention": (around_values, RESIDUAL),
    "convolutions as the mixer": (lambda m, x: x + m.out(F.gelu(m.across(x.mT).mT)), RESIDUAL),
    "block": (lambda m, x: m.with_ffn(x + m.attend(x)), BLOCK),
    "block with a projected skip": (lambda m, x: m.with_ffn(m.gate(x) + m.attend(x)), BLOCK),
    "that with torch's attention": (lambda m, x: m.with_ffn(m.gate(x) + m.multihead(x, x, x)[0]), BLOCK),
    "block in place": (in_place, BLOCK),
    "parallel block": (lambda m, x: m.attend(x) + m.ffn(x) + x, BLOCK),
    "scaled residuals": (lambda m, x: m.with_ffn(m.norm(2 * x + m.attend(x))), BLOCK),
    "Fourier mixer": (lambda m, x: m.with_ffn(m.norm(x + torch.fft.fft2(x).real)), BLOCK),
    "decomposition": (lambda m, x: without_trend(m.with_ffn(without_trend(x + m.attend(x)))), BLOCK),
    "padded": (lambda m, x: m.with_ffn((y := F.pad(x, (0, 0, 0, 3))) + m.attend(y))[:, :-3], BLOCK),
}


def own_parts(model):
    """(residual, FFN), as the block that was built shows them."""
    (block,), (layer,) = model.blocks, guarded_layers(model)
    return block.across_variates is layer, block.feedforward is None


@pytest.mark.parametrize("name", WIRINGS)
def test_the_probe_finds_what_a_layer_has_of_its_own(name):
    wiring, expected = WIRINGS[name]
    assert own_parts(small_model(Wired(wiring), depth=1)) == expected


@pytest.mark.parametrize("activation", [lambda x: x * (1.7 * x).sigmoid(), F.elu, torch.square, lambda x: x + x**3])
def test_an_ffn_is_found_whatever_its_activation(activation):
    assert own_parts(small_model(Wired(WIRINGS["block"][0], activation), depth=1)) == BLOCK


@pytest.mark.parametrize(
    ("name", "stated", "expected"),
    [
        ("attention", {"residual": True}, RESIDUAL),
        ("attention", {"feedforward": True}, (False, True)),
        ("block", {"feedforward": False}, RESIDUAL),
        ("block", {"residual": False, "feedforward": False}, NOTHING),
        ("residual around the FFN only", {"residual": True}, BLOCK),
    ],
)
def test_the_caller_may_state_the_structure(name, stated, expected):
    assert own_parts(small_model(Wired(WIRINGS[name][0]), depth=1, **stated)) == expected


@pytest.mark.filterwarnings("ignore")
def test_a_block_whose_steps_do_not_show_is_not_guessed_at():
    scripted = torch.jit.trace(Wired(WIRINGS["block"][0]), torch.randn(2, 5, DIM))
    with pytest.raises(InverterError, match="feedforward=True"):
        small_model(scripted)
    assert own_parts(small_model(scripted, depth=1, feedforward=True)) == BLOCK


@pytest.mark.parametrize(
    ("attention", "options", "message"),
    [
        (Wired(WIRINGS["block"][0]), {"ff_dim": 32}, "ff_dim=32 would do nothing.*feedforward=False"),
        (nn.MultiheadAttention(DIM, 2), {}, f"2 heads of its own, so heads={HEADS} would do nothing"),
        (lambda dim: nn.MultiheadAttention(dim, 2), {}, "2 heads of its own"),
        ("full", {"residual": True}, "residual describes a layer of your own"),
        ("full", {"call": lambda layer, x: x}, "call describes a layer of your own"),
        (Plain(), {"feedforward": 64}, "True, False or None, got 64"),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(attention, options, message):
    with pytest.raises(InverterError, match=message):
        small_model(attention, **options)


def test_sizes_that_have_an_effect_are_taken():
    gated = small_model(Wired(WIRINGS["gated attention"][0]), ff_dim=32)
    assert gated.blocks[0].feedforward.layer[0].out_features == 32
    assert small_model(nn.MultiheadAttention(DIM, 2), patch=4).blocks[0].along_time.layer.heads == HEADS
    assert small_model(lambda dim, heads: nn.MultiheadAttention(dim, heads // 2)).architecture.heads == HEADS
