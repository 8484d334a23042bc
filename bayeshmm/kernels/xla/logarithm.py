"""A logarithm that vectorises. On a CPU, XLA's own calls the C library for each double."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayeshmm.support.devices import on_accelerator
from bayeshmm.support.pytree import Array

_TERMS = 11  # of the series, whose argument is at most 0.172
_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))


def log(x: Array) -> Array:
    """`jnp.log`, to within two units in the last place."""
    return _log(jnp.asarray(x)) if _suits(x) else jnp.log(x)


def log1p(x: Array) -> Array:
    """`jnp.log1p`, likewise."""
    return _log1p(jnp.asarray(x)) if _suits(x) else jnp.log1p(x)


def _suits(x: Array) -> bool:
    return jnp.result_type(x) == np.float64 and not on_accelerator()


@jax.custom_jvp
def _log(x: Array) -> Array:
    # x = mantissa * 2 ** exponent, with a mantissa between the roots of 1/2 and 2.
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - _ROOT_HALF) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)
    near = exponent.astype(np.int32) * np.log(2) + _series((mantissa - 1) / (mantissa + 1))
    return jnp.where(x > 0, jnp.where(x < jnp.inf, near, x), jnp.where(x == 0, -jnp.inf, jnp.nan))


@jax.custom_jvp
def _log1p(x: Array) -> Array:
    return jnp.where(abs(x) < 0.25, _series(x / (2 + x)), _log(1 + x))


def _series(s: Array) -> Array:
    """log((1 + s) / (1 - s))."""
    total = 0.0
    for n in reversed(range(_TERMS)):
        total = 2 / (2 * n + 1) + total * (s * s)
    return s * total


_log.defjvps(lambda change, _, x: change / x)
_log1p.defjvps(lambda change, _, x: change / (1 + x))
