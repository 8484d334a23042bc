"""Whole paths of states: the most probable one, and random ones."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels.arithmetic import (
    entry,
    finite_or_zero,
    larger,
    largest,
    normalise,
    safe_log,
    sum_states,
)
from bayeshmm.kernels.dense import lanes, parallel
from bayeshmm.kernels.dense.matrices import by_lane, either, onward, per_step
from bayeshmm.kernels.trellis import Trellis

_ROWS_AT_ONCE = 64  # the most rows of a matrix whose maximum is written out


def viterbi(trellis: Trellis) -> tuple[Array, Array]:
    """The most probable path (T,), and the log weight of the best path to each state (T, K).

    Those weights are up to a constant for each step, and all -inf at a step that no path reaches.
    """
    first, log_transition = trellis.first, safe_log(trellis.transition)

    def step(carry: tuple, x: tuple) -> tuple:
        previous, (log_weight, first, own) = carry[0], x
        # Scores are kept near zero so that long sequences lose no precision.
        previous = previous - finite_or_zero(largest(previous, 0))
        moves = by_lane(either(own, log_transition), previous)
        if len(moves) <= _ROWS_AT_ONCE:
            best = reduce(larger, map(jnp.add, previous, moves, strict=True))
        else:
            best = (previous[:, None] + moves).max(0)
        score = jnp.where(first, 0, best) + log_weight
        return (score, None), score

    if parallel.suits(trellis):
        scores = parallel.best_scores(trellis)
    else:
        steps = (trellis.log_weight, first.ravel(), per_step(log_transition))
        lean = log_transition.ndim == 2
        _, scores = lanes.recur(step, lambda x: x[0], steps, first, jnp.equal, lean=lean)

    def choose(score: Array, into: Array, later: Array, _: None) -> Array:
        score = score + into
        best = largest(score, 0)

        def earlier(k: Any, state: Array) -> Array:
            k = jnp.int32(len(score) - 1 - k)
            return jnp.where(entry(score, k) == best, k, state)

        return _unless(entry(score, later) == best, later, earlier, later, len(score))

    return _trace_back(choose, log_transition, 0, trellis, scores, None), scores


def sample_backward(trellis: Trellis, filtered: Array, uniform: Array) -> Array:
    """A path drawn from the last step to the first, given filtered probabilities."""

    def choose(filtered: Array, into: Array, later: Array, uniform: Array) -> Array:
        return _pick(filtered * into, later, uniform)

    return _trace_back(choose, trellis.transition, 1, trellis, filtered, uniform)


def sample_backward_from_logs(trellis: Trellis, log_filtered: Array, uniform: Array) -> Array:
    """The same draw, given log filtered probabilities."""

    def choose(log_filtered: Array, into: Array, later: Array, uniform: Array) -> Array:
        return _pick(normalise(log_filtered + into)[0], later, uniform)

    log_transition = safe_log(trellis.transition)
    return _trace_back(choose, log_transition, 0, trellis, log_filtered, uniform)


def _trace_back(
    choose: Callable[..., Array],
    moves: Array,
    neutral: int,
    trellis: Trellis,
    scores: Array,
    noise: Array | None,
) -> Array:
    """Choose each state from its scores and the weights of the moves into the state after it."""
    first, reverse = trellis.first, onward(moves, trellis.first)

    def step(carry: tuple, x: tuple) -> tuple[tuple, Array]:
        later, (score, is_last, noise, own) = carry[0], x
        into = jnp.where(is_last, neutral, entry(by_lane(either(own, reverse), score), later))
        state = choose(score, into, later, noise)
        return (state, None), state

    def guess(x: tuple) -> Array:
        return jnp.zeros(first.shape[1:], jnp.int32)

    steps = (scores, lanes.shifted(first.ravel(), first, -1), noise, per_step(reverse))
    if not parallel.suits(trellis):
        lean = moves.ndim == 2
        return lanes.recur(step, guess, steps, first, jnp.equal, reverse=True, lean=lean)[1]
    # Choose for every later state at once. The last step always follows state 0, as above.
    states = jnp.arange(scores.shape[1], dtype=jnp.int32)
    choices = jax.vmap(jax.vmap(step, (0, None)), (None, 0))((states, None), steps)[1]
    return parallel.follow_back(choices.at[-1].set(choices[-1, 0]))


def _pick(weights: Array, likely: Array, uniform: Array) -> Array:
    """Invert the distribution function of `weights`, with the state `likely` put first."""
    total = weights.sum() if weights.ndim == 1 else sum_states(weights, 0)
    left = uniform * total - entry(weights, likely)

    def step(k: Any, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (state, left), k = carry, jnp.int32(k)
        weight = jnp.where(k == likely, 0, entry(weights, k))
        # Only a state with weight is ever taken, however the sums round.
        return jnp.where((left >= 0) & (weight > 0), k, state), left - weight

    return _unless(left < 0, likely, step, (likely, left), len(weights))


def _unless(stays: Array, later: Array, step: Callable[..., Any], start: Any, size: int) -> Array:
    """The state `later` where the path `stays`, and elsewhere the one that a search finds.

    The search calls `step(k, carry)` for each state, and its carry begins with the state found.
    """

    def search() -> Array:
        return jax.tree.leaves(lax.fori_loop(jnp.int32(0), jnp.int32(size), step, start))[0]

    if stays.ndim == 0:
        # Most steps stay put, and a predictable branch is cheaper than a search.
        return lax.cond(stays, lambda: later, search)
    found = jax.tree.leaves(reduce(lambda carry, k: step(k, carry), range(size), start))[0]
    return jnp.where(stays, later, found)
