"""Log gammas by Stirling's series at x + 10, and then ten steps back.

They vectorise, with their gradients, which JAX's own do not.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from bayeshmm.kernels.xla.logarithm import log, log1p
from bayeshmm.support.pytree import Array

_SHIFT = 10
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


@jax.custom_jvp
def log_gamma(x: Array) -> Array:
    """Of a positive x."""
    x = lax.optimization_barrier(jnp.asarray(x))
    far = x + _SHIFT
    series = (x - 0.5) * log(far) - far + math.log(2 * math.pi) / 2 + _remainder(far)
    back = math.prod((x + i) * (1 / far) for i in range(_SHIFT))
    return lax.optimization_barrier(series - log(back))


def _digamma(x: Array) -> Array:
    x = lax.optimization_barrier(jnp.asarray(x))
    inverse, series = 1 / (x + _SHIFT), 0.0
    for n, coefficient in reversed(list(enumerate(_STIRLING))):
        series = (2 * n + 1) * coefficient + series * inverse**2
    # The sum of 1 / (x + i), over a common denominator.
    above, below = 0.0, 1.0
    for factor in ((x + i) * inverse for i in range(_SHIFT)):
        above, below = above * factor + below, below * factor
    return lax.optimization_barrier(
        -log(inverse) - inverse * (0.5 + inverse * series + above / below)
    )


@jax.custom_jvp
def log_rising(x: Array, n: Array) -> Array:
    """log(gamma(x + n) / (gamma(x) x ** n)), which goes to 0 as x grows. `n` is data.

    For large x a difference of log gammas cancels to noise, which an optimiser would climb.
    """
    far = x + _SHIFT
    series = (far + n - 0.5) * log1p(n * (1 / far)) - n + _remainder(far + n) - _remainder(far)
    back = math.prod(1 + n * (1 / (x + i)) for i in range(_SHIFT))
    return series + n * log1p(_SHIFT / x) - log(back)


def _rising_slope(x: Array, n: Array) -> Array:
    """As one factor. Left to reverse mode, each term would take a sum over the steps."""
    return jax.jvp(lambda x: log_rising.fun(x, n), (x,), (jnp.ones_like(x),))[1]


log_gamma.defjvps(lambda change, _, x: change * _digamma(x))
log_rising.defjvps(lambda change, _, x, n: change * _rising_slope(x, n), None)


def _remainder(z: Array) -> Array:
    """log gamma(z), less Stirling's formula; right to 1e-14 from z = 10 on."""
    inverse, total = 1 / z, 0.0
    for coefficient in reversed(_STIRLING):
        total = coefficient + total * inverse**2
    return total * inverse
