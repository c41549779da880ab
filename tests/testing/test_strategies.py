from dataclasses import replace
from itertools import product

import pytest
import torch
from hypothesis import given, settings

from inverter import InverterError
from inverter.testing import Case, strategies
from inverter.testing.cases import ALL_COUNTS, SCALES, TIES, edge_cases, edge_counts, shrink


def test_the_edges_hold_every_tile_scale_and_tie_in_both_modes():
    cases = edge_cases(ALL_COUNTS)
    tiles = [*range(16, 129, 16), 256, 512, 1024]
    counts = [1, 2, 3, 1100, *(tile + step for tile in tiles for step in (-1, 0, 1))]
    for name, values in {"count": counts, "scale": SCALES, "ties": TIES}.items():
        assert {(getattr(case, name), case.training) for case in cases} >= set(product(values, (False, True)))


def test_the_edges_follow_the_counts():
    assert edge_counts([5, 300]) == [5, 300]
    assert edge_counts(range(1, 5001))[-4:] == [4095, 4096, 4097, 5000]
    assert {case.count % 16 for case in edge_cases(range(16, 2000, 16))} == {0}


@settings(max_examples=20)
@given(strategies.cases(range(2, 40)))
def test_a_case_prints_as_itself_and_moves_every_token(case):
    twin = eval(repr(case))
    assert torch.equal(twin.qkv(2, 4), case.qkv(2, 4))
    assert sorted(case.permutation.tolist()) == list(range(case.count))
    assert (case.permutation != torch.arange(case.count)).all()


@pytest.mark.parametrize(
    ("ties", "tied"), [("none", ""), ("tokens", "qkv"), ("keys", "k"), ("queries", "q"), ("zeros", "qk")]
)
def test_ties_repeat_only_what_they_name(ties, tied):
    case = Case(12, ties=ties)
    distinct = {name: len(x[0, 0].unique(dim=0)) for name, x in zip("qkv", case.qkv(1, 4), strict=True)}
    assert "".join(name for name, number in distinct.items() if number < 12) == tied
    assert (len(case.tokens(4)[0].unique(dim=0)) < 12) == bool(tied)


def test_shrinking_keeps_only_what_the_fault_needs():
    def fails(case):
        return case.count > 700 and case.scale >= 100 and case.training

    least = Case(701, scale=100.0, training=True)
    assert shrink(replace(least, count=1100, batch=3, scale=1000.0, ties="keys", seed=9), fails, ALL_COUNTS) == least


def test_the_seed_decides_the_draws():
    first, again, other = (strategies.draw_cases(ALL_COUNTS, 5, seed) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("arguments", [{"count": 0}, {"count": 2, "batch": 0}, {"count": 2, "ties": True}])
def test_a_wrong_case_is_an_error(arguments):
    with pytest.raises(InverterError, match=f"{list(arguments)[-1]} must be"):
        Case(**arguments)
