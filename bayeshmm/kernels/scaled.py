"""Forward and backward recursions on probabilities: fast, and exact unless a state underflows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from bayeshmm.kernels.branching import every_lane
from bayeshmm.kernels.trellis import (
    Filtered,
    Smoothed,
    Trellis,
    at_step,
    finite_or_zero,
    largest,
    scan,
)

# Up to this many states, adding outer products inside the loop beats a matrix product after it.
_FEW_STATES = 8


class Pass(NamedTuple):
    """A forward pass, with what the backward pass needs of it."""

    log_increments: Array  # (T,)
    filtered: Array  # (T, K)
    weight: Array  # (T, K) emission probabilities, scaled to a maximum of 1 at each step
    inverse: Array  # (T,) 1 over the normaliser of each step


def scaled_weights(trellis: Trellis) -> tuple[Array, Array]:
    """The state weights with a maximum of 1 at each step, and the log of that maximum."""
    shift = finite_or_zero(largest(trellis.log_weight))
    return jnp.exp(trellis.log_weight - shift[:, None]), shift


def forward(trellis: Trellis) -> Pass:
    """The forward recursion: predict with the transition matrix, weigh, normalise."""
    weight, shift = scaled_weights(trellis)

    size, constant = weight.shape[1], trellis.transition.ndim == 2
    # One idle state makes three fill a vector register, which is nearly twice as fast.
    idle = (0, int(constant and size % 4 == 3))
    transition = jnp.pad(trellis.transition, idle)

    def step(carry: tuple[Array, Array], t: Array, x: tuple[Array, Array]) -> tuple:
        # The division is applied a step late, so that it overlaps the matrix product.
        alpha, inverse = carry
        weight, first = x
        predicted = jnp.where(first, 1, (alpha @ at_step(transition, t)) * inverse)
        alpha = predicted * jnp.pad(weight, idle)
        inverse = 1 / alpha.sum()
        return (alpha, inverse), (alpha[:size] * inverse, inverse)

    start = (jnp.pad(weight[0], idle), shift[0])
    _, (filtered, inverse) = scan(step, start, (weight, trellis.first), lean=constant)
    return Pass(shift - jnp.log(inverse), filtered, weight, inverse)


def as_filtered(passed: Pass) -> Filtered:
    """The result of a forward pass, in an array of its own.

    If a branch hands on the loop's own output, XLA may copy all of it at every step of the loop.
    """
    return Filtered(passed.log_increments, jnp.minimum(passed.filtered, 1))


def backward(trellis: Trellis, passed: Pass) -> Smoothed:
    """The backward recursion, scaled by the normalisers of the forward pass."""
    reverse = jnp.swapaxes(trellis.transition, -1, -2)
    in_loop = reverse.ndim == 2 and len(reverse) <= _FEW_STATES

    def step(carry: tuple, t: Array, x: tuple[Array, ...]) -> tuple:
        message, gradient = carry
        filtered, weight, inverse, last = x
        beta = jnp.where(last, 1, message @ at_step(reverse, t + 1))
        used = jnp.where(last, 0, message)
        if in_loop:
            gradient = gradient + filtered[:, None] * used
        return (beta * (weight * inverse), gradient), (filtered * beta, None if in_loop else used)

    start = (passed.weight[0], jnp.zeros_like(reverse) if in_loop else None)
    steps = (passed.filtered, passed.weight, passed.inverse, jnp.roll(trellis.first, -1))
    (_, gradient), (smoothed, messages) = scan(step, start, steps, True, lean=reverse.ndim == 2)
    if not in_loop:
        gradient = transition_gradient(trellis, passed.filtered, messages)
    return Smoothed(*as_filtered(passed), smoothed, gradient)


def transition_gradient(trellis: Trellis, filtered: Array, messages: Array) -> Array:
    """Combine each step's filtered probabilities with the message from the step after it."""
    if trellis.transition.ndim == 2:
        return filtered.T @ messages
    return jnp.roll(filtered[:, :, None] * messages[:, None, :], 1, axis=0)


def least_safe_move(dtype: DTypeLike) -> float:
    """If no move is rarer than this, each state is refilled above any mass that it can lose."""
    info = jnp.finfo(dtype)
    return float(info.tiny / info.eps) ** 0.5


def is_exact(trellis: Trellis, passed: Pass) -> Array:
    """Whether the mass lost to underflow stayed below rounding error at every step."""
    possible = jnp.isfinite(passed.log_increments.sum())
    refilled = every_lane(trellis.transition.min() >= least_safe_move(passed.weight.dtype))
    return every_lane(
        possible & lax.cond(refilled, lambda: True, lambda: _bounded(trellis, passed))
    )


def _bounded(trellis: Trellis, passed: Pass) -> Array:
    """Carry an upper bound on the lost mass through the forward recursion.

    Each step can flush at most a few of the smallest normal numbers from each state. The bound
    counts in that unit, and grows whenever the data favour a state that may have been flushed.
    """
    info = jnp.finfo(passed.weight.dtype)
    num_states = passed.weight.shape[1]

    def step(carry: tuple[Array, ...], t: Array, x: tuple[Array, ...]) -> tuple:
        lost, last_inverse, safe = carry
        weight, inverse, first = x
        moved = lost @ at_step(trellis.transition, t) + num_states * last_inverse
        lost = (jnp.where(first, 0, moved) * weight + 2) * inverse
        return (lost, inverse, safe & (lost.sum() < float(info.eps / info.tiny))), None

    start = (passed.weight[0], passed.inverse[0], jnp.bool_(True))
    (_, _, safe), _ = scan(step, start, (passed.weight, passed.inverse, trellis.first))
    return safe
