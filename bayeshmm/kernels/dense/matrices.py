"""The transition matrix of one step, in one lane or in all."""

from functools import reduce

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.dense import lanes
from bayeshmm.kernels.xla.loops import row


def per_step(transition: Array) -> Array | None:
    """The matrices if there is one a step, for a recursion to read with its other rows."""
    return None if transition.ndim == 2 else transition


def either(own: Array | None, common: Array) -> Array:
    """A step's own matrix from `per_step`, or else that of all steps."""
    return common if own is None else own


def by_lane(matrix: Array, like: Array) -> Array:
    """A step's matrix, with an axis for lanes if the vector `like` has one."""
    return matrix[..., None] if matrix.ndim == like.ndim else matrix


def moved(vector: Array, matrix: Array) -> Array:
    """`vector @ matrix`, in each lane."""
    if vector.ndim == 1:
        return vector @ matrix
    return reduce(jnp.add, map(jnp.multiply, vector, by_lane(matrix, vector), strict=True))


def at_step(transition: Array, t: Array) -> Array:
    """The matrix for the move into step t. Read like this, a wide one leaves a `scan` native."""
    return transition if transition.ndim == 2 else row(transition, t)


def onward(transition: Array, first: Array) -> Array:
    """The transposed matrix of the move out of each step."""
    if transition.ndim == 2:
        return transition.T
    return lanes.shifted(transition, first, -1).swapaxes(1, 2)
