"""The transition matrices of a fit at chosen covariate values and groups."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.inference.compiling import compiled
from bayeshmm.kernels.exponential import transition_over
from bayeshmm.kernels.operators import as_matrix
from bayeshmm.model.dynamics import long_run, passage
from bayeshmm.model.joint import Joint
from bayeshmm.results.at import At
from bayeshmm.results.base import Fitted
from bayeshmm.support.limits import require_room
from bayeshmm.support.pytree import Array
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
        at = At.of(at, fit.model.transitions.needs.columns, "the transitions depend")
        dynamics, count = fit.joint.dynamics, at.count
        size = dynamics.space.size
        shape = (*fit.packed.shape[:2], count, size, size)
        sizes = {"draws": len(fit.flat), "values of at=": count, "moves": size**2}
        require_room("The transition matrices", "Ask for fewer at a time.", MAX_ENTRIES, **sizes)
        inputs = dynamics.read_at(at.table, fit.table)
        if inputs is None and dynamics.is_plain and not dynamics.is_continuous:
            values = dynamics.transition(fit.joint.unpack(fit.flat), None)
        else:
            values = np.asarray(matrices_at_draws(fit.joint, fit.flat, inputs, seed_key_data(0)))
        values = values if values.ndim == 4 else values[:, None].repeat(count, 1)
        return cls(fit, values.reshape(shape), at)

    @property
    def flat(self) -> np.ndarray:
        """(M, N, N)."""
        return self.values.reshape(-1, *self.values.shape[-2:])

    @property
    def are_rates(self) -> bool:
        return self.fit.joint.dynamics.is_continuous

    @cached_property
    def stationary(self) -> np.ndarray:
        """The long-run share of each inner state, (M, N). ValueError if it depends on the start."""
        possible, space = self.flat > 0, self.fit.joint.dynamics.space
        names = tuple(self.fit.states[k] for k in space.members.argmax(0))
        for moves in np.unique(possible[~possible.all((1, 2))], axis=0):
            long_run.require_one_closed_class(moves, names)
        return np.asarray(_stationary(self.flat))

    @property
    def periodic(self) -> np.ndarray:
        """The same where the matrices follow one another in a cycle: after the move by each."""
        steps = np.moveaxis(over_time(self.values, 1) if self.are_rates else self.values, 2, 0)
        around = reduce(np.matmul, steps)[:, :, None]
        shares, each = replace(self, values=around).stationary.reshape(*around.shape[:3], -1), []
        for matrix in steps:
            each.append(shares := shares @ matrix)
        return np.concatenate(each, 2).reshape(-1, shares.shape[-1])

    def reported(self, matrices: np.ndarray) -> np.ndarray:
        """Matrices over the inner states as those (M, K, K) between the reported ones."""
        space = self.fit.joint.dynamics.space
        if space.reported is None:
            return matrices
        return passage.lumped(matrices, self.stationary, space.members)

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


@compiled
def matrices_at_draws(joint: Joint, packed: Array, inputs: Any, key_data: Array) -> Array:
    """`Matrices.values`, with one axis of draws."""

    def at_draw(packed: Array, number: Array) -> Array:
        each = (inputs, *[None] * (len(joint.components) - 1))
        params = joint.with_new_groups(key_of(key_data, number), joint.unpack(packed), each)
        if joint.dynamics.is_continuous:
            return jnp.moveaxis(joint.dynamics.rates(params, inputs), -1, 0)
        return as_matrix(joint.dynamics.transition(params, inputs), joint.dynamics.space.size)

    return jax.vmap(at_draw)(packed, jnp.arange(len(packed)))
