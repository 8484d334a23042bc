"""The regularised incomplete gamma and beta functions, by continued fractions that vectorise.

JAX's own take one term at a time, with a division and a test of every value after each. Residuals
and predictions need them at every step of every draw.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from bayeshmm.kernels.xla.logarithm import log
from bayeshmm.model.emissions.log_gamma import log_gamma
from bayeshmm.support.pytree import Array

_BLOCK = 16  # terms between divisions
_MOST_BLOCKS = 256
_AGREED = 1e-10  # between one depth and the double, which is then right to rounding


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def incomplete_gamma(shape: Array, x: Array, upper: bool = False) -> Array:
    """The mass of a gamma distribution with rate 1 below `x`, or above it."""
    x = jnp.minimum(x, shape + 40 * jnp.sqrt(shape) + 800)  # where the upper tail has underflowed
    size, (a, x, log_whole) = _flat(shape, x, log_gamma(1.0 * shape))
    is_low = x < a + 3

    def term(n: Array) -> tuple[Array, Array]:
        """Of Gauss's fraction for the lower tail, or of Legendre's for the upper."""
        m = jnp.ceil(n / 2)
        above = jnp.where(is_low, x * jnp.where(2 * m == n, -(a + m), m), (n + 1) * (a - n - 1))
        return jnp.where(is_low, a + n, x - a + 2 * n + 1), above

    front = jnp.exp(a * log(x) - x - log_whole)
    tail = jnp.clip(front / _fraction(term), 0, 1)
    return jnp.where(is_low != upper, tail, 1 - tail).reshape(size)


@incomplete_gamma.defjvp
def _incomplete_gamma_jvp(upper: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return jax.jvp(special.gammaincc if upper else special.gammainc, primals, tangents)


def incomplete_beta(a: Array, b: Array, x: Array, rest: Array) -> Array:
    """The mass of a beta distribution below `x`, where `rest` is 1 - x."""
    log_beta = log_gamma(1.0 * a) + log_gamma(1.0 * b) - log_gamma(1.0 * (a + b))
    size, (a, b, x, rest, log_beta) = _flat(a, b, x, rest, log_beta)
    front = jnp.exp(a * log(x) + b * log(rest) - log_beta)
    is_low = x < (a + 1) / (a + b + 2)
    a, b, x = (jnp.where(is_low, *pair) for pair in ((a, b), (b, a), (x, rest)))

    def term(n: Array) -> tuple[Array, Array]:
        m = jnp.ceil(n / 2)
        return a + n, x * jnp.where(2 * m == n, -(a + m) * (a + b + m), m * (b - m))

    tail = jnp.clip(front / _fraction(term), 0, 1)
    return jnp.where(is_low, tail, 1 - tail).reshape(size)


def _flat(*arrays: Array) -> tuple[tuple[int, ...], list[Array]]:
    arrays = jnp.broadcast_arrays(*(1.0 * jnp.asarray(x) for x in arrays))
    return arrays[0].shape, lax.optimization_barrier([x.ravel() for x in arrays])


def _fraction(term: Callable[[Array], tuple[Array, Array]]) -> Array:
    """b(0) + c(0) / (b(1) + c(1) / (b(2) + ...)), where `term(n)` gives b(n) and c(n)."""

    def to_depth(blocks: Array) -> Array:
        def block(i: Array, tail: Array) -> Array:
            top, bottom = tail, 1.0
            for back in range(1, _BLOCK + 1):
                b, c = term(1.0 * _BLOCK * (blocks - i) - back)
                top, bottom = b * top + c * bottom, top
            return top / bottom

        return lax.fori_loop(0, blocks, block, term(1.0 * _BLOCK * blocks)[0])

    def deeper(state: tuple) -> tuple:
        blocks, _, before = state
        value = to_depth(blocks)
        is_moving = (abs(value - before) > _AGREED * abs(value)).any()
        return 2 * blocks, is_moving & (blocks < _MOST_BLOCKS), value

    return lax.while_loop(lambda state: state[1], deeper, (1, True, 0 * term(0.0)[0]))[2]
