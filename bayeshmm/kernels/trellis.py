"""What every recursion reads and returns."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from bayeshmm.kernels.arithmetic import safe_log, scaled_by
from bayeshmm.kernels.dense import lanes
from bayeshmm.kernels.operators import Operator, Transition
from bayeshmm.support.pytree import pytree, static


@pytree
class Trellis:
    """Any number of sequences, packed end to end, as weights on moves and on N states.

    The weight of a path is the product of its moves and of `exp(log_weight)` along it.

    Attributes:
        log_weight: (T, N).
        first: (T,), whether a step begins a sequence; (S, LANES) if the steps are interleaved. No
            move leads into such a step, and its `log_weight` holds the initial probabilities too.
        counted: (T,), whether the move into each step is among the expected moves.
        refilled: A promise that no move is rarer than `underflow.least_safe_move`, which saves
            compiling the plain recursion. A rarer move, or impossible data, then gives NaN.
        times: (T,), how often each step's sequence counts in the likelihood and in the expected
            moves. None for once.
    """

    transition: Transition
    log_weight: Array
    first: Array
    counted: Array
    refilled: bool = static(default=False)
    times: Any = None

    @classmethod
    def build(
        cls,
        initial: Array,
        transition: Transition,
        log_emission: Array,
        first: Array,
        real: Any = True,
        refilled: bool = False,
        times: Any = None,
    ) -> "Trellis":
        """Add `initial`, shaped (N,) or (T, N), to the first step of each sequence."""
        start = jnp.where(first.reshape(-1, 1), safe_log(initial), 0)
        # A piece cut from within a sequence begins with no move and no initial probabilities.
        first = first | (jnp.arange(first.size, dtype=jnp.int32) == 0).reshape(first.shape)
        log_weight = lanes.stored(log_emission + start, first)
        return cls(transition, log_weight, first, ~first.ravel() & real, refilled, times)

    @property
    def is_dense(self) -> bool:
        """Whether the transition is an array, which the tuned recursions need."""
        return not isinstance(self.transition, Operator)

    @property
    def counts(self) -> Array:
        """How often the move into each step is among the expected moves."""
        return self.counted if self.times is None else self.counted * self.times

    def repeated(self, by_step: Array) -> Array:
        """An array (T, ...) with each step's row multiplied by its `times`."""
        return by_step if self.times is None else scaled_by(self.times, by_step.T).T

    def in_order_of_time(self) -> "Trellis":
        """The same steps of a dense trellis, not interleaved."""
        in_order = partial(lanes.deinterleave, first=self.first)
        transition = self.transition if self.transition.ndim == 2 else in_order(self.transition)
        log_weight, first, counted = map(
            in_order, (self.log_weight, self.first.ravel(), self.counted)
        )
        times = None if self.times is None else in_order(self.times)
        return Trellis(transition, log_weight, first, counted, self.refilled, times)


class Filtered(NamedTuple):
    """What a forward pass gives."""

    log_increments: Array  # (T,) log p(y_t | earlier y of its sequence)
    filtered: Array  # (T, N) P(state at t | y up to t)


class Smoothed(NamedTuple):
    """What a forward and a backward pass give together."""

    log_increments: Array
    filtered: Array
    smoothed: Array  # (T, N) P(state at t | all y), also the gradient in `log_weight`
    transition_gradient: Transition  # times `transition`, the expected number of each move
