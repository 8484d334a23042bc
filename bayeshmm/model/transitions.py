"""Transition matrices with Dirichlet rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.model.conjugate import Dirichlet
from bayeshmm.model.parameter import Parameter, checked
from bayeshmm.model.part import Part
from bayeshmm.model.priors import describe, show
from bayeshmm.model.pytree import Array, Values, pytree
from bayeshmm.model.spaces import Simplex
from bayeshmm.model.states import States


@pytree
class TransitionPart(Part):
    """One transition matrix for all steps."""

    def read(self, table: Table) -> Any:
        return None

    def matrix(self, params: Values, inputs: Any) -> Array:
        """(K, K), or (T, K, K) where entry t is the move into step t."""
        return params["transition"]

    def statistics(self, params: Values, inputs: Any, states: States) -> Array:
        return states.moves()


@dataclass(frozen=True, eq=False)
class Transitions:
    """A Dirichlet prior on each row of the transition matrix.

    Args:
        concentration: A number or a K x K matrix. The default is one pseudo-count for staying and
            one for leaving, split over the allowed moves.
        stickiness: Pseudo-counts added to the diagonal.
        allowed: A boolean K x K mask. Moves outside it have probability exactly 0.
    """

    concentration: Any = None
    stickiness: float = 0.0
    allowed: Any = None

    def __post_init__(self) -> None:
        for name in ("concentration", "allowed"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, np.array(getattr(self, name)))

    @property
    def columns(self) -> tuple:
        """The columns of the data that the transitions read."""
        return ()

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters that `with_params` needs."""
        return ("transition",)

    def check(self, states: tuple) -> None:
        """Raise ValueError if the arguments do not suit these states."""
        self.prior_counts(len(states))

    def prior_counts(self, num_states: int) -> np.ndarray:
        """The Dirichlet concentration of each move, and 0 for a forbidden one."""
        allowed = allowed_moves(self.allowed, num_states)
        stay = np.eye(num_states, dtype=bool)
        if self.concentration is None:
            counts = np.where(stay, 1, 1 / np.maximum((allowed & ~stay).sum(1, keepdims=True), 1))
        else:
            counts = checked("concentration", self.concentration, stay.shape, constraints.real)
            if np.ndim(self.concentration) == 1 or (counts[allowed] <= 0).any():
                raise ValueError(
                    "concentration must be a positive number or a K x K matrix of them, got "
                    f"{show(self.concentration)}. Use allowed= to forbid a move."
                )
        stickiness = checked("stickiness", self.stickiness, (), constraints.nonnegative)
        return (counts + stickiness * stay) * allowed

    def bind(
        self, states: tuple, table: Table | None, values: Values, priors: bool
    ) -> TransitionPart:
        """The part for these states, fixed at `values` where they give it."""
        axes = (("from_state", states), ("to_state", states))
        counts = (self if priors else Transitions(allowed=self.allowed)).prior_counts(len(states))
        if "transition" in values:
            matrix = checked("transition", values["transition"], counts.shape, constraints.simplex)
            for i, j in np.argwhere((matrix > 0) & (counts == 0))[:1]:
                raise ValueError(
                    f"transition gives probability {matrix[i, j]:g} to the move from "
                    f"{states[i]!r} to {states[j]!r}, which allowed= forbids."
                )
            return TransitionPart((Parameter("transition", axes, matrix),), None, "")
        prior = Dirichlet("transition", counts, np.array(self.concentration is None))
        start = prior.typical()["transition"][0]
        return TransitionPart(
            (Parameter("transition", axes, start, Simplex.of(counts > 0)),), prior, ""
        )

    def describe(self, num_states: int) -> str:
        return f"rows ~ Dirichlet({describe(concentration=self.prior_counts(num_states))})"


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
