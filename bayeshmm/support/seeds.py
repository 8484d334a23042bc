"""Random keys from a user's seed."""

from typing import Any

import jax
import numpy as np

from bayeshmm.support.pytree import Array


def seed_key_data(seed: int, *stream: int) -> np.ndarray:
    """The words of a random key, for each `stream` an independent one."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a whole number, 0 or more, got {seed!r}.")
    return np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)


def key_of(key_data: Array, index: Array = 0, generator: Any = "threefry2x32") -> Array:
    """The key for one iteration. It depends on no other, so blocks of any size draw alike."""
    return jax.random.fold_in(jax.random.wrap_key_data(key_data, impl=generator), index)
