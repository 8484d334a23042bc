"""Distribution functions and draws that stay right at large counts, where JAX's do not."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from bayeshmm.model.emissions.incomplete import incomplete_beta, incomplete_gamma
from bayeshmm.support.pytree import Array

# The incomplete beta and gamma functions lose a digit for each power of ten in their shapes, and
# need ever more terms. From this shape on, the saddlepoint approximation is right to 1e-8.
_LARGE_SHAPE = 1e4
# JAX draws Poisson variates in float32, whose rounding shows above this rate.
_LARGE_RATE = 1e3
_LARGEST_RATE = np.exp(40)  # larger draws would overflow the integers


def poisson(key: Array, rate: Array) -> Array:
    """Poisson variates, as floats."""
    small = jax.random.poisson(key, jnp.minimum(rate, _LARGE_RATE))
    z = jax.random.normal(jax.random.fold_in(key, 2**20), jnp.shape(rate))
    large = poisson_quantile(z, jnp.clip(rate, _LARGE_RATE, _LARGEST_RATE))
    return jnp.where(rate > _LARGE_RATE, large, small)


def poisson_quantile(z: Array, rate: Array) -> Array:
    """The count at the normal quantile `z`, by the Cornish-Fisher expansion for large rates."""
    sd = jnp.sqrt(rate)
    skew = 1 / 3 + z**2 / 6 - (z / 36 + z**3 / 72) / sd
    return jnp.floor(rate + (sd * z + skew + (z**4 / 270 + 7 * z**2 / 810 - 8 / 405) / rate))


def gamma_tail(shape: Array, x: Array, upper: bool = False) -> Array:
    """The regularised incomplete gamma function: the mass below `x`, or above it."""
    is_large = shape > _LARGE_SHAPE
    exact = incomplete_gamma(jnp.where(is_large, 1.0, shape), 1.0 * x, upper)
    sd = jnp.sqrt(jnp.maximum(shape, _LARGE_SHAPE))
    z = _clipped((x - shape) / sd)
    sign = -1 if upper else 1
    return jnp.where(is_large, _saddlepoint(sign * z, sign * _skew(z / sd) / sd), exact)


def betainc(a: Array, b: Array, x: Array, rest: Array = None) -> Array:
    """The regularised incomplete beta function. `rest` is 1 - x, if that is known more exactly."""
    rest = 1 - x if rest is None else rest
    least, most = jnp.minimum(a, b), jnp.maximum(a, b)
    both_large, one_large = least > _LARGE_SHAPE, most > 1e6 + 1e4 * least
    usual = ~both_large & ~one_large
    exact = incomplete_beta(jnp.where(usual, a, 1.0), jnp.where(usual, b, 1.0), x, rest)

    # Beside a far larger shape, the smaller one's share is a gamma variate.
    share = jnp.where(a > b, rest, x)
    above = gamma_tail(least, -(most + (least - 1) / 2) * jnp.log1p(-share), upper=True)
    limit = jnp.where(a > b, above, 1 - above)

    p, q = a / (a + b), b / (a + b)
    z = _clipped((b * x - a * rest) / jnp.sqrt(a * q))
    left, right = jnp.sqrt(q / a), jnp.sqrt(p / b)
    nearly_normal = _saddlepoint(z, q * left * _skew(z * left) - p * right * _skew(-z * right))
    return jnp.where(both_large, nearly_normal, jnp.where(one_large, limit, exact))


def _saddlepoint(z: Array, skew: Array) -> Array:
    """Lugannani and Rice's P(Z < z), where the deviance is z ** 2 * (1 + z * skew)."""
    ratio = jnp.sqrt(1 + z * skew)
    root = z * ratio
    density = jnp.exp(-(root**2) / 2) / np.sqrt(2 * np.pi)
    return special.ndtr(root) - density * skew / (ratio * (1 + ratio))


def _skew(d: Array) -> Array:
    """(2 (d - log1p(d)) / d ** 2 - 1) / d, by a series that does not cancel near 0."""
    total = 0.0
    for power in range(14, 2, -1):
        total = 2 * (-1) ** power / power + total * d
    return total


def _clipped(z: Array) -> Array:
    """Further out the mass is below 1e-70, and the series of `_skew` would not hold."""
    return jnp.clip(z, -20, 20)
