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
from bayeshmm.model.parameters.parameter import Parameter, Slot, checked
from bayeshmm.model.parameters.priors import show
from bayeshmm.support.pytree import Array, Values, pytree


@pytree
class Initial(Component):
    """One distribution for all sequences. Its input marks their first steps."""

    def read(self, table: Table) -> np.ndarray:
        first = np.zeros(table.num_steps, bool)
        first[table.starts] = True
        return first

    def statistics(self, params: Values, inputs: Array, states: States) -> Array:
        return states.among(inputs)

    @property
    def is_stationary(self) -> bool:
        return any(isinstance(parameter, Stationary) for parameter in self.parameters)


@pytree
class Stationary(Parameter):
    """An initial distribution that follows from the transition matrix."""

    def varies(self) -> np.ndarray:
        return np.full(self.shape, self.shape[-1] > 1)

    def constrain(self, free: Array, params: Values) -> tuple[Array, Array]:
        return long_run.stationary(params["transition"]), 0.0

    def describe(self) -> str:
        return "initial = stationary"


def initial_slot(initial: Any, states: tuple, name: str = "initial") -> Slot:
    """The checked `initial` argument of a model, or a mixture's `weights`."""
    if isinstance(initial, str) and initial != "stationary":
        raise ValueError(
            "initial must be None, 'stationary', a NumPyro Dirichlet or probabilities, "
            f"got {initial!r}."
        )
    if isinstance(initial, dist.Distribution) and not isinstance(initial, dist.Dirichlet):
        raise ValueError(f"A prior for {name} must be a Dirichlet, got {type(initial).__name__}.")
    argument = None if isinstance(initial, str) else initial
    return Slot.of(name, (("state", states),), constraints.simplex, argument)


def bind_initial(
    initial: Any, states: tuple, transitions: Component, values: Values, priors: bool
) -> Initial:
    """The component for these states, fixed at `values` where they give it."""
    slot = initial_slot(initial, states)
    if isinstance(initial, str):
        matrix = next(p for p in transitions.parameters if p.name == "transition")
        long_run.require_one_closed_class(matrix.start > 0, states)
        return Initial((Stationary("initial", slot.axes, slot.full(1 / len(states))),), None, "")
    return Initial(*bind_probabilities(slot, values, priors), "")


def bind_probabilities(
    slot: Slot, values: Values, priors: bool
) -> tuple[tuple[Parameter], Dirichlet | None]:
    """A distribution over the states, with its prior unless it is fixed."""
    if slot.name in values:
        given = checked(slot.name, values[slot.name], slot.axes, slot.constraint)
        return (Parameter(slot.name, slot.axes, given),), None
    if slot.fixed is not None:
        return (slot.independent(None),), None
    prior = dirichlet_for(slot, slot.name, priors)
    return (slot.under_conjugate(*prior.typical()[slot.name]),), prior


def dirichlet_for(slot: Slot, name: str, priors: bool = True) -> Dirichlet:
    """The slot's Dirichlet prior; by default one count a cell."""
    if slot.prior is None or not priors:
        return Dirichlet(name, slot.full(1), np.array(True))
    return Dirichlet(name, slot.full(slot.prior.concentration), np.array(False))


def describe_initial(initial: Any, states: tuple) -> str:
    slot = initial_slot(initial, states)
    if isinstance(initial, str):
        return initial
    return str(dirichlet_for(slot, "")) if slot.fixed is None else f"fixed at {show(slot.fixed)}"
