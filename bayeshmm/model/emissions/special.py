"""Special functions that stay accurate where a family approaches its limit."""

import math

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import i0e
from scipy.special import gammaln

from bayeshmm.model.emissions.large import betainc
from bayeshmm.support.pytree import Array

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_SHIFT = 10


def log_rising(x: Array, n: Array) -> Array:
    """log(gamma(x + n) / (gamma(x) x ** n)), which goes to 0 as x grows."""
    # Stirling's series at x + 10, and then ten steps back. Log gammas would take far longer, and
    # for large x they cancel to noise, which an optimiser would climb.
    far = x + _SHIFT
    series = (far + n - 0.5) * jnp.log1p(n * (1 / far)) - n + _remainder(far + n) - _remainder(far)
    back = math.prod(1 + n * (1 / (x + i)) for i in range(_SHIFT))
    return series + n * jnp.log1p(_SHIFT / x) - jnp.log(back)


def _remainder(z: Array) -> Array:
    """log gamma(z), less Stirling's formula; right to 1e-14 from z = 10 on."""
    inverse, total = 1 / z, 0.0
    for coefficient in (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        total = coefficient + total * inverse**2
    return total * inverse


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
