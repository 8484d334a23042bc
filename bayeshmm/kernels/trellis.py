"""What every recursion reads and returns."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.loops import row
from bayeshmm.kernels.loops import scan as scan


class Trellis(NamedTuple):
    """Any number of sequences, packed end to end, as weights on moves and on states.

    The weight of a path is the product of its moves and of `exp(log_weight)` along it. No move
    leads into a step marked `first`: there `log_weight` holds the initial probabilities too.
    """

    transition: Array  # (K, K), or (T, K, K) where entry t is the move into step t
    log_weight: Array  # (T, K)
    first: Array  # (T,) bool, true at step 0

    @classmethod
    def build(
        cls, initial: Array, transition: Array, log_emission: Array, first: Array
    ) -> "Trellis":
        """Fold `initial`, shaped (K,) or (T, K), into the first step of each sequence."""
        start = jnp.where(first[:, None], safe_log(initial), 0)
        return cls(transition, log_emission + start, first)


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


def largest(x: Array) -> Array:
    """The maximum over states."""
    return _over_states(x, jnp.maximum, jnp.max)


def sum_states(x: Array) -> Array:
    """The sum over states."""
    return _over_states(x, jnp.add, jnp.sum)


def _over_states(x: Array, pair: Callable[..., Array], whole: Callable[..., Array]) -> Array:
    # A reduction over a short last axis is slow, so it is written out.
    if x.shape[-1] > 8:
        return whole(x, -1)
    return reduce(pair, [x[..., k] for k in range(x.shape[-1])])


def at_step(transition: Array, t: Array) -> Array:
    """The matrix for the move into step t."""
    return transition if transition.ndim == 2 else row(transition, t)
