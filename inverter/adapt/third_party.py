"""The Blueprint of a module, a factory or a kernel."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from inverter.adapt.adapters import KernelAdapter
from inverter.adapt.factory import Make, Sizes, as_maker, name_of
from inverter.adapt.guarded import GuardedLayer
from inverter.adapt.guards import require_flow, require_repeatable
from inverter.adapt.maps import find_map_source
from inverter.adapt.mixer import Blueprint
from inverter.adapt.probe import Probe, probing
from inverter.adapt.recognise import Recognised, recognise
from inverter.adapt.structure import find_structure
from inverter.errors import InverterError
from inverter.seeding import building_device, seeded


def identify(attention: Callable[..., Any], sizes: Sizes) -> tuple[str, Make, Recognised]:
    """The layer's name, a way to make more of it, and how to call it."""
    with seeded(building_device()), torch.inference_mode(False):
        make, sizes = as_maker(attention, sizes)
        layer = make()
    name = name_of(layer)
    found = recognise(name, layer, sizes)
    if sizes.dim_given and found.plan.dim != sizes.dim:
        raise InverterError(f"{name} has width {found.plan.dim}, got dim={sizes.dim}. Leave dim out.")
    return name, make, found


def third_party_blueprint(name: str, make: Make, found: Recognised) -> Blueprint:
    plan, probe = found.plan, found.probe
    require_flow(name, found.flow, probe.count)
    with probing(plan.device):
        require_repeatable(name, probe)
        _require_no_hidden_weights(name, probe)
        has_residual, has_feedforward = find_structure(probe)
        map_source = find_map_source(probe)

    def build() -> GuardedLayer:
        # Seeded from torch, so that a factory which draws from numpy also follows torch.manual_seed.
        with seeded(plan.device, int(torch.randint(2**31, ()))):
            return GuardedLayer(plan.wrap(make(), probe.count), name, map_source).train()

    return Blueprint(
        name,
        plan.dim,
        plan.heads,
        build,
        built_in=False,
        has_residual=has_residual,
        has_feedforward=has_feedforward,
        map_kind=map_source.kind,
        device=plan.device,
        # Module.to(dtype) would make complex weights real.
        dtype=None if plan.dtype == torch.get_default_dtype() else plan.dtype,
    )


def _require_no_hidden_weights(name: str, probe: Probe) -> None:
    adapter = probe.adapter
    if not isinstance(adapter, KernelAdapter) or isinstance(adapter.kernel, torch.nn.Module):
        return
    q, k, v = (x.detach() for x in adapter.project(probe.tokens()))
    with torch.enable_grad(), suppress(NotImplementedError):
        if adapter.attend(q, k, v).requires_grad:
            raise InverterError(
                f"The function {name} uses weights that are not its arguments, which would be neither trained nor "
                "saved. Pass an nn.Module that holds them."
            )
