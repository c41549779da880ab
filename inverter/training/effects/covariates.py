"""The effects of covariates on a group of targets: selected on folds, and kept as far as they help to forecast."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inverter.data.windows import Windows
from inverter.forecast.effects import Effects, Feature
from inverter.training.effects.forms import Form, possible_forms
from inverter.training.effects.regression import Regression
from inverter.training.effects.selection import SPREADS, Selection, Term, spreads_of
from inverter.training.effects.smoothing import Smoother

STRENGTHS = (1.0, 0.7, 0.45, 0.25, 0.0)
TRIAL_SHARE = 1 / 3  # the last rows, which a trial forecasts from the weights that the others give
TIE = 1e-3  # errors closer than this share are equal
HANDICAP = 1.03  # on the error of terms that are more than plain, since their lead seldom lasts
CELLS_PER_CHUNK = 500_000
FEWEST_IN_CHUNK = 4


class Candidate(NamedTuple):
    """One way for the covariates to act."""

    terms: list[Term]
    is_proportional: bool
    handicap: float
    strength: float = 1.0  # the share of the fitted weights that is used


class Response(NamedTuple):
    """The effects of covariates on some variates."""

    variates: Tensor
    features: tuple[Feature, ...]
    weights: Tensor  # (variates, features)
    bias: Tensor
    is_proportional: bool


@dataclass(frozen=True, eq=False)
class CovariateSearch:
    """Over some rows of the windows."""

    windows: Windows
    rows: slice
    smoother: Smoother
    least_gain: float

    def responses(self, variates: Tensor, modes: tuple[bool, ...]) -> Iterator[Response]:
        """For variates that are alike. `modes` says whether their effects may be additive (False) or proportional."""
        forms = self._forms(variates)
        count = sum(len(form.features) for rivals in forms for form in rivals)
        if not count:
            return
        # Each chunk is spread over the whole table, and the first one chooses for all.
        length = self.rows.stop - self.rows.start
        size = max(CELLS_PER_CHUNK // (count * max(length, 2 * count)), FEWEST_IN_CHUNK)
        chunks = math.ceil(len(variates) / size)
        candidates = [each for mode in modes for each in self._candidates(variates[::chunks], forms, mode)]
        if not candidates:
            return
        terms, is_proportional, _, strength = self._best_in_trial(variates[::chunks], candidates)
        for first in range(chunks if strength else 0):
            chunk = variates[first::chunks]
            fit = self._regression(chunk, is_proportional).fit(self._values(chunk, terms), spreads_of(terms))
            weights = strength * fit.weights[..., 0] / _sizes(terms)
            yield Response(chunk, _features(terms), weights, strength * fit.bias.flatten(), is_proportional)

    def _forms(self, variates: Tensor) -> list[list[Form]]:
        sources = self.windows.schema.sources[self.windows.ids[variates].numpy()]
        forms = []
        for role, column in enumerate(sources.T):
            if len(places := np.unique(column[column >= 0])):
                forms += possible_forms(self.windows, role, places, self.rows)
        return forms

    def _candidates(self, variates: Tensor, forms: list[list[Form]], is_proportional: bool) -> list[Candidate]:
        """The terms that the folds select, and the same covariates in their simplest forms, alike in all variates."""
        everything = [Term(form, SPREADS[-2]) for rivals in forms for form in rivals]
        regression = self._regression(variates, is_proportional)
        full = regression.fit(self._values(variates, everything), spreads_of(everything), exact=False)
        selected = Selection(forms, full, self.least_gain).run()
        if not selected:
            return []
        simplest = {form: rivals[0] for rivals in forms for form in rivals}
        plain = [Term(simplest[form], 0.0) for form, _ in selected]
        choices = [(plain, 1.0)] if plain == selected else [(plain, 1.0), (selected, HANDICAP)]
        candidates = []
        for terms, handicap in choices:
            if is_proportional:  # a factor would explode far beyond the values that were seen
                terms = [Term(form.bounded(), spread) for form, spread in terms]
            candidates.append(Candidate(terms, is_proportional, handicap))
        return candidates

    def _best_in_trial(self, variates: Tensor, candidates: list[Candidate]) -> Candidate:
        """Folds lie between rows that were learned from, so they miss an effect that fades or that misleads a forecast.

        The first candidate and the full strength win a tie, as when the covariate is still in the trial's rows.
        """
        start = round((self.rows.stop - self.rows.start) * (1 - TRIAL_SHARE))
        importance = self._importance(variates)
        best, least = candidates[0], math.inf
        for candidate in candidates:
            values, regression = (
                self._values(variates, candidate.terms),
                self._regression(variates, candidate.is_proportional),
            )
            earlier = replace(regression, series=regression.series[..., :start])
            fit = earlier.fit(values[..., :start], spreads_of(candidate.terms))
            effect = fit.weights.mT @ values + fit.bias
            for strength in STRENGTHS:
                errors = regression.forecast_errors(strength * effect)[..., start:]
                error = candidate.handicap * float((errors.abs() * importance).nansum())
                if error < least * (1 - TIE):
                    best, least = candidate._replace(strength=strength), error
        return best

    def _importance(self, variates: Tensor) -> Tensor:
        """The series of one measure share its unit, so the errors of a large one count for more."""
        windows = self.windows
        keys = [windows.schema.key(windows.schema.names[id - 1]) for id in windows.ids[variates].tolist()]
        scale = torch.from_numpy(windows.scale)[variates, None, None]
        return scale if len({key.measure for key in keys}) == 1 else torch.ones_like(scale)

    def _regression(self, variates: Tensor, is_proportional: bool) -> Regression:
        windows = self.windows
        zero = torch.from_numpy(-windows.mean / windows.scale)[variates, None, None]
        return Regression(windows.series[variates, None, self.rows], self.smoother, zero if is_proportional else None)

    def _values(self, variates: Tensor, terms: list[Term]) -> Tensor:
        """(variates, features, time), each in its usual changes."""
        windows = self.windows
        effects = Effects(windows.schema, _features(terms))
        clock = None if windows.clock is None else windows.clock[self.rows]
        values = effects.feature_values(windows.series[windows.known, self.rows].T, clock, windows.ids[variates])
        return values / _sizes(terms)[:, None]


def _features(terms: list[Term]) -> tuple[Feature, ...]:
    return tuple(feature for form, _ in terms for feature in form.features)


def _sizes(terms: list[Term]) -> Tensor:
    return torch.tensor([form.size for form, _ in terms for _ in form.features])
