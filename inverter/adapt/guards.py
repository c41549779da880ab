"""From what the probe measures to what is done about it: a refusal, or guards that the layer then runs under."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from inverter.adapt.adapters import Adapter, TokenCountError
from inverter.adapt.attributes import array_shapes, read_arrays
from inverter.adapt.copies import detached_caches, scrambled
from inverter.adapt.failures import changes_the_count
from inverter.adapt.maps import MapSource, read_map
from inverter.adapt.mixer import Mixer
from inverter.adapt.probe import Flow, Probe, probing
from inverter.errors import InverterError, cause, option
from inverter.seeding import seeded
from inverter_variants.full import GRID_LIMIT, in_parts, is_exporting

TOKENS_PER_MAP_PASS = 2048
POOLED_COUNT = 12  # enough for pooling to show through any padding
MOST_WINDOWS = GRID_LIMIT // 32  # the layer may call a fused kernel, with up to that many heads

Case = tuple[int, bool, torch.device]  # the token count, whether in training, and the device


@dataclass(frozen=True)
class Guards:
    """What must be done for a layer so that a window's forecast depends on that window alone."""

    seed: bool  # run it on fixed random numbers
    by_window: bool  # run it on one window at a time
    copies: bool  # give it an input of its own


def require_flow(name: str, flow: Flow, count: int) -> None:
    """Refuse a layer that mixes no tokens, or mixes them only one way. No guard can make up for either."""
    if not flow.mixes:
        raise InverterError(
            f"{name} mixes no tokens at {count} variates: no token's output depends on another token. Pass a layer "
            f"that attends across tokens, or {option('attention', 'none')} for a channel-independent model. If you "
            f"gave {option('invert.call')}, check that it hands x, which is (batch, tokens, width), to the layer in "
            "the layer's own layout."
        )
    _require_both_ways(name, flow, f"at {count} variates")


def require_flow_in_training(name: str, probe: Probe, ends: bool = True) -> None:
    """Refuse a layer that is causal only in training. It may mix nothing there, as under stochastic depth."""
    enter_training(probe.adapter)
    try:
        flow = replace(probe).flow(ends)  # a new probe, since this one keeps an output from eval
    except Exception:  # whether it trains at all shows at the count that it is trained at
        return
    finally:
        probe.adapter.eval()
    _require_both_ways(name, flow, f"in training at {probe.count} variates")


def _require_both_ways(name: str, flow: Flow, when: str) -> None:
    if flow.one_way:
        side = "before" if flow.forwards > flow.backwards else "after"
        raise InverterError(
            f"{name} is causal {when}: a token draws only on those {side} it, but variates have no order. Build it "
            "without its causal mask, as with causal=False, is_causal=False or mask_flag=False, or take an encoder in "
            f"place of a decoder. If an argument of its forward opens the mask, pass it with {option('invert.call')}. "
            "If it has no mask, look for keys that are cut off."
        )


def require_same_count(name: str, probe: Probe) -> None:
    """Refuse a layer that gave as many tokens as it got only by chance: its latents, or too few to pool."""
    for count in (probe.count + 1, max(probe.count + 2, POOLED_COUNT)):
        other = replace(probe, count=count)
        try:
            other.run(other.tokens())
        except TokenCountError as error:
            raise changes_the_count(name, error) from error
        except Exception:  # it takes no such count
            continue


def require_repeatable(name: str, probe: Probe) -> None:
    """Refuse a layer whose output a fixed seed doesn't pin down."""
    if probe.drift() > probe.rounding:
        raise InverterError(
            f"{name} is not repeatable in eval at {probe.count} variates, even under a fixed seed. It keeps state "
            "between calls or has a random generator of its own. Turn the state off, or draw from torch's generator."
        )


def choose_guards(name: str, adapter: Adapter, count: int, device: torch.device, dtype: torch.dtype) -> Guards:
    """Examine a copy of `adapter` at `count` tokens, for the mode that it is in."""
    with probing(device):
        probe = Probe(scrambled(adapter), count, device, dtype)
        try:
            require_repeatable(name, probe)
            if count > 1:
                flow = probe.flow()
                require_flow(name, flow if flow.mixes else probe.levelled().flow(), count)  # it may learn to mix none
            if count > 1 and adapter.training:
                require_flow_in_training(name, probe)
            return _needed_guards(probe, adapter.training)
        except (InverterError, torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            how = ", as with a larger max_position_embeddings" if adapter.convention.keyword else ""
            raise InverterError(
                f"{name} can't take {count} variates ({cause(error)}). Build it for this many tokens{how}, or pass "
                "another number of variates."
            ) from error


def _needed_guards(probe: Probe, training: bool) -> Guards:
    if probe.samples():
        seed = not training
        by_window = seed  # which random numbers fall on a window may depend on its place in the batch
    else:
        seed = False
        by_window = probe.leak() > 0
    if training:
        enter_training(probe.adapter)
        by_window = by_window or probe.leak() > 0
    return Guards(seed, by_window, copies=probe.needs_copies())


def enter_training(adapter: Adapter) -> None:
    """Training mode, but for batch normalisation, which is meant to pool the batch there."""
    for part in adapter.modules():
        is_batch_norm = getattr(part, "running_mean", None) is not None
        part.training = not is_batch_norm


class GuardedLayer(Mixer):
    """A third-party layer as a block uses it: adapted, and with the guards that it needs.

    A layer may change its ways at any token count, so each count is examined when it first comes. The order guard is
    not here: the network sorts its input once, for all blocks.
    """

    def __init__(self, adapter: Adapter, name: str, map_source: MapSource, seed: int | None = None) -> None:
        super().__init__()
        self.bare = adapter  # saved files hold its weights under this name
        self.name = name
        self.map_source = map_source
        # With these two, a model file can hold what the layer drew at random when it was built.
        self.seed = seed
        self.array_shapes = array_shapes(adapter)
        self.examined: dict[Case, Guards] = {}

    def forward(self, tokens: Tensor) -> Tensor:
        guards = self.guards(tokens)
        run = partial(self.bare, copies=guards.copies)
        return in_parts(partial(_call_guarded, guards, run), MOST_WINDOWS, tokens)

    def weights(self, tokens: Tensor, rows: slice | Tensor) -> Tensor:
        """`rows` may also be (batch, rows) positions, for windows that are each in an order of their own."""
        batch, count, _ = tokens.shape
        if isinstance(rows, slice):
            rows = torch.arange(count, device=tokens.device)[rows].expand(batch, -1)
        guards = self.guards(tokens)
        read = partial(read_map, self.map_source, self.bare, guards.seed)
        windows_per_pass = max(TOKENS_PER_MAP_PASS // count, 1)
        return in_parts(partial(_call_guarded, guards, read), windows_per_pass, tokens, rows)

    def guards(self, tokens: Tensor) -> Guards:
        """The guards for input like `tokens`, in the present mode."""
        if is_exporting():
            return self._guards_so_far()
        case = (tokens.shape[1], self.training, tokens.device)
        if case not in self.examined:
            # The probe branches on values, so it must stay out of a compiled graph.
            examine = torch.compiler.disable(self._examine) if torch.compiler.is_compiling() else self._examine
            examine(case, tokens.dtype)
        return self.examined[case]

    def _examine(self, case: Case, tokens_dtype: torch.dtype) -> None:
        count, _, device = case
        # Under autocast the tokens' dtype is not the layer's.
        own_dtypes = (weight.dtype for weight in self.parameters() if weight.is_floating_point())
        dtype = next(own_dtypes, tokens_dtype)
        self.examined[case] = choose_guards(self.name, self.bare, count, device, dtype)

    def _guards_so_far(self) -> Guards:
        """An exported graph serves every token count, so it gets each guard that any count has needed."""
        known = [guards for (_, training, _), guards in self.examined.items() if training == self.training]
        if not known:
            raise InverterError(f"Call the model once before exporting it, so that {self.name} can be examined.")
        return Guards(
            seed=any(guards.seed for guards in known),
            by_window=any(guards.by_window for guards in known),
            copies=any(guards.copies for guards in known),
        )

    def read_arrays(self) -> dict[str, Tensor]:
        """What the layer was built with and its state_dict leaves out."""
        return read_arrays(self.bare, self.array_shapes)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The usual deep copy, but that it also takes a layer which keeps its activations."""
        for key, cache in detached_caches(self).items():
            memo.setdefault(key, cache)
        twin = type(self).__new__(type(self))
        memo[id(self)] = twin
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def extra_repr(self) -> str:
        return str(self.bare.convention)


def guarded_layers(model: nn.Module) -> list[GuardedLayer]:
    """One for each block of a model around a third-party layer, and none for a built-in."""
    return [part for part in model.modules() if isinstance(part, GuardedLayer)]


def _call_guarded(guards: Guards, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
    """`function(*batches)`, on a fixed seed and one window at a time where the guards say so."""

    def call(*inputs: Tensor) -> Tensor:
        if not guards.seed:
            return function(*inputs)
        with seeded(inputs[0].device):
            return function(*inputs)

    if not guards.by_window:
        return call(*batches)
    windows = zip(*(batch.split(1) for batch in batches), strict=True)
    return torch.cat([call(*window) for window in windows])
