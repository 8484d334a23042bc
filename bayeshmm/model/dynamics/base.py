"""The seam for a kind of dynamics: what the user states, and that once it is bound to data."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from bayeshmm.data import Table
from bayeshmm.kernels.hidden import Process
from bayeshmm.kernels.operators import Transition
from bayeshmm.kernels.state_space import StateSpace
from bayeshmm.model.batch import Batch
from bayeshmm.model.component import Component
from bayeshmm.model.dynamics.initial import Initial, bind_initial, describe_initial, initial_slot
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.slot import Slot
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
    def has_cutoff(self) -> bool:
        """Whether its likelihood is exact only if `Batch.ages` is large enough."""
        return False

    def space_with(self, ages: int) -> StateSpace:
        """The inner states on a batch with this many ages."""
        return self.space

    @property
    def possible(self) -> np.ndarray:
        """Whether each move between reported states, (K, K), can ever occur. Not under `jit`."""
        return np.ones((self.num_states, self.num_states), bool)

    @property
    def exact(self) -> tuple[int, ...]:
        """The absorbing states whose time of entry the data record."""
        return ()

    def read(self, table: Table) -> Any:
        return None

    def for_terms(self, table: Table) -> tuple[Table, np.ndarray]:
        return table, ~table.is_first

    def read_at(self, at: Table, training: Table | None, baseline: str | None = None) -> Any:
        return super().read_at(at, training, baseline) if self.effects else self.read(at)

    def effects_of_moves(self, table: Table) -> list:
        """The inputs of terms on the move into each step. A stationary start reads the first."""
        known = np.all([effect.design.known(table) for effect in self.effects], 0)
        return [effect.read(table, known | ~table.is_first) for effect in self.effects]

    @abstractmethod
    def transition(self, params: Values, inputs: Any) -> Transition:
        """P(inner state at t | inner state at t - 1), for all steps alike or for each."""

    def rates(self, params: Values, inputs: Any) -> Array:
        """The rates of moves, (K, K, rows), at the rows of the effects or else at one."""
        raise NotImplementedError

    def initial(self, params: Values, inputs: Any, is_stationary: bool) -> Array:
        """P(inner state at a first step), (N,), or (T, N) if it differs between sequences."""
        return params["initial"]

    def process(self, params: Values, batch: Batch, is_stationary: bool) -> Process:
        """P(path | params)."""
        initial = self.initial(params, batch.dynamics, is_stationary)
        transition = self.transition(params, batch.dynamics)
        return Process(initial, transition, self.space, **self.steps_of(batch))

    def steps_of(self, batch: Batch) -> dict[str, Any]:
        """The fields of a `Process` that no parameter changes."""
        steps = {"first": batch.first, "real": batch.real, "times": batch.weight}
        return steps | {"refilled": batch.refilled, "is_independent": self.is_independent}

    # For the search.

    def scattered(self, rng: np.random.Generator) -> Values:
        """Random start values, for any parameters that a guess of the states leaves open."""
        return {}

    def matched(self, params: Values, counts: np.ndarray) -> Values:
        """Rough estimates from the counts of moves (K, K), which shorten a gradient climb."""
        return {}

    def simpler(self) -> "Dynamics | None":
        """A plain chain that this kind contains, whose optima are then starts too."""
        return None

    def start_from(self, simpler: Values) -> Values:
        """The values that come nearest to those of the `simpler` chain."""
        raise NotImplementedError


class DynamicsSpec(ABC):
    """A model's `transitions` argument. Most methods also take the model's `initial` argument."""

    # Whether the order of the rows matters.
    has_memory = True

    @property
    def needs(self) -> Needs:
        return Needs()

    @property
    def conditions(self) -> tuple:
        """What `at=` may name for the transitions."""
        return self.needs.columns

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
        self.initial_slot(states, initial)
        if isinstance(initial, str):
            self.check_stationary()

    def check_stationary(self) -> None:
        """Raise ValueError unless the sequences can start in the stationary distribution."""
        raise ValueError(
            f"{type(self).__name__} cannot start in its stationary distribution. Leave initial "
            "out to estimate it, or give its probabilities."
        )

    def initial_slot(self, states: tuple, initial: Any) -> Slot:
        """The checked `initial` argument."""
        return initial_slot(initial, states)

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
        if isinstance(initial, str) or self.initial_slot(states, initial).fixed is not None:
            return [*self.names]
        return [*self.names, "initial"]

    def lines(self, states: tuple, initial: Any) -> list[str]:
        """What a printed model says of its dynamics."""
        return [
            f"initial: {describe_initial(initial, self.initial_slot(states, initial))}",
            f"transitions: {self.describe(states)}",
        ]
