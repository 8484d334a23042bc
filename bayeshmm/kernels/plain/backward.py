"""The backward recursion: what the later observations say about each state."""

import jax
import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import finite_or_zero, scaled_by
from bayeshmm.kernels.operators import Transition, in_logs, shaped_like
from bayeshmm.kernels.plain.forward import Forward, forward
from bayeshmm.kernels.trellis import Smoothed, Trellis
from bayeshmm.kernels.xla.loops import scan


def backward(trellis: Trellis, passed: Forward) -> tuple[Array, Transition]:
    """log β (T, N), and how often the moves are expected to use each transition probability.

    β is p(later y | state at t) over p(later y | y up to t), so filtered times β is smoothed.
    """
    transition = in_logs(trellis.transition)

    def step(carry: tuple, t: Array, row: tuple[Array, ...]) -> tuple:
        (log_beta, total), (log_weight, log_increment, log_before, is_first, count) = carry, row
        message = log_weight + log_beta - finite_or_zero(log_increment)
        log_earlier, shares = jax.vjp(lambda moves: moves.pull(message), transition.at(t))
        # The derivative of a log sum is each term's share of it: here, each move's from its state.
        (moves,) = shares(scaled_by(count, jnp.exp(log_before + log_earlier)))
        log_earlier = jnp.where(is_first, 0, log_earlier)
        if transition.by_step:
            return (log_earlier, None), (log_beta, moves)
        return (log_earlier, jax.tree.map(jnp.add, total, moves)), (log_beta, None)

    no_moves = None if transition.by_step else jax.tree.map(jnp.zeros_like, transition)
    log_before = jnp.roll(passed.log_filtered, 1, axis=0)
    rows = (trellis.log_weight, passed.log_increments, log_before, trellis.first, trellis.counts)
    start = jnp.zeros_like(log_before[0]), no_moves
    (_, total), (log_beta, moves) = scan(step, start, rows, reverse=True)
    return log_beta, shaped_like(trellis.transition, moves if transition.by_step else total)


def smooth(trellis: Trellis) -> Smoothed:
    """Both recursions."""
    passed = forward(trellis)
    log_beta, moves = backward(trellis, passed)
    gradient = jax.tree.map(lambda n, p: n / jnp.where(p == 0, 1, p), moves, trellis.transition)
    filtered, smoothed = jnp.exp(passed.log_filtered), jnp.exp(passed.log_filtered + log_beta)
    return Smoothed(passed.log_increments, filtered, smoothed, gradient)
