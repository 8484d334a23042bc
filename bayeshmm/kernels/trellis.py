"""What every recursion reads and returns."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels import lanes
from bayeshmm.kernels.loops import row


class Trellis(NamedTuple):
    """Any number of sequences, packed end to end, as weights on moves and on states.

    The weight of a path is the product of its moves and of `exp(log_weight)` along it. No move
    leads into a step marked `first`: there `log_weight` holds the initial probabilities too.
    """

    transition: Array  # (K, K), or (T, K, K) where entry t is the move into step t
    log_weight: Array  # (T, K)
    first: Array  # (T,) bool, true at step 0; (S, LANES) if the steps are woven
    counted: Array  # (T,) whether the move into each step is among the expected moves

    @classmethod
    def build(
        cls, initial: Array, transition: Array, log_emission: Array, first: Array, real: Any = True
    ) -> "Trellis":
        """Add `initial`, shaped (K,) or (T, K), to the first step of each sequence."""
        start = jnp.where(first.reshape(-1, 1), safe_log(initial), 0)
        # A piece cut from within a sequence begins with no move and no initial probabilities.
        first = first | (jnp.arange(first.size, dtype=jnp.int32) == 0).reshape(first.shape)
        log_weight = lanes.stored(log_emission + start, first)
        return cls(transition, log_weight, first, ~first.ravel() & real)

    def unwoven(self) -> "Trellis":
        """The same steps in order of time."""
        in_order = partial(lanes.unweave, first=self.first)
        transition = self.transition if self.transition.ndim == 2 else in_order(self.transition)
        by_step = self.log_weight, self.first.ravel(), self.counted
        return Trellis(transition, *map(in_order, by_step))


class Refilled(Trellis):
    """A trellis in which no move is expected to be rarer than `scaled.least_safe_move`.

    The pass in logarithms is then not compiled. A rarer move, or impossible data, may give NaN.
    """


class Filtered(NamedTuple):
    """What a forward pass gives."""

    log_increments: Array  # (T,) log p(y_t | earlier y of its sequence)
    filtered: Array  # (T, K)


class Smoothed(NamedTuple):
    """What a forward and a backward pass give together."""

    log_increments: Array
    filtered: Array
    smoothed: Array  # (T, K), also the gradient with respect to `log_weight`
    transition_gradient: Array  # times `transition`, the expected number of each move


def safe_log(probs: Array) -> Array:
    """The logarithm, with a gradient of 0 at an exact zero."""
    zero = probs == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, probs)))


def finite_or_zero(x: Array) -> Array:
    """A shift that is safe to subtract where every state is impossible."""
    return jnp.where(x == -jnp.inf, 0, x)


def largest(x: Array, axis: int = -1) -> Array:
    """The maximum over states."""
    return _over_states(x, axis, larger, jnp.max)


def larger(a: Array, b: Array) -> Array:
    """The maximum in one instruction, which `jnp.maximum` is not, since it looks for NaN."""
    return jnp.where(a > b, a, b)


def sum_states(x: Array, axis: int = -1) -> Array:
    """The sum over states."""
    return _over_states(x, axis, jnp.add, jnp.sum)


def _over_states(
    x: Array, axis: int, pair: Callable[..., Array], whole: Callable[..., Array]
) -> Array:
    # A reduction over a short axis is slow, so it is written out.
    if x.shape[axis] > lanes.FEW_STATES:
        return whole(x, axis)
    return reduce(pair, jnp.unstack(x, axis=axis))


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
    return reduce(jnp.add, map(jnp.multiply, vector, by_lane(matrix, vector)))


def at_step(transition: Array, t: Array) -> Array:
    """The matrix for the move into step t. Read like this, a wide one leaves a `scan` native."""
    return transition if transition.ndim == 2 else row(transition, t)
