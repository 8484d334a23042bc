"""Transition operators: the moves of a Markov chain, without the need to write out its matrix A."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import log_sum, safe_log
from bayeshmm.kernels.xla.loops import row
from bayeshmm.support.pytree import pytree

# Combines log weights along an axis: `log_sum` for probabilities, `jnp.max` for the best path.
Total = Callable[[Array, int], Array]
# An `Operator`, or a matrix (N, N), or one matrix for the move into each step (T, N, N).
Transition = Any


class Operator(ABC):
    """Moves between N states. A subclass wears `@pytree`, and all its arrays are probabilities.

    The recursions call its methods after `in_logs`, so there those arrays hold logarithms.
    """

    @property
    def by_step(self) -> bool:
        """Whether its arrays have a first axis of steps, with entry t for the move into step t."""
        return False

    @abstractmethod
    def push(self, log_weights: Array, total: Total = log_sum) -> Array:
        """log(w @ A): for each state (N,), the `total` over the states that move into it."""

    @abstractmethod
    def pull(self, log_weights: Array) -> Array:
        """log(A @ w): for each state (N,), the sum over the states that it moves into."""

    def into(self, state: Array, size: int) -> Array:
        """log A[:, state], among `size` states."""
        return self.pull(jnp.where(jnp.arange(size) == state, 0.0, -jnp.inf))

    def at(self, t: Any) -> Self:
        """The operator of the move into step t."""
        return jax.tree.map(lambda x: row(x, t), self) if self.by_step else self


@pytree
class Dense(Operator):
    """A matrix, which may also stand for itself wherever a `Transition` is taken."""

    matrix: Array

    @property
    def by_step(self) -> bool:
        return self.matrix.ndim == 3

    def push(self, log_weights: Array, total: Total = log_sum) -> Array:
        return total(log_weights[:, None] + self.matrix, 0)

    def pull(self, log_weights: Array) -> Array:
        return log_sum(self.matrix + log_weights, 1)


def in_logs(transition: Transition) -> Operator:
    """The operator whose arrays are the logarithms of this one's."""
    operator = transition if isinstance(transition, Operator) else Dense(transition)
    return jax.tree.map(safe_log, operator)


def shaped_like(transition: Transition, operator: Operator) -> Transition:
    """The arrays of `operator`, such as counts of moves, in the form that `transition` has."""
    return jax.tree.unflatten(jax.tree.structure(transition), jax.tree.leaves(operator))


def as_matrix(transition: Transition, size: int) -> Array:
    """A itself, (N, N) or (T, N, N)."""
    if not isinstance(transition, Operator):
        return transition

    def matrix(operator: Operator) -> Array:
        return jnp.exp(jax.vmap(operator.push)(safe_log(jnp.eye(size))))

    return (jax.vmap(matrix) if transition.by_step else matrix)(in_logs(transition))


def moves_along(transition: Transition, path: Array, counted: Array, size: int) -> Transition:
    """How often the `counted` moves of a path (T,) use each probability of `transition`."""

    def log_probability(operator: Operator) -> Array:
        def of_move(t: Array) -> Array:
            return operator.at(t).into(path[t], size)[path[t - 1]]

        return jnp.where(counted, jax.vmap(of_move)(jnp.arange(len(path))), 0).sum()

    return shaped_like(transition, jax.grad(log_probability)(in_logs(transition)))
