"""What every recursion reads and returns."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import safe_log
from bayeshmm.kernels.dense import lanes


class Trellis(NamedTuple):
    """Any number of sequences, packed end to end, as weights on moves and on states.

    The weight of a path is the product of its moves and of `exp(log_weight)` along it. No move
    leads into a step marked `first`: there `log_weight` holds the initial probabilities too.
    """

    transition: Array  # (K, K), or (T, K, K) where entry t is the move into step t
    log_weight: Array  # (T, K)
    first: Array  # (T,) bool, true at step 0; (S, LANES) if the steps are interleaved
    counted: Array  # (T,) whether the move into each step is among the expected moves

    @classmethod
    def build(
        cls, initial: Array, transition: Array, log_emission: Array, first: Array, real: Any = True
    ) -> "Trellis":
        """Add `initial`, shaped (K,) or (T, K), to the first step of each sequence."""
        start = jnp.where(first.reshape(-1, 1), safe_log(initial), 0)
        # A piece cut from within a sequence begins with no move and no initial probabilities.
        first = first | (jnp.arange(first.size, dtype=jnp.int32) == 0).reshape(first.shape)
        log_weight = lanes.stored(log_emission + start, first)
        return cls(transition, log_weight, first, ~first.ravel() & real)

    def in_order_of_time(self) -> "Trellis":
        """The same steps in order of time."""
        in_order = partial(lanes.deinterleave, first=self.first)
        transition = self.transition if self.transition.ndim == 2 else in_order(self.transition)
        by_step = self.log_weight, self.first.ravel(), self.counted
        return Trellis(transition, *map(in_order, by_step))


class Refilled(Trellis):
    """A trellis in which no move is expected to be rarer than `underflow.least_safe_move`.

    The pass in logarithms is then not compiled. A rarer move, or impossible data, may give NaN.
    """


class Filtered(NamedTuple):
    """What a forward pass gives."""

    log_increments: Array  # (T,) log p(y_t | earlier y of its sequence)
    filtered: Array  # (T, K)


class Smoothed(NamedTuple):
    """What a forward and a backward pass give together."""

    log_increments: Array
    filtered: Array
    smoothed: Array  # (T, K), also the gradient with respect to `log_weight`
    transition_gradient: Array  # times `transition`, the expected number of each move
