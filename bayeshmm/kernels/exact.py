"""Filtering, smoothing and sampling on a trellis, by the fastest recursion that is exact for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels import logspace
from bayeshmm.kernels.dense import lanes, parallel, paths, scaled, underflow
from bayeshmm.kernels.trellis import Filtered, Refilled, Smoothed, Trellis
from bayeshmm.kernels.xla.branching import every_lane


def _exactly(
    trellis: Trellis,
    finish: Callable[[scaled.Pass], Any],
    in_logs: Callable[[Trellis], Any],
) -> Any:
    """`finish` the scaled forward pass, or work `in_logs` if it loses a state or is too slow."""
    if parallel.suits(trellis):
        return in_logs(trellis)
    if isinstance(trellis, Refilled):
        checked = jnp.where(underflow.refills(trellis), trellis.transition, jnp.nan)
        return finish(scaled.forward(trellis._replace(transition=checked)))
    first, passed = trellis.first, scaled.forward(trellis)

    def into_lanes(x: Array) -> Array:
        by_step = first.ndim == 2 and x.shape[:1] == (first.size,)
        return lanes.stored(lanes.interleave(x), first) if by_step else x

    return lanes.cond(
        first,
        underflow.is_exact(trellis, passed),
        lambda _, passed: finish(passed),
        lambda trellis, _: jax.tree.map(into_lanes, in_logs(trellis.in_order_of_time())),
        trellis,
        passed,
    )


def _log_forward(trellis: Trellis) -> tuple[Array, Array]:
    return (parallel if parallel.suits(trellis) else logspace).forward(trellis)[:2]


def _filter_by_steps(trellis: Trellis) -> Filtered:
    log_increments, log_filtered, _ = logspace.forward(trellis)
    return Filtered(log_increments, jnp.exp(log_filtered))


@jax.custom_jvp
def filter_states(trellis: Trellis) -> Filtered:
    """P(state at t | data up to t), and the log-likelihood that each step adds."""
    if not parallel.suits(trellis):
        return _exactly(trellis, scaled.as_filtered, _filter_by_steps)
    log_increments, log_filtered = parallel.forward(trellis)
    # Only the steps in order keep an impossible sequence from spoiling the later ones.
    return lax.cond(
        every_lane(log_increments.sum() != -jnp.inf),
        lambda: Filtered(log_increments, jnp.exp(log_filtered)),
        lambda: _filter_by_steps(trellis),
    )


@jax.custom_jvp
def smooth_states(trellis: Trellis) -> Smoothed:
    """P(state at t | all data), and the gradient of the log-likelihood."""
    in_logs = parallel.smooth if parallel.suits(trellis) else logspace.smooth
    return _exactly(trellis, partial(scaled.backward, trellis), in_logs)


# Derivatives of state probabilities are rarely wanted, so they take the one route that is
# always finite. It has no lanes.
filter_states.defjvp(lambda primals, tangents: jax.jvp(_filter_by_steps, primals, tangents))
smooth_states.defjvp(lambda primals, tangents: jax.jvp(logspace.smooth, primals, tangents))


@jax.custom_jvp
def log_likelihood(trellis: Trellis) -> Array:
    """The log of the summed weight of all paths. Its gradient is the forward-backward output."""
    return _exactly(
        trellis,
        lambda passed: passed.log_increments.sum(),
        lambda trellis: _log_forward(trellis)[0].sum(),
    )


@log_likelihood.defjvp
def _log_likelihood_jvp(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Array, Array]:
    (trellis,), (change,) = primals, tangents
    result = smooth_states(trellis)
    by_move = jnp.where(trellis.transition == 0, 0, result.transition_gradient)
    slope = (result.smoothed * change.log_weight).sum() + (by_move * change.transition).sum()
    return result.log_increments.sum(), slope


def sample_states(key: Array, trellis: Trellis) -> tuple[Array, Array]:
    """A path drawn from P(path | data), and the log-likelihood that each step adds."""
    trellis = lax.stop_gradient(trellis)
    uniform = jax.random.uniform(key, trellis.counted.shape, trellis.log_weight.dtype)

    def finish(passed: scaled.Pass) -> tuple[Array, Array]:
        return paths.sample_backward(trellis, passed.filtered, uniform), passed.log_increments

    def in_logs(trellis: Trellis) -> tuple[Array, Array]:
        log_increments, log_filtered = _log_forward(trellis)
        path = paths.sample_backward_from_logs(trellis, log_filtered, uniform)
        return path, log_increments

    return _exactly(trellis, finish, in_logs)


def predict_states(initial: Array, trellis: Trellis, filtered: Array) -> Array:
    """P(state at t | data before t), from the filtered probabilities."""
    before = lanes.shifted(filtered, trellis.first, 1)
    moved = jnp.einsum("...i,...ij->...j", before, trellis.transition)
    return jnp.where(trellis.first.reshape(-1, 1), initial, moved)
