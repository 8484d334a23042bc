"""Forward and backward recursions on log probabilities: slower, and exact for any input."""

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import finite_or_zero, normalise, safe_log
from bayeshmm.kernels.dense.matrices import at_step
from bayeshmm.kernels.trellis import Smoothed, Trellis
from bayeshmm.kernels.xla.loops import scan


def forward(trellis: Trellis) -> tuple[Array, Array, Array]:
    """Log increments (T,), log filtered probabilities (T, K) and log predicted ones (T, K).

    The last are 0 at the first step of a sequence, whose weights hold the initial probabilities.
    """
    log_transition = safe_log(trellis.transition)

    def step(previous: Array, t: Array, x: tuple[Array, Array]) -> tuple:
        log_weight, first = x
        moved = normalise(previous[:, None] + at_step(log_transition, t), axis=0)[1]
        log_predicted = jnp.where(first, 0, moved)
        log_alpha = log_predicted + log_weight
        increment = normalise(log_alpha)[1]
        log_filtered = log_alpha - finite_or_zero(increment)
        return log_filtered, (increment, log_filtered, log_predicted)

    start = jnp.zeros_like(trellis.log_weight[0])
    return scan(step, start, (trellis.log_weight, trellis.first))[1]


def backward(trellis: Trellis, log_increments: Array, log_filtered: Array) -> tuple[Array, Array]:
    """Log backward messages (T, K), scaled by the increments, and the expected moves."""
    log_transition = safe_log(trellis.transition)
    constant = log_transition.ndim == 2

    def step(carry: tuple, t: Array, x: tuple[Array, ...]) -> tuple:
        log_beta, counts = carry
        log_weight, increment, log_before, first, counted = x
        message = log_weight + log_beta - finite_or_zero(increment)
        onward, earlier = normalise(at_step(log_transition, t) + message)
        moves = onward * jnp.exp(jnp.where(counted, log_before + earlier, -jnp.inf))[:, None]
        carry = (jnp.where(first, 0, earlier), counts + moves if constant else None)
        return carry, (log_beta, None if constant else moves)

    start = (jnp.zeros_like(log_filtered[0]), jnp.zeros_like(log_transition) if constant else None)
    log_before = jnp.roll(log_filtered, 1, axis=0)
    steps = (trellis.log_weight, log_increments, log_before, trellis.first, trellis.counted)
    (_, counts), (log_beta, moves) = scan(step, start, steps, reverse=True)
    return log_beta, counts if constant else moves


def smooth(trellis: Trellis) -> Smoothed:
    """Both passes."""
    log_increments, log_filtered, _ = forward(trellis)
    log_beta, moves = backward(trellis, log_increments, log_filtered)
    gradient = moves / jnp.where(trellis.transition == 0, 1, trellis.transition)
    smoothed = jnp.exp(log_filtered + log_beta)
    return Smoothed(log_increments, jnp.exp(log_filtered), smoothed, gradient)
