"""Smoothing where states are independent over time, which needs no recursion."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import safe_log, sum_states
from bayeshmm.kernels.dense.scaled import scaled_weights
from bayeshmm.kernels.trellis import Smoothed, Trellis


def normalised(trellis: Trellis) -> tuple[Array, Array]:
    """Each step's state weights as probabilities (T, K), and the log of their sum (T,)."""
    weight, shift = scaled_weights(trellis)
    total = sum_states(weight)
    return weight * (1 / jnp.where(total > 0, total, 1))[:, None], shift + jnp.log(total)


def moves(probs: Array, trellis: Trellis) -> Array:
    """The expected moves (K, K) between independent states with these probabilities."""
    return probs[:-1].T @ jnp.where(trellis.first[1:, None], 0, trellis.repeated(probs)[1:])


def smooth_states(trellis: Trellis) -> Smoothed:
    """As `exact.smooth_states`, where all rows of the transition matrix are the same."""
    arriving = jnp.where(trellis.first[:, None], 0, safe_log(trellis.transition[0]))
    probs, log_totals = normalised(replace(trellis, log_weight=trellis.log_weight + arriving))
    counts = moves(probs, trellis)
    gradient = counts / jnp.where(trellis.transition > 0, trellis.transition, 1)
    return Smoothed(log_totals, probs, probs, gradient)
