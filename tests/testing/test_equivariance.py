import copy
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from bench.layer_zoo import ZOO
from inverter import InverterError, invert
from inverter.testing import Case, assert_equivariant
from tests.adapt.layers import Plain, from_zoo, with_positions
from tests.devices.stand_in import standing_in
from tests.testing import faulty
from tests.testing.faulty import CORRECT, EQUIVARIANT_BUT_WRONG, FAULTY, QUICK_FAULTS, Layer, attend

ROOT = Path(__file__).parents[2]
SIZES = {"dim": 16, "heads": 2}
QUICK = {"counts": [17], "examples": 1, **SIZES}
SEEDS = (1, 2)


def failure(layer, **options):
    """What the message says, on one line, and the code that it ends with."""
    with pytest.raises(AssertionError) as caught:
        assert_equivariant(layer, **options)
    words, _, code = str(caught.value).partition("To see it again, run:")
    return " ".join(words.split()), code


def assert_replays(code, words, **names):
    with pytest.raises(AssertionError) as caught:
        exec(code, names)
    assert " ".join(str(caught.value).split()).startswith(words)


def assert_caught(name, **options):
    layer, case, expected = FAULTY[name]
    words, code = failure(layer, **SIZES, **options)
    assert expected in words
    assert case in code
    assert_replays(code, words, layer=layer)


@pytest.mark.parametrize("name", QUICK_FAULTS)
def test_a_fault_is_shrunk_to_code_that_shows_it_again(name):
    assert_caught(name, counts=range(1, 40), examples=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", FAULTY)
def test_every_fault_is_caught_on_every_seed(name, seed):
    assert_caught(name, seed=seed)


@pytest.mark.parametrize("name", CORRECT)
def test_rounding_and_dropout_are_no_fault(name):
    settings = [{}, {"scale": 1000.0}, {"scale": 1e-6}, {"ties": "tokens"}, {"ties": "keys", "scale": 100.0}]
    assert_equivariant(CORRECT[name], cases=[Case(65, training=True, **each) for each in settings], **SIZES)


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRECT)
def test_a_whole_search_gives_no_false_alarm(name):
    assert_equivariant(CORRECT[name], **SIZES)


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_a_real_layer_fails_only_if_it_uses_order(name):
    if faulty.uses_order(name):
        assert "depends on the order" in failure(from_zoo(name), dim=64, heads=2)[0]
    else:
        assert_equivariant(from_zoo(name), **SIZES)


@pytest.mark.parametrize("name", EQUIVARIANT_BUT_WRONG)
def test_a_reference_shows_a_fault_that_treats_all_tokens_alike(name):
    kernel, expected = EQUIVARIANT_BUT_WRONG[name]
    cases = [Case(17), Case(17, training=True)]
    assert_equivariant(kernel, cases=cases, **SIZES)
    words, code = failure(kernel, reference="naive", cases=cases, **SIZES)
    assert "differs from the reference naive_attention" in words
    assert expected in words
    assert_replays(code, words, layer=kernel)


def test_a_gradient_that_is_all_but_zero_does_not_pass_for_rounding():
    def kernel(q, k, v):  # only rounding is left of its gradient
        return attend(q * 1.1, k, v).detach() + (q / 3 * 3 - q * (1 + 1e-7) / (1 + 1e-7)) * q.detach()

    def reference(q, k, v):
        return attend(q * 1.1, k, v)

    assert "the gradient of" in failure(kernel, reference=reference, cases=[Case(5, training=True)], **SIZES)[0]


def test_the_rounding_of_large_scores_is_no_difference_from_the_reference():
    def kernel(q, k, v):
        scores = faulty.scores_of(q, k)
        return (scores - scores.logsumexp(dim=-1, keepdim=True)).exp() @ v

    cases = [Case(count, scale=scale, ties="keys") for count in (2, 3, 17) for scale in (100.0, 1000.0)]
    assert_equivariant(kernel, reference="naive", cases=cases)


def test_code_for_a_function_of_a_script_does_not_import_the_script(monkeypatch):
    def kernel(q, k, v):
        return faulty.causal(q, k, v)

    kernel.__module__ = "__main__"
    monkeypatch.setattr(sys.modules["__main__"], "kernel", kernel, raising=False)
    words, code = failure(kernel, cases=[Case(2)], **SIZES)
    assert "__main__" not in code
    assert_replays(code, words, kernel=kernel)


def test_a_module_is_compared_with_its_own_weights():
    layer, cases = Layer(faulty.tiled()), [Case(70, training=True)]
    twin = Layer()
    assert "differs from the reference Layer" in failure(layer, reference=twin, cases=cases)[0]
    twin.load_state_dict(layer.state_dict())
    assert_equivariant(layer, reference=twin, cases=cases)


def test_code_for_a_function_of_a_module_runs_on_its_own():
    words, code = failure(faulty.unshifted_softmax, reference=attend, **QUICK)
    assert_replays(code, words)


def limited_to(most, least=1):
    def kernel(q, k, v):
        assert least <= q.shape[-2] <= most, "not this many"
        return attend(q, k, v)

    return kernel


def test_a_token_limit_is_found_and_told_unless_the_counts_say_otherwise():
    with pytest.warns(UserWarning, match="raises an error above 20 tokens"):
        assert_equivariant(limited_to(20), examples=1, **SIZES)
    assert "raises an error at 21 tokens" in failure(limited_to(20), cases=[Case(20), Case(21)], **SIZES)[0]


def test_an_error_at_a_small_count_is_a_fault_but_a_wrong_result_comes_first():
    kernel, options = limited_to(100, least=2), {"counts": [1, 3], "examples": 1, **SIZES}
    assert "raises an error at 1 token, in eval (AssertionError: not this many" in failure(kernel, **options)[0]
    assert "depends on the order" in failure(lambda q, k, v: kernel(q, k, v).cumsum(dim=-2), **options)[0]


def test_a_kernel_without_a_backward_pass_is_tested_in_eval():
    def kernel(q, k, v):
        if q.requires_grad:
            raise NotImplementedError
        return attend(q, k, v)

    with pytest.warns(UserWarning, match="no backward pass on cpu"):
        assert_equivariant(kernel, cases=[Case(3, training=True)], **SIZES)


def test_randomness_in_eval_is_named():
    assert "draws random numbers in eval" in failure(faulty.dropping(attend), cases=[Case(9)], **SIZES)[0]
    own = np.random.default_rng(0)
    assert "not repeatable" in failure(Plain(after=lambda y: y * own.uniform(1, 2)))[0]


def test_an_output_that_starts_at_zero_hides_nothing():
    layer = Layer(faulty.causal)
    nn.init.zeros_(layer.out.weight)
    assert "depends on the order" in failure(layer, cases=[Case(2)])[0]


def test_call_says_how_to_run_the_layer():
    class Switched(Layer):
        def forward(self, x, masked=True):
            self.kernel = faulty.causal if masked else attend
            return super().forward(x)

    def masked(layer, x):
        return layer(x, masked=True)

    assert_equivariant(Switched(), call=lambda layer, x: layer(x, masked=False), cases=[Case(5)])
    words, code = failure(Switched, call=masked, cases=[Case(5)])
    assert_replays(code, words, layer=Switched, call=masked)


def test_a_whole_model_is_tested_with_its_guards():
    options, cases = {"lookback": 8, "horizon": 3, "depth": 1}, [Case(6, ties="tokens", training=True)]
    assert_equivariant(invert(Plain(before=with_positions), **options), cases=cases)
    unguarded = invert(Plain(before=with_positions), order="given", **options)
    assert "The model with Plain depends on the order" in failure(unguarded, cases=cases)[0]


def test_a_kernel_for_half_precision_on_cuda_is_tested_there():
    def on_cuda(kernel):
        def fused(q, k, v):
            assert q.is_cuda
            assert q.dtype == torch.bfloat16
            return kernel(q, k, v)

        return fused

    cases = [Case(17, training=True)]
    with standing_in("cuda"):
        assert_equivariant(on_cuda(attend), cases=cases, **SIZES)
        assert "in bfloat16" in failure(on_cuda(faulty.losing_the_odd_key(16)), cases=cases, **SIZES)[0]


def test_it_is_repeatable_and_leaves_the_layer_and_the_random_state_alone():
    def random_state():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    layer = Layer(in_training=faulty.dropping(faulty.by_distance))
    layer.out = nn.Sequential(layer.out, nn.Dropout(0.5))
    weights, state = copy.deepcopy(layer.state_dict()), random_state()
    with torch.inference_mode():
        first = failure(layer, **QUICK)
    assert random_state() == state
    assert failure(layer, **QUICK) == first
    torch.testing.assert_close(layer.state_dict(), weights, rtol=0, atol=0)
    assert (layer.training, layer.out[1].p, layer.qkv.weight.grad) == (True, 0.5, None)


@settings(max_examples=1)
@given(st.just("naive"))
def test_it_runs_inside_another_property_test(name):
    assert_equivariant(name, **QUICK)


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        ("fulll", {}, "got 'fulll'"),
        ("full", {"counts": []}, "one or more token counts"),
        ("full", {"counts": 7}, "one or more token counts"),
        ("full", {"counts": [0]}, "each of counts"),
        ("full", {"dim": 0}, "dim must be"),
        ("full", {"cases": Case(3)}, "list of one or more Case"),
        ("full", {"reference": "none"}, "has no kernel"),
        (F.scaled_dot_product_attention, {"reference": Layer(), **SIZES}, "don't take the same input"),
        (invert(lookback=4, horizon=2, dim=8), {"reference": "naive"}, "whole model"),
    ],
)
def test_a_wrong_argument_is_an_error(layer, options, message):
    with pytest.raises(InverterError, match=message):
        assert_equivariant(layer, **options)


@pytest.mark.slow
def test_a_script_needs_hypothesis_only_to_search_and_leaves_no_folder(tmp_path):
    program = """
import sys
sys.modules["hypothesis"] = None
import inverter.testing as testing
testing.assert_attention("naive", counts=[3], strict=True)
try:
    testing.assert_equivariant("naive")
except ImportError as error:
    print(error)
del sys.modules["hypothesis"]
testing.assert_equivariant("naive", counts=range(1, 20), dim=8)
testing.strategies.cases()
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "variants")))}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    assert "the 'testing' extra" in printed
    assert list(tmp_path.iterdir()) == []
