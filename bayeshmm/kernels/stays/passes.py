"""The forward and backward recursions of `Ageing`, tuned to keep nothing by step and age.

The forward pass keeps its vector once for each block of steps, and the backward pass fills each
block in again while it is in the cache. Both work in scaled probabilities, unless those underflow.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from bayeshmm.kernels.arithmetic import finite_or_zero, largest, log_sum, safe_log, scaled_by
from bayeshmm.kernels.stays.ageing import Stays, older
from bayeshmm.kernels.xla.branching import every_lane
from bayeshmm.kernels.xla.loops import row, scan

_BLOCK_CELLS = 2**15
_SPILL = 1e-300  # more than underflow can take from one age in one step


class Steps(NamedTuple):
    """As in `Trellis`, with `log_weight` over the K states and `which` as in `Stays.operator`."""

    log_weight: Array
    first: Array
    times: Array
    counts: Array
    which: Array | None


class Forward(NamedTuple):
    """What the forward pass gives, with a row for each step."""

    log_increments: Array
    predicted: Array  # (T, K), or 1 where a sequence begins
    filtered: Array
    oldest: Array  # (T, K) the part of `filtered` at the last age


class Backward(NamedTuple):
    """What the backward pass adds."""

    log_around: Array  # (T, K) log P(state at t | all y) less `log_weight`, up to a constant
    smoothed: Array
    switched: Array  # (T,) P(state at t differs from state at t - 1 | all y)
    counts: Stays  # how often each probability is expected to be used


class _Numbers(NamedTuple):
    """Arithmetic on probabilities, in one way of holding them."""

    one: float
    most: float
    times: Callable[..., Array]
    over: Callable[..., Array]
    plus: Callable[..., Array]
    total: Callable[..., Array]
    of_logs: Callable[..., Array]
    logs: Callable[..., Array]
    probs: Callable[..., Array]


def _same(x: Array) -> Array:
    return x


def _less(x: Array, y: Array) -> Array:
    return x - finite_or_zero(y)


_SCALED = _Numbers(
    1.0, 1e300, operator.mul, operator.truediv, operator.add, jnp.sum, jnp.exp, safe_log, _same
)
_LOGS = _Numbers(0.0, 1e300, operator.add, _less, jnp.logaddexp, log_sum, _same, _same, jnp.exp)


class _Passes:
    """Both recursions in one kind of `numbers`. Arrays by step are cut into (block, step, ...)."""

    def __init__(self, numbers: _Numbers, stays: Stays, steps: Steps) -> None:
        self.numbers, self.stays = numbers, Stays(*map(numbers.of_logs, stays))
        self.length = len(steps.first)
        self.count = -(-self.length // max(_BLOCK_CELLS // stays.leave[0].size, 32))
        self.size = -(-self.length // self.count)
        self.shift = finite_or_zero(largest(steps.log_weight))
        weight = numbers.of_logs(steps.log_weight - self.shift[:, None])
        which = self._cut(steps.which, 0)
        self.now = self._cut(weight, numbers.one), self._cut(steps.first, True), which
        # The backward pass reads of each step the move that follows it.
        first, counts, which = jax.tree.map(
            lambda x: jnp.roll(x, -1), (steps.first, steps.counts, steps.which)
        )
        self.next = self._cut(first, True), self._cut(counts, 0), self._cut(which, 0)
        self.begun = self._cut(scaled_by(steps.first, steps.times), 0)

    def forward(
        self, spill: float = 0.0, wanted: Array | None = None
    ) -> tuple[Forward, Array, Any]:
        """The pass; the vector before each block; and the filtered ages at the `wanted` steps."""
        n = self.numbers

        def block(carry: tuple, x: tuple) -> tuple[tuple, tuple]:
            (before, found), (begin, now) = carry, x
            after, (predicted, ages) = self._advance(before, now, spill, wanted is not None)
            total, scale = self._normalisers(predicted, now[0])
            if wanted is not None:
                place = (wanted - begin).clip(0, self.size - 1)
                filtered = n.times(ages[place], scale[place, :, None])
                found = jnp.where((wanted >= begin)[:, None, None], filtered, found)
            return (after, found), (
                (total, predicted, scale, n.times(ages[..., -1], scale)),
                before,
            )

        start = self.stays.begin[0]
        none = None if wanted is None else jnp.zeros((len(wanted), *start.shape))
        inputs = jnp.arange(self.count) * self.size, self.now
        (_, found), (rows, befores) = lax.scan(block, (start, none), inputs)
        total, predicted, scale, oldest = map(self._joined, rows)
        probs = map(n.probs, (predicted, n.times(predicted, scale), oldest))
        passed = Forward(n.logs(total) + self.shift, *probs)
        return passed, befores, None if wanted is None else n.probs(found)

    def backward(self, befores: Array) -> Backward:
        """The pass, given the forward pass's vector before each block."""
        n, stays = self.numbers, self.stays

        def step(later: Array, t: Array, x: tuple) -> tuple[Array, tuple]:
            scale, is_last, which = x
            entering = n.total(n.times(stays.next_state, later[:, 0]), -1)
            by_leaving = n.times(self._at(stays.leave, which), entering[:, None])
            by_staying = n.times(self._at(stays.stay, which), older(later))
            beta = jnp.where(is_last, n.one, n.plus(by_leaving, by_staying))
            # An age that no path reaches may grow without bound.
            message = jnp.minimum(n.times(beta, scale[:, None]), n.most)
            return message, (beta, later)

        def block(carry: tuple, x: tuple) -> tuple[tuple, tuple]:
            (beyond, counts), (before, now, (is_last, count, which), begun) = carry, x
            predicted, ages = self._advance(before, now, 0.0, True)[1]
            scale = self._normalisers(predicted, now[0])[1]
            message, (beta, later) = scan(step, beyond, (scale, is_last, which), reverse=True)
            filtered = n.times(ages, scale[..., None])
            ended, kept = (n.times(filtered, x if which is None else x[which]) for x in stays[:2])
            onward = n.times(stays.next_state, later[:, None, :, 0])
            moves = n.probs(n.times(n.total(ended, -1)[..., None], onward))
            moves = jnp.where(is_last[:, None, None], 0, moves)
            counts = Stays(
                self._added(counts.leave, which, count, ended, n.total(onward, -1)[..., None]),
                self._added(counts.stay, which, count, kept, older(later)),
                self._added(counts.begin, now[2], begun, filtered, beta),
                counts.next_state + scaled_by(count[:, None, None], moves).sum(0),
            )
            around = n.total(n.times(ages, beta), -1)
            switched = (moves * (1 - jnp.eye(moves.shape[-1]))).sum((1, 2))
            return (message, counts), (n.logs(around), n.probs(n.times(around, scale)), switched)

        start = stays.begin[0], jax.tree.map(jnp.zeros_like, stays)
        inputs = befores, self.now, self.next, self.begun
        (_, counts), rows = lax.scan(block, start, inputs, reverse=True)
        log_around, smoothed, switched = map(self._joined, rows)
        return Backward(log_around, smoothed, jnp.roll(switched, 1), counts)

    def _advance(self, before: Array, now: tuple, spill: float, keeps_ages: bool) -> tuple:
        """Forward over one block: its last filtered vector, and the predicted states and ages."""
        n, stays = self.numbers, self.stays

        def step(before: Array, t: Array, x: tuple) -> tuple[Array, tuple]:
            weight, is_first, which = x
            ended = n.total(n.times(before, self._at(stays.leave, which)), -1)
            begun = n.total(n.times(ended[:, None], stays.next_state), 0)
            kept = n.times(before, self._at(stays.stay, which))
            aged = jnp.column_stack([begun, kept[:, :-2], n.plus(kept[:, -2], kept[:, -1])])
            ages = jnp.where(is_first, self._at(stays.begin, which), aged)
            predicted = n.total(ages, -1)
            total, scale = self._normalisers(predicted, weight)
            filtered = n.times(ages, scale[:, None])
            filtered = filtered + spill / total if spill else filtered
            # A loop with more results than these would not be native.
            return filtered, (predicted, ages if keeps_ages else ages[:, -1:])

        return scan(step, before, now)

    def _normalisers(self, predicted: Array, weight: Array) -> tuple[Array, Array]:
        """A step's likelihood, and what turns each state's predicted ages into filtered ones."""
        total = self.numbers.total(self.numbers.times(predicted, weight), -1)
        return total, self.numbers.over(weight, total[..., None])

    def _added(self, table: Array, which: Any, count: Array, left: Array, right: Array) -> Array:
        """`table`, with `count` times the product at each step added to that step's row."""
        terms = scaled_by(count[:, None, None], self.numbers.probs(self.numbers.times(left, right)))
        return table + terms.sum(0) if which is None else table.at[which].add(terms)

    @staticmethod
    def _at(table: Array, which: Array | None) -> Array:
        return table[0] if which is None else row(table, which)

    def _cut(self, x: Array | None, fill: Any) -> Any:
        if x is None:
            return None
        extra = jnp.full((self.count * self.size - self.length, *x.shape[1:]), fill, x.dtype)
        return jnp.concatenate([x, extra]).reshape(self.count, self.size, *x.shape[1:])

    def _joined(self, x: Array) -> Array:
        return x.reshape(-1, *x.shape[2:])[: self.length]


def _exactly(stays: Stays, steps: Steps, finish: Callable[..., Any], wanted: Any = None) -> Any:
    """`finish(passes, *their forward pass)`, in logarithms only if underflow would show.

    It would if the likelihood moves once every age gets back all that it could have lost.
    """
    scaled = _Passes(_SCALED, stays, steps)
    passed = scaled.forward(wanted=wanted)
    gap = scaled.forward(_SPILL)[0].log_increments - passed[0].log_increments

    def in_logs() -> Any:
        passes = _Passes(_LOGS, stays, steps)
        return finish(passes, *passes.forward(wanted=wanted))

    return lax.cond(every_lane((abs(gap) < 1e-12).all()), partial(finish, scaled, *passed), in_logs)


def forward(stays: Stays, steps: Steps, wanted: Array | None = None) -> tuple[Forward, Any]:
    """The forward pass, and P(state, age | y so far) at the `wanted` steps, (steps, K, M)."""
    return _exactly(stays, steps, lambda _, passed, befores, found: (passed, found), wanted)


def smooth(stays: Stays, steps: Steps) -> tuple[Forward, Backward]:
    """Both passes."""
    return _exactly(stays, steps, lambda passes, passed, x, _: (passed, passes.backward(x)))


@jax.custom_jvp
def log_likelihood(stays: Stays, steps: Steps) -> Array:
    """log p(data). Its gradient in a log probability is how often that is expected to be used."""
    return scaled_by(steps.times, forward(stays, steps)[0].log_increments).sum()


@partial(log_likelihood.defjvp, symbolic_zeros=True)
def _log_likelihood_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Any]:
    (stays, steps), (of_stays, of_steps) = primals, tangents
    passed, smoothed = smooth(stays, steps)
    counts = *smoothed.counts, scaled_by(steps.times[:, None], smoothed.smoothed)
    pairs = zip(counts, (*of_stays, of_steps.log_weight), strict=True)
    slope = sum((n * change).sum() for n, change in pairs if not isinstance(change, SymbolicZero))
    return scaled_by(steps.times, passed.log_increments).sum(), slope
