"""The normal state of all three signals, and the score of a departure from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inverter.relations.evidence import AttentionTerm, ErrorTerm, RelationTerm
from inverter.relations.signals import Signals


class Evidence(NamedTuple):
    """Each is (rows, the model's variates), and zero for a cell that isn't judged."""

    error: np.ndarray
    relation: np.ndarray
    attention: np.ndarray

    @property
    def total(self) -> np.ndarray:
        return self.error + self.relation + self.attention


@dataclass(frozen=True)
class Normal:
    error: ErrorTerm
    relation: RelationTerm
    attention: AttentionTerm

    @classmethod
    def fit(cls, signals: Signals) -> "Normal":
        return cls(
            ErrorTerm.fit(signals.errors), RelationTerm.fit(signals.values), AttentionTerm.fit(signals.attention)
        )

    def evidence(self, signals: Signals, judged: np.ndarray) -> Evidence:
        """`judged` marks the variates that may be at fault. The others only inform what is expected of these."""
        cells = judged & ~np.isnan(signals.values)
        terms = self.error(signals.errors), self.relation(signals.values), self.attention(signals.attention)
        return Evidence(*(np.where(cells, term, 0) for term in terms))


def score(evidence: np.ndarray) -> np.ndarray:
    """One number a row, which reads roughly as standard deviations. A norm lets one variate stand out among many."""
    return np.sqrt(np.linalg.norm(evidence, axis=1))
