"""The matrix exponential of rate matrices, and its gradient.

Adding the fastest exit rate to the diagonal leaves no negative entry, so the series of a short time
and the squarings up to the whole time never subtract. Every probability then keeps its relative
precision, however rare, and repeated eigenvalues are no special case.

Arrays are (K, K, ...): the many matrices lie on the last axes, where they vectorise.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from bayeshmm.kernels.arithmetic import FEW_STATES, largest, sum_states
from bayeshmm.support.pytree import Array

_SHORT = 2  # the most moves expected in the time that the series covers
_BLOCK = 4  # powers that are kept, so that the series needs a quarter of the products
_TERMS = 20  # beyond those that a path through every state takes


@jax.custom_vjp
def transition_over(moves: Array) -> Array:
    """exp(Q dt), from the off-diagonal entries of Q dt and a diagonal of 0."""
    generator, fastest, halvings = _halved(moves)

    def square(n: Array, probs: Array) -> Array:
        return jnp.where(n < halvings, _squared(probs), probs)

    return lax.fori_loop(0, halvings.max(), square, _series(generator, fastest))


def _forward(moves: Array) -> tuple[Array, Array]:
    return transition_over.fun(moves), moves


def _backward(moves: Array, cotangent: Array) -> tuple[Array]:
    """The gradient is the transpose of the change along the transposed cotangent."""
    generator, fastest, halvings = _halved(moves)
    direction = cotangent.swapaxes(0, 1) * 0.5**halvings
    short = jax.jvp(lambda x: _series(x, fastest), (generator,), (direction,))

    def square(n: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        probs, change = pair
        doubled = product(probs, change) + product(change, probs)
        return _squared(probs), jnp.where(n < halvings, doubled, change)

    gradient = lax.fori_loop(0, halvings.max(), square, short)[1].swapaxes(0, 1)
    # Each rate is also taken off its row's diagonal.
    return (gradient - sum_states(gradient * _identity(gradient), 1)[:, None],)


transition_over.defvjp(_forward, _backward)


def product(left: Array, right: Array) -> Array:
    """Of matrices (K, K, ...)."""
    if len(left) > FEW_STATES:
        return jnp.einsum("ik...,kj...->ij...", left, right)
    return sum(left[:, k, None] * right[k] for k in range(len(left)))


def _halved(moves: Array) -> tuple[Array, Array, Array]:
    """Q dt over a short time, its fastest exit, and how often dt was halved to get there."""
    exits = sum_states(moves, 1)
    fastest = lax.stop_gradient(largest(exits, 0))
    halvings = jnp.where(jnp.isfinite(fastest), jnp.maximum(jnp.frexp(fastest / _SHORT)[1], 0), 0)
    share = jnp.ldexp(jnp.ones_like(fastest), -halvings)
    return (moves - exits[:, None] * _identity(moves)) * share, fastest * share, halvings


def _series(generator: Array, fastest: Array) -> Array:
    """Taylor's series for a short time, in Paterson and Stockmeyer's order."""
    identity = _identity(generator)
    # Without the barriers, XLA would compute each entry afresh in every later product.
    powers = [identity, lax.optimization_barrier(generator + fastest * identity)]
    while len(powers) <= _BLOCK:
        powers.append(lax.optimization_barrier(product(powers[-1], powers[1])))
    total: Array = None
    for begin in reversed(range(0, _TERMS + len(generator), _BLOCK)):
        block = sum(powers[n] * (1 / math.factorial(begin + n)) for n in range(_BLOCK))
        total = block if total is None else block + product(total, powers[_BLOCK])
        total = lax.optimization_barrier(total)
    return total * jnp.exp(-fastest)


def _squared(probs: Array) -> Array:
    """With the rows normalised first, since rounding in their sums would double each time."""
    probs = lax.optimization_barrier(probs * (1 / sum_states(probs, 1))[:, None])
    return product(probs, probs)


def _identity(like: Array) -> Array:
    return jnp.eye(len(like), dtype=like.dtype).reshape(*like.shape[:2], *[1] * (like.ndim - 2))
