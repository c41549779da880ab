"""From what the probe measures to what is done about it: a guard, or a refusal."""

from dataclasses import dataclass

import torch

from inverter.adapt.adapters import Adapter
from inverter.adapt.copies import scrambled
from inverter.adapt.probe import Flow, Probe, probing
from inverter.errors import InverterError, cause


@dataclass(frozen=True)
class Guards:
    seed: bool  # run it on fixed random numbers
    by_window: bool  # run it on one window at a time
    copies: bool  # give it an input of its own


def require_flow(name: str, flow: Flow, count: int) -> None:
    if not flow.mixes:
        raise InverterError(
            f"{name} mixes no tokens at {count} variates: no token's output depends on another token. Pass a layer "
            "that attends across tokens, or attention='none' for a channel-independent model."
        )
    if flow.one_way:
        side = "before" if flow.forwards > flow.backwards else "after"
        raise InverterError(
            f"{name} is causal at {count} variates: a token draws only on those {side} it, but variates have no "
            "order. Build it without its causal mask, as with causal=False, is_causal=False or mask_flag=False."
        )


def require_repeatable(name: str, probe: Probe) -> None:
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
                require_flow(name, probe.flow(), count)
            samples = probe.samples()
            seed = samples and not adapter.training
            # Which random numbers fall on a window may depend on its place in the batch.
            by_window = seed or (not samples and probe.leak() > 0)
            if adapter.training:
                enter_training(probe.adapter)
                by_window = by_window or probe.leak() > 0
            return Guards(seed, by_window, probe.needs_copies())
        except (InverterError, torch.OutOfMemoryError, MemoryError):
            raise
        except Exception as error:
            raise InverterError(
                f"{name} can't take {count} variates ({cause(error)}). Build it for this many tokens, or pass "
                "another number of variates."
            ) from error


def enter_training(adapter: Adapter) -> None:
    """Training mode, but for batch normalisation, which is meant to pool the batch there."""
    for part in adapter.modules():
        part.training = getattr(part, "running_mean", None) is None
