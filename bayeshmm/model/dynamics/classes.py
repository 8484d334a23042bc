"""Latent classes of sequences, each with its own initial distribution and transition matrix."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.data.column import show_all
from bayeshmm.kernels.state_space import StateSpace
from bayeshmm.kernels.statistics import States
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.conjugate.product import Product
from bayeshmm.model.dynamics import long_run
from bayeshmm.model.dynamics.base import Dynamics, DynamicsSpec
from bayeshmm.model.dynamics.class_labels import CLASS, SHARES
from bayeshmm.model.dynamics.initial import (
    Initial,
    Stationary,
    bind_probabilities,
    bind_with_terms,
    initial_slot,
)
from bayeshmm.model.dynamics.markov import Transitions, move_axes
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.labelled import Axes, aligned, own_copy
from bayeshmm.model.parameters.parameter import Parameter, checked, distinct_labels
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.model.terms.design import declared_categories
from bayeshmm.model.terms.stated import (
    Stated,
    Term,
    as_terms,
    covariate_list,
    needs_of,
    refuse_lags,
)
from bayeshmm.support.limits import MAX_STATES, require_at_most
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class ClassDynamics(Dynamics):
    """Over inner states (class, state). No move changes the class."""

    @property
    def classes(self) -> tuple:
        return self.parameters[0].axes[0][1]

    @property
    def space(self) -> StateSpace:
        return StateSpace(self.num_states, np.tile(np.arange(self.num_states), len(self.classes)))

    @property
    def possible(self) -> np.ndarray:
        return (self.parameters[0].start > 0).any(0)

    def transition(self, params: Values, inputs: Any) -> Array:
        blocks = jnp.einsum("cij,cd->cidj", params["transition"], np.eye(len(self.classes)))
        return blocks.reshape(self.space.size, -1)

    def initial(self, params: Values, inputs: Any, is_stationary: bool) -> Array:
        both = params[SHARES][..., None] * params["initial"]
        return both.reshape(*both.shape[:-2], -1)

    def statistics(self, params: Values, inputs: Any, states: States) -> Array:
        return jnp.einsum("cicj->cij", states.moves().reshape(params["transition"].shape[:2] * 2))

    def scattered(self, rng: np.random.Generator) -> Values:
        (matrices,) = self.parameters
        rows = rng.exponential(size=matrices.shape) * matrices.start
        return {"transition": rows / rows.sum(-1, keepdims=True)}


@pytree
class ClassInitial(Initial):
    """The class of each sequence, and its first state within that class."""

    def statistics(self, params: Values, inputs: Array, states: States) -> Values:
        counts = states.inner.among(inputs).reshape(params["initial"].shape)
        return {SHARES: counts.sum(1), "initial": counts}


@dataclass(frozen=True, eq=False)
class Classes(DynamicsSpec):
    """Each sequence belongs for good to one class. Classes share the emissions.

    The parameters are `class_probs`, and `initial` and `transition` with a first dimension of
    classes. Classes that the model treats alike are numbered from the largest to the smallest.

    Args:
        count: The number of classes, or their names.
        covariates: Column names and terms, which act on the log-odds of each class against the
            first. They are read from a sequence's first row.
        allowed: A boolean K x K mask of moves, or a list with one for each class.
        categories: `{covariate: its labels}`, the baseline first. By default those in the data.
        concentration: As in `Transitions`, for every class.
        stickiness: Likewise.
    """

    count: Any
    covariates: Any = ()
    allowed: Any = None
    _: KW_ONLY
    categories: Any = None
    concentration: Any = None
    stickiness: float = 0.0

    names = (SHARES, "transition")

    def __post_init__(self) -> None:
        labels = distinct_labels("count", self.count)
        object.__setattr__(self, "count", labels if np.iterable(self.count) else len(labels))
        object.__setattr__(self, "covariates", covariate_list(self.covariates))
        names = tuple(name for name in self.covariates if not isinstance(name, Term))
        object.__setattr__(self, "categories", declared_categories(self.categories, names))
        for name in ("allowed", "concentration"):
            object.__setattr__(self, name, own_copy(getattr(self, name)))
        refuse_lags(self._terms, "the classes")

    @property
    def needs(self) -> Needs:
        needs = needs_of(self._terms)
        return Needs(groups=needs.groups, at_start=needs.covariates)

    @property
    def conditions(self) -> tuple:
        return (CLASS,)

    def check(self, states: tuple, initial: Any) -> None:
        remedy = "For sequences that differ by degree, use Transitions(pooled_by=...)."
        require_at_most(MAX_STATES, "classes x states", len(self._axis[1]) * len(states), remedy)
        if isinstance(initial, Stated):
            raise ValueError(
                "With Classes, initial takes no terms. Covariates of a sequence act on its class: "
                "Classes(count, covariates=[...])."
            )
        self._counts(states, True)
        self.initial_slot(states, initial)

    def bind(self, states: tuple, table: Table | None, values: Values, priors: bool) -> Dynamics:
        axes, counts = (self._axis, *move_axes(states)), self._counts(states, priors)
        if table is not None and not table.from_file and len(table.names) < len(counts):
            raise ValueError(
                f"Classes sorts whole sequences, so {len(counts)} classes need at least as many; "
                f"got {table.describe()}. Name them with Data(..., sequence=...)."
            )
        if "transition" in values:
            given = checked("transition", values["transition"], axes, constraints.simplex)
            if given[counts == 0].any():
                raise ValueError("transition gives probability to a move that allowed= forbids.")
            return ClassDynamics((Parameter("transition", axes, given),), None, "", len(states))
        # Classes that began alike would stay so, and so each begins stickier than the last.
        start = counts * (1 + np.arange(len(counts))[:, None, None] * np.eye(len(states)))
        start = start / start.sum(-1, keepdims=True)
        matrices = Parameter("transition", axes, start, Simplex.of(counts > 0))
        prior = Dirichlet("transition", counts, np.array(self.concentration is None))
        return ClassDynamics((matrices,), prior, "", len(states))

    def bind_initial(
        self,
        states: tuple,
        initial: Any,
        dynamics: Dynamics,
        table: Table | None,
        values: Values,
        priors: bool,
    ) -> ClassInitial:
        slot = Slot.of(SHARES, (self._axis,), constraints.simplex, None)
        shares, of_shares = bind_with_terms(slot, self._terms, table, values, priors)
        slot, is_stationary = self.initial_slot(states, initial), isinstance(initial, str)
        first: Parameter
        if is_stationary:
            for moves in dynamics.parameters[0].start > 0:
                long_run.require_one_closed_class(moves, states)
            first, of_first = Stationary("initial", slot.axes, slot.full(1 / len(states))), None
        else:
            first, of_first = bind_probabilities(slot, values, priors)
        factors: dict = {prior.name: prior for prior in (of_shares, of_first) if prior is not None}
        return ClassInitial(
            (*shares, first), Product(factors) if factors else None, "", is_stationary
        )

    def describe(self, states: tuple) -> str:
        by = f", by {show_all(self.covariates)}" if self.covariates else ""
        rows = Dirichlet("", self._counts(states, True), np.array(False))
        return f"{len(self._axis[1])} classes of sequences{by}; rows ~ {rows}"

    def initial_slot(self, states: tuple, initial: Any) -> Slot:
        return initial_slot(initial, states, outer=(self._axis,))

    def _counts(self, states: tuple, priors: bool) -> np.ndarray:
        """The Dirichlet concentration of each move in each class."""
        axes: Axes = (self._axis, *move_axes(states))
        masks = [self.allowed] * len(axes[0][1])
        if np.ndim(self.allowed) == 3:
            masks = list(aligned("allowed", self.allowed, axes))
        if len(masks) != len(axes[0][1]):
            raise ValueError(f"allowed needs a mask for each class, got {len(masks)}.")
        rows = Transitions(self.concentration, self.stickiness) if priors else Transitions()
        return np.stack([replace(rows, allowed=mask).prior_counts(states) for mask in masks])

    @property
    def _axis(self) -> tuple[str, tuple]:
        return CLASS, distinct_labels("count", self.count)

    @cached_property
    def _terms(self) -> tuple[Term, ...]:
        return as_terms(self.covariates, self.categories)
