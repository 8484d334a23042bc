"""The transition matrices of a fit at chosen covariate values and groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayeshmm.data import as_untimed
from bayeshmm.data.column import show, show_all
from bayeshmm.inference.compiling import compiled
from bayeshmm.kernels.operators import as_matrix
from bayeshmm.model.dynamics import long_run, passage
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.parameter import STATE_DIMS
from bayeshmm.results.base import Fitted
from bayeshmm.results.labels import labelled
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
        values: (chain, draw, at, N, N), over the inner states.
        given: The columns of `at=`.
        several: Whether `at=` held arrays rather than single values.
    """

    fit: Fitted
    values: np.ndarray
    given: dict[Any, np.ndarray]
    several: bool

    @classmethod
    def of(cls, fit: Fitted, at: Any) -> "Matrices":
        fit.model.transitions.needs.require_no_times("a transition matrix")
        (given, several), dynamics = _columns(fit, at), fit.joint.dynamics
        size = dynamics.space.size
        count = max(map(len, given.values()), default=1)
        shape = (*fit.packed.shape[:2], count, size, size)
        sizes = {"draws": len(fit.flat), "values of at=": count, "moves": size**2}
        require_room("The transition matrices", "Ask for fewer at a time.", MAX_ENTRIES, **sizes)
        # A table needs a column, and no covariate can have this name.
        columns: dict = given or {("at",): np.zeros(1)}
        inputs = dynamics.read_at(as_untimed(columns))
        if inputs is None and dynamics.is_plain:
            values = dynamics.transition(fit.joint.unpack(fit.flat), None)
        else:
            values = np.asarray(_matrices(fit.joint, fit.flat, inputs, seed_key_data(0)))
        values = values if values.ndim == 4 else values[:, None].repeat(count, 1)
        return cls(fit, values.reshape(shape), given, several)

    @property
    def flat(self) -> np.ndarray:
        """(M, N, N)."""
        return self.values.reshape(-1, *self.values.shape[-2:])

    @cached_property
    def stationary(self) -> np.ndarray:
        """The long-run share of each inner state, (M, N). ValueError if it depends on the start."""
        possible, space = self.flat > 0, self.fit.joint.dynamics.space
        names = tuple(self.fit.states[k] for k in space.members.argmax(0))
        for moves in np.unique(possible[~possible.all((1, 2))], axis=0):
            long_run.require_one_closed_class(moves, names)
        return np.asarray(_stationary(self.flat))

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
        axes = (("at", tuple(range(values.shape[2]))), *((dim, self.fit.states) for dim in dims))
        result = labelled(values if len(self.fit.flat) > 1 else values[0, 0], axes, name)
        taken = {"chain", "draw", "at", name, *STATE_DIMS}
        coords = {f"at_{c}" if c in taken else c: ("at", x) for c, x in self.given.items()}
        result = result.assign_coords(coords)
        return result if self.several else result.isel(at=0).drop_vars("at")


def _columns(fit: Fitted, at: Any) -> tuple[dict[Any, np.ndarray], bool]:
    """`at=` as columns of one length, and whether any was given as an array."""
    if at is None:
        return {}, False
    if isinstance(at, pd.Series):
        at = at.to_dict()
    elif hasattr(at, "columns"):
        at = {column: at[column].to_numpy() for column in at.columns}
    if not isinstance(at, Mapping):
        raise ValueError(
            f"at must be a dict or a data frame of covariate values, got a {type(at).__name__}."
        )
    valid = fit.model.transitions.needs.columns
    for column in (column for column in at if column not in valid):
        raise ValueError(
            f"at names {show(column)}, but the transitions depend on "
            f"{show_all(valid) or 'no column'}."
        )
    lengths = {len(value) for value in at.values() if np.ndim(value)}
    if len(lengths) > 1 or 0 in lengths or any(np.ndim(value) > 1 for value in at.values()):
        shapes = {column: np.shape(value) for column, value in at.items()}
        raise ValueError(f"at needs single values or arrays of one length, got shapes {shapes}.")
    count = max(lengths, default=1)
    columns = {c: x if np.ndim(x) else [np.asarray(x).item()] * count for c, x in at.items()}
    return {c: pd.Series(x).to_numpy() for c, x in columns.items()}, bool(lengths)


@compiled
def _matrices(joint: Joint, packed: Array, inputs: Any, key_data: Array) -> Array:
    def at_draw(packed: Array, number: Array) -> Array:
        params = joint.unpack(packed)
        for p in joint.dynamics.pooled:
            if "groups" in inputs and inputs["groups"][p.name].room:
                params[p.name] = p.with_new(key_of(key_data, number), params, 1)
        return as_matrix(joint.dynamics.transition(params, inputs), joint.dynamics.space.size)

    return jax.vmap(at_draw)(packed, jnp.arange(len(packed)))
