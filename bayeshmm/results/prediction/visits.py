"""The times of made-up rows, for a model in continuous time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.kernels.exponential import transition_over
from bayeshmm.model.batch import Batch
from bayeshmm.model.joint import Joint
from bayeshmm.support.limits import require_count
from bayeshmm.support.pytree import Array, Values

_HALVINGS = 45


def checked_times(name: str, given: Any, least: float = -np.inf) -> np.ndarray:
    """One or more finite numbers above `least`."""
    times = np.atleast_1d(given)
    is_numeric = times.ndim == 1 and times.size and times.dtype.kind in "iuf"
    if not is_numeric or not (np.isfinite(times) & (times > least)).all():
        bound = "" if np.isinf(least) else f" above {least:g}"
        raise ValueError(
            f"{name} must be finite numbers{bound}, in the unit of time (days for dates); got "
            f"{given!r}."
        )
    return times


def horizons(steps: Any) -> np.ndarray:
    """The times ahead for a forecast: 1, 2 and so on up to an int, or those given."""
    if isinstance(steps, int | np.integer):
        return np.arange(require_count("steps", steps)) + 1
    ahead = checked_times("steps", steps, 0)
    if (np.diff(ahead) <= 0).any():
        raise ValueError(f"The times ahead must rise, got {steps!r}.")
    return ahead


def schedule(times: Any, lengths: list[int]) -> np.ndarray:
    """The time of each simulated row: as given for each, or for every sequence alike."""
    position = np.concatenate([np.arange(length) for length in lengths])
    times = position if times is None else checked_times("times", times)
    if len(times) not in (len(position), max(lengths)):
        raise ValueError(
            f"times needs {len(position):,} values, one a row, or {max(lengths):,} for every "
            f"sequence alike; got {len(times):,}."
        )
    times = times if len(times) == len(position) else times[position]
    if ((np.diff(times) <= 0) & (position[1:] > 0)).any():
        raise ValueError("The times must rise within each sequence.")
    return times


def entry_shares(joint: Joint, batch: Batch, params: Values, path: Array, key: Array) -> Array:
    """For each step that enters an absorbing state, a random share of its gap at which it did."""
    dynamics: Any = joint.dynamics
    steps, before = jnp.arange(len(path)), jnp.roll(path, 1)
    moves = dynamics.expected_moves(params, batch.dynamics)

    def absorbed(share: Array) -> Array:
        return transition_over(moves * share)[before, path, steps]

    target = jax.random.uniform(key, path.shape) * absorbed(1.0)

    def halve(n: Array, share: Array) -> Array:
        return share + jnp.where(absorbed(share) < target, 1, -1) * 0.5 ** (n + 2)

    return jax.lax.fori_loop(0, _HALVINGS, halve, jnp.full(path.shape, 0.5))
