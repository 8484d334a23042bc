"""Conjugate updates that step across the conditional mean, which about halves Gibbs's memory.

Given the states, parameters are a function of independent standard gammas and normals. Those that
would give the current values are recovered, each is moved by an autoregression with a negative
coefficient that keeps its distribution (Adler's overrelaxation), and the function is applied again.
"""

import jax
import jax.numpy as jnp
from jax import lax

from bayeshmm.model.conjugate.base import Conjugate, draw_each, joined_noise, split_noise
from bayeshmm.support.pytree import Array, Values

CORRELATION = -0.72
# A gamma is drawn afresh if its shape is below this, and otherwise this often, so none can stick.
_NEARLY_NORMAL = 3
_REFRESH = 0.1


def overrelaxed(
    key: Array, posteriors: list[Conjugate], values: list[Values], correlation: Array
) -> list[Values]:
    """New values for each posterior, by a reversible move that leaves it unchanged.

    With a `correlation` of 0 they are independent draws.
    """
    gamma_key, normal_key, uniform_key = jax.random.split(key, 3)
    shapes, (size,) = joined_noise(posteriors)
    spare_gamma, fresh_gamma = log_gamma(gamma_key, jnp.stack([shapes, shapes]))
    normals = jax.random.normal(normal_key, (2 * size + len(shapes),))
    spare, fresh, push = jnp.split(normals, [size, 2 * size])
    each = zip(posteriors, values, split_noise(posteriors, spare_gamma, spare), strict=True)
    recovered = [posterior.noise_at(own, *noise) for posterior, own, noise in each]
    gamma, normal = (
        jnp.concatenate([jnp.ravel(x) for x in xs]) for xs in zip(*recovered, strict=True)
    )

    def across(x: Array, innovation: Array) -> Array:
        return correlation * x + jnp.sqrt(1 - correlation**2) * innovation

    # The cube root of a gamma is nearly normal, and a Metropolis step corrects the rest.
    d = jnp.maximum(shapes, _NEARLY_NORMAL) - 1 / 3
    x = jnp.expm1((gamma - jnp.log(d)) / 3) * jnp.sqrt(9 * d)
    (proposal, after), before = _from_normal(across(x, push), d), _from_normal(x, d)[1]
    toss, refresh = jax.random.uniform(uniform_key, (2, len(shapes)))
    gamma = jnp.where(jnp.log(toss) < after - before, proposal, gamma)
    afresh = (shapes < _NEARLY_NORMAL) | (refresh < _REFRESH) | (correlation == 0)
    return draw_each(posteriors, jnp.where(afresh, fresh_gamma, gamma), across(normal, fresh))


def log_gamma(key: Array, shape: Array) -> Array:
    """Logs of standard gammas by Marsaglia and Tsang's method, all entries at once.

    JAX's own loops over the entries, which would be most of a sweep on short data.
    """
    d = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, value, done = state
        key, normal_key, uniform_key = jax.random.split(key, 3)
        proposal, log_ratio = _from_normal(jax.random.normal(normal_key, d.shape), d)
        toss, boost = jnp.log1p(-jax.random.uniform(uniform_key, (2, *d.shape)))
        proposal += jnp.where(shape < 1, boost / shape, 0)
        return key, jnp.where(done, value, proposal), done | (toss < log_ratio)

    start = (key, jnp.full_like(d, jnp.nan), ~jnp.isfinite(d))
    return lax.while_loop(lambda state: ~state[2].all(), retry, start)[1]


def _from_normal(x: Array, d: Array) -> tuple[Array, Array]:
    """The log of the gamma with shape d + 1/3 at x, and its log density over the normal's."""
    log_v = 3 * jnp.log1p(jnp.maximum(x / jnp.sqrt(9 * d), -1))
    return jnp.log(d) + log_v, x**2 / 2 + d * (log_v - jnp.expm1(log_v))
