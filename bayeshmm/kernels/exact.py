"""Filtering, smoothing and paths on a trellis, by the fastest recursion that is exact for it.

An operator takes the plain recursions. A matrix takes the scaled ones, unless those lose a state to
underflow; on an accelerator it takes those that are parallel over time.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels.dense import lanes, parallel, paths, scaled, underflow
from bayeshmm.kernels.plain import paths as plain_paths
from bayeshmm.kernels.plain.backward import smooth
from bayeshmm.kernels.plain.forward import forward
from bayeshmm.kernels.trellis import Filtered, Smoothed, Trellis
from bayeshmm.kernels.xla.branching import every_lane


def _exactly(
    trellis: Trellis,
    finish: Callable[[scaled.Pass], Any],
    otherwise: Callable[[Trellis], Any],
) -> Any:
    """`finish` the scaled forward pass where that serves, and `otherwise` work in logarithms."""
    if not trellis.is_dense or parallel.suits(trellis):
        return otherwise(trellis)
    if trellis.refilled:
        checked = jnp.where(underflow.refills(trellis), trellis.transition, jnp.nan)
        return finish(scaled.forward(replace(trellis, transition=checked)))
    first, passed = trellis.first, scaled.forward(trellis)

    def into_lanes(x: Array) -> Array:
        by_step = lanes.are_interleaved(first) and x.shape[:1] == (first.size,)
        return lanes.stored(lanes.interleave(x), first) if by_step else x

    return lanes.cond(
        first,
        underflow.is_exact(trellis, passed),
        lambda _, passed: finish(passed),
        lambda trellis, _: jax.tree.map(into_lanes, otherwise(trellis.in_order_of_time())),
        trellis,
        passed,
    )


def _log_forward(trellis: Trellis) -> tuple[Array, Array]:
    return (parallel.forward if parallel.suits(trellis) else forward)(trellis)[:2]


def _plain_filter(trellis: Trellis) -> Filtered:
    passed = forward(trellis)
    return Filtered(passed.log_increments, jnp.exp(passed.log_filtered))


@jax.custom_jvp
def filter_states(trellis: Trellis) -> Filtered:
    """P(state at t | data up to t), and the log-likelihood that each step adds."""
    if not parallel.suits(trellis):
        return _exactly(trellis, scaled.as_filtered, _plain_filter)
    log_increments, log_filtered = parallel.forward(trellis)
    # Only the steps in order keep an impossible sequence from spoiling the later ones.
    return lax.cond(
        every_lane(log_increments.sum() != -jnp.inf),
        lambda: Filtered(log_increments, jnp.exp(log_filtered)),
        lambda: _plain_filter(trellis),
    )


@jax.custom_jvp
def smooth_states(trellis: Trellis) -> Smoothed:
    """P(state at t | all data), and the gradient of the log-likelihood."""
    otherwise = parallel.smooth if parallel.suits(trellis) else smooth
    return _exactly(trellis, partial(scaled.backward, trellis), otherwise)


# Derivatives of state probabilities are rarely wanted, so they take the one route that is
# always finite. It has no lanes.
filter_states.defjvp(lambda primals, tangents: jax.jvp(_plain_filter, primals, tangents))
smooth_states.defjvp(lambda primals, tangents: jax.jvp(smooth, primals, tangents))


@jax.custom_jvp
def log_likelihood(trellis: Trellis) -> Array:
    """The log of the summed weight of all paths. Its gradient is the forward-backward output."""
    return _exactly(
        trellis,
        lambda passed: trellis.repeated(passed.log_increments).sum(),
        lambda trellis: trellis.repeated(_log_forward(trellis)[0]).sum(),
    )


@log_likelihood.defjvp
def _log_likelihood_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Array, Array]:
    (trellis,), (change,) = primals, tangents
    result = smooth_states(trellis)
    slope = (trellis.repeated(result.smoothed) * change.log_weight).sum()
    arrays = map(
        jax.tree.leaves, (trellis.transition, result.transition_gradient, change.transition)
    )
    for probs, gradient, step in zip(*arrays, strict=True):
        slope += (jnp.where(probs == 0, 0, gradient) * step).sum()
    return trellis.repeated(result.log_increments).sum(), slope


def viterbi(trellis: Trellis) -> tuple[Array, Array]:
    """The most probable path (T,), and the log weight of the best path to each state (T, N)."""
    return (paths if trellis.is_dense else plain_paths).viterbi(trellis)


def sample_states(key: Array, trellis: Trellis) -> tuple[Array, Array]:
    """A path drawn from P(path | data), and the log-likelihood that each step adds."""
    trellis = lax.stop_gradient(trellis)
    uniform = jax.random.uniform(key, trellis.counted.shape, trellis.log_weight.dtype)

    def finish(passed: scaled.Pass) -> tuple[Array, Array]:
        return paths.sample_backward(trellis, passed.filtered, uniform), passed.log_increments

    def otherwise(trellis: Trellis) -> tuple[Array, Array]:
        log_increments, log_filtered = _log_forward(trellis)
        draw = paths.sample_backward_from_logs if trellis.is_dense else plain_paths.sample_backward
        return draw(trellis, log_filtered, uniform), log_increments

    return _exactly(trellis, finish, otherwise)


def predict_states(initial: Array, trellis: Trellis, filtered: Array) -> Array:
    """P(state at t | data before t), given the filtered probabilities."""
    if trellis.is_dense:
        before = lanes.shifted(filtered, trellis.first, 1)
        moved = jnp.einsum("...i,...ij->...j", before, trellis.transition)
    else:
        moved = jnp.exp(forward(trellis).log_predicted)
    return jnp.where(trellis.first.reshape(-1, 1), initial, moved)
