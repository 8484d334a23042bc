"""Transition matrices with Dirichlet rows."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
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
from bayeshmm.model.parameters.constrained import open_cells
from bayeshmm.model.parameters.labelled import OPEN, Axes, aligned, own_copy
from bayeshmm.model.parameters.parameter import TYPED, Parameter, checked
from bayeshmm.model.parameters.priors import show
from bayeshmm.model.parameters.slot import partly_given
from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.model.terms.binding import bind_group_values
from bayeshmm.model.terms.groups import by_step
from bayeshmm.model.terms.stated import Pooled, column_name
from bayeshmm.model.terms.target import Target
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
        inputs = [effect.read(*self.for_terms(table)) for effect in self.effects]
        return {"effects": inputs} if inputs else None

    def transition(self, params: Values, inputs: Any) -> Array:
        own = self.predictors(inputs).get("transition")
        return params["transition"] if own is None else own.value(params)

    def initial(self, params: Values, inputs: Any, is_stationary: bool) -> Array:
        if is_stationary and self.pooled:
            ((groups, membership),) = self.with_inputs(inputs)
            return by_step(long_run.stationary(params[groups.name]), membership)
        return params["initial"]

    def statistics(self, params: Values, inputs: Any, states: States) -> Array:
        return states.moves()

    def matched(self, params: Values, counts: np.ndarray) -> Values:
        counts = self.possible * (counts + params["transition"])
        return {"transition": counts / counts.sum(1, keepdims=True)}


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
        fixed: A K x K matrix of probabilities, with None for those that are estimated.
    """

    concentration: Any = None
    stickiness: float = 0.0
    allowed: Any = None
    pooled_by: Hashable = None
    fixed: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.pooled_by is not None:
            column_name("pooled_by", self.pooled_by)
        for name in ("concentration", "allowed", "fixed"):
            object.__setattr__(self, name, own_copy(getattr(self, name)))

    @property
    def needs(self) -> Needs:
        return Needs(groups=() if self.pooled_by is None else (self.pooled_by,))

    @property
    def names(self) -> tuple[str, ...]:
        return ("transition",) if self.pooled_by is None else ("transition", "transition_spread")

    def check(self, states: tuple, initial: Any) -> None:
        self._prior(states, True)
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
        matrix, prior = self.bind_matrix("transition", states, values, priors)
        parameters = [matrix]
        if self.pooled_by is not None:
            odds = Simplex.around((prior.concentration > 0) & (matrix.start > 0), prior.fixed)
            about = odds, 1.0, 1.0, table, None, values, True, odds, constraints.simplex
            target = Target("transition", matrix, matrix.axes, *about)
            parameters += bind_group_values(target, Pooled(self.pooled_by))
            _require_allowed(parameters[-1], prior, states)
        is_free = matrix.transform is not None
        return MarkovDynamics(tuple(parameters), prior if is_free else None, "", len(states))

    def bind_matrix(
        self, name: str, states: tuple, values: Values, priors: bool
    ) -> tuple[Parameter, Dirichlet]:
        """A matrix of moves under this name, fixed if `values` gives it, and its prior."""
        axes, prior = move_axes(states), replace(self._prior(states, priors), name=name)
        if name in values:
            matrix = Parameter(name, axes, checked(name, values[name], axes, constraints.simplex))
            _require_allowed(matrix, prior, states)
            return matrix, prior
        odds = Simplex.around(prior.concentration > 0, prior.fixed)
        start = prior.typical()[name][0]
        return Parameter(name, axes, start, odds if prior.concentration.any() else None), prior

    def describe(self, states: tuple) -> str:
        return f"rows ~ {self._prior(states, True)}{self.describe_pooling()}"

    def _prior(self, states: tuple, priors: bool) -> Dirichlet:
        counts = (self if priors else Transitions(allowed=self.allowed)).prior_counts(states)
        is_default = np.array(self.concentration is None)
        if self.fixed is None:
            return Dirichlet("transition", counts, is_default)
        partly = partly_given("fixed", self.fixed, move_axes(states), OPEN)
        if ((counts == 0) & (partly > 0) & (partly != OPEN)).any():
            raise ValueError("fixed= gives weight to a move that allowed= forbids.")
        is_open, fixed = open_cells("transition", np.where(counts > 0, partly, 0))
        return Dirichlet("transition", counts * is_open, is_default, fixed)

    def describe_pooling(self) -> str:
        return "" if self.pooled_by is None else f"; pooled by {show_label(self.pooled_by)}"


def _require_allowed(given: Parameter, prior: Dirichlet, states: tuple) -> None:
    usual = prior.typical()[prior.name][0]
    is_wrong = (prior.concentration == 0) & (abs(given.start - usual) > TYPED * (usual > 0))
    for *group, i, j in np.argwhere(is_wrong)[:1]:
        why = f"fixed= sets to {usual[i, j]:g}" if usual[i, j] else "allowed= forbids"
        why = "is no change of state" if prior.name != "transition" and i == j else why
        raise ValueError(
            f"{given.name} gives probability {given.start[*group, i, j]:g} to the move from "
            f"{states[i]!r} to {states[j]!r}, which {why}."
        )


def direct_moves(allowed: Any, states: tuple) -> np.ndarray:
    """The checked mask of changes of state. The diagonal of `allowed` is ignored."""
    stay, given = np.eye(len(states), dtype=bool), aligned("allowed", allowed, move_axes(states))
    if np.shape(given) == stay.shape:
        given = np.where(stay, True, given)
    return allowed_moves(given, len(states)) & ~stay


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
