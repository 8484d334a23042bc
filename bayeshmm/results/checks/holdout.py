"""Scores of held-out steps, for the tables that compare fits."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.data import Table
from bayeshmm.model.specification import Specification
from bayeshmm.results.base import Fitted
from bayeshmm.results.checks.loo import standard_error
from bayeshmm.results.states.decoding import score
from bayeshmm.support.precision import double


@dataclass(frozen=True, eq=False)
class Holdout:
    """The head of each sequence, and its tail.

    Attributes:
        scored: How often each row of the tail counts: 0 with no observation or known state, and
            otherwise its weight.
    """

    head: Table
    tail: Table
    scored: np.ndarray

    @classmethod
    @double
    def of(cls, model: Specification, table: Table, holdout: float) -> "Holdout":
        head, tail = table.split(holdout)
        joint, joined = model.bind(table, priors=False), tail.after(head)
        batch = joint.read(joined, padded=False)
        scored = joint.recorded_steps(batch)[joined.steps]
        scored = scored * tail.counts("A held-out score").repeat(tail.lengths)[tail.steps]
        if not scored.any():
            raise ValueError(
                f"holdout={holdout} holds out {tail.num_steps:,} step(s) in which nothing is "
                "observed. Drop the empty rows at the end, hold out more, or pass holdout=None."
            )
        return cls(head, tail, scored)

    def terms(self, fit: Fitted) -> np.ndarray:
        """The log density of each scored row given the rows before it, with the fit frozen."""
        return score(fit, self.tail, self.head, pointwise=True).to_numpy().repeat(self.scored)


def errors_against(top: Hashable, terms: dict[Any, np.ndarray]) -> pd.Series:
    """The standard error of each score's difference from that of `top`, from their terms."""
    with np.errstate(invalid="ignore"):  # ML can call a held-out step impossible.
        return pd.Series({name: standard_error(x - terms[top]) for name, x in terms.items()})
