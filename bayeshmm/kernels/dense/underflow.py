"""Whether the scaled recursion lost a state to underflow."""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from bayeshmm.kernels.arithmetic import largest
from bayeshmm.kernels.dense import lanes
from bayeshmm.kernels.dense.matrices import at_step
from bayeshmm.kernels.dense.scaled import Pass
from bayeshmm.kernels.trellis import Trellis
from bayeshmm.kernels.xla.branching import every_lane
from bayeshmm.kernels.xla.loops import scan


def least_safe_move(dtype: DTypeLike) -> float:
    """If no move is rarer than this, each state is refilled above any mass that it can lose."""
    info = jnp.finfo(dtype)
    return float(info.tiny / info.eps) ** 0.5


def refills(trellis: Trellis) -> Array:
    """Whether no move is rarer than that."""
    rarity = -trellis.transition
    if rarity.ndim == 3:
        rarity = largest(largest(rarity, 2), 1)
    return -rarity.max() >= least_safe_move(trellis.log_weight.dtype)


def is_exact(trellis: Trellis, passed: Pass) -> Array:
    """Whether the mass lost to underflow stayed below rounding error at every step."""
    possible = jnp.isfinite(passed.log_increments.sum())
    refilled = every_lane(refills(trellis))
    safe = lanes.cond(
        trellis.first, refilled, lambda *_: jnp.bool_(True), _bounded, trellis, passed
    )
    return every_lane(possible & safe)


def _bounded(trellis: Trellis, passed: Pass) -> Array:
    """Carry an upper bound on the lost mass through the forward recursion.

    Each step can flush at most a few of the smallest normal numbers from each state. The bound
    counts in that unit, and grows whenever the data favour a state that may have been flushed.
    """
    info = jnp.finfo(passed.weight.dtype)
    num_states = passed.weight.shape[1]
    in_order = replace(trellis, log_weight=passed.weight).in_order_of_time()
    transition, weight, first = in_order.transition, in_order.log_weight, in_order.first
    inverse = lanes.deinterleave(passed.inverse, trellis.first)

    def step(carry: tuple[Array, ...], t: Array, x: tuple[Array, ...]) -> tuple:
        lost, last_inverse, safe = carry
        weight, inverse, first = x
        arrived = lost @ at_step(transition, t) + num_states * last_inverse
        lost = (jnp.where(first, 0, arrived) * weight + 2) * inverse
        return (lost, inverse, safe & (lost.sum() < float(info.eps / info.tiny))), None

    start = (weight[0], inverse[0], jnp.bool_(True))
    (_, _, safe), _ = scan(step, start, (weight, inverse, first))
    return safe
