"""Point estimates: ML and MAP."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayeshmm.data.column import counted
from bayeshmm.inference.labels import relabel
from bayeshmm.inference.labels.ordering import Labelled
from bayeshmm.inference.labels.symmetry import Symmetry
from bayeshmm.inference.optimise.marginal import Marginal
from bayeshmm.inference.optimise.uncertainty import (
    Curvature,
    NotIdentifiedError,
    interval_ends,
    num_reached,
)
from bayeshmm.model.conjugate.base import Goal
from bayeshmm.results.base import Fitted
from bayeshmm.results.checks import separation
from bayeshmm.results.columns import silent_entries
from bayeshmm.results.diagnostics import state_problems
from bayeshmm.results.fit import Fit
from bayeshmm.results.labels import entry_names, interval_names, summarised
from bayeshmm.results.printing import Section
from bayeshmm.support import limits
from bayeshmm.support.limits import require_count, require_draws
from bayeshmm.support.precision import double


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Fit):
    """A fit by maximum likelihood or maximum a posteriori.

    Attributes:
        method: "ml" or "map".
        log_likelihood: log p(data, known states) at the estimate, with no prior. Random effects
            are integrated out by Laplace's approximation.
        converged: Whether the optimiser stopped because it gained no more, not at `max_iter`.
        iterations: The EM or L-BFGS steps of the winning start.
    """

    method: Goal
    log_likelihood: float
    converged: bool
    iterations: int
    labelled: Labelled

    @cached_property
    @double
    def num_params(self) -> int:
        """The number of free parameters that the data reach. Random effects are not among them."""
        return num_reached(self.joint, self.prepare(None).batch, self.centre)

    @cached_property
    @double
    def edf(self) -> pd.Series:
        """The effective degrees of freedom of each smooth and of the groups' effects, by state."""
        found = {}
        if any(p.size for p in self.joint.random):
            joint = self.joint.for_estimator(self.method)
            found = Marginal(joint, self.prepare(None).batch, self.centre).degrees_of_freedom()
        return pd.Series(found, name="edf", dtype=float).rename_axis("parameter")

    @property
    def num_observations(self) -> int:
        """The number of steps at which anything was observed, each as often as its weight."""
        batch = self.prepare(None).batch
        observed = self.joint.observed_steps(batch)
        return round(observed.sum() if batch.weight is None else observed @ batch.weight)

    @property
    def aic(self) -> float:
        """Akaike's criterion, 2 `num_params` - 2 `log_likelihood`. Lower is better."""
        return 2 * self.num_params - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian criterion: as `aic`, with log `num_observations` for each parameter."""
        return float(np.log(self.num_observations)) * self.num_params - 2 * self.log_likelihood

    @property
    def priors(self) -> list[str]:
        if self.method == "ml":
            return [p.describe() or "" for p in self.joint.parameters if p.transform is None]
        return [
            line
            for component in self.joint.for_estimator(self.method).components
            for line in component.describe()
        ]

    @property
    def extra_counts(self) -> list[str]:
        """The parameters whose default prior has one pseudo-count more for MAP than for Bayes."""
        names = []
        for component in self.joint.components if self.method == "map" else ():
            pairs = zip(
                component.constants(), component.for_estimator("map").constants(), strict=True
            )
            names += [
                p.name
                for (p, x), (_, for_estimator) in pairs
                if not np.array_equal(x, for_estimator)
            ]
        return list(dict.fromkeys(names))

    @property
    def problems(self) -> list[str]:
        """What the fit warned of."""
        stopped = (
            f"The fit did not converge within max_iter={self.iterations} iterations. Raise "
            "max_iter, or continue with init=fit."
        )
        own = self._separation() if self.converged else [stopped]
        return own + state_problems(self.states, self.labelled)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each estimate with its standard error and interval, from the curvature of the objective.

        The interval has probability `prob` by the normal approximation, and keeps within bounds.
        The note is "boundary" for an estimate at the edge of its range, where a standard error
        means nothing and is shown as 0, and "not identified" where the objective is flat.
        It is "never observed" for the emissions of a state such as death.
        """
        (errors, notes), (levels, names) = self._errors, interval_names(prob)
        ends = zip(names, interval_ends(self.joint, self.centre, errors, levels), strict=True)
        columns = {"estimate": self.centre, "se": errors, **dict(ends), "note": notes}
        varies = self.joint.varies
        return pd.DataFrame({k: v[varies] for k, v in columns.items()}, entry_names(self.joint))

    @double
    def with_uncertainty(self, num_samples: int = 1000, *, seed: int = 0) -> "Approximation":
        """Draws from the normal approximation at the estimate, which give every query a band.

        They are normal on the scale of each link, so they keep within the parameters' bounds.
        """
        require_draws(1, require_count("num_samples", num_samples), len(self.centre))
        if not 0 < self.joint.num_free <= limits.MAX_FREE:
            raise NotIdentifiedError(f"This needs from 1 to {limits.MAX_FREE:,} free parameters.")
        draws = self._curvature.draws(num_samples, seed, silent_entries(self))
        packed = self.joint.tidied(draws, self.joint.unpack(self.centre))
        return Approximation(self.model, self.joint, packed[None], self.table, self.method)

    @double
    def aligned_to(self, other: Fitted) -> Self:
        """This estimate with its states labelled as those of another fit of the model are."""
        order = matching_order(self, other)
        labelled = Labelled(self.labelled.occupancy[order])
        packed = relabel.in_order(self.joint, self.packed, order)
        if self.joint.has_classes:
            packed = self.joint.tidied(packed[0], other.joint.unpack(other.centre))[None]
        return replace(self, packed=packed, labelled=labelled)

    @property
    def title(self) -> str:
        return (
            f"{self.method.upper()} estimate, {counted(len(self.states), 'state')}: "
            f"log-likelihood {self.log_likelihood:.4f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}"
            f"{'' if self.converged else ' (not converged)'}"
        )

    def _separation(self) -> list[str]:
        largest = separation.largest_errors(self)
        if np.isnan(largest).all():
            return []  # Standard errors would cost other models a compilation.
        errors = (self._measured(True).standard_errors() if self.joint.random else self._errors)[0]
        return separation.describe(self.joint, errors > largest)

    def _sections(self) -> list[Section]:
        edf = ", ".join(f"{name} {value:.1f}" for name, value in self.edf.items())
        return super()._sections() + [f"Effective degrees of freedom: {edf}"] * bool(edf)

    @cached_property
    def _errors(self) -> tuple[np.ndarray, np.ndarray]:
        size = len(self.centre)
        if self.joint.num_free > limits.MAX_FREE:
            return np.full(size, np.nan), np.full(size, f"over {limits.MAX_FREE:,} parameters")
        if not self.joint.num_free:
            return np.zeros(size), np.full(size, "")
        errors, notes = self._curvature.standard_errors()
        is_unused = silent_entries(self) & np.isinf(errors)
        return np.where(is_unused, np.nan, errors), np.where(is_unused, "never observed", notes)

    @cached_property
    def _curvature(self) -> Curvature:
        return self._measured(is_rough=False)

    @double
    def _measured(self, is_rough: bool) -> Curvature:
        joint = self.joint.for_estimator(self.method)
        return Curvature.at(joint, self.prepare(None).batch, self.centre, is_rough)


@dataclass(frozen=True, eq=False, repr=False)
class Approximation(Fit):
    """Draws from the normal approximation at an estimate by the `method` "ml" or "map"."""

    method: Goal

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """Each parameter's mean, sd and central interval of probability `prob`."""
        return summarised(self.joint, self.flat, self.centre, prob)

    @property
    def title(self) -> str:
        size = f"{counted(len(self.states), 'state')}: {len(self.flat):,} draws"
        return f"Normal approximation at the {self.method.upper()} estimate, {size}"


def matching_order(fit: Fitted, other: Fitted) -> np.ndarray:
    """The order of the states of `fit` that labels them as those of `other` are."""
    joint, values = fit.joint, other.joint.unpack(other.centre)
    ours = {p.name: p for p in joint.parameters}
    pivot = {
        p.name: ours.get(p.name, p).taken_from(p, values[p.name]) for p in other.joint.parameters
    }
    symmetry = Symmetry.of(joint, fit.prepare(None).batch)
    return relabel.matching(joint, symmetry, joint.unpack(fit.centre), pivot)
