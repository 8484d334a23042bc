"""States that are independent over time: a chain whose rows all equal its `weights`."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table
from bayeshmm.kernels.statistics import States
from bayeshmm.model.dynamics.initial import bind_probabilities, describe_initial, initial_slot
from bayeshmm.model.dynamics.markov import MarkovDynamics
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class IndependentDynamics(MarkovDynamics):
    """One distribution for the state of every step. Its input marks the real steps."""

    is_independent = True

    @property
    def possible(self) -> np.ndarray:
        return self.matrix({"weights": np.asarray(self.parameters[0].start)}, None) > 0

    def read(self, table: Table) -> np.ndarray:
        return np.ones(table.num_steps, bool)

    def matrix(self, params: Values, inputs: Any) -> Array:
        weights = params["weights"]
        return weights[..., None, :].repeat(weights.shape[-1], -2)

    def statistics(self, params: Values, inputs: Array, states: States) -> Array:
        return states.count(jnp.where(inputs, 0, -1), 1)[:, 0]


@dataclass(frozen=True, eq=False)
class Independent:
    """What stands for `Transitions` in a mixture."""

    weights: Any

    pooled_by = None
    columns = covariates = ()

    def check(self, states: tuple) -> None:
        if isinstance(self.weights, str):
            raise ValueError(
                f"weights must be None, a NumPyro Dirichlet or probabilities, got {self.weights!r}."
            )
        initial_slot(self.weights, states, "weights")

    def names(self, states: tuple) -> list[str]:
        """The parameters that `with_params` needs."""
        return ["weights"] * (initial_slot(self.weights, states, "weights").fixed is None)

    def bind(self, states: tuple, values: Values, priors: bool) -> IndependentDynamics:
        slot = initial_slot(self.weights, states, "weights")
        return IndependentDynamics(*bind_probabilities(slot, values, priors), "")

    def describe(self, states: tuple) -> str:
        return describe_initial(self.weights, states)
