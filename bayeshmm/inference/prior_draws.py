"""Draws from the prior, by running the NumPyro model forward."""

import threading

import jax
import numpy as np

from bayeshmm.model.joint import Joint
from bayeshmm.support.limits import require_draws
from bayeshmm.support.seeds import key_of, seed_key_data

# NumPyro keeps its handlers on one stack for all threads.
TRACING = threading.Lock()


def draw_prior(joint: Joint, count: int, seed: int) -> np.ndarray:
    """Packed parameters, (count, packed)."""
    require_draws(1, count, len(joint.varies))
    keys = jax.random.split(key_of(seed_key_data(seed)), count)
    with TRACING:
        try:
            packed = np.array(jax.jit(jax.vmap(joint.draw_prior))(keys))
        except NotImplementedError:
            raise ValueError(
                "A prior cannot be drawn from, as is so of an ImproperUniform. Give a proper one."
            ) from None
    if np.isnan(packed).any():
        raise ValueError("A prior has almost no weight on the values that its parameter can take.")
    return packed
