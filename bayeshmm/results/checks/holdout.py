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
from bayeshmm.support.limits import require_count
from bayeshmm.support.precision import double
from bayeshmm.support.seeds import seed_key_data


@dataclass(frozen=True, eq=False)
class Holdout:
    """The head of each sequence, and its tail; or some sequences, and the others.

    Attributes:
        scored: How often each row of the tail counts: 0 with no observation or known state, and
            otherwise its weight.
        continues: Whether the tail follows the head in the same sequences.
    """

    head: Table
    tail: Table
    scored: np.ndarray
    continues: bool

    @classmethod
    @double
    def of(
        cls, model: Specification, table: Table, holdout: float, by: str = "step", seed: int = 0
    ) -> "Holdout":
        if by not in ("step", "sequence"):
            raise ValueError(f"holdout_by must be 'step' or 'sequence', got {by!r}.")
        head, tail = table.split(holdout) if by == "step" else _whole(table, holdout, seed)
        joint, joined = model.bind(table, priors=False), tail.after(head) if by == "step" else tail
        batch = joint.read(joined, padded=False)
        scored = joint.recorded_steps(batch)[joined.steps]
        scored = scored * tail.counts("A held-out score").repeat(tail.lengths)[tail.steps]
        if not scored.any():
            raise ValueError(
                f"holdout={holdout} holds out {tail.num_steps:,} step(s) in which nothing is "
                "observed. Drop the empty rows at the end, hold out more, or pass holdout=None."
            )
        return cls(head, tail, scored, by == "step")

    def terms(self, fit: Fitted) -> np.ndarray:
        """The log density of each scored row given the rows before it, with the fit frozen."""
        given = self.head if self.continues else None
        return score(fit, self.tail, given, pointwise=True).to_numpy().repeat(self.scored)


def _whole(table: Table, holdout: Any, seed: int) -> tuple[Table, Table]:
    """The sequences to fit, and a random share or number of them to hold out."""
    total = len(table.names)
    count = max(round(holdout * total), 1) if 0 < holdout < 1 else require_count("holdout", holdout)
    if count >= total:
        raise ValueError(
            f"holdout={holdout} of whole sequences leaves none to fit: the data have {total:,}. "
            "Name the sequences with Data(..., sequence=...), or pass holdout_by='step'."
        )
    is_held = (np.random.default_rng(seed_key_data(seed)).permutation(total) < count).repeat(
        table.lengths
    )
    return table.only(~is_held), table.only(is_held)


def score_columns(name: str, terms: dict[Any, np.ndarray]) -> pd.DataFrame:
    """For each fit's terms their sum, its difference from the highest, and both standard errors."""
    totals = pd.Series({key: x.sum() for key, x in terms.items()}, dtype=float)
    errors = pd.Series({key: standard_error(x) for key, x in terms.items()}, dtype=float)
    against = errors_against(totals.idxmax(), terms) if terms else errors
    columns = {"": totals, "_se": errors, "_diff": totals - totals.max(), "_dse": against}
    return pd.DataFrame({name + ending: x for ending, x in columns.items()})


def errors_against(top: Hashable, terms: dict[Any, np.ndarray]) -> pd.Series:
    """The standard error of each score's difference from that of `top`, from their terms."""
    with np.errstate(invalid="ignore"):  # ML can call a held-out step impossible.
        return pd.Series({name: standard_error(x - terms[top]) for name, x in terms.items()})
