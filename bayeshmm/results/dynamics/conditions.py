"""The transition matrices of a fit at chosen covariate values and groups."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayeshmm.data.column import show, show_all
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.kernels.exponential import transition_over
from bayeshmm.kernels.operators import as_matrix
from bayeshmm.kernels.state_space import StateSpace
from bayeshmm.model.dynamics import long_run, passage
from bayeshmm.model.dynamics.class_labels import CLASS
from bayeshmm.model.dynamics.classes import ClassDynamics
from bayeshmm.model.joint import Joint
from bayeshmm.results.at import At
from bayeshmm.results.base import Fitted
from bayeshmm.support.limits import require_room
from bayeshmm.support.pytree import Array, Values
from bayeshmm.support.seeds import key_of, seed_key_data

if TYPE_CHECKING:
    import xarray as xr

MAX_ENTRIES = 200_000_000

_stationary = compiled(long_run.stationary)


@dataclass(frozen=True)
class Matrices:
    """Transition matrices, and the labels for whatever is computed from them.

    Attributes:
        values: (chain, draw, at, N, N), over the inner states. In continuous time they are the
            rates of moves, which serve as well wherever only moves between states count.
    """

    fit: Fitted
    values: np.ndarray
    at: At

    @classmethod
    def of(cls, fit: Fitted, at: Any) -> "Matrices":
        at = At.of(at, fit.model.transitions.conditions, "the transitions depend")
        if isinstance(dynamics := fit.joint.dynamics, ClassDynamics):
            at, chosen = _classes_at(at, dynamics.classes)
            return cls(fit, fit.joint.unpack(fit.packed)["transition"][:, :, chosen], at)
        size = dynamics.space.size
        sizes = {"draws": len(fit.flat), "values of at=": at.count, "moves": size**2}
        require_room("The transition matrices", "Ask for fewer at a time.", MAX_ENTRIES, **sizes)
        inputs = dynamics.read_at(at.table, fit.table)
        if inputs is None and dynamics.is_plain and not dynamics.is_continuous:
            values = dynamics.transition(fit.joint.unpack(fit.flat), None)
        else:
            values = np.asarray(matrices_at_draws(fit.joint, fit.flat, inputs))
        values = values.reshape(*fit.packed.shape[:2], -1, size, size)
        return cls(fit, values.repeat(at.count // values.shape[2], 2), at)

    @property
    def flat(self) -> np.ndarray:
        """(M, N, N)."""
        return self.values.reshape(-1, *self.values.shape[-2:])

    @property
    def are_rates(self) -> bool:
        return self.fit.joint.dynamics.is_continuous

    @property
    def space(self) -> StateSpace:
        """That of the matrices, which for classes are each over the reported states."""
        joint = self.fit.joint
        return StateSpace(joint.num_states) if joint.has_classes else joint.dynamics.space

    @property
    def has_memory(self) -> bool:
        """Whether what follows a state depends on more than that state."""
        return self.space.reported is not None

    @cached_property
    def stationary(self) -> np.ndarray:
        """The long-run share of each inner state, (M, N). ValueError if it depends on the start."""
        possible, space = self.flat > 0, self.space
        names = tuple(self.fit.states[k] for k in space.members.argmax(0))
        for moves in np.unique(possible[~possible.all((1, 2))], axis=0):
            long_run.require_one_closed_class(moves, names)
        return np.asarray(_stationary(self.flat))

    def shares(self, periodic: bool) -> np.ndarray:
        """The long-run shares (M, K); if the matrices are a cycle, after the move by each."""
        if not periodic:
            return self.space.summed(self.stationary)
        steps = np.moveaxis(over_time(self.values, 1) if self.are_rates else self.values, 2, 0)
        around = reduce(np.matmul, steps)[:, :, None]
        shares, each = replace(self, values=around).stationary.reshape(*around.shape[:3], -1), []
        for matrix in steps:
            each.append(shares := shares @ matrix)
        return self.space.summed(np.concatenate(each, 2).reshape(-1, shares.shape[-1]))

    def after(self, steps: int) -> np.ndarray:
        """The matrices (M, K, K) of this many steps, between the reported states."""
        matrices = self.flat if steps == 1 else passage.power(self.flat, steps)
        if self.space.reported is None:
            return matrices
        return passage.lumped(matrices, self.stationary, self.space.members)

    @property
    def leaving(self) -> np.ndarray:
        """The probability or rate of leaving each state, (M, K)."""
        # The moves are added up, since 1 less the diagonal loses digits in a sticky state.
        return (self.after(1) * (1 - np.eye(len(self.fit.states)))).sum(-1)

    def passage_times(self) -> np.ndarray:
        """The mean times (M, K, K) until the chain is next in each state."""
        if self.space.reported is not None:
            return passage.first_passage_between(self.flat, self.stationary, self.space.members)
        times = passage.first_passage(self.flat)
        if not self.are_rates:
            return times
        # A return is counted from the start of a stay.
        stay = np.eye(len(self.fit.states), dtype=bool)
        with np.errstate(divide="ignore"):
            return times / np.where(stay, self.leaving[..., None], 1)

    def stay_lengths(self, longest: int) -> np.ndarray:
        """The probabilities (M, K, longest) that a stay ends within its first, second... step."""
        if self.has_memory:
            raise ValueError("These dynamics do not state the distribution of their stays.")
        leaving = (-np.expm1(-self.leaving) if self.are_rates else self.leaving)[..., None]
        return leaving * (1 - leaving) ** np.arange(longest)

    def labelled(self, values: Array, name: str) -> "xr.DataArray":
        """Results (M, K) or (M, K, K) of `flat`, on ([chain, draw,] [at,] states)."""
        dims = ("state",) if values.ndim == 2 else ("from_state", "to_state")
        values = np.reshape(values, self.values.shape[:3] + values.shape[1:])
        return self.at.labelled(values, tuple((dim, self.fit.states) for dim in dims), name)


def over_time(rates: np.ndarray, time: float) -> np.ndarray:
    """The transition matrices (..., K, K) over this time."""
    size = rates.shape[-1]
    probs = _transition_over(np.moveaxis(time * rates.reshape(-1, size, size), 0, -1))
    return np.moveaxis(np.asarray(probs), -1, 0).reshape(rates.shape)


@compiled
def _transition_over(moves: Array) -> Array:
    return transition_over(moves)


def params_at_draw(joint: Joint, inputs: Any, packed: Array, number: Array) -> Values:
    """One draw, with fresh effects for any new group in the inputs of the dynamics."""
    each = (inputs, *[None] * (len(joint.components) - 1))
    key = key_of(jnp.asarray(seed_key_data(0)), number)
    return joint.with_new_groups(key, joint.unpack(packed), each)


@compiled
def matrices_at_draws(joint: Joint, packed: Array, inputs: Any) -> Array:
    """`Matrices.values`, with one axis of draws."""

    def at_draw(packed: Array, number: Array) -> Array:
        params = params_at_draw(joint, inputs, packed, number)
        if joint.dynamics.is_continuous:
            return jnp.moveaxis(joint.dynamics.rates(params, inputs), -1, 0)
        return as_matrix(joint.dynamics.transition(params, inputs), joint.dynamics.space.size)

    return jax.vmap(at_draw)(packed, jnp.arange(len(packed)))


def _classes_at(at: At, classes: tuple) -> tuple[At, list[int]]:
    """The classes that `at` names, or else all on a dimension of their own, and their positions."""
    if not at.columns:
        at = At({CLASS: pd.Index(classes, tupleize_cols=False).to_numpy()}, True, CLASS)
    for name in (name for name in at.columns[CLASS] if name not in classes):
        raise ValueError(f"at names the class {show(name)}, but those are {show_all(classes)}.")
    return at, [classes.index(name) for name in at.columns[CLASS]]
