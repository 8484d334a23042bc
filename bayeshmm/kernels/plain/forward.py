"""The forward recursion: predict the state, weigh it by the observation, and normalise."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import finite_or_zero, log_sum
from bayeshmm.kernels.operators import Operator, in_logs
from bayeshmm.kernels.trellis import Trellis
from bayeshmm.kernels.xla.loops import scan
from bayeshmm.support.limits import require_steps


class Forward(NamedTuple):
    """What the recursion knows at a step, or with a first axis of T at every step."""

    log_increments: Array  # log p(y_t | earlier y), which add up to the log-likelihood
    log_filtered: Array  # (N,) log P(state at t | y up to t)
    log_predicted: Array  # (N,) log P(state at t | earlier y); 0 where a sequence begins


def forward(trellis: Trellis) -> Forward:
    """The recursion over all steps."""
    require_steps(len(trellis.log_weight), trellis.log_weight.shape[1])
    transition = in_logs(trellis.transition)

    def each(log_filtered: Array, t: Array, row: tuple[Array, Array]) -> tuple[Array, Forward]:
        now = step(log_filtered, transition.at(t), *row)
        return now.log_filtered, now

    start = jnp.zeros_like(trellis.log_weight[0])
    return scan(each, start, (trellis.log_weight, trellis.first))[1]


def step(log_filtered: Array, transition: Operator, log_weight: Array, is_first: Array) -> Forward:
    """From one step to the next, whose `log_weight` is the log density of its observation.

    At the first step of a sequence there is no move, and that holds the initial probabilities too.
    """
    log_predicted = jnp.where(is_first, 0, transition.push(log_filtered))
    log_joint = log_predicted + log_weight
    log_increment = log_sum(log_joint)
    return Forward(log_increment, log_joint - finite_or_zero(log_increment), log_predicted)
