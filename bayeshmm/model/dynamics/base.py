"""The seam for a kind of dynamics: what the user states, and that once it is bound to data."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from bayeshmm.data import Table
from bayeshmm.kernels.operators import Transition
from bayeshmm.kernels.state_space import StateSpace
from bayeshmm.model.component import Component
from bayeshmm.model.dynamics.initial import Initial, bind_initial, describe_initial, initial_slot
from bayeshmm.model.needs import Needs
from bayeshmm.support.pytree import Array, Values, pytree, static


@pytree
class Dynamics(Component):
    """P(path | parameters), as a Markov chain over the inner states of its `space`.

    A subclass defines `transition`. If it has inner states of its own, it defines `space` and
    `initial` too; if it needs data, `read`; and under a conjugate prior, `statistics`.
    """

    num_states: int = static()

    # Whether the inner states are the reported ones, and `transition` is an array.
    is_plain = False
    # Whether every row of that is also the initial distribution, as in a mixture.
    is_independent = False
    # Whether it runs in continuous time. It then defines `rates`.
    is_continuous = False

    @property
    def space(self) -> StateSpace:
        return StateSpace(self.num_states)

    @property
    def possible(self) -> np.ndarray:
        """Whether each move between reported states, (K, K), can ever occur. Not under `jit`."""
        return np.ones((self.num_states, self.num_states), bool)

    @property
    def exact(self) -> tuple[int, ...]:
        """The absorbing states whose time of entry the data record. They need `entering`."""
        return ()

    def read(self, table: Table) -> Any:
        return None

    def for_terms(self, table: Table) -> tuple[Table, np.ndarray]:
        return table, ~table.is_first

    def read_at(self, at: Table, training: Table | None, baseline: str | None = None) -> Any:
        return super().read_at(at, training) if self.effects else self.read(at)

    @abstractmethod
    def transition(self, params: Values, inputs: Any) -> Transition:
        """P(inner state at t | inner state at t - 1), for all steps alike or for each."""

    def entering(self, params: Values, inputs: Any) -> Array:
        """The density (T, K, K) of entering each exact state at the very time of a step."""
        raise NotImplementedError

    def rates(self, params: Values, inputs: Any) -> Array:
        """The rates of moves, (K, K, rows), at the rows of the effects or else at one."""
        raise NotImplementedError

    def initial(self, params: Values, inputs: Any, is_stationary: bool) -> Array:
        """P(inner state at a first step), (N,), or (T, N) if it differs between sequences."""
        return params["initial"]


class DynamicsSpec(ABC):
    """A model's `transitions` argument. Most methods also take the model's `initial` argument."""

    # Whether the order of the rows matters.
    has_memory = True

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The parameters of the transitions that `with_params` needs."""

    @abstractmethod
    def bind(self, states: tuple, table: Table | None, values: Values, priors: bool) -> Dynamics:
        """The transitions for these states. Arguments are as for `Specification.bind`."""

    @abstractmethod
    def describe(self, states: tuple) -> str:
        """The transitions and their prior, in a line."""

    def check(self, states: tuple, initial: Any) -> None:
        """Raise ValueError if the arguments do not suit these states."""
        initial_slot(initial, states)
        if isinstance(initial, str):
            self.check_stationary()

    def check_stationary(self) -> None:
        """Raise ValueError unless the sequences can start in the stationary distribution."""
        raise ValueError(
            f"{type(self).__name__} cannot start in its stationary distribution. Leave initial "
            "out to estimate it, or give its probabilities."
        )

    def bind_initial(
        self,
        states: tuple,
        initial: Any,
        dynamics: Dynamics,
        table: Table | None,
        values: Values,
        priors: bool,
    ) -> Initial:
        """The distribution of the reported state at a first step."""
        return bind_initial(initial, states, dynamics, table, values, priors)

    def free_names(self, states: tuple, initial: Any) -> list[str]:
        """All the parameters of the dynamics that `with_params` needs."""
        if isinstance(initial, str) or initial_slot(initial, states).fixed is not None:
            return [*self.names]
        return [*self.names, "initial"]

    def lines(self, states: tuple, initial: Any) -> list[str]:
        """What a printed model says of its dynamics."""
        return [
            f"initial: {describe_initial(initial, states)}",
            f"transitions: {self.describe(states)}",
        ]
