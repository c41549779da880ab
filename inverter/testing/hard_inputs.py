"""The checks that need more than random tokens in eval: training, ties, extreme scales and the backward pass."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from inverter.adapt.probe import TRIES, gap
from inverter.testing.cases import MODES, SMALL, TIES, Case, first_from
from inverter.testing.faults import FLOAT32_EPSILON, MARGIN, Equivariance, Fault, describe
from inverter.testing.report import Finding, listed
from inverter.testing.subject import Subject, Trial

EXTREME_SCALES = (100.0, 1e-6)
DIRECTIONS = 4
WRONG_GRADIENT, WRONG_IN_FLOAT64 = 0.05, 0.002  # as a share of its size

Faults = dict[Case, Fault]


def find_faults(subject: Subject, counts: Sequence[int]) -> Faults:
    """In both modes: at each of the sorted `counts`, and with ties and at extreme scales at one or two of them."""
    count = first_from(counts, SMALL // 2)
    cases = [Case(each, training=training) for training, each in product(MODES, counts)]
    cases += [Case(count, ties=ties, training=training) for training, ties in product(MODES, TIES[1:])]
    for training, scale in product(MODES, EXTREME_SCALES):
        cases += [Case(each, scale=scale, training=training) for each in (counts[0], count)]
    faults = {case: Equivariance(subject).fault_in(subject, case) for case in cases}
    return {case: fault for case, fault in faults.items() if fault is not None}


def equivariance(faults: Faults, order_error: float) -> Finding:
    """`order_error` is the largest on random tokens in eval."""
    ordered = _where_order_matters(faults)
    if not ordered:
        return Finding("equivariance", "ok", f"Permutation error {order_error:.1e}.")
    plain = [case.count for case in ordered if case == Case(case.count)]
    seen = f"Permutation error {order_error:.1e}: order matters at {listed(plain)} tokens."
    if not plain:
        seen = f"On some inputs order matters, as {describe(ordered[0])}."
    guard = (
        "A fitted Forecaster gives it the variates in the table's order. Bare tensors are sorted by content, unless "
        'order="given".'
    )
    return Finding("equivariance", "guarded", f"{seen} {guard}")


def _where_order_matters(faults: Faults) -> list[Case]:
    return [case for case, fault in faults.items() if fault.kind == "order" and not fault.in_gradients]


def coverage(subject: Subject, faults: Faults) -> Finding:
    """A layer that ignores a token for its place depends on order, and no order makes up for the loss."""
    plain = [case for case in _where_order_matters(faults) if case.ties == "none" and case.scale == 1]
    for case, (end, position) in product(plain, {"last": -1, "first": 0}.items()):
        if not any(_is_heard(subject, case, position, seed) for seed in range(TRIES)):
            detail = f"No other token draws on the {end} one {describe(case)}. Look for keys that are cut off."
            return Finding("coverage", "limited", detail)
    return Finding("coverage", "ok", "No token is left out at either end.")


def _is_heard(subject: Subject, case: Case, position: int, seed: int) -> bool:
    trial = subject.trial(Case(case.count, training=case.training, seed=seed))._replace(seed=seed)
    changed = trial.inputs.clone()
    changed[..., position, :] *= -4  # large, so that a layer which picks tokens by content picks it
    others = torch.arange(case.count) != position % case.count
    before = subject.run(trial, gradients=False).output
    after = subject.run(trial._replace(inputs=changed), gradients=False).output
    return gap(before[..., others, :], after[..., others, :]) > 0


def stability(faults: Faults) -> Finding:
    for fault in faults.values():
        if fault.kind in ("not finite", "error"):
            return Finding("stability", "limited", f"It {fault.text}")
    return Finding("stability", "ok", "Results are finite in training, among ties and at extreme scales.")


def backward_pass(subject: Subject, counts: Sequence[int], faults: Faults) -> Finding:
    check = "backward pass"
    precise = subject.in_float64() or subject
    inputs = {"q": 0, "k": 1, "v": 2} if subject.is_kernel else {"its input": 0}  # a trial has one window
    for count in counts:
        case = Case(count, training=True)
        trial = precise.trial(case)
        errors = {name: _gradient_error(precise, trial, index) for name, index in inputs.items()}
        name = max(errors, key=errors.__getitem__)
        if errors[name] > (WRONG_IN_FLOAT64 if precise.epsilon(trial) < FLOAT32_EPSILON else WRONG_GRADIENT):
            detail = (
                f"The gradient of {name} is {100 * errors[name]:.3g}% off from finite differences {describe(case)}."
            )
            return Finding(check, "limited", f"{detail} Look for a detach() or a wrong backward().")
    # Where the outputs depend on order, so must the gradients.
    ordered = {case.count for case in _where_order_matters(faults)}
    for case, fault in faults.items():
        if fault.kind == "order" and case.count not in ordered:
            return Finding(check, "limited", f"Its backward pass {fault.text}")
    return Finding(check, "ok", "Gradients match finite differences.")


def _gradient_error(subject: Subject, trial: Trial, index: int) -> float:
    """How far the gradient of `trial.inputs[index]` is off, as a share. Zero if the differences can't tell."""
    with _MaximaAttached():
        gradient = subject.run(trial).to_inputs
    assert gradient is not None
    step = subject.epsilon(trial) ** (1 / 3)  # where rounding and curvature do about equal harm
    slopes = []
    for _ in range(DIRECTIONS):
        along = torch.zeros_like(gradient)
        along[index].normal_()
        claimed = float((gradient * along).sum())
        slopes.append([claimed, _slope(subject, trial, along, step), _slope(subject, trial, along, step / 3)])
    by_autograd, coarse, fine = torch.tensor(slopes).T
    error = float((by_autograd - fine).norm())
    # At a kink or a jump, and in half precision, the slope changes with the step.
    if not error > MARGIN * float((coarse - fine).norm()):
        return 0.0
    if error < step * float(gradient.norm()):  # as for q and k at one token, whose true gradient is zero
        return 0.0
    return error / max(float(fine.norm()), float(gradient[index].norm()) * DIRECTIONS**0.5)


def _slope(subject: Subject, trial: Trial, along: Tensor, step: float) -> float:
    ahead, behind = (trial._replace(inputs=trial.inputs + sign * step * along) for sign in (1, -1))
    change = subject.run(ahead, gradients=False).output - subject.run(behind, gradients=False).output
    return float((change * trial.direction).sum()) / (2 * step)


class _MaximaAttached(TorchFunctionMode):
    """Undoes the detach() of a maximum. That is a stabiliser, which Performer and others leave out on purpose."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is Tensor.detach and type(args[0].grad_fn).__name__.startswith(("MaxBackward", "AmaxBackward")):
            return args[0]
        return func(*args, **(kwargs or {}))
