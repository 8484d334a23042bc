"""Whole paths of states: the most probable one, and random ones."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels import parallel
from bayeshmm.kernels.logspace import normalise
from bayeshmm.kernels.trellis import (
    Trellis,
    at_step,
    finite_or_zero,
    largest,
    row,
    safe_log,
    scan,
)


def viterbi(trellis: Trellis) -> tuple[Array, Array]:
    """The most probable path (T,), and whether any path reaches each step (T,)."""
    log_transition = safe_log(trellis.transition)

    def step(previous: Array, t: Array, x: tuple[Array, Array]) -> tuple:
        log_weight, first = x
        best = largest((previous[:, None] + at_step(log_transition, t)).T)
        # Scores are kept near zero so that long sequences lose no precision.
        score = jnp.where(first, 0, best - finite_or_zero(largest(previous))) + log_weight
        return score, score

    if parallel.suits(trellis):
        scores = parallel.best_scores(trellis)
    else:
        _, scores = scan(step, trellis.log_weight[0], (trellis.log_weight, trellis.first))

    def choose(score: Array, into: Array, later: Array, _: None) -> Array:
        score = score + into
        best = largest(score)
        # Most steps stay put, and a predictable branch is cheaper than a search.
        stays = row(score, later) == best
        return lax.cond(stays, lambda: later, lambda: jnp.argmax(score).astype(later.dtype))

    path = _trace_back(choose, log_transition, 0, trellis, scores, None)
    return path, largest(scores) > -jnp.inf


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
    reverse = jnp.swapaxes(moves, -1, -2)

    def step(later: Array, t: Array, x: tuple) -> tuple[Array, Array]:
        score, is_last, noise = x
        into = jnp.where(is_last, neutral, row(at_step(reverse, t + 1), later))
        state = choose(score, into, later, noise)
        return state, state

    steps = (scores, jnp.roll(trellis.first, -1), noise)
    if not parallel.suits(trellis):
        return scan(step, jnp.int32(0), steps, reverse=True, lean=moves.ndim == 2)[1]
    # Choose for every later state at once. The last step always follows state 0, as above.
    times, states = (jnp.arange(size, dtype=jnp.int32) for size in scores.shape)
    choices = jax.vmap(jax.vmap(step, (0, None, None)), (None, 0, 0))(states, times, steps)[0]
    return parallel.follow_back(choices.at[-1].set(choices[-1, 0]))


def _pick(weights: Array, likely: Array, uniform: Array) -> Array:
    """Invert the distribution function of `weights`, with the state `likely` put first."""
    left = uniform * weights.sum() - row(weights, likely)

    def search() -> Array:
        def step(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            state, left = carry
            weight = jnp.where(k == likely, 0, row(weights, k))
            # Only a state with weight is ever taken, however the sums round.
            return jnp.where((left >= 0) & (weight > 0), k, state), left - weight

        return lax.fori_loop(jnp.int32(0), jnp.int32(len(weights)), step, (likely, left))[0]

    return lax.cond(left < 0, lambda: likely, search)
