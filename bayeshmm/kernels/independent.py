"""Smoothing where states are independent over time, which needs no recursion."""

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.scaled import scaled_weights
from bayeshmm.kernels.trellis import Trellis, safe_log, sum_states


def normalised(trellis: Trellis) -> tuple[Array, Array]:
    """Each step's state weights as probabilities (T, K), and the log of their sum (T,)."""
    weight, shift = scaled_weights(trellis)
    total = sum_states(weight)
    return weight * (1 / jnp.where(total > 0, total, 1))[:, None], shift + jnp.log(total)


def moves(probs: Array, first: Array) -> Array:
    """The expected moves (K, K) between independent states with these probabilities."""
    return probs[:-1].T @ jnp.where(first[1:, None], 0, probs[1:])


def smooth(trellis: Trellis) -> tuple[Array, Array, Array]:
    """State probabilities, expected moves and each step's log-likelihood."""
    arriving = jnp.where(trellis.first[:, None], 0, safe_log(trellis.transition[0]))
    probs, log_totals = normalised(trellis._replace(log_weight=trellis.log_weight + arriving))
    return probs, moves(probs, trellis.first), log_totals
