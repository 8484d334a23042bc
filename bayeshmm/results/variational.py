"""Draws from a variational approximation to the posterior."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayeshmm.data.column import counted
from bayeshmm.inference.labels import relabel
from bayeshmm.inference.labels.ordering import Labelled
from bayeshmm.inference.variational import approximation
from bayeshmm.results.base import Fitted
from bayeshmm.results.diagnostics import Diagnostics, state_problems
from bayeshmm.results.estimate import matching_order
from bayeshmm.results.posterior import Posterior
from bayeshmm.support.precision import double


@dataclass(frozen=True, eq=False, repr=False)
class Variational(Posterior):
    """A fit by variational Bayes: one chain of independent draws, with no R-hat or ESS.

    Attributes:
        factorization: "structured" or "mean_field".
        elbo_trace: The bound at the winning start, and after each of its iterations.
        converged: Whether the climb stopped because it gained no more, not at `max_iter`.
        factors: The conjugate distributions that were drawn from, one or None for each part.
    """

    factorization: str
    elbo_trace: np.ndarray
    converged: bool
    factors: tuple

    @property
    def elbo(self) -> float:
        """The evidence lower bound: at most log p(data, known states)."""
        return float(self.elbo_trace[-1])

    @property
    def iterations(self) -> int:
        """The iterations of the winning start."""
        return len(self.elbo_trace) - 1

    @property
    def problems(self) -> list[str]:
        """What the fit warned of."""
        stopped = (
            f"The bound did not converge within max_iter={self.iterations} iterations. Raise "
            "max_iter, or continue with init=fit."
        )
        own = [] if self.converged else [stopped]
        return own + state_problems(self.states, self.labelled)

    def diagnostics(self) -> Diagnostics:
        """Whether the climb converged, and what the approximation cannot show."""
        facts = [
            f"{self.title}, after {self.iterations:,} iterations.",
            "The draws are independent, so there are no chains to check. Intervals are too narrow "
            "where states overlap; fit_bayes gives exact ones.",
        ]
        if self.labelled.ordered_by is not None:
            facts.append(f"States are ordered by {self.labelled.ordered_by}.")
        return Diagnostics.of(facts, self.problems)

    @double
    def aligned_to(self, other: Fitted) -> Self:
        """This fit with its states labelled as those of another fit of the model are."""
        joint, order = self.joint, matching_order(self, other)
        return replace(
            self,
            packed=relabel.in_order(joint, self.packed, order),
            factors=approximation.in_order(joint, self.factors, order),
            labelled=Labelled(self.labelled.occupancy[order]),
        )

    @property
    def title(self) -> str:
        return (
            f"Variational posterior ({self.factorization.replace('_', '-')}), "
            f"{counted(len(self.states), 'state')}: ELBO {self.elbo:.4f}"
            f"{'' if self.converged else ' (not converged)'}"
        )
