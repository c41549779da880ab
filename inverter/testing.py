"""Checks for the author of an attention layer: how the layer behaves, and what invert() does about it."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from inverter.adapt import Attention
from inverter.adapt.blueprint import identify, make_blueprint, third_party_blueprint
from inverter.adapt.copies import clone
from inverter.adapt.factory import choose_sizes
from inverter.adapt.guards import enter_training, require_flow, require_repeatable
from inverter.adapt.order import direction
from inverter.adapt.probe import Probe, probing
from inverter.adapt.recognise import Recognised
from inverter.errors import InverterError, cause, require_count
from inverter_variants import ATTENTIONS

# On both sides of where ProbSparse, LSH and Nystrom start to approximate.
COUNTS = (3, 32, 128, 384)
MAPS = {
    "returned": "the weights that it returns",
    "implied": "the weights implied by its output for identity values",
    "influence": "each token's measured influence, as it returns no full map",
}


class Finding(NamedTuple):
    check: str
    status: str  # "ok", "guarded", "limited" or "failed"
    detail: str


@dataclass(frozen=True)
class Report:
    name: str
    findings: tuple[Finding, ...]

    @property
    def usable(self) -> bool:
        """Whether invert() takes the layer and can train it."""
        return all(finding.status != "failed" for finding in self.findings)

    def __getitem__(self, check: str) -> Finding:
        return {finding.check: finding for finding in self.findings}[check]

    def __str__(self) -> str:
        lines = [f"{self.name}: {'usable' if self.usable else 'NOT usable'} with invert()", ""]
        for check, status, detail in self.findings:
            body = [line for part in detail.splitlines() for line in textwrap.wrap(part, 88)]
            lines += [f"  {check:<20}{status:<9}{body[0]}", *(" " * 31 + line for line in body[1:])]
        return "\n".join(lines)


def check_attention(
    attention: Attention, *, dim: int | None = None, heads: int | None = None, counts: Sequence[int] = COUNTS
) -> Report:
    """Examine a copy of whatever invert() takes, with noise on its weights, at each of `counts` tokens.

    >>> check_attention(torch.nn.MultiheadAttention(16, 2)).usable
    True
    >>> check_attention(torch.nn.GRU(16, 16))["causality"].status
    'failed'
    """
    for count in counts:
        require_count("each of counts", count, minimum=2)
    if not callable(attention):
        make_blueprint(attention, dim, heads)  # refuses a wrong name
        if attention == "none":
            return Report("none", (Finding("convention", "ok", "No attention: each variate is forecast alone."),))
        attention = ATTENTIONS[str(attention)].kernel
    try:
        name, make, found = identify(attention, choose_sizes(dim, heads))
    except InverterError as error:
        name = getattr(attention, "__name__", type(attention).__name__)
        return Report(name, (Finding("convention", "failed", str(error)),))
    with probing(found.plan.device):
        findings = list(_examine(name, found, counts))
    if Report(name, tuple(findings)).usable:
        findings += _in_a_model(name, make, found)
    return Report(name, tuple(findings))


def assert_attention(
    attention: Attention,
    *,
    dim: int | None = None,
    heads: int | None = None,
    counts: Sequence[int] = COUNTS,
    strict: bool = False,
) -> Report:
    """Raise an AssertionError with the report unless the layer is usable. With `strict`, it must need no guard."""
    __tracebackhide__ = True
    report = check_attention(attention, dim=dim, heads=heads, counts=counts)
    if not report.usable or (strict and any(finding.status != "ok" for finding in report.findings)):
        raise AssertionError(str(report))
    return report


def _examine(name: str, found: Recognised, counts: Sequence[int]) -> Iterator[Finding]:
    plan = found.plan
    yield Finding("convention", "ok", f"{plan.convention}, width {plan.dim}")

    probes, refused = [], {}
    for count in sorted({found.probe.count, *counts}):
        probe = Probe(found.probe.adapter, count, plan.device, plan.dtype)
        try:
            probe.drift()
        except Exception as error:
            refused[count] = cause(error)
        else:
            probes.append(probe)
    taken = f"Runs on {_listed([probe.count for probe in probes])} tokens."
    if refused:
        limit = f"Fails on {_listed(list(refused))} ({next(iter(refused.values()))}). invert() raises an error there."
        yield Finding("token counts", "limited", f"{taken} {limit}")
    else:
        yield Finding("token counts", "ok", taken)

    repeatability = _repeatability(name, probes)
    yield repeatability
    if repeatability.status == "failed":  # the other checks compare calls
        return
    yield _equivariance(probes)
    yield _independence(name, probes)
    yield _causality(name, probes)
    yield _gradients(probes[min(2, len(probes) - 1)])


def _listed(counts: list[int]) -> str:
    return ", ".join(map(str, counts))


def _repeatability(name: str, probes: list[Probe]) -> Finding:
    try:
        for probe in probes:
            require_repeatable(name, probe)
    except InverterError as error:
        return Finding("repeatability", "failed", f"{error} invert() refuses it.")
    if random := [probe.count for probe in probes if probe.samples()]:
        detail = f"Draws random numbers in eval at {_listed(random)} tokens. invert() runs each window on a fixed seed."
        return Finding("repeatability", "guarded", detail)
    return Finding("repeatability", "ok", "Two calls in eval agree.")


def _equivariance(probes: list[Probe]) -> Finding:
    errors = {probe.count: probe.order_error() for probe in probes}
    worst = f"Permutation error {max(errors.values()):.1e}"
    if ordered := [count for count, error in errors.items() if error > probes[0].rounding]:
        detail = f"{worst}: order matters at {_listed(ordered)} tokens. invert() sorts the variates by content."
        return Finding("equivariance", "guarded", detail)
    return Finding("equivariance", "ok", f"{worst}.")


def _independence(name: str, probes: list[Probe]) -> Finding:
    check, remedy = "batch independence", "invert() runs one window at a time there, which is slower."
    try:
        for mode in ("eval", "training"):
            adapter = clone(probes[0].adapter)
            if mode == "training":
                enter_training(adapter)
            leaks = {each.count: Probe(adapter, each.count, each.device, each.dtype).leak() for each in probes}
            if leaky := [count for count, leak in leaks.items() if leak]:
                size = f"by {max(leaks.values()):.1e} at {_listed(leaky)} tokens"
                return Finding(check, "guarded", f"In {mode}, a window's output moves with its batch, {size}. {remedy}")
    except Exception as error:
        return Finding(check, "failed", f"{name} fails on a batch of three windows in {mode} ({cause(error)}).")
    return Finding(check, "ok", "A window's output ignores the rest of its batch.")


def _causality(name: str, probes: list[Probe]) -> Finding:
    try:
        for probe in reversed(probes):
            require_flow(name, probe.flow(), probe.count)
    except InverterError as error:
        return Finding("causality", "failed", f"{error} invert() refuses it.")
    return Finding("causality", "ok", "Information flows both ways between tokens.")


def _gradients(probe: Probe) -> Finding:
    adapter = clone(probe.adapter).train()
    tokens = probe.tokens(2).requires_grad_()
    weights = {name.partition(".")[2]: weight for name, weight in adapter.named_parameters() if weight.requires_grad}
    try:
        with torch.enable_grad():
            output = adapter(tokens)
            loss = (output @ direction(output)).square().sum()
            to_tokens, *to_weights = torch.autograd.grad(loss, [tokens, *weights.values()], allow_unused=True)
    except Exception as error:
        return Finding("gradient flow", "failed", f"It can't be trained on {probe.device} ({cause(error)}).")
    if not all(slope is None or slope.isfinite().all() for slope in (to_tokens, *to_weights)):
        return Finding("gradient flow", "failed", "Some gradients are not finite, so training would fail.")
    if to_tokens is None or not to_tokens.any():
        return Finding("gradient flow", "failed", "No gradient reaches its input. Look for a detach() or no_grad().")
    if unused := [name for name, slope in zip(weights, to_weights, strict=True) if slope is None]:
        return Finding("gradient flow", "limited", f"No gradient reaches {', '.join(unused)}, which stay untrained.")
    return Finding("gradient flow", "ok", "Finite gradients reach its input and every weight.")


def _in_a_model(name: str, make: Callable[[], Any], found: Recognised) -> list[Finding]:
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
