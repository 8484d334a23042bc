"""The recursions in parallel over time, for accelerators, where each step of a loop costs a launch.

Each step is a K x K matrix of log weights. Neighbours are multiplied pairwise up a tree, and
forward and backward messages come down it, so the depth is log T. The first step of a sequence has
equal rows, which cuts it off from the steps before: packed sequences are worked side by side.
"""

import jax
import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import finite_or_zero, log_sum, normalise, safe_log, scaled_by
from bayeshmm.kernels.dense import lanes
from bayeshmm.kernels.operators import Total
from bayeshmm.kernels.trellis import Smoothed, Trellis
from bayeshmm.support.devices import on_accelerator

_MAX_ENTRIES = 2**30  # T x K x K; beyond this the matrices would not fit in memory


def suits(trellis: Trellis) -> bool:
    """Whether to work in parallel over time, which takes K times the arithmetic."""
    steps, states = trellis.log_weight.shape
    is_matrix = trellis.is_dense and not lanes.are_interleaved(trellis.first)
    return on_accelerator() and is_matrix and steps * states**2 <= _MAX_ENTRIES


def forward(trellis: Trellis) -> tuple[Array, Array]:
    """Log increments (T,) and log filtered probabilities (T, K).

    After a step that no path can produce, all increments are -inf, in later sequences too.
    """
    steps = _matrices(trellis)
    return _filter(steps, _messages(steps, log_sum)[0])[:2]


def smooth(trellis: Trellis) -> Smoothed:
    """Both passes."""
    steps = _matrices(trellis)
    before, after = _messages(steps, log_sum)
    log_increments, log_filtered, before = _filter(steps, before)
    smoothed, evidence = normalise(log_filtered + after)
    onward = trellis.log_weight + after - finite_or_zero(evidence + log_increments)[:, None]
    gradient = jnp.exp(before[:, :, None] + onward[:, None, :])
    gradient = scaled_by(trellis.counts[:, None, None] * (trellis.transition > 0), gradient)
    gradient = gradient if trellis.transition.ndim == 3 else gradient.sum(0)
    return Smoothed(log_increments, jnp.exp(log_filtered), smoothed, gradient)


def best_scores(trellis: Trellis) -> Array:
    """The log weight of the best path to each state, (T, K), up to a constant for each step."""
    steps = _matrices(trellis)
    return (_messages(steps, jnp.max)[0][:, :, None] + steps).max(1)


def follow_back(choices: Array) -> Array:
    """The path (T,), where `choices[t, j]` is the state at t given state j at t + 1."""

    def compose(later: Array, earlier: Array) -> Array:
        return jnp.take_along_axis(earlier, later, -1, mode="promise_in_bounds")

    return jax.lax.associative_scan(compose, choices, reverse=True)[:, 0]


def _matrices(trellis: Trellis) -> Array:
    moves = jnp.where(trellis.first[:, None, None], 0, safe_log(trellis.transition))
    return moves + trellis.log_weight[:, None, :]


def _filter(steps: Array, before: Array) -> tuple[Array, Array, Array]:
    before = before - finite_or_zero(log_sum(before, 1))[:, None]
    log_alpha = log_sum(before[:, :, None] + steps, 1)
    log_increments = log_sum(log_alpha, 1)
    return log_increments, log_alpha - finite_or_zero(log_increments)[:, None], before


def _messages(steps: Array, total: Total, level: int = 0) -> tuple[Array, Array]:
    """For each of N matrices, the log weights (N, K) of all before it and of all after it."""
    count, size = steps.shape[:2]
    if count == 1:
        return jnp.zeros((1, size), steps.dtype), jnp.zeros((1, size), steps.dtype)
    # A matrix of equal weights at the end changes nothing.
    pairs = jnp.pad(steps, ((0, count % 2), (0, 0), (0, 0))).reshape(-1, 2, size, size)
    left, right = pairs[:, 0], pairs[:, 1]
    products = total(left[:, :, :, None] + right[:, None, :, :], 2)
    # The lowest levels hold most of the data, and span too few steps to need centring.
    products = _centred(products, (1, 2)) if level >= 2 else products
    before, after = _messages(products, total, level + 1)
    before_right = _centred(total(before[:, :, None] + left, 1), (1,))
    after_left = _centred(total(right + after[:, None, :], 2), (1,))
    both = jnp.stack([before, before_right], 1), jnp.stack([after_left, after], 1)
    return both[0].reshape(-1, size)[:count], both[1].reshape(-1, size)[:count]


def _centred(x: Array, axes: tuple[int, ...]) -> Array:
    """Messages matter only up to a constant, and keep their precision near zero."""
    return x - finite_or_zero(x.max(axes, keepdims=True))
