"""The distribution of each sequence's first state: free, fixed or stationary."""

from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.kernels.statistics import States
from bayeshmm.model.component import Component
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.dynamics import long_run
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.parameter import Axes, Parameter, Shared, checked
from bayeshmm.model.parameters.priors import show
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.model.terms.binding import bind_terms
from bayeshmm.model.terms.design import Design
from bayeshmm.model.terms.stated import Term, baseline_of, needs_of, refuse_lags, terms_of
from bayeshmm.model.terms.target import SLOPE_SCALE, Target
from bayeshmm.support.pytree import Array, Values, pytree, static, unseen


@pytree
class Initial(Component):
    """The distribution of the first state. Without terms, its input marks the first steps.

    Attributes:
        is_stationary: Whether each sequence starts in the long-run distribution of its transitions.
        designs: If so, those of the transitions' terms, which a first step then needs too.
    """

    is_stationary: bool = static(default=False)
    designs: tuple[Design, ...] = static(key=unseen, default=())

    def read(self, table: Table) -> dict | None:
        for design in self.designs:
            design.matrix(table, table.is_first)
        inputs = [effect.read(table, table.is_first) for effect in self.effects]
        return {"effects": inputs} if inputs else None

    def require_one_matrix(self, table: Table) -> None:
        """Raise ValueError if a stationary start meets a covariate that changes in a sequence."""
        for column in (column for design in self.designs for column in design.columns):
            if not table.is_constant(column):
                raise ValueError(
                    "initial='stationary' needs one transition matrix for each sequence, but the "
                    f"covariate {column!r} changes it within one. Leave initial out to estimate "
                    "it, or give its probabilities."
                )

    def for_terms(self, table: Table) -> tuple[Table, np.ndarray]:
        return table, table.is_first

    def by_step(self, params: Values, inputs: Any) -> Values:
        """If it has terms, the distribution (T, K) of a sequence that begins at each step."""
        return {name: own.value(params) for name, own in self.predictors(inputs).items()}

    def statistics(self, params: Values, inputs: Array, states: States) -> Array:
        return states.among(inputs)


@pytree
class Stationary(Parameter):
    """An initial distribution that follows from the transition matrix."""

    def varies(self) -> np.ndarray:
        return np.full(self.shape, self.shape[-1] > 1)

    def constrain(self, free: Array, params: Values) -> tuple[Array, Array]:
        return long_run.stationary(params["transition"]), 0.0

    def describe(self) -> str:
        return "initial = stationary"


def initial_slot(initial: Any, states: tuple, name: str = "initial", outer: Axes = ()) -> Slot:
    """The checked `initial` argument of a model, or a mixture's `weights` after `outer`."""
    refuse_lags(terms_of(initial), name)
    if terms_of(initial) and isinstance(initial := baseline_of(initial), Shared):
        raise ValueError(f"{name} sums to 1 over the states, so it cannot be Shared.")
    if isinstance(initial, str) and initial != "stationary":
        raise ValueError(
            "initial must be None, 'stationary', a NumPyro Dirichlet, probabilities or terms, "
            f"got {initial!r}."
        )
    if isinstance(initial, dist.Distribution) and not isinstance(initial, dist.Dirichlet):
        raise ValueError(f"A prior for {name} must be a Dirichlet, got {type(initial).__name__}.")
    argument = None if isinstance(initial, str) else initial
    return Slot.of(name, (*outer, ("state", states)), constraints.simplex, argument)


def bind_initial(
    initial: Any, states: tuple, dynamics: Any, table: Table | None, values: Values, priors: bool
) -> Initial:
    """The component for these states, fixed at `values` where they give it."""
    slot = initial_slot(initial, states)
    if isinstance(initial, str):
        return _stationary(slot, dynamics)
    return Initial(*bind_with_terms(slot, terms_of(initial), table, values, priors), "")


def bind_with_terms(
    slot: Slot, terms: tuple[Term, ...], table: Table | None, values: Values, priors: bool
) -> tuple[tuple[Parameter, ...], Dirichlet | None]:
    """`bind_probabilities`, and after them terms on their log-odds, read at each first step."""
    baseline, prior = bind_probabilities(slot, values, priors)
    if not terms:
        return (baseline,), prior
    odds, first = Simplex.of(baseline.start > 0), None if table is None else table.is_first
    about = odds, 1.0, SLOPE_SCALE, table, first, values
    is_centred = slot.fixed is None and slot.partly is None
    target = Target(slot.name, baseline, slot.axes, *about, is_centred, odds)
    return (baseline, *bind_terms(target, terms)), prior


def initial_needs(initial: Any) -> Needs:
    needs = needs_of(terms_of(initial))
    return Needs(groups=needs.groups, at_start=needs.covariates)


def _stationary(slot: Slot, dynamics: Any) -> Initial:
    states = slot.axes[0][1]
    long_run.require_one_closed_class(dynamics.possible, states)
    designs = tuple(effect.design for effect in dynamics.effects)
    has_matrix = any(p.name == "transition" for p in dynamics.parameters)
    own = (Stationary("initial", slot.axes, slot.full(1 / len(states))),) if has_matrix else ()
    return Initial(own, None, "", True, designs)


def bind_probabilities(
    slot: Slot, values: Values, priors: bool
) -> tuple[Parameter, Dirichlet | None]:
    """A distribution over the states, with its prior unless it is fixed."""
    if slot.name in values:
        given = checked(slot.name, values[slot.name], slot.axes, slot.constraint)
        return Parameter(slot.name, slot.axes, given), None
    if slot.fixed is not None:
        return slot.independent(None), None
    prior = slot.dirichlet(slot.name, priors)
    return slot.under_conjugate(*prior.typical()[slot.name]), prior


def describe_initial(initial: Any, slot: Slot) -> str:
    if isinstance(initial, str):
        return initial
    baseline = slot.dirichlet("") if slot.fixed is None else f"fixed at {show(slot.fixed)}"
    return " + ".join(map(str, (baseline, *terms_of(initial))))
