"""Transition matrices with Dirichlet rows."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.data.column import show as show_label
from bayeshmm.kernels.statistics import States
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.dynamics import long_run
from bayeshmm.model.dynamics.base import Dynamics, DynamicsSpec
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.labelled import Axes, aligned, own_copy
from bayeshmm.model.parameters.parameter import Parameter, checked
from bayeshmm.model.parameters.priors import describe, show
from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.model.terms.groups import Membership, by_step, group_column
from bayeshmm.model.terms.pooling import pool
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class MarkovDynamics(Dynamics):
    """One transition matrix for all steps, or one for each group."""

    is_plain = True

    @property
    def possible(self) -> np.ndarray:
        """Whether each move, (K, K), can occur: at some step, in some group. Not under `jit`."""
        matrices = np.concatenate([self.parameters[0].start[None], *(p.start for p in self.pooled)])
        return (matrices > 0).any(0)

    def read(self, table: Table) -> Any:
        return self.read_groups(table) or None

    def read_at(self, table: Table) -> Any:
        """The inputs for the values of `at=`, a row each. A missing label is a new group."""
        groups = {}
        for p in (p for p in self.pooled if p.by in table.columns):
            codes = table.codes(p.by, p.groups, "Use None for a new group.")
            count = len(p.groups)
            groups[p.name] = Membership.of(np.where(codes < 0, count, codes), count)
        return {"groups": groups} if groups else None

    def transition(self, params: Values, inputs: Any) -> Array:
        return self._per_step(lambda matrix: matrix, params, inputs)

    def initial(self, params: Values, inputs: Any, is_stationary: bool) -> Array:
        if is_stationary and self.pooled:
            return self._per_step(long_run.stationary, params, inputs)
        return params["initial"]

    def statistics(self, params: Values, inputs: Any, states: States) -> Array:
        return states.moves()

    def _per_step(self, function: Callable[[Array], Array], params: Values, inputs: Any) -> Array:
        if inputs is None:
            return function(params["transition"])
        ((name, membership),) = inputs["groups"].items()
        return by_step(function(params[name]), membership)


@dataclass(frozen=True, eq=False)
class Transitions(DynamicsSpec):
    """A Dirichlet prior on each row of the transition matrix.

    Args:
        concentration: A number or a K x K matrix. The default is one pseudo-count for staying and
            one for leaving, split over the allowed moves.
        stickiness: Pseudo-counts added to the diagonal.
        allowed: A boolean K x K mask. Moves outside it have probability exactly 0.
        pooled_by: A column of groups, each with its own matrix, partially pooled. The prior is
            then that of the population's matrix.
    """

    concentration: Any = None
    stickiness: float = 0.0
    allowed: Any = None
    pooled_by: Hashable = None

    def __post_init__(self) -> None:
        if self.pooled_by is not None:
            group_column("pooled_by", self.pooled_by)
        for name in ("concentration", "allowed"):
            object.__setattr__(self, name, own_copy(getattr(self, name)))

    @property
    def needs(self) -> Needs:
        return Needs(groups=() if self.pooled_by is None else (self.pooled_by,))

    @property
    def names(self) -> tuple[str, ...]:
        return ("transition",) if self.pooled_by is None else ("transition", "transition_spread")

    def check(self, states: tuple, initial: Any) -> None:
        self.prior_counts(states)
        super().check(states, initial)

    def check_stationary(self) -> None:
        """One matrix, or one for each group, has a stationary distribution."""

    def prior_counts(self, states: tuple) -> np.ndarray:
        """The Dirichlet concentration of each move, and 0 for a forbidden one."""
        axes, stay = move_axes(states), np.eye(len(states), dtype=bool)
        allowed = allowed_moves(aligned("allowed", self.allowed, axes), len(states))
        if self.concentration is None:
            counts = np.where(stay, 1, 1 / np.maximum((allowed & ~stay).sum(1, keepdims=True), 1))
        else:
            given = aligned("concentration", self.concentration, axes)
            counts = checked("concentration", given, axes, constraints.real)
            if np.ndim(given) == 1 or (counts[allowed] <= 0).any():
                raise ValueError(
                    "concentration must be a positive number or a K x K matrix of them, got "
                    f"{show(self.concentration)}. Use allowed= to forbid a move."
                )
        stickiness = checked("stickiness", self.stickiness, (), constraints.nonnegative)
        return (counts + stickiness * stay) * allowed

    def bind(
        self, states: tuple, table: Table | None, values: Values, priors: bool
    ) -> MarkovDynamics:
        axes = move_axes(states)
        counts = (self if priors else Transitions(allowed=self.allowed)).prior_counts(states)
        if "transition" in values:
            matrix = checked("transition", values["transition"], axes, constraints.simplex)
            population, prior = Parameter("transition", axes, matrix), None
        else:
            prior = Dirichlet("transition", counts, np.array(self.concentration is None))
            matrix = prior.typical()["transition"][0]
            population = Parameter("transition", axes, matrix, Simplex.of(counts > 0))
        parameters = [population]
        if self.pooled_by is not None:
            odds = Simplex.of(matrix > 0)
            about = (odds, constraints.simplex, self.pooled_by, 1.0)
            parameters += pool("transition", population, axes, *about, table, values, odds)
        for p in parameters[::2]:
            if (wrong := (p.start > 0) & (counts == 0)).any():
                *group, i, j = np.argwhere(wrong)[0]
                raise ValueError(
                    f"{p.name} gives probability {p.start[*group, i, j]:g} to the move from "
                    f"{states[i]!r} to {states[j]!r}, which allowed= forbids."
                )
        return MarkovDynamics(tuple(parameters), prior, "", len(states))

    def describe(self, states: tuple) -> str:
        prior = describe(concentration=self.prior_counts(states))
        return f"rows ~ Dirichlet({prior}){self.describe_pooling()}"

    def describe_pooling(self) -> str:
        return "" if self.pooled_by is None else f"; pooled by {show_label(self.pooled_by)}"


def move_axes(states: tuple) -> Axes:
    return ("from_state", states), ("to_state", states)


def allowed_moves(allowed: Any, num_states: int) -> np.ndarray:
    """The checked mask of moves."""
    shape = (num_states, num_states)
    if allowed is None:
        return np.ones(shape, bool)
    if np.shape(allowed) != shape or not np.isin(allowed, (0, 1)).all():
        raise ValueError(f"allowed must be a boolean matrix of shape {shape}, got {allowed!r}.")
    for row in np.flatnonzero(~np.any(allowed, axis=1)):
        raise ValueError(
            f"Row {row} of allowed permits no move. For an absorbing state, allow staying."
        )
    return np.array(allowed, bool)
