"""A third-party layer with its guards on."""

import copy
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from inverter.adapt.adapters import Adapter
from inverter.adapt.copies import detached_caches
from inverter.adapt.guards import Guards, choose_guards
from inverter.adapt.maps import MapSource, read_map
from inverter.adapt.mixer import Mixer
from inverter.errors import InverterError
from inverter.seeding import seeded
from inverter_variants.full import GRID_LIMIT, in_parts, is_exporting

TOKENS_PER_MAP_PASS = 2048
MOST_WINDOWS = GRID_LIMIT // 32  # the layer may call a fused kernel, with up to that many heads


class GuardedLayer(Mixer):
    """A layer may change its ways at any token count, so each count is examined when it first comes.

    The order guard is not here: the network sorts its input once, for all blocks.
    """

    def __init__(self, adapter: Adapter, name: str, map_source: MapSource) -> None:
        super().__init__()
        self.bare = adapter  # saved files hold its weights under this name
        self.name = name
        self.map_source = map_source
        self.examined: dict[tuple[int, bool, torch.device], Guards] = {}

    def forward(self, tokens: Tensor) -> Tensor:
        guards = self.guards(tokens)
        return in_parts(partial(_under, guards, partial(self.bare, copies=guards.copies)), MOST_WINDOWS, tokens)

    def weights(self, tokens: Tensor, rows: slice | Tensor) -> Tensor:
        """`rows` may also be (batch, rows) positions, for windows that are each in an order of their own."""
        batch, count, _ = tokens.shape
        if isinstance(rows, slice):
            rows = torch.arange(count, device=tokens.device)[rows].expand(batch, -1)
        guards = self.guards(tokens)
        read = partial(_under, guards, partial(read_map, self.map_source, self.bare, guards.seed))
        return in_parts(read, max(TOKENS_PER_MAP_PASS // count, 1), tokens, rows)

    def guards(self, tokens: Tensor) -> Guards:
        if is_exporting():
            return self._guards_so_far()
        case = (tokens.shape[1], self.training, tokens.device)
        if case not in self.examined:
            examine = torch.compiler.disable(self._examine) if torch.compiler.is_compiling() else self._examine
            examine(case, tokens.dtype)
        return self.examined[case]

    def _examine(self, case: tuple[int, bool, torch.device], dtype: torch.dtype) -> None:
        count, _, device = case
        # Under autocast the tokens' dtype is not the layer's.
        dtype = next((weight.dtype for weight in self.parameters() if weight.is_floating_point()), dtype)
        self.examined[case] = choose_guards(self.name, self.bare, count, device, dtype)

    def _guards_so_far(self) -> Guards:
        known = [astuple(guards) for (_, training, _), guards in self.examined.items() if training == self.training]
        if not known:
            raise InverterError(f"Call the model once before exporting it, so that {self.name} can be examined.")
        return Guards(*map(any, zip(*known, strict=True)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo.update(detached_caches(self) | memo)
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def extra_repr(self) -> str:
        return str(self.bare.convention)


def _under(guards: Guards, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
    def call(*inputs: Tensor) -> Tensor:
        if not guards.seed:
            return function(*inputs)
        with seeded(inputs[0].device):
            return function(*inputs)

    if not guards.by_window:
        return call(*batches)
    return torch.cat([call(*window) for window in zip(*(batch.split(1) for batch in batches), strict=True)])
