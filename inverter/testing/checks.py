"""The checks. Each turns the probe's measurements into one Finding."""

import re
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from inverter.adapt import clone
from inverter.adapt.blueprint import third_party_blueprint
from inverter.adapt.factory import Make
from inverter.adapt.guards import enter_training, require_flow, require_flow_in_training, require_repeatable
from inverter.adapt.order import direction
from inverter.adapt.probe import TRIES, Probe, probing
from inverter.adapt.recognise import Recognised
from inverter.errors import InverterError, cause
from inverter.testing import hard_inputs
from inverter.testing.report import Finding, listed
from inverter.testing.subject import Subject

MAPS = {
    "returned": "the weights that it returns",
    "implied": "the weights implied by its output for identity values",
    "influence": "each token's measured influence, as it returns no full map",
}


def examine_alone(name: str, found: Recognised, counts: Sequence[int]) -> list[Finding]:
    """How the layer behaves with no guards, at each of `counts` that it takes."""
    plan = found.plan
    findings = [Finding("convention", "ok", f"{plan.convention}, width {plan.dim}")]
    with probing(plan.device):
        probes, refused = _probes_at(found.probe, counts)
        repeatability = _repeatability(name, probes)
        findings += [_token_counts(probes, refused), repeatability]
        if repeatability.status == "failed":  # the other checks compare calls
            return findings
        subject = Subject.of(name, found.probe)
        faults = hard_inputs.find_faults(subject, [probe.count for probe in probes])
        findings.append(hard_inputs.equivariance(faults, max(probe.order_error() for probe in probes)))
        fewest = probes[0].count
        probes = [probe for probe in probes if probe.count > 1]  # one token has no others to draw on
        findings.append(_independence(name, probes))
        findings.append(_causality(name, probes))
        findings.append(hard_inputs.coverage(subject, faults))
        # A layer may leave weights unused at the smallest counts, and the largest are slow.
        usual = probes[:3][-1]
        findings.append(_gradients(usual))
        if findings[-1].status != "failed":
            findings.append(hard_inputs.backward_pass(subject, (usual.count, fewest), faults))
            findings.append(hard_inputs.stability(faults))
    return findings


def examine_in_a_block(name: str, make: Make, found: Recognised) -> list[Finding]:
    """What invert() adds around the layer, and where its maps come from."""
    try:
        blueprint = third_party_blueprint(name, make, found)
    except InverterError as error:
        return [Finding("block", "failed", str(error))]
    if blueprint.has_feedforward:
        block = "It is a whole block, and invert() adds nothing."
    elif blueprint.has_residual:
        block = "It has its own residual, and invert() adds an FFN."
    else:
        block = "invert() adds a residual, a norm and an FFN."
    return [Finding("block", "ok", block), Finding("maps", "ok", f"Maps show {MAPS[blueprint.map_kind]}.")]


def _probes_at(first: Probe, counts: Sequence[int]) -> tuple[list[Probe], dict[int, str]]:
    """A probe for each count that the layer takes, smallest first, and why it refuses the others."""
    probes = []
    refused = {}
    for count in sorted({first.count, *counts}):
        probe = replace(first, count=count)
        try:
            probe.drift()  # only to see whether it runs
        except Exception as error:
            refused[count] = cause(error)
        else:
            probes.append(probe)
    return probes, refused


def _token_counts(probes: list[Probe], refused: dict[int, str]) -> Finding:
    taken = f"Runs on {listed([probe.count for probe in probes])} tokens."
    if not refused:
        return Finding("token counts", "ok", taken)
    first_cause = next(iter(refused.values()))
    limit = f"Fails on {listed(list(refused))} ({first_cause}). invert() raises an error there."
    return Finding("token counts", "limited", f"{taken} {limit}")


def _repeatability(name: str, probes: list[Probe]) -> Finding:
    try:
        for probe in probes:
            require_repeatable(name, probe)
    except InverterError as error:
        return Finding("repeatability", "failed", f"{error} invert() refuses it.")
    random = [probe.count for probe in probes if probe.samples()]
    if random:
        detail = f"Draws random numbers in eval at {listed(random)} tokens. invert() runs each window on a fixed seed."
        return Finding("repeatability", "guarded", detail)
    return Finding("repeatability", "ok", "Two calls in eval agree.")


def _independence(name: str, probes: list[Probe]) -> Finding:
    check = "batch independence"
    for mode in ("eval", "training"):
        try:
            leaks = _leaks(probes, training=mode == "training")
        except Exception as error:
            return Finding(check, "failed", f"{name} fails on a batch of three windows in {mode} ({cause(error)}).")
        leaky = [count for count, leak in leaks.items() if leak]
        if leaky:
            size = f"by {max(leaks.values()):.1e} at {listed(leaky)} tokens"
            remedy = "invert() runs one window at a time there, which is slower."
            return Finding(check, "guarded", f"In {mode}, a window's output moves with its batch, {size}. {remedy}")
    return Finding(check, "ok", "A window's output ignores the rest of its batch.")


def _leaks(probes: list[Probe], training: bool) -> dict[int, float]:
    """The leak at each count, on a copy, since the other checks need the probes' own layer in eval."""
    adapter = clone(probes[0].adapter)
    if training:
        enter_training(adapter)
    return {probe.count: replace(probe, adapter=adapter).leak() for probe in probes}


def _causality(name: str, probes: list[Probe]) -> Finding:
    try:
        for probe in reversed(probes):  # so that a refusal names the largest count
            require_flow(name, probe.flow(), probe.count)
            require_flow_in_training(name, replace(probe, adapter=clone(probe.adapter)))  # training may change it
    except InverterError as error:
        return Finding("causality", "failed", f"{error} invert() refuses it.")
    return Finding("causality", "ok", "Information flows both ways between tokens.")


def _gradients(probe: Probe) -> Finding:
    adapter = clone(probe.adapter).train()
    weights = _trainable_weights(adapter)
    adapter.zero_grad()
    tokens = probe.tokens(2).requires_grad_()
    try:
        for _ in range(TRIES):  # under stochastic depth, one pass reaches only some of the weights
            with torch.enable_grad():
                output = adapter(tokens)
                loss = (output @ direction(output)).square().sum()
                loss.backward(inputs=[tokens, *weights.values()])  # a kernel may close over tensors of the caller's
            if all(weight.grad is not None for weight in weights.values()):
                break
    except Exception as error:
        return Finding("gradient flow", "failed", f"It can't be trained on {probe.device} ({cause(error)}).")
    return _judge_gradients(tokens.grad, {name: weight.grad for name, weight in weights.items()})


def _trainable_weights(adapter: torch.nn.Module) -> dict[str, Tensor]:
    """By the names that the layer's author knows. Our projections around a kernel keep their own."""
    named = adapter.named_parameters()
    return {re.sub(r"^(layer|kernel)\.", "", name): weight for name, weight in named if weight.requires_grad}


def _judge_gradients(to_tokens: Tensor | None, to_weights: dict[str, Tensor | None]) -> Finding:
    """A gradient is None where the output doesn't depend on the tensor."""
    check = "gradient flow"
    reached = [gradient for gradient in (to_tokens, *to_weights.values()) if gradient is not None]
    if not all(gradient.isfinite().all() for gradient in reached):
        return Finding(check, "failed", "Some gradients are not finite, so training would fail.")
    if to_tokens is None or not to_tokens.any():
        return Finding(check, "failed", "No gradient reaches its input. Look for a detach() or no_grad().")
    unused = [name for name, gradient in to_weights.items() if gradient is None]
    if unused:
        return Finding(check, "limited", f"No gradient reaches {', '.join(unused)}, which stay untrained.")
    return Finding(check, "ok", "Finite gradients reach its input and every weight.")
