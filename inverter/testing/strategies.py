"""Hypothesis strategies for attention layers. They need the `testing` extra.

`cases` draws a `Case`, which holds an input and a permutation, and `with_edge_cases` adds the ones that must not be
left to luck. This tests a property of your own, that attention stays within the range of the values:

>>> from hypothesis import given, settings
>>> from inverter.testing import strategies
>>> from inverter.variants import full_attention
>>> @settings(deadline=None, max_examples=10)
... @strategies.with_edge_cases(counts=[1, 17])
... @given(case=strategies.cases(counts=range(1, 70)))
... def test_the_output_is_an_average(case):
...     q, k, v = case.qkv(heads=2, size=8)
...     assert full_attention(q, k, v).abs().max() <= 1.001 * v.abs().max()
>>> test_the_output_is_an_average()
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from inverter.seeding import seeded
from inverter.testing.cases import ALL_COUNTS, SCALES, SMALL, TIES, Case, checked_counts, edge_cases, edge_counts

try:
    import hypothesis
    from hypothesis import strategies as st
    from hypothesis.configuration import set_hypothesis_home_dir, storage_directory
except ImportError as error:
    raise ImportError(
        "Property tests need hypothesis, which the 'testing' extra installs: pip install '.[testing]', or "
        "pip install hypothesis. check_attention and assert_attention work without it."
    ) from error

__all__ = ["cases", "scales", "token_counts", "with_edge_cases"]

Test = TypeVar("Test", bound=Callable[..., Any])

MOST_WINDOWS = 3


def token_counts(counts: Sequence[int] = ALL_COUNTS) -> st.SearchStrategy[int]:
    """Token counts. Half are edges: the smallest, the largest, and those on or beside the end of a kernel's tile.

    >>> from hypothesis import find
    >>> find(token_counts(), lambda count: count > 512)
    513

    Args:
        counts: The counts to draw from. By default 1 to 1,100.
    """
    counts = checked_counts(counts)
    return st.sampled_from(counts) | st.sampled_from(edge_counts(counts))


def scales() -> st.SearchStrategy[float]:
    """Sizes of an input's values, from 1e-6 to 1,000. They shrink towards 1.

    >>> from hypothesis import find
    >>> find(scales(), lambda scale: scale > 50)
    100.0
    """
    return st.sampled_from(SCALES)


def cases(counts: Sequence[int] = ALL_COUNTS) -> st.SearchStrategy[Case]:
    """Cases of every count, scale and kind of tie, in eval and in training.

    >>> from hypothesis import find
    >>> find(cases(counts=[2, 17]), lambda case: case.training)
    Case(count=2, training=True)

    Args:
        counts: The token counts to draw from. By default 1 to 1,100.
    """

    def of_count(count: int) -> st.SearchStrategy[Case]:
        return st.builds(
            Case,
            count=st.just(count),
            batch=st.integers(1, MOST_WINDOWS if count <= SMALL else 1),
            scale=scales(),
            ties=st.sampled_from(TIES),
            training=st.booleans(),
            seed=st.integers(0, 2**16),
        )

    return token_counts(counts).flatmap(of_count)


def with_edge_cases(counts: Sequence[int] = ALL_COUNTS) -> Callable[[Test], Test]:
    """A decorator that makes a `@given(case=...)` test run every edge count, scale and kind of tie, in both modes.

    >>> seen = set()
    >>> @with_edge_cases()
    ... @hypothesis.given(case=cases())
    ... def test(case):
    ...     seen.add(case.count)
    >>> test()
    >>> seen >= {1, 15, 16, 17, 513, 1025}
    True

    Args:
        counts: The token counts whose edges to take. By default 1 to 1,100.
    """

    def decorate(test: Test) -> Test:
        for case in reversed(edge_cases(checked_counts(counts))):  # hypothesis runs the last one added first
            test = hypothesis.example(case=case)(test)
        return test

    return decorate


def draw_cases(counts: Sequence[int], number: int, seed: int) -> list[Case]:
    """`number` draws of `cases`, whatever profile is loaded. They leave nothing behind."""
    with seeded(seed=None), _temporary_home():
        if not hypothesis.currently_in_test_context():
            return _draw(counts, number, seed)
        with ThreadPoolExecutor(1) as thread:  # within a thread, hypothesis refuses to run one test inside another
            return thread.submit(_draw, counts, number, seed).result()


def _draw(counts: Sequence[int], number: int, seed: int) -> list[Case]:
    drawn: list[Case] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=number,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(cases(counts))
    def collect(case: Case) -> None:
        drawn.append(case)

    collect()
    return drawn


@contextmanager
def _temporary_home() -> Iterator[None]:
    """Even with no database, hypothesis keeps a cache in .hypothesis."""
    home: Any = storage_directory(intent_to_write=False)
    with TemporaryDirectory() as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(getattr(home, "path", home))  # older releases return the path itself
