"""Logarithms, sums and maxima over states that are safe at zero, and quick."""

from collections.abc import Callable
from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels.xla.loops import row

FEW_STATES = 12  # more states than this fill the registers by themselves


def safe_log(probs: Array) -> Array:
    """The logarithm, with a gradient of 0 at an exact zero."""
    zero = probs == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, probs)))


def finite_or_zero(x: Array) -> Array:
    """A shift that is safe to subtract where every state is impossible."""
    return jnp.where(x == -jnp.inf, 0, x)


def scaled_by(counts: Array, x: Array) -> Array:
    """`counts` times `x`, and 0 where a count is 0 or false, whatever `x` is there."""
    return jnp.where(counts, x if counts.dtype == bool else counts * x, 0)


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
    if x.shape[axis] > FEW_STATES:
        return whole(x, axis)
    return reduce(pair, jnp.unstack(x, axis=axis))


def normalise(log_weights: Array, axis: int = -1) -> tuple[Array, Array]:
    """Probabilities along `axis` and the log of their normaliser; 0 and -inf if all are -inf."""
    # Written out, the sums over many short rows fuse. In a loop's step they would only add kernels.
    top, add = (largest, sum_states) if log_weights.ndim > 2 and axis == -1 else (jnp.max, jnp.sum)
    shift = lax.stop_gradient(finite_or_zero(top(log_weights, axis)))
    weights = jnp.exp(log_weights - jnp.expand_dims(shift, axis))
    total = add(weights, axis)
    return weights / jnp.expand_dims(jnp.where(total == 0, 1, total), axis), safe_log(total) + shift


def log_sum(log_weights: Array, axis: int = -1) -> Array:
    """The log of the sum of the weights along `axis`."""
    return normalise(log_weights, axis)[1]


def entry(x: Array, state: Array) -> Array:
    """`x[state]`, for one state or for an array of them, by selections that vectorise."""
    if state.ndim == 0:
        return row(x, state)
    # Each bit of the state halves the candidates.
    left, bit = list(x), 1
    while len(left) > 1:
        is_odd, pairs = state & bit > 0, zip(left[::2], left[1::2], strict=False)
        left = [jnp.where(is_odd, odd, even) for even, odd in pairs] + left[len(left) // 2 * 2 :]
        bit *= 2
    return left[0]
