"""A Markov chain that remembers its last states, for observations that depend on them."""

import itertools
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.kernels.arithmetic import log_sum
from bayeshmm.kernels.hidden import Process
from bayeshmm.kernels.operators import Dense, Total
from bayeshmm.kernels.state_space import StateSpace
from bayeshmm.support.pytree import pytree


def histories(num_states: int, memory: int) -> np.ndarray:
    """The state now and those `memory` steps back, for each inner state, (N, 1 + memory)."""
    return np.array(list(itertools.product(range(num_states), repeat=1 + memory)))


def history_space(num_states: int, memory: int) -> StateSpace:
    return StateSpace(num_states, histories(num_states, memory)[:, 0])


@pytree
class Remembering(Dense):
    """Moves between histories by a K x K matrix: the oldest state drops out, and one joins."""

    def push(self, log_weights: Array, total: Total = log_sum) -> Array:
        size = len(self.matrix)
        kept = total(log_weights.reshape(size, -1, size), 2)
        return (self.matrix.T[:, :, None] + kept).ravel()

    def pull(self, log_weights: Array) -> Array:
        size = len(self.matrix)
        kept = log_sum(self.matrix.T[:, :, None] + log_weights.reshape(size, size, -1), 0)
        return jnp.repeat(kept.ravel(), size)


def remembering(process: Process, memory: int) -> Process:
    """A plain chain over its histories. A sequence begins as if its first state had lasted."""
    size = process.space.num_states
    states = histories(size, memory)
    initial = process.initial[..., states[:, 0]] * (states == states[:, :1]).all(1)
    space, transition = history_space(size, memory), Remembering(process.transition)
    return replace(process, initial=initial, transition=transition, space=space)
