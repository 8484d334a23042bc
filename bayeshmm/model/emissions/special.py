"""Special functions that stay accurate where a family approaches its limit."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import i0e
from scipy.special import gammaln

from bayeshmm.model.emissions.large import betainc
from bayeshmm.support.pytree import Array

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def log_factorial(counts: np.ndarray) -> np.ndarray:
    """By a table where counts repeat, which is several times as fast."""
    most = counts.max(initial=0)
    if most > counts.size:
        return gammaln(counts + 1)
    return gammaln(np.arange(most + 1) + 1)[counts.astype(int)]


def binomial_cdf(y: Array, total: Array, probs: Array) -> Array:
    inside = betainc(jnp.maximum(total - y, 1), jnp.maximum(y, 0) + 1, 1 - probs, probs)
    return jnp.where(y < 0, 0, jnp.where(y >= total, 1, inside))


def von_mises_mass(x: Array, concentration: Array) -> Array:
    """The integral from 0 to x of the von Mises density about 0; each whole turn adds 1."""
    turns = jnp.round(x / (2 * np.pi))
    # Past `reach` the density is below exp(-32) of its peak, so the nodes are spent before it.
    reach = 2 * jnp.arcsin(jnp.sqrt(jnp.minimum(16 / concentration, 1)))
    end = jnp.clip(x - 2 * np.pi * turns, -reach, reach)
    half_angles = end[..., None] * np.array(_NODES + 1) / 4
    density = jnp.exp(-2 * jnp.expand_dims(concentration, -1) * jnp.sin(half_angles) ** 2)
    return turns + end * (density * np.array(_WEIGHTS)).sum(-1) / (4 * np.pi * i0e(concentration))
