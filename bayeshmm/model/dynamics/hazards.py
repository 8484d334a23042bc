"""From the distribution of a stay's length to the chance that it ends at each age."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from bayeshmm.kernels.arithmetic import log_sum
from bayeshmm.support.pytree import Array

_NEVER = -1e30  # for log 0, which would give gradients of NaN
_LEAST_TAIL, _LEAST_REST = (
    1e-11,
    1e-5,
)  # below these, a difference from the whole is mostly rounding


class Hazards(NamedTuple):
    """Logarithms by age, (..., M). The last age holds all later ones, and keeps the mean right.

    Attributes:
        ages: The long-run share of a state's steps that have each age.
        mean: (...,), the mean length of a stay, which is no logarithm.
        doubt: As in `StaysProcess`.
    """

    leave: Array
    stay: Array
    ages: Array
    mean: Array
    doubt: Array


def hazards(log_probs: Array, mean: Array) -> Hazards:
    """For stays of 1 + a count, from its mean and the log probabilities of 0 to 2 M - 1."""
    log_probs, last = jnp.maximum(log_probs, _NEVER), log_probs.shape[-1] // 2 - 1
    survival = _survival(log_probs)
    leave, stay = log_probs - survival, jnp.diff(survival)

    rest = 1 + mean - jnp.exp(survival[..., :last]).sum(-1)
    is_large = rest > _LEAST_REST * (1 + mean)
    rest = jnp.where(is_large, jnp.log(jnp.where(is_large, rest, 1)), log_sum(survival[..., last:]))
    leave_last = jnp.minimum(survival[..., last] - rest, -1e-12)
    doubt = jnp.minimum(last * abs(leave[..., last:] - leave_last[..., None]).max(-1), 1)

    def with_last(by_age: Array, value: Array) -> Array:
        return jnp.concatenate([by_age[..., :last], value[..., None]], -1)

    steps = with_last(survival, rest)
    is_reached, log_mean = steps > _NEVER / 2, log_sum(steps)
    leave = jnp.where(is_reached, with_last(leave, leave_last), 0)
    stay = jnp.where(is_reached, with_last(stay, jnp.log(-jnp.expm1(leave_last))), _NEVER)
    logs = (jnp.where(x > _NEVER / 2, x, -jnp.inf) for x in (leave, stay, steps))
    leave, stay, steps = logs
    return Hazards(leave, stay, steps - log_mean[..., None], jnp.exp(log_mean), doubt)


def _survival(log_probs: Array) -> Array:
    """log P(count >= each value). Summing from the far end lets a tail keep its digits."""
    beyond = 1 - jnp.exp(log_probs).sum(-1)
    ratio = jnp.minimum(log_probs[..., -1] - log_probs[..., -2], -1e-9)
    geometric = log_probs[..., -1] + ratio - jnp.log(-jnp.expm1(ratio))
    is_large = beyond > _LEAST_TAIL
    beyond = jnp.log(jnp.where(is_large, beyond, _LEAST_TAIL))
    beyond = jnp.where(is_large, beyond, jnp.minimum(geometric, beyond))

    def add(later: Array, log_prob: Array) -> tuple[Array, Array]:
        return (jnp.logaddexp(later, log_prob),) * 2

    return jnp.moveaxis(
        lax.scan(add, beyond, jnp.moveaxis(log_probs, -1, 0), reverse=True)[1], 0, -1
    )
