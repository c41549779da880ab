"""Which covariates help each group of targets on held-out rows, in which form, and by how much they move each one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inverter.data.windows import Windows
from inverter.forecast.effects import Effects, Feature
from inverter.training.effects.forms import Form, possible_forms
from inverter.training.effects.pooling import FOLDS
from inverter.training.effects.regression import Fit, Regression
from inverter.training.effects.smoothing import Smoother

SPREADS = (0.0, 0.01, 0.04, 0.15, 0.6)  # how far the variates' weights may lie apart, in usual changes of a feature
LEAST_GAIN = 4.0  # in held-out squared error, as so many cells' worth. Chance gives one, less the cost of a weight.
CELLS_PER_CHUNK = 2_000_000
FEWEST_IN_CHUNK = 4
LEAST_EFFECT = 1e-9


class Term(NamedTuple):
    """A covariate as it enters a regression."""

    form: Form
    spread: float


class Response(NamedTuple):
    """The effects of covariates on some variates."""

    variates: Tensor
    features: tuple[Feature, ...]
    weights: Tensor  # (variates, features)
    bias: Tensor
    is_proportional: bool


@dataclass(frozen=True, eq=False)
class CovariateSearch:
    """Over the first `rows` of the windows."""

    windows: Windows
    rows: int
    smoother: Smoother
    least_gain: float

    def responses(self, variates: Tensor, modes: tuple[bool, ...]) -> Iterator[Response]:
        """For variates that are alike. `modes` says whether their effects may be additive (False) or proportional."""
        forms = self._forms(variates)
        count = sum(len(form.features) for choices in forms for form in choices)
        if not count:
            return
        # Each chunk is spread over the whole table, and the first one chooses for all.
        size = max(CELLS_PER_CHUNK // (count * max(self.rows, FOLDS * count)), FEWEST_IN_CHUNK)
        chunks = math.ceil(len(variates) / size)
        terms, is_proportional, fit = self._choose(variates[::chunks], forms, modes)
        if not terms:
            return
        features = [each for form, _ in terms for each in form.features]
        sizes = torch.tensor([form.size for form, _ in terms for _ in form.features])
        for first in range(chunks):
            chunk = variates[first::chunks]
            if first:
                fit = self._regression(chunk, is_proportional).fit(self._values(chunk, terms), _spreads(terms))
            yield Response(chunk, tuple(features), fit.weights[..., 0] / sizes, fit.bias.flatten(), is_proportional)

    def _forms(self, variates: Tensor) -> list[list[Form]]:
        sources = self.windows.schema.sources[self.windows.ids[variates].numpy()]
        places = [np.unique(column[column >= 0]) for column in sources.T]
        forms = (possible_forms(self.windows, role, at, self.rows) for role, at in enumerate(places) if len(at))
        return [rivals for of_role in forms for rivals in of_role]

    def _choose(
        self, variates: Tensor, forms: list[list[Form]], modes: tuple[bool, ...]
    ) -> tuple[list[Term], bool, Fit]:
        """The terms, whether they are proportional, and their fit. The first mode wins a tie."""
        everything = [Term(form, SPREADS[-2]) for choices in forms for form in choices]
        all_values = self._values(variates, everything)
        candidates, noise = [], None
        for is_proportional in modes:
            regression = self._regression(variates, is_proportional)
            full = regression.fit(all_values, _spreads(everything), exact=False)
            terms = Selection(forms, full, self.least_gain).run()
            if is_proportional:  # a factor would explode far beyond the values that were seen
                terms = [Term(form.bounded(), spread) for form, spread in terms]
            values, spreads = self._values(variates, terms), _spreads(terms)
            fit = regression.fit(values, spreads)
            noise = fit.noise if noise is None else noise
            error = regression.held_out_error(values, spreads, fit, noise) if len(modes) > 1 else 0.0
            candidates.append((error, terms, is_proportional, fit))
        helpful = [candidate for candidate in candidates if candidate[1]] or candidates
        return min(helpful, key=lambda candidate: candidate[0])[1:]

    def _regression(self, variates: Tensor, is_proportional: bool) -> Regression:
        windows = self.windows
        zero = torch.from_numpy(-windows.mean / windows.scale)[variates, None, None]
        return Regression(windows.series[variates, None, : self.rows], self.smoother, zero if is_proportional else None)

    def _values(self, variates: Tensor, terms: list[Term]) -> Tensor:
        """(variates, features, time), each in its usual changes."""
        windows = self.windows
        effects = Effects(windows.schema, tuple(feature for form, _ in terms for feature in form.features))
        values = effects.feature_values(windows.series[windows.known, : self.rows].T, windows.ids[variates])
        return values / torch.tensor([form.size for form, _ in terms for _ in form.features])[:, None]


class Selection:
    """Adds covariates one at a time, each in the form and with the pooling that held-out rows prefer."""

    def __init__(self, forms: list[list[Form]], full: Fit, least_gain: float) -> None:
        """`full` is a fit of all the forms, in their order."""
        self.forms, self.full, self.least_gain = forms, full, least_gain
        self.cells = max(int((full.trust > 0).sum()), 1)
        self.spreads = SPREADS if len(full.weights) > 1 else SPREADS[:1]
        self.columns: dict[Form, list[int]] = {}
        first = 0
        for form in (form for choices in forms for form in choices):
            self.columns[form] = list(range(first, first + len(form.features)))
            first += len(form.features)

    def run(self) -> list[Term]:
        """The strongest go first. The rest are tried again, since one may help only beside another."""
        waiting = sorted(self.forms, key=lambda choices: float(self._errors([Term(choices[0], 0.0)]).sum()))
        terms: list[Term] = []
        for _ in range(2):
            passed_over = []
            for choices in waiting:
                term = self._best_addition(terms, choices)
                if term is None:
                    passed_over.append(choices)
                else:
                    terms.append(term)
            waiting = passed_over if terms else []
        return terms

    def _best_addition(self, terms: list[Term], choices: list[Form]) -> Term | None:
        best, best_errors = None, self._errors(terms)
        for form in choices:
            errors = {spread: self._errors([*terms, Term(form, spread)]) for spread in self.spreads}
            spread = min(errors, key=lambda spread: float(errors[spread].sum()))
            if self._is_better(errors[spread], best_errors, form):
                best, best_errors = Term(form, spread), errors[spread]
        return best

    def _errors(self, terms: list[Term]) -> Tensor:
        columns = [column for form, _ in terms for column in self.columns[form]]
        return self.full.products.take(columns).held_out_errors(_spreads(terms))

    def _is_better(self, errors: Tensor, earlier: Tensor, form: Form) -> bool:
        """By more than chance gives, and in enough of the folds that no single one decides."""
        gains = earlier - errors
        chance = errors.sum() / self.cells * self.full.inflation[self.columns[form]].mean()
        is_large = gains.sum() > self.least_gain * chance + LEAST_EFFECT * self.cells
        return bool(is_large and gains.mean() > gains.std() / math.sqrt(FOLDS))


def _spreads(terms: list[Term]) -> Tensor:
    return torch.tensor([spread for form, spread in terms for _ in form.features], dtype=torch.float64)
