"""The public kernels: one sequence, given as initial, transition and log-emission arrays."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from bayeshmm.kernels import exact
from bayeshmm.kernels.trellis import Trellis


class FilterResult(NamedTuple):
    """The output of `forward`.

    Attributes:
        log_likelihood: log p(data).
        filtered_probs: P(state at t | data up to t), (T, K).
        predicted_probs: P(state at t | data before t), (T, K).
    """

    log_likelihood: Array
    filtered_probs: Array
    predicted_probs: Array


class SmootherResult(NamedTuple):
    """The output of `forward_backward`.

    Attributes:
        log_likelihood: log p(data).
        filtered_probs: P(state at t | data up to t), (T, K).
        smoothed_probs: P(state at t | all data), (T, K).
        transition_counts: The expected moves, in the shape of `transition`.
    """

    log_likelihood: Array
    filtered_probs: Array
    smoothed_probs: Array
    transition_counts: Array


@jax.jit
def log_likelihood(initial: ArrayLike, transition: ArrayLike, log_emission: ArrayLike) -> Array:
    """log p(data), summed over all paths; -inf if no path can produce the data."""
    return exact.log_likelihood(_trellis(initial, transition, log_emission))


@jax.jit
def forward(initial: ArrayLike, transition: ArrayLike, log_emission: ArrayLike) -> FilterResult:
    """The filter. Probabilities are 0 from the first step that no path can produce."""
    trellis = _trellis(initial, transition, log_emission)
    log_increments, filtered = exact.filter_states(trellis)
    predicted = exact.predict_states(jnp.asarray(initial, filtered.dtype), trellis, filtered)
    return FilterResult(log_increments.sum(), filtered, predicted)


@jax.jit
def forward_backward(
    initial: ArrayLike, transition: ArrayLike, log_emission: ArrayLike
) -> SmootherResult:
    """The smoother. Smoothed probabilities are 0 if no path can produce the data."""
    trellis = _trellis(initial, transition, log_emission)
    result = exact.smooth_states(trellis)
    counts = trellis.transition * result.transition_gradient
    # Rounding drifts along a long backward pass, visibly so in single precision.
    total = result.smoothed.sum(-1, keepdims=True)
    smoothed = result.smoothed / jnp.where(total == 0, 1, total)
    counts = counts if counts.ndim == 2 else counts[1:]
    return SmootherResult(result.log_increments.sum(), result.filtered, smoothed, counts)


@jax.jit
def viterbi(initial: ArrayLike, transition: ArrayLike, log_emission: ArrayLike) -> Array:
    """The most probable path, (T,) integers; all -1 if no path can produce the data."""
    path, scores = exact.viterbi(lax.stop_gradient(_trellis(initial, transition, log_emission)))
    return jnp.where((scores.max(1) > -jnp.inf).all(), path, -1)


@jax.jit
def sample_path(
    key: Array, initial: ArrayLike, transition: ArrayLike, log_emission: ArrayLike
) -> Array:
    """A draw from P(path | data), (T,) integers; all -1 if no path can produce the data."""
    path, log_increments = exact.sample_states(key, _trellis(initial, transition, log_emission))
    return jnp.where(log_increments.sum() > -jnp.inf, path, -1)


def _trellis(*arrays: ArrayLike) -> Trellis:
    converted = [jnp.asarray(array) for array in arrays]
    dtype = jnp.result_type(float, *converted)
    initial, transition, log_emission = (array.astype(dtype) for array in converted)
    if log_emission.ndim != 2 or not log_emission.size:
        raise ValueError(f"log_emission must have shape (T, K), T >= 1, got {log_emission.shape}.")
    steps, states = log_emission.shape
    shapes = [(states, states), (steps - 1, states, states)]
    if initial.shape != (states,) or transition.shape not in shapes:
        raise ValueError(
            f"With log_emission of shape {log_emission.shape}, initial must have shape {(states,)} "
            f"and transition {shapes[0]} or {shapes[1]}; "
            f"got {initial.shape} and {transition.shape}."
        )
    if transition.ndim == 3:
        transition = jnp.concatenate([jnp.ones((1, states, states), dtype), transition])
    return Trellis.build(initial, transition, log_emission, jnp.arange(steps) == 0)
