"""The fully factorised approximation to the states of a trellis with no forbidden moves."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import safe_log, sum_states
from bayeshmm.kernels.dense import independent
from bayeshmm.kernels.trellis import Trellis


def sweep(trellis: Trellis, probs: Array) -> tuple[Array, Array, Array]:
    """Update each step's probabilities (T, K) given its neighbours'.

    Even steps depend only on odd ones, so updating each half at once is exact coordinate ascent.

    Returns:
        The new probabilities, their expected moves, and each step's term of the lower bound.
    """
    log_transition, first = jnp.log(trellis.transition), trellis.first[:, None]

    def arriving(probs: Array) -> Array:
        return jnp.where(first, 0, jnp.roll(probs, 1, 0) @ log_transition)

    for parity in (0, 1):
        leaving = jnp.roll(jnp.where(first, 0, probs) @ log_transition.T, -1, 0)
        field = trellis.log_weight + arriving(probs) + leaving
        best, _ = independent.normalised(replace(trellis, log_weight=field))
        probs = jnp.where(jnp.arange(len(probs))[:, None] % 2 == parity, best, probs)
    gain = trellis.log_weight + arriving(probs) - safe_log(probs)
    terms = sum_states(jnp.where(probs == 0, 0, probs * gain))
    terms = jnp.where(sum_states(probs) > 0, terms, -jnp.inf)
    return probs, independent.moves(probs, trellis), terms
