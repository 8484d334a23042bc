"""States that are independent over time: a chain whose rows all equal its `weights`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeshmm.data import Table
from bayeshmm.kernels.statistics import States
from bayeshmm.model.dynamics.base import Dynamics, DynamicsSpec
from bayeshmm.model.dynamics.initial import (
    Initial,
    bind_probabilities,
    describe_initial,
    initial_slot,
)
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.terms.stated import Stated
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class IndependentDynamics(Dynamics):
    """One distribution for the state of every step. Its input marks the real steps."""

    is_plain = is_independent = True

    @property
    def possible(self) -> np.ndarray:
        return self.transition({"weights": np.asarray(self.parameters[0].start)}, None) > 0

    def read(self, table: Table) -> np.ndarray:
        return np.ones(table.num_steps, bool)

    def read_at(self, at: Table, training: Table | None, baseline: str | None = None) -> None:
        return None

    def transition(self, params: Values, inputs: Any) -> Array:
        weights = params["weights"]
        return weights[..., None, :].repeat(weights.shape[-1], -2)

    def initial(self, params: Values, inputs: Any, is_stationary: bool) -> Array:
        return params["weights"]

    def statistics(self, params: Values, inputs: Array, states: States) -> Array:
        return states.among(inputs)


@dataclass(frozen=True, eq=False)
class Independent(DynamicsSpec):
    """What stands for `Transitions` in a mixture, which has no `initial` of its own."""

    weights: Any

    has_memory = False
    names = ("weights",)

    def check(self, states: tuple, initial: Any) -> None:
        if isinstance(self.weights, str | Stated):
            raise ValueError(
                f"weights must be None, a NumPyro Dirichlet or probabilities, got {self.weights!r}."
            )
        self._slot(states)

    def bind(self, states: tuple, table: Table | None, values: Values, priors: bool) -> Dynamics:
        weights, prior = bind_probabilities(self._slot(states), values, priors)
        return IndependentDynamics((weights,), prior, "", len(states))

    def bind_initial(self, *arguments: Any) -> Initial:
        return Initial((), None, "")

    def free_names(self, states: tuple, initial: Any) -> list[str]:
        return [*self.names] if self._slot(states).fixed is None else []

    def describe(self, states: tuple) -> str:
        return describe_initial(self.weights, self._slot(states))

    def lines(self, states: tuple, initial: Any) -> list[str]:
        return [f"weights: {self.describe(states)}"]

    def _slot(self, states: tuple) -> Slot:
        return initial_slot(self.weights, states, "weights")
