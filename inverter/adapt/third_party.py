"""The Blueprint of a module, a factory or a kernel."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from inverter.adapt.bare import BareKernel
from inverter.adapt.factory import Make, Sizes, as_maker, name_of
from inverter.adapt.guarded import Guarded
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
    if sizes.dim_given and found.fit.dim != sizes.dim:
        raise InverterError(f"{name} has width {found.fit.dim}, got dim={sizes.dim}. Leave dim out.")
    return name, make, found


def third_party_blueprint(name: str, make: Make, found: Recognised) -> Blueprint:
    fit, probe = found.fit, found.probe
    require_flow(name, found.flow, probe.count)
    with probing(fit.device):
        require_repeatable(name, probe)
        _require_no_hidden_weights(name, probe)
        has_residual, has_feedforward = find_structure(probe)
        map_source = find_map_source(probe)

    def build() -> Guarded:
        # Seeded from torch, so that a factory which draws from numpy also follows torch.manual_seed.
        with seeded(fit.device, int(torch.randint(2**31, ()))):
            return Guarded(fit.wrap(make(), probe.count), name, map_source).train()

    return Blueprint(
        name,
        fit.dim,
        fit.heads,
        build,
        built_in=False,
        has_residual=has_residual,
        has_feedforward=has_feedforward,
        map_kind=map_source.kind,
        device=fit.device,
        # Module.to(dtype) would make complex weights real.
        dtype=None if fit.dtype == torch.get_default_dtype() else fit.dtype,
    )


def _require_no_hidden_weights(name: str, probe: Probe) -> None:
    bare = probe.bare
    if not isinstance(bare, BareKernel) or isinstance(bare.kernel, torch.nn.Module):
        return
    q, k, v = (x.detach() for x in bare.project(probe.tokens()))
    with torch.enable_grad(), suppress(NotImplementedError):
        if bare.attend(q, k, v).requires_grad:
            raise InverterError(
                f"The function {name} uses weights that are not its arguments, which would be neither trained nor "
                "saved. Pass an nn.Module that holds them."
            )
