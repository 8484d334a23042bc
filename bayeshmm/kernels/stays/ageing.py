"""The moves of a semi-Markov chain: a stay grows a step older, or ends and a new one begins."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import log_sum
from bayeshmm.kernels.operators import Operator, Total
from bayeshmm.support.pytree import pytree

_LEAST = -700.0  # the logarithm of a probability that a float still holds


class Stays(NamedTuple):
    """Log probabilities, for each of R rows of covariates, K states and M ages.

    The last age stands for all later ones too, so a stay that reaches it remains there.
    """

    leave: Array  # (R, K, M) that a stay ends after this age
    stay: Array  # (R, K, M) that it goes on
    begin: Array  # (R, K, M) of each age at a sequence's first step, given the state
    next_state: Array  # (K, K)

    def operator(self, which: Array | None) -> "Ageing":
        """The moves into steps with these rows, (T,); with None, those of the only row."""
        leave, stay, _, next_state = (
            jnp.where(x == -jnp.inf, 0, jnp.exp(jnp.maximum(x, _LEAST))) for x in self
        )
        if which is None:
            return Ageing(leave[0], stay[0], next_state)
        next_state = jnp.broadcast_to(next_state, (len(which), *next_state.shape))
        return Ageing(leave[which], stay[which], next_state)


@pytree
class Ageing(Operator):
    """Over inner states (state, age). A step costs K x M, where a matrix costs its square."""

    leave: Array
    stay: Array
    next_state: Array

    @property
    def by_step(self) -> bool:
        return self.leave.ndim == 3

    def push(self, log_weights: Array, total: Total = log_sum) -> Array:
        before = log_weights.reshape(self.leave.shape)
        ended, kept = total(before + self.leave, 1), before + self.stay
        begun = total(ended[:, None] + self.next_state, 0)
        return jnp.column_stack([begun, kept[:, :-2], total(kept[:, -2:], 1)]).ravel()

    def pull(self, log_weights: Array) -> Array:
        after = log_weights.reshape(self.leave.shape)
        by_leaving = self.leave + log_sum(self.next_state + after[:, 0])[:, None]
        return log_sum(jnp.stack([by_leaving, self.stay + older(after)]), 0).ravel()


def older(by_age: Array) -> Array:
    """For each age on the last axis, the value at the age that follows it."""
    return jnp.concatenate([by_age[..., 1:], by_age[..., -1:]], -1)
