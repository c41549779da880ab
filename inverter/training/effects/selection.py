"""Which covariates lower the error on held-out folds, each in which form, and how far the series differ in it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from inverter.training.effects.forms import Form
from inverter.training.effects.pooling import FOLDS
from inverter.training.effects.regression import Fit

SPREADS = (0.0, 0.01, 0.04, 0.15, 0.6)  # how far the variates' weights may lie apart, in usual changes of a feature
LEAST_GAIN = 4.0  # in held-out squared error, as so many cells' worth. Chance gives one, less the cost of a weight.
LEAST_EFFECT = 1e-9


class Term(NamedTuple):
    """A covariate as it enters a regression."""

    form: Form
    spread: float


def spreads_of(terms: list[Term]) -> Tensor:
    """One for each feature."""
    return torch.tensor([spread for form, spread in terms for _ in form.features], dtype=torch.float64)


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
        return self.full.products.take(columns).held_out_errors(spreads_of(terms))

    def _is_better(self, errors: Tensor, earlier: Tensor, form: Form) -> bool:
        """By more than chance gives, and in enough of the folds that no single one decides."""
        gains = earlier - errors
        chance = errors.sum() / self.cells * self.full.inflation[self.columns[form]].mean()
        is_large = gains.sum() > self.least_gain * chance + LEAST_EFFECT * self.cells
        return bool(is_large and gains.mean() > gains.std() / math.sqrt(FOLDS))
