"""The inputs of a property test: one as a short record, the edges that are always tried, and how one shrinks."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from inverter.errors import LARGEST_SIZE, InverterError, option, require_count

Ties = Literal["none", "tokens", "keys", "queries", "zeros"]

TIES: tuple[Ties, ...] = get_args(Ties)
SCALES = (1.0, 0.1, 10.0, 1e-3, 100.0, 1e-6, 1000.0)  # mildest first, since a counterexample shrinks that way
ALL_COUNTS = range(1, 1101)
MODES = (False, True)  # eval and training
SMALL = 129  # up to this count a call is cheap, so the edges are dense and a batch has several windows
FEW_COUNTS = 32
TIED_TOGETHER = 4


@dataclass(frozen=True, repr=False)
class Case:
    """One input for a layer, as the few numbers from which its tensors follow. It prints as the code that makes it.

    >>> from inverter.testing import Case
    >>> case = Case(count=5, ties="keys")
    >>> case
    Case(count=5, ties='keys')
    >>> case.tokens(dim=16).shape
    torch.Size([1, 5, 16])
    >>> q, k, v = case.qkv(heads=2, size=8)
    >>> torch.equal(k[..., case.permutation, :], k), torch.equal(v[..., case.permutation, :], v)
    (True, False)

    Args:
        count: The number of tokens.
        batch: The number of windows.
        scale: The standard deviation of the values.
        ties: "tokens" repeats whole tokens. "keys" and "queries" repeat only those, so that equal scores come with
            different values. "zeros" makes half of the queries and keys zero. Where there are only tokens, all of
            these act on the tokens.
        training: Whether the layer runs in training mode and with gradients, or in eval mode and without.
        seed: Decides the values and the permutation.
    """

    count: int
    batch: int = 1
    scale: float = 1.0
    ties: Ties = "none"
    training: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        require_count("count", self.count)
        require_count("batch", self.batch)
        require_count("seed", self.seed, minimum=0)
        if self.ties not in TIES:
            raise InverterError(f"ties must be one of {', '.join(TIES)}, got {self.ties!r}.")

    def __repr__(self) -> str:
        given = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return f"Case({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"

    @property
    def permutation(self) -> Tensor:
        """A random order of the tokens. It is a single cycle, so that none stays in its place."""
        cycle = torch.randperm(self.count, generator=self._generator())
        return cycle.roll(1)[cycle.argsort()]

    def tokens(self, dim: int) -> Tensor:
        """The input of a layer, (batch, count, dim).

        Args:
            dim: The token width.
        """
        generator = self._generator()
        tokens = self.scale * torch.randn(self.batch, self.count, dim, generator=generator)
        return tokens if self.ties == "none" else self._tie(tokens, generator)

    def qkv(self, heads: int, size: int) -> Tensor:
        """The inputs of a kernel, (3, batch, heads, count, size), which unpack as `q, k, v`.

        Args:
            heads: The number of heads.
            size: The width of each.
        """
        generator = self._generator()
        qkv = self.scale * torch.randn(3, self.batch, heads, self.count, size, generator=generator)
        tied = {"none": [], "tokens": [0, 1, 2], "queries": [0], "keys": [1], "zeros": [0, 1]}[self.ties]
        qkv[tied] = self._tie(qkv[tied], generator)
        return qkv

    def _tie(self, values: Tensor, generator: torch.Generator) -> Tensor:
        if self.ties == "zeros":
            kept = torch.randperm(self.count, generator=generator) % 2
            return values * kept[:, None]
        distinct = max(self.count // TIED_TOGETHER, 1)
        return values[..., torch.randint(distinct, (self.count,), generator=generator), :]

    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


def checked_counts(counts: Sequence[int]) -> list[int]:
    """The caller's token counts, smallest first."""
    if not hasattr(counts, "__len__") or len(counts) == 0:
        raise InverterError(f"{option('counts')} must list one or more token counts, got {counts!r}.")
    for count in counts:
        require_count(f"each of {option('counts')}", count, maximum=LARGEST_SIZE)
    return sorted(set(map(int, counts)))


def edge_counts(counts: Sequence[int]) -> list[int]:
    """Of sorted `counts`, the first few, the last, and those at which a kernel's tiles end. All, if there are few."""
    if len(counts) <= FEW_COUNTS:
        return list(counts)
    tiles = [*range(16, SMALL, 16), 192, *(2**power for power in range(8, counts[-1].bit_length() + 1))]
    beside_tiles = {tile + step for tile in tiles for step in (-1, 0, 1)}
    return sorted({*counts[:9], counts[-1]} | beside_tiles.intersection(counts))


def edge_cases(counts: Sequence[int], seed: int = 0) -> list[Case]:
    """In both modes: each edge count, and each scale and kind of tie at a few of them. Smallest first."""
    edges = edge_counts(counts)
    unusual = [(scale, TIES[0]) for scale in SCALES[1:]] + [(1.0, ties) for ties in TIES[1:]]
    settings = [(count, 1.0, TIES[0]) for count in edges]
    for count in {first_from(edges, least) for least in (1, 3, 17, 65)}:
        settings += [(count, scale, ties) for scale, ties in unusual]
    # Many layers take another path for long inputs.
    settings += [(first_from(edges, 513), 100.0, "none"), (first_from(edges, 513), 1.0, "keys")]
    cases = [
        Case(count, 2 if count <= SMALL else 1, scale, ties, training, seed)
        for (count, scale, ties), training in product(settings, MODES)
    ]
    return sorted(dict.fromkeys(cases), key=lambda case: case.count)


def first_from(counts: Sequence[int], least: int) -> int:
    """The first of sorted `counts` that is at least `least`, or else the largest."""
    return next((count for count in counts if count >= least), counts[-1])


def shrink(case: Case, fails: Callable[[Case], bool], counts: Sequence[int]) -> Case:
    """A case that also `fails`, and is as plain and as small as can be found.

    hypothesis shrinks only what it drew, and not the edge cases, by which most faults are found.
    """
    while True:
        simpler = _fewest_tokens(_plainest(case, fails), fails, counts)
        if simpler == case:
            return case
        case = simpler


def _plainest(case: Case, fails: Callable[[Case], bool]) -> Case:
    milder = SCALES[: SCALES.index(case.scale)]
    plainer: dict[str, Sequence[Any]]
    plainer = {"training": [False], "ties": ["none"], "scale": milder, "batch": [1], "seed": [0]}
    for name, values in plainer.items():
        candidates = (replace(case, **{name: value}) for value in values)
        case = next(filter(fails, candidates), case)
    return case


def _fewest_tokens(case: Case, fails: Callable[[Case], bool], counts: Sequence[int]) -> Case:
    def fails_at(count: int) -> bool:
        return fails(replace(case, count=count))

    # A fault may come and go with the count, so the edges are tried in turn, and only the last step is halved.
    edges = [count for count in edge_counts(counts) if count < case.count]
    failing = next(filter(fails_at, edges), case.count)
    passing = max((count for count in edges if count < failing), default=0)
    between = [count for count in counts if passing < count <= failing]
    return replace(case, count=between[bisect_left(between, True, hi=len(between) - 1, key=fails_at)])
