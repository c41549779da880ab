"""Whether a layer has a fault on one case, or only rounds.

No fixed tolerance serves: large logits amplify rounding a millionfold, and a top-k turns it into a jump. So where two
results differ, both are computed again on inputs that are nudged by one rounding error. A difference is a fault only
if it is much larger than anything that the nudges cause.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from inverter.errors import cause
from inverter.testing.cases import Case
from inverter.testing.subject import Results, Subject, Trial

NUDGES = 4
MARGIN = 4  # how many times the nudges' effect a difference must be
# At a tie, the gradient through a softmax's subtracted maximum goes to one token. It is tiny, and does no harm.
TIED_GRADIENTS = 1e-3
FLOAT16_SCALES = (0.01, 10.0)  # beyond these, a product of two values leaves its range
FLOAT32_EPSILON = torch.finfo(torch.float32).eps

Side = Callable[[Trial], Results]


class Fault(NamedTuple):
    """What went wrong on one case. `text` is a sentence or two that follow the layer's name."""

    kind: Literal["error", "not finite", "order", "reference"]
    text: str
    in_gradients: bool = False


class Difference(NamedTuple):
    part: str  # a field of Results
    at: tuple[int, ...]  # where it is largest
    values: tuple[float, float]  # the two results there
    share: float  # of the largest value
    rounding: float  # the share that rounding could explain


@dataclass(frozen=True)
class Equivariance:
    """The property that permuting the tokens permutes the output and the gradients, and that these are finite."""

    subject: Subject

    @cached_property
    def wide(self) -> Subject | None:
        return self.subject.in_float64()

    def fault(self, case: Case) -> Fault | None:
        """In the layer's own precision, which may have code of its own, and in float64, where faint faults show."""
        fault = self.fault_in(self.subject, case)
        if fault is not None or self.wide is None:
            return fault
        fault = self.fault_in(self.wide, case)
        return None if fault is None or fault.kind == "error" else fault  # it never promised to take float64

    def fault_in(self, subject: Subject, case: Case) -> Fault | None:
        """In the precision of `subject` alone."""
        trial = subject.trial(case)
        try:
            results = subject.run(trial)
            fault = _not_finite(subject, case, results) or self._compare(subject, case, trial, results)
        except Exception as error:
            return Fault("error", f"raises an error {describe(case)} ({cause(error)}).")
        smallest, largest = FLOAT16_SCALES
        if fault is None or smallest <= case.scale <= largest:
            return fault
        return None if torch.float16 in subject.dtypes_used(trial) else fault

    def _compare(self, subject: Subject, case: Case, trial: Trial, results: Results) -> Fault | None:
        order = case.permutation

        def permuted(trial: Trial) -> Results:
            return subject.run(trial.permuted(order)).permuted(order.argsort())

        others = permuted(trial)
        if not _is_finite(others):
            return _not_finite(subject, case, others)
        found = _difference(subject, case, trial, (subject.run, permuted), (results, others))
        if found is None:
            return None
        text = f"depends on the order of the tokens {describe(case, subject)}. "
        text += _in_words(subject, found, "when the tokens are permuted")
        return Fault("order", text + _hint(subject, case), in_gradients=found.part != "output")


@dataclass(frozen=True)
class Agreement(Equivariance):
    """The property that the output, and the gradient of the input, are those of `reference`."""

    reference: Subject

    def _compare(self, subject: Subject, case: Case, trial: Trial, results: Results) -> Fault | None:
        def expected(trial: Trial) -> Results:
            return self.reference.run(trial)._replace(to_weights=None)  # its weights may be laid out otherwise

        try:
            others = expected(trial)
        except Exception as error:
            return Fault(
                "error", f"can't be compared {describe(case)}, where the reference raises an error ({cause(error)})."
            )
        if not _is_finite(others):  # it has no answer here, and the layer has
            return None
        # Two ways to write one formula may differ in a constant that was rounded to float32.
        least = max(FLOAT32_EPSILON, self.reference.epsilon(trial))
        found = _difference(subject, case, trial, (subject.run, expected), (results, others), least)
        # Scores grow with the square of the scale, and exp() turns their rounding into a share that no nudge moves.
        if found is None or found.share < MARGIN * FLOAT32_EPSILON * case.scale**2:
            return None
        text = f"differs from the reference {self.reference.name} {describe(case, subject)}. "
        return Fault("reference", text + _in_words(subject, found, "in the reference"), found.part != "output")


def _difference(
    subject: Subject,
    case: Case,
    trial: Trial,
    sides: tuple[Side, Side],
    results: tuple[Results, Results],
    least_epsilon: float = 0.0,
) -> Difference | None:
    """The first part in which the `results` of the two `sides` differ by more than rounding explains."""
    sizes = _sizes(*results)  # of both sides, or one that is wrongly near zero would make its own noise look large
    gaps = _gaps(*results, sizes)
    rounding = _plain_rounding(max(torch.finfo(subject.dtype).eps, least_epsilon), case)
    if not _exceeding(gaps, rounding):
        return None
    epsilon = max(subject.epsilon(trial), least_epsilon)
    rounding = _plain_rounding(epsilon, case)
    for number in range(1, NUDGES + 1):
        nudged = _nudged(trial, epsilon / min(case.scale, 1), number)  # small values round like the biases they meet
        for side, before in zip(sides, results, strict=True):
            if not _exceeding(gaps, rounding):
                return None
            for part, moved in _gaps(before, side(nudged), sizes).items():
                rounding[part] = max(rounding[part], MARGIN * moved)
    if not _exceeding(gaps, rounding):
        return None
    part = _exceeding(gaps, rounding)[0]
    one, other = (getattr(each, part) for each in results)
    index = tuple(map(int, torch.unravel_index((one - other).abs().argmax(), one.shape)))
    return Difference(part, index, (float(one[index]), float(other[index])), gaps[part], rounding[part])


def _sizes(one: Results, other: Results) -> dict[str, float]:
    """For each part that both have, the largest value."""
    both = zip(Results._fields, one, other, strict=True)
    return {part: float(max(a.abs().max(), b.abs().max())) for part, a, b in both if a is not None and b is not None}


def _gaps(one: Results, other: Results, sizes: dict[str, float]) -> dict[str, float]:
    """For each of those parts, the largest difference as a share of its size."""
    gaps = {}
    for part, size in sizes.items():
        a, b = getattr(one, part), getattr(other, part)
        if a is not None and b is not None:
            gaps[part] = float((a - b).abs().max()) / (size or 1)
    return gaps


def _exceeding(gaps: dict[str, float], rounding: dict[str, float]) -> list[str]:
    return [part for part, share in gaps.items() if share > rounding[part]]


def _plain_rounding(epsilon: float, case: Case) -> dict[str, float]:
    """What summing in another order explains, where nothing amplifies it."""
    rounding = dict.fromkeys(Results._fields, epsilon**0.6)
    if case.ties != "none":
        rounding["to_inputs"] = max(rounding["to_inputs"], TIED_GRADIENTS)
    if case.scale > 1:  # a saturated softmax's gradient is what is left when large terms cancel: it need only be finite
        rounding["to_inputs"] = rounding["to_weights"] = torch.inf
    return rounding


def _nudged(trial: Trial, share: float, number: int) -> Trial:
    """Every token is nudged alike, so ties stay ties.

    In training the seed changes too. A layer may be random there, and what its draws explain is no fault.
    """
    generator = torch.Generator().manual_seed(number)

    def nudge(values: Tensor) -> Tensor:
        *leading, _, width = values.shape
        noise = torch.randn(*leading, 1, width, generator=generator, dtype=torch.float64)
        return (values * (1 + share * noise)).to(values.dtype)

    return Trial(nudge(trial.inputs), nudge(trial.direction), trial.training, number if trial.training else trial.seed)


def _is_finite(results: Results) -> bool:
    return all(bool(part.isfinite().all()) for part in results if part is not None)


def _not_finite(subject: Subject, case: Case, results: Results) -> Fault | None:
    if _is_finite(results):
        return None
    in_gradients = bool(results.output.isfinite().all())
    text = f"gives NaN or infinity in its {'gradients' if in_gradients else 'output'} {describe(case, subject)}."
    if case.scale > 1:
        text += " Look for an exp() whose argument has not had its maximum subtracted."
    return Fault("not finite", text, in_gradients)


def describe(case: Case, subject: Subject | None = None) -> str:
    """As in "at 17 tokens with equal keys, in training, in float32"."""
    words = f"at {case.count} token{'s' if case.count > 1 else ''}"
    if case.scale != 1:
        words += f" of size {case.scale:g}"
    if case.ties != "none":
        words += " with zeros among them" if case.ties == "zeros" else f" with equal {case.ties}"
    words += ", in training" if case.training else ", in eval"
    return words if subject is None else f"{words}, in {str(subject.dtype).removeprefix('torch.')}"


def _in_words(subject: Subject, found: Difference, otherwise: str) -> str:
    if found.part == "to_weights":
        what = "A weight's gradient"
    elif found.part == "output":
        what = f"The output for token {found.at[-2]}"
    else:
        of = "qkv"[found.at[0]] if subject.is_kernel else "the input"
        what = f"The outputs agree, but the gradient of {of} at token {found.at[-2]}"
    one, other = found.values
    sizes = f"That is {found.share:.1e} of the largest value, and rounding explains {found.rounding:.1e}."
    return f"{what} has {one:.6g}, against {other:.6g} {otherwise}. {sizes}"


def _hint(subject: Subject, case: Case) -> str:
    trial = subject.trial(case)
    if not case.training and not torch.equal(subject.run(trial).output, subject.run(trial._replace(seed=1)).output):
        return " It draws random numbers in eval, and they fall on the tokens by position."
    if case.ties != "none":
        return " topk(), sort(), argmax() and max(dim) break ties by position. A threshold and amax() don't."
    return ""
