"""Special functions that stay accurate where a family approaches its limit."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, gammaln, i0e

from bayeshmm.model.pytree import Array

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def log_rising(x: Array, n: Array) -> Array:
    """log(gamma(x + n) / (gamma(x) x ** n)), which goes to 0 as x grows."""
    # For large x the log gammas cancel to noise, which an optimiser would climb.
    small, large = jnp.minimum(x, 2e3), jnp.maximum(x, 5e2)
    stirling = (large + n - 0.5) * jnp.log1p(n / large) - n - n / (12 * large) / (large + n)
    return jnp.where(x < 1e3, gammaln(small + n) - gammaln(small) - n * jnp.log(small), stirling)


def binomial_cdf(y: Array, total: Array, probs: Array) -> Array:
    inside = betainc(jnp.maximum(total - y, 1), jnp.maximum(y, 0) + 1, 1 - probs)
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
