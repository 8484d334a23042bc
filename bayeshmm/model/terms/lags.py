"""Earlier values of a response as terms: read from data, or rolled forward in a simulation."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table, grid
from bayeshmm.kernels.xla.loops import scan
from bayeshmm.support.pytree import Array


def lagged(y: np.ndarray, lags: int) -> np.ndarray:
    """The `lags` rows of (T, D) before each step, latest first, as (T, lags * D).

    The values mean nothing where `has_lags` is false.
    """
    earlier = np.maximum(np.arange(len(y))[:, None] - np.arange(1, lags + 1), 0)
    return y[earlier].reshape(len(y), lags * y.shape[1])


def has_lags(table: Table, whole: np.ndarray, lags: int) -> np.ndarray:
    """Whether the `lags` steps before each one are in its sequence and `whole`."""
    gaps = np.concatenate([[0], np.cumsum(~whole)])
    steps = np.arange(len(whole))
    return (grid.positions(table.lengths) >= lags) & (gaps[steps] == gaps[(steps - lags).clip(0)])


def roll(
    draw: Callable[[Array, Any], tuple[Array, Array]],
    inputs: Any,
    fixed_part: Array,
    slopes: Array,
    start: Array,
    continues: Array,
) -> Array:
    """Responses (T, D), each drawn given those before it.

    Args:
        draw: From a step's linear predictor and its `inputs`, the response and its value as a lag.
        fixed_part: What the other terms add to the predictor, (T, D).
        slopes: The coefficients of the lags at each step, (T, lags * D, D).
        start: (T, D), the lags of a step that begins a sequence.
        continues: Whether a step does not.
    """
    size, width = slopes.shape[1:]

    def step(history: Array, t: Array, x: tuple) -> tuple[Array, Array]:
        own, fixed_part, slopes, start, continues = x
        history = jnp.where(continues, history, jnp.tile(start, size // width))
        y, as_lag = draw(fixed_part + (history[:, None] * slopes).sum(0), own)
        return jnp.concatenate([as_lag, history[: size - width]]), y

    return scan(step, jnp.zeros(size), (inputs, fixed_part, slopes, start, continues))[1]


def resting_level(fixed_part: Array, slopes: Array) -> Array:
    """Where each step's linear recursion would stay without noise, (T, D); 0 at a unit root."""
    width = slopes.shape[-1]
    pull = jnp.eye(width) - slopes.reshape(len(slopes), -1, width, width).sum(1)
    if width == 1:
        return jnp.where(abs(pull[:, 0]) > 1e-12, fixed_part / pull[:, 0], 0)
    level = jnp.linalg.solve(pull.mT, fixed_part[..., None])[..., 0]
    return jnp.where(abs(jnp.linalg.det(pull))[:, None] > 1e-12**width, level, 0)
