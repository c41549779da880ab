"""Masks that hide nothing, for a layer that won't run without one. Layers differ in shape and in what True means."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

# An open mask holds one value, so any shape that the layer takes will do. The smallest come first.
SHAPES = (
    ("batch", "tokens"),
    ("batch", "1", "1", "tokens"),
    ("tokens", "tokens"),
    ("batch", "tokens", "tokens"),
    ("batch", "1", "tokens", "tokens"),
)
# (open, closed). The last is added to the scores, and is finite in half precision.
POLARITIES = ((True, False), (False, True), (1.0, 0.0), (0.0, 1.0), (0.0, -1e4))
MASK_WORDS = ("mask", "adj", "graph", "bias")


@dataclass(frozen=True)
class Mask:
    """A mask, and the arguments that get it.

    >>> print(Mask(("adj",), ("tokens", "tokens"), open=1.0, closed=0.0))
    full((tokens, tokens), 1.0)
    """

    names: tuple[str, ...]
    shape: tuple[str, ...]
    open: bool | float
    closed: bool | float
    split: bool = False  # to test it: hide the second half of the tokens from the first

    def keywords(self, batch: int, count: int, like: Tensor) -> dict[str, Tensor]:
        """A tensor of its own for each argument, since a layer may write to it."""
        return {name: self._tensor(batch, count, like) for name in self.names}

    def _tensor(self, batch: int, count: int, like: Tensor) -> Tensor:
        sizes = {"batch": batch, "tokens": count, "1": 1}
        dtype = torch.bool if isinstance(self.open, bool) else like.dtype
        mask = like.new_full([sizes[axis] for axis in self.shape], self.open, dtype=dtype)
        if not self.split:
            return mask
        hidden = torch.arange(count, device=like.device) >= count // 2
        if self.shape.count("tokens") == 2:  # both ways, since its rows may stand for queries or for keys
            hidden = hidden[:, None] != hidden
        return mask.masked_fill(hidden, self.closed)

    def __str__(self) -> str:
        return f"full(({', '.join(self.shape)}), {self.open})"


def is_mask_name(name: str) -> bool:
    return name == "A" or any(word in name.lower() for word in MASK_WORDS)  # A is an adjacency matrix


def every_mask(names: tuple[str, ...]) -> Iterator[Mask]:
    for shape, (opened, closed) in product(SHAPES, POLARITIES):
        yield Mask(names, shape, opened, closed)
