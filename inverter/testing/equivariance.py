"""assert_equivariant: search for a case on which a layer fails, shrink it, and write it out as code."""

import sys
import textwrap
import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from inverter.adapt import Attention
from inverter.adapt.convention import Call
from inverter.adapt.copies import scrambled
from inverter.adapt.guards import require_repeatable
from inverter.adapt.probe import probing
from inverter.errors import InverterError, require_count
from inverter.model import InvertedModel
from inverter.seeding import seeded
from inverter.testing.cases import ALL_COUNTS, Case, checked_counts, edge_cases, edge_counts, shrink
from inverter.testing.faults import Agreement, Equivariance, Fault
from inverter.testing.subject import Subject, identify_bare

MOST_DRAWN_TOKENS = 300  # larger counts are slow, and the edge cases cover them
MODEL_COUNT = 5
TEXT_WIDTH = 110

FindFault = Callable[[Case], Fault | None]


def assert_equivariant(
    attention: Attention,
    *,
    reference: Attention | None = None,
    dim: int | None = None,
    heads: int | None = None,
    call: Call | None = None,
    counts: Sequence[int] | None = None,
    examples: int = 40,
    seed: int = 0,
    cases: Sequence[Case] | None = None,
) -> None:
    """Test that permuting the tokens only permutes a layer's output and gradients, and that these are finite.

    It tries the counts at which kernels go wrong, ties and extreme scales, in eval and in training, and then cases
    drawn by hypothesis (the `testing` extra). A kernel gets q, k and v themselves. The test runs on a copy with noise
    on its weights and with dropout off, in the layer's own precision and in float64 if it can. There is no tolerance
    to set: what rounding can explain is measured. Your layer and the random state are left as they were.

    >>> import torch.nn.functional as F
    >>> from inverter.testing import assert_equivariant
    >>> assert_equivariant(F.scaled_dot_product_attention, reference="naive", counts=[1, 17], examples=5)
    >>> def drops_a_key(q, k, v):
    ...     kept = 16 if k.shape[-2] == 17 else None
    ...     return F.scaled_dot_product_attention(q, k[..., :kept, :], v[..., :kept, :])
    >>> assert_equivariant(drops_a_key, dim=16)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: drops_a_key depends on the order of the tokens at 17 tokens, in eval...
    assert_equivariant(layer, dim=16, cases=[Case(count=17)])

    Args:
        attention: A built-in's name, a module, a factory or a kernel function `f(q, k, v)`. It is tested bare, with
            none of invert()'s guards. A whole model from invert() is tested as it is, on its forecasts in eval.
        reference: Another kernel, or a built-in's name, whose outputs and gradients this one must also match. For a
            module, another module with the same weights. This finds the faults that treat all tokens alike.
        dim: The token width. By default a module's own width or a factory's own default, and otherwise 128.
        heads: Heads of a built-in or a kernel, or of a factory that takes them. By default the factory's own
            default, and otherwise 4.
        call: A function `call(layer, x)` that runs a module on (batch, tokens, width), as for invert().
        counts: The token counts that the layer must take, as a list or a range. By default 1 to 1,100, or up to the
            layer's own limit, of which a warning then tells.
        examples: How many cases hypothesis draws, beyond the edge cases.
        seed: Decides the cases.
        cases: Run only these, and shrink nothing. A counterexample is replayed this way.

    Raises:
        AssertionError: If the layer fails. The message says what differed, and ends with code that shows it again.
        InverterError: If an argument is wrong, or there is no telling how to call the layer.
        ImportError: If hypothesis is not installed.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    require_count("examples", examples)
    require_count("seed", seed, minimum=0)
    if cases is not None:
        _require_cases(cases)
    options = {"dim": dim, "heads": heads, "call": call}
    if attention == "none":
        return
    properties = _properties(attention, reference, options)
    subject = properties[0].subject

    with probing(subject.device):
        trains, notes = _trains(subject)
        find_fault = _fault_finder(properties, trains)
        if cases is not None:
            case = _first_failing(cases, find_fault)
        else:
            taken = _counts_taken(subject) if counts is None else checked_counts(counts)
            if counts is None and taken[-1] < ALL_COUNTS[-1]:
                notes.append(f"raises an error above {taken[-1]} tokens, so larger counts were not tested")
            case = _search(find_fault, taken, examples, seed)
        fault = None if case is None else find_fault(case)
    if case is not None and fault is not None:
        code = _code(case, attention, {"reference": reference} | options)
        raise AssertionError(f"{_explanation(subject.name, fault)}\n\nTo see it again, run:\n\n{code}")
    for note in notes:
        warnings.warn(f"{subject.name} {note}.", stacklevel=2)


def _require_cases(cases: object) -> None:
    if not isinstance(cases, Sequence) or not cases or not all(isinstance(case, Case) for case in cases):
        raise InverterError(f"cases must be a list of one or more Case objects, got {cases!r}.")


def _properties(attention: Attention, reference: Attention | None, options: dict[str, Any]) -> list[Equivariance]:
    if isinstance(attention, InvertedModel):
        if reference is not None or any(value is not None for value in options.values()):
            raise InverterError("reference, dim, heads and call are for a layer. Leave them out for a whole model.")
        return [Equivariance(_model_subject(attention))]
    name, _, found = identify_bare(attention, **options)
    with probing(found.plan.device):
        try:
            require_repeatable(name, found.probe)
        except InverterError as error:  # no difference between two calls could then be put down to the order
            raise AssertionError(str(error)) from None
    properties = [Equivariance(Subject.of(name, found.probe))]
    if reference is None:
        return properties
    own = _with_own_weights(attention, options)
    sizes = {"dim": own.dim, "heads": found.plan.heads}
    other = _with_own_weights(reference, options | sizes if own.is_kernel else options)
    if (own.is_kernel, own.dim) != (other.is_kernel, other.dim):
        raise InverterError(
            f"{name} and the reference {other.name} don't take the same input. Compare a kernel with a kernel, or a "
            "module with one that has the same weights."
        )
    with probing(other.device):
        return [*properties, Agreement(own, other.in_float64() or other)]


def _with_own_weights(attention: Attention, options: dict[str, Any]) -> Subject:
    """Noise on the weights would set a layer and its reference apart."""
    name, make, found = identify_bare(attention, **options)
    with probing(found.plan.device):
        adapter = found.plan.wrap(make(), found.probe.count)
    return Subject.of(name, replace(found.probe, adapter=adapter))


def _model_subject(model: InvertedModel) -> Subject:
    weight = model.head.weight
    with seeded(), torch.inference_mode(False):
        copy = scrambled(model)
    name = f"The model with {model.attention_name}"
    return Subject(name, copy, model.architecture.lookback, MODEL_COUNT, weight.device, weight.dtype)


def _trains(subject: Subject) -> tuple[bool, list[str]]:
    """Whether to test it in training, and what to tell the user if they would expect that."""
    if subject.is_model:  # what it promises is about forecasts
        return False, []
    try:
        subject.run(subject.trial(Case(subject.usual_count, training=True)))
    except NotImplementedError:
        return False, [f"has no backward pass on {subject.device}, so it was tested only in eval"]
    except Exception:  # a fault, which the search will meet again
        pass
    return True, []


def _fault_finder(properties: list[Equivariance], trains: bool) -> FindFault:
    @cache
    def find_fault(case: Case) -> Fault | None:
        if case.training and not trains:
            return find_fault(replace(case, training=False))
        return next(filter(None, (each.fault(case) for each in properties)), None)

    return find_fault


def _counts_taken(subject: Subject) -> Sequence[int]:
    """All counts, up to the largest at which the layer runs. An error below that is a fault, and no limit."""

    def raises(count: int) -> bool:
        try:
            subject.run(subject.trial(Case(count)))
        except Exception:
            return True
        return False

    edges = sorted({subject.usual_count, *edge_counts(ALL_COUNTS)}, reverse=True)
    runs = next((count for count in edges if not raises(count)), edges[0])
    above = range(runs + 1, ALL_COUNTS.stop)
    return range(1, runs + 1 + bisect_left(above, True, key=raises))


def _search(find_fault: FindFault, counts: Sequence[int], examples: int, seed: int) -> Case | None:
    """A shrunk case on which the layer fails, if there is one."""
    from inverter.testing.strategies import draw_cases  # hypothesis is an extra

    cheap = [count for count in counts if count <= MOST_DRAWN_TOKENS] or counts[:1]
    cases = [*edge_cases(counts, seed), *draw_cases(cheap, examples, seed)]
    case = _first_failing(sorted(cases, key=lambda case: case.count), find_fault)
    if case is None:
        return None

    def kind(case: Case) -> str | None:
        fault = find_fault(case)
        return None if fault is None else fault.kind

    wanted = kind(case)
    return shrink(case, lambda simpler: kind(simpler) == wanted, counts)


def _first_failing(cases: Sequence[Case], find_fault: FindFault) -> Case | None:
    """A wrong result comes before an error, which may only be a count that the layer isn't meant for."""
    errors = []
    for case in cases:
        fault = find_fault(case)
        if fault is not None and fault.kind != "error":
            return case
        if fault is not None:
            errors.append(case)
    return errors[0] if errors else None


def _explanation(name: str, fault: Fault) -> str:
    text = textwrap.fill(f"{name} {fault.text}", TEXT_WIDTH)
    if fault.kind == "error":
        text += "\nIf it is meant for certain token counts only, name them, as with counts=range(16, 513, 16)."
    return text


def _code(case: Case, attention: Attention, options: dict[str, Any]) -> str:
    """The call that replays `case`, with the imports that it needs."""
    lines = ["from inverter.testing import Case, assert_equivariant"]
    arguments = [_source(attention, "layer", lines)]
    arguments += [f"{name}={_source(value, name, lines)}" for name, value in options.items() if value is not None]
    return "\n".join([*lines, f"assert_equivariant({', '.join(arguments)}, cases=[{case!r}])"])


def _source(value: Any, variable: str, lines: list[str]) -> str:
    """Code for `value`. What can't be spelled out is called `variable`, and gets a line that imports or explains it."""
    if not callable(value):
        return repr(value)
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", "")
    if module is None or getattr(sys.modules.get(module), name, None) is not value:
        lines.append(f"# {variable} = the one that you passed")
    elif module == "__main__":  # importing a script would run all of it again
        lines.append(f"{variable} = {name}  # in the script or notebook that defines it")
    else:
        lines.append(f"from {module} import {name} as {variable}")
    return variable
