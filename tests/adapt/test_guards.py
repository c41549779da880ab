import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

from inverter import InverterError
from inverter.adapt.guards import Guards, guarded_layers
from inverter.adapt.order import sort_variates
from tests.adapt.layers import Masked, Plain, TokenBatchNorm, with_positions, zero_output
from tests.properties import DIM, assert_same, check_all, check_permutation, history, small_model

LATE = 40  # far above the count at which a layer is recognised

HABITS = {
    "positions": {"before": with_positions},
    "torch noise": {"after": lambda y: y + torch.randn_like(y)},
    "numpy noise": {"after": lambda y: y * np.random.uniform(1, 2)},
    "python noise": {"after": lambda y: y * random.uniform(1, 2)},
    "batch mean": {"after": lambda y: y + y.mean(dim=0)},
    "batch maximum": {"after": lambda y: y / y.abs().max()},
    "earlier windows": {"after": lambda y: y.cumsum(dim=0)},
    "place in the batch": {"after": lambda y: y * torch.arange(1, len(y) + 1)[:, None, None]},
    "batch statistics": {"after": TokenBatchNorm(DIM, track_running_stats=False)},
    "overwrites its input": {"before": lambda x: x.mul_(2)},
}
UNGUARDED = Guards(seed=False, by_window=False, copies=False)
BY_WINDOW = Guards(seed=False, by_window=True, copies=False)
SEEDED = Guards(seed=True, by_window=True, copies=False)
NEEDED = {
    "positions": UNGUARDED,  # the order guard is the network's
    "torch noise": SEEDED,
    "numpy noise": SEEDED,
    "python noise": SEEDED,
    "batch mean": BY_WINDOW,
    "batch maximum": BY_WINDOW,
    "earlier windows": BY_WINDOW,
    "place in the batch": BY_WINDOW,
    "batch statistics": BY_WINDOW,
    "overwrites its input": Guards(seed=False, by_window=False, copies=True),
}


def guards_by_count(model):
    (layer,) = guarded_layers(model)
    return {count: guards for (count, _, _), guards in layer.examined.items()}


def random_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        random.getstate(),
    )


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_that_starts_late_is_guarded(habit):
    model = small_model(Plain(**HABITS[habit], above=LATE), depth=1)
    for variates in (LATE, LATE + 1):
        check_all(model, history(3, variates, ties=True, gaps=True))
    assert guards_by_count(model) == {LATE: UNGUARDED, LATE + 1: NEEDED[habit]}


def test_an_exported_model_keeps_a_guard_that_only_another_count_needed():
    shapes = []
    layer = Plain(before=lambda x: shapes.append(x.shape) or x, after=lambda y: y + (y.shape[1] > 5) * y.mean(dim=0))
    model = small_model(layer, depth=1)
    for variates in (5, 6, 4):
        model(history(2, variates))
    assert guards_by_count(model) == {5: UNGUARDED, 6: BY_WINDOW, 4: UNGUARDED}
    shapes.clear()
    torch.export.export(model, (history(2, 5),))
    assert shapes == [(1, 5, DIM)] * 2


@pytest.mark.parametrize("habit", ["torch noise", "numpy noise", "python noise"])
def test_eval_and_maps_leave_every_random_state_alone(habit):
    model, x = small_model(Plain(**HABITS[habit]), depth=1), history(2, 5)
    before = random_state()
    model(x)
    assert torch.equal(model.attention_maps(x), model.attention_maps(x))
    assert random_state() == before


def test_a_layer_that_samples_still_does_so_in_training():
    model, x = small_model(Plain(**HABITS["torch noise"]), dropout=0).train(), history(2, 5)
    assert not torch.equal(model(x), model(x))


def test_a_well_behaved_layer_is_called_once_for_the_whole_batch():
    shapes = []
    model = small_model(Plain(before=lambda x: shapes.append(x.shape) or x), depth=1)
    model(history(6, 5))
    shapes.clear()
    model(history(6, 5))
    assert shapes == [(6, 5, DIM)]


@pytest.mark.parametrize("patch", [None, 5])
@pytest.mark.parametrize("identities", [False, True])
def test_the_order_guard_is_exact_to_the_bit(patch, identities):
    model, x = small_model(Plain(before=with_positions), patch=patch), history(3, 90, ties=True, gaps=True)
    offset, order = torch.randn(1, 90, DIM), torch.randperm(90)
    offset[:, 45:] = 0  # unseen names
    given, turned = (offset, offset[:, order]) if identities else (None, None)
    forecast = model.predict(model.standardise(x), given)
    assert torch.equal(model.predict(model.standardise(x[..., order]), turned), forecast[:, order])
    assert torch.equal(forecast[:, 2], forecast[:, 5]) != identities
    assert torch.equal(forecast[:, 47], forecast[:, 50])


def test_without_the_order_guard_the_same_layer_fails():
    model = small_model(Plain(before=with_positions), order="given")
    with pytest.raises(AssertionError, match="order of the variates"):
        check_permutation(model, history(2, 9))


def test_sorting_changes_neither_forecast_nor_gradient_of_a_layer_that_ignores_order():
    layer, results = Plain(), []
    for order in ("content", "given"):
        model = small_model(layer, order=order)
        x = history(2, 9, ties=True).requires_grad_()
        forecast = model(x)
        results.append((forecast, *torch.autograd.grad(forecast[..., 2].sum(), x)))
    assert_same(*results, "the order guard changed the model")


def test_variates_with_identities_keep_their_places_from_window_to_window():
    identities, order = torch.randn(1, 9, DIM), torch.randperm(9)
    places = sort_variates(torch.randn(4, 9, 12), None, identities).places
    assert (places == places[0]).all()
    # The place goes with the identity, and not with the column.
    assert torch.equal(sort_variates(torch.randn(4, 9, 12), None, identities[:, order]).places, places[:, order])


@pytest.mark.parametrize(
    ("allows", "message"),
    [
        (lambda query, key: key <= query, "causal at {} variates.*before"),
        (lambda query, key: key >= query, "causal at {} variates.*after"),
        (lambda query, key: (key <= query) & (key > query - 3), "causal at {} variates"),
        (lambda query, key: key == query, "mixes no tokens at {} variates.*attention='none'"),
    ],
)
def test_one_way_flow_is_refused_at_once_or_when_it_starts(allows, message):
    with pytest.raises(InverterError, match=message.format(r"\d+")):
        small_model(zero_output(Masked(allows)))
    model = small_model(Masked(allows, above=LATE), depth=1)
    model(history(1, LATE))
    with pytest.raises(InverterError, match=message.format(LATE + 1)):
        model(history(1, LATE + 1))


def test_a_layer_that_is_causal_between_blocks_is_refused():
    model = small_model(Masked(lambda query, key: key // 16 <= query // 16), depth=1)
    with pytest.raises(InverterError, match="causal at 50 variates"):
        model(history(1, 50))


@pytest.mark.parametrize(
    "allows", [lambda query, key: key // 4 == query // 4, lambda query, key: (key - query).abs() < 2]
)
def test_local_attention_is_not_taken_for_causal(allows):
    check_all(small_model(Masked(allows), depth=1), history(2, 16))


def test_a_layer_with_a_generator_of_its_own_is_refused():
    own = np.random.default_rng(0)
    with pytest.raises(InverterError, match="not repeatable"):
        small_model(Plain(after=lambda y: y * own.uniform(1, 2)))


def test_a_count_that_gives_no_finite_output_is_named():
    model = small_model(Plain(after=lambda y: y / (y.shape[1] - 1)))
    with pytest.raises(InverterError, match=r"Plain can't take 1 variates.*not finite"):
        model(history(2, 1))


def test_a_fault_hidden_by_a_zero_output_is_guarded_once_training_shows_it():
    model, x = small_model(zero_output(Plain(before=lambda x: x + x.mean(dim=0)))), history(3, 6)
    model(x)
    for layer in guarded_layers(model):
        nn.init.normal_(layer.bare.layer.out.weight)
    check_all(model, x)


@pytest.mark.parametrize(
    "pair",
    [
        (Plain(before=lambda x: x.mul_(2)), Plain(before=lambda x: x * 2)),
        (lambda q, k, v: (q.mul_(0.5) @ k.mT).softmax(-1) @ v, lambda q, k, v: (q * 0.5 @ k.mT).softmax(-1) @ v),
        (lambda q, k, v: q.view(-1).view_as(q) * (k * v).mean(2, True), lambda q, k, v: q * (k * v).mean(2, True)),
    ],
    ids=["layer", "kernel", "kernel that needs contiguous input"],
)
def test_a_layer_that_is_careless_with_its_input_acts_like_a_careful_one(pair):
    careless, careful = (small_model(attention) for attention in pair)
    careless.load_state_dict(careful.state_dict())
    for model in (careless, careful):
        model(history(2, 6)).sum().backward()
    assert careful.tokens.values.weight.grad.abs().max() > 0.1
    assert_same(careless.tokens.values.weight.grad, careful.tokens.values.weight.grad, "the input was overwritten")


def test_windows_that_interact_only_in_training_are_kept_apart_there():
    class Pooling(nn.Module):
        def forward(self, y):
            return y + y.mean(dim=0) if self.training else 2 * y

    model, x = small_model(Plain(after=Pooling()), dropout=0).train(), history(3, 5)
    assert_same(model(x)[:1], model(x[:1]), "a window depends on its batch")


def test_batch_norm_pools_the_batch_in_training_and_the_probe_leaves_its_statistics_alone():
    model = small_model(Plain(after=TokenBatchNorm(DIM)), depth=1).train()
    model(history(3, 5))
    assert guarded_layers(model)[0].bare.layer.after.num_batches_tracked == 1
    check_all(model.eval(), history(3, 5))


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_count_first_seen_in_another_mode_gets_the_same_guards(mode):
    model = small_model(Plain(**HABITS["batch mean"], above=5), depth=1)
    plain = copy.deepcopy(model)
    for variates in (5, 6):
        plain(history(2, variates))
        with mode():
            assert model(history(2, variates)).isfinite().all()
            assert model.attention_maps(history(2, variates)).isfinite().all()
    assert guarded_layers(model)[0].examined == guarded_layers(plain)[0].examined
    assert guards_by_count(model) == {5: UNGUARDED, 6: BY_WINDOW}


class CausalInTraining(Masked):
    def mask(self, count):
        return super().mask(count) if self.training else None


def test_a_layer_that_is_causal_only_in_training_is_refused_at_once_or_when_it_starts():
    with pytest.raises(InverterError, match="causal in training at 13 variates"):
        small_model(CausalInTraining(torch.ge))
    model = small_model(CausalInTraining(torch.ge, above=LATE), depth=1).train()
    model(history(1, LATE))
    with pytest.raises(InverterError, match=f"causal in training at {LATE + 1} variates"):
        model(history(1, LATE + 1))


def test_dropout_on_the_few_paths_of_a_local_layer_is_not_taken_for_a_causal_mask():
    class Dropping(Masked):
        def mask(self, count):
            kept = torch.rand(count, count) < 0.5 if self.training else True
            return super().mask(count) & kept | torch.eye(count, dtype=torch.bool)

    model = small_model(Dropping(lambda query, key: (key - query).abs() < 2), depth=1).train()
    for variates in range(2, 8):
        assert model(history(1, variates)).isfinite().all()
