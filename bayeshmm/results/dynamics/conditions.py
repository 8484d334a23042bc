"""The transition matrices of a fit at chosen covariate values and groups."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from bayeshmm.data import as_untimed
from bayeshmm.data.column import show, show_all
from bayeshmm.inference.compiling import compiled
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


@dataclass(frozen=True)
class Matrices:
    """Transition matrices, and the labels for whatever is computed from them.

    Attributes:
        values: (chain, draw, at, K, K).
        given: The columns of `at=`.
        several: Whether `at=` held arrays rather than single values.
    """

    fit: Fitted
    values: np.ndarray
    given: dict[Any, np.ndarray]
    several: bool

    @classmethod
    def of(cls, fit: Fitted, at: Any) -> "Matrices":
        given, several = _columns(fit, at)
        count = max(map(len, given.values()), default=1)
        shape = (*fit.packed.shape[:2], count, len(fit.states), len(fit.states))
        sizes = {"draws": len(fit.flat), "values of at=": count, "moves": len(fit.states) ** 2}
        require_room("The transition matrices", "Ask for fewer at a time.", MAX_ENTRIES, **sizes)
        # A table needs a column, and no covariate can have this name.
        columns: dict = given or {("at",): np.zeros(1)}
        inputs = fit.joint.transitions.read_at(as_untimed(columns))
        if inputs is None:
            values = fit.joint.transitions.matrix(fit.joint.unpack(fit.flat), None)
            values = values[:, None].repeat(count, 1)
        else:
            values = np.asarray(_matrices(fit.joint, fit.flat, inputs, seed_key_data(0)))
        return cls(fit, values.reshape(shape), given, several)

    @property
    def flat(self) -> np.ndarray:
        """(N, K, K)."""
        return self.values.reshape(-1, *self.values.shape[-2:])

    def labelled(self, values: Array, name: str) -> "xr.DataArray":
        """Results (N, K) or (N, K, K) of `flat`, on ([chain, draw,] [at,] states)."""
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
    valid = fit.model.transitions.columns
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
        for p in joint.transitions.pooled:
            if "groups" in inputs and inputs["groups"][p.name].room:
                params[p.name] = p.with_new(key_of(key_data, number), params, 1)
        return joint.transitions.matrix(params, inputs)

    return jax.vmap(at_draw)(packed, jnp.arange(len(packed)))
