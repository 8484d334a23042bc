"""Forward and backward recursions on probabilities: fast, and exact unless a state underflows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels.arithmetic import FEW_STATES, finite_or_zero, largest, scaled_by, sum_states
from bayeshmm.kernels.dense import lanes
from bayeshmm.kernels.dense.matrices import either, moved, onward, per_step
from bayeshmm.kernels.trellis import Filtered, Smoothed, Trellis
from bayeshmm.kernels.xla.logarithm import log


class Pass(NamedTuple):
    """A forward pass, with what the backward pass needs of it."""

    log_increments: Array  # (T,)
    filtered: Array  # (T, K)
    weight: Array  # (T, K) emission probabilities, scaled to a maximum of 1 at each step
    inverse: Array  # (T,) 1 over the normaliser of each step


def scaled_weights(trellis: Trellis) -> tuple[Array, Array]:
    """The state weights with a maximum of 1 at each step, and the log of that maximum."""
    log_weight, shift = trellis.log_weight, finite_or_zero(largest(trellis.log_weight))
    # Each form is the one in which XLA vectorises `exp` for such a trellis.
    if lanes.are_interleaved(trellis.first):
        return jnp.exp(log_weight.T - shift).T, shift
    relative = log_weight - shift[:, None]
    if log_weight.shape[1] > 8:
        relative = lax.optimization_barrier(relative.ravel())
    return jnp.exp(relative).reshape(log_weight.shape), shift


def forward(trellis: Trellis) -> Pass:
    """`plain.forward` on probabilities, which keeps `exp` and `log` out of the loop."""
    weight, shift = scaled_weights(trellis)

    size, constant = weight.shape[1], trellis.transition.ndim == 2
    alone = not lanes.are_interleaved(trellis.first)
    # One idle state makes three fill a vector register, which is nearly twice as fast.
    idle = (0, int(alone and constant and size % 4 == 3))
    transition = jnp.pad(trellis.transition, idle)

    def weighed(predicted: Array | int, weight: Array) -> tuple[Array, Array]:
        alpha = predicted * jnp.pad(weight, idle)
        return alpha, 1 / (alpha.sum() if alone else sum_states(alpha, 0))

    def step(carry: tuple, x: tuple) -> tuple:
        # The division is applied a step late, so that it overlaps the matrix product.
        (alpha, inverse), _ = carry
        weight, first, own = x
        predicted = jnp.where(first, 1, moved(alpha, either(own, transition)) * inverse)
        alpha, inverse = weighed(predicted, weight)
        return ((alpha, inverse), None), (alpha[:size] * inverse, inverse)

    def guess(x: tuple) -> tuple[Array, Array]:
        return weighed(1, x[0])

    first = trellis.first
    steps = (weight, first.ravel(), per_step(transition))
    _, (filtered, inverse) = lanes.recur(
        step, guess, steps, first, lanes.proportional, lean=constant
    )
    return Pass(shift - log(inverse), filtered, weight, inverse)


def as_filtered(passed: Pass) -> Filtered:
    """The result of a forward pass, in an array of its own.

    If a branch hands on the loop's own output, XLA may copy all of it at every step of the loop.
    """
    return Filtered(passed.log_increments, jnp.minimum(passed.filtered, 1))


def backward(trellis: Trellis, passed: Pass) -> Smoothed:
    """The backward recursion, scaled by the normalisers of the forward pass."""
    first, constant = trellis.first, trellis.transition.ndim == 2
    # With few states, adding outer products inside the loop beats a matrix product after it.
    in_loop = constant and len(trellis.transition) <= FEW_STATES
    reverse = onward(trellis.transition, first)

    def step(carry: tuple, x: tuple) -> tuple:
        message, gradient = carry
        filtered, weight, inverse, last, counted, own = x
        beta = jnp.where(last, 1, moved(message, either(own, reverse)))
        used = scaled_by(counted, message)
        if in_loop:
            gradient = gradient + filtered[:, None] * used
        return (beta * (weight * inverse), gradient), (filtered * beta, None if in_loop else used)

    last, counted = (lanes.shifted(x, first, -1) for x in (first.ravel(), trellis.counts))
    gradient, (smoothed, messages) = lanes.recur(
        step,
        lambda x: x[1] * x[2],
        (passed.filtered, passed.weight, passed.inverse, last, counted, per_step(reverse)),
        first,
        lanes.proportional,
        reverse=True,
        lean=constant,
        total=jnp.zeros(reverse.shape + first.shape[1:], reverse.dtype) if in_loop else None,
    )
    if in_loop:
        gradient = gradient.reshape(*reverse.shape, -1).sum(-1)
    elif constant:
        gradient = passed.filtered.T @ messages
    else:
        before, after = (
            lanes.stored(lanes.shifted(x, first, 1), first) for x in (passed.filtered, messages)
        )
        gradient = before[:, :, None] * after[:, None]
    return Smoothed(*as_filtered(passed), smoothed, gradient)
