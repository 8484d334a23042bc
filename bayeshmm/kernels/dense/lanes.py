"""A recursion over time as stretches side by side, which fill the processor's vector registers.

It pays for 2 to 12 states and about 2,000 steps or more, in a chain that can forget its start.

A filter forgets where it began. So each stretch takes its start from a short run over the end of
the one before. If a start then differs from the true end of that stretch, all are run again from
those ends. The result is exact to rounding; where nothing is forgotten, it takes a pass a stretch.

The steps must be *interleaved*: the first of each stretch, then the second of each, and so on. A
interleaved trellis shows it by `first`, which is shaped (S, LANES). Every function here also takes
a plain one.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels.arithmetic import FEW_STATES
from bayeshmm.kernels.xla.loops import row, scan, with_row
from bayeshmm.kernels.xla.tuning import row_major

LANES = 32
_RUN_UP = 48, 256  # the fewest and the most steps; between them, a sixth of a stretch
_FEWEST_STEPS = 2000


def suit(steps: int, states: int) -> bool:
    """Whether lanes are worth their run-up, and the time to compile it."""
    return steps >= _FEWEST_STEPS and steps % LANES == 0 and 1 < states <= FEW_STATES


def are_interleaved(first: Array) -> bool:
    """Whether the steps of the trellis that has this `first` are interleaved."""
    return first.ndim == 2


def side_by_side(x: Any) -> Any:
    """Rows in order of time as (S, LANES, ...), which in NumPy is a view."""
    return x.reshape(LANES, -1, *x.shape[1:]).swapaxes(0, 1)


def interleave(x: Array) -> Array:
    """Rows in order of time, interleaved."""
    return side_by_side(x).reshape(x.shape)


def deinterleave(x: Array, first: Array) -> Array:
    """Rows of the trellis that has this `first`, in order of time."""
    if not are_interleaved(first):
        return x
    return x.reshape(-1, LANES, *x.shape[1:]).swapaxes(0, 1).reshape(x.shape)


def position(t: Array, first: Array) -> Array:
    """The row that holds step `t`."""
    return t if not are_interleaved(first) else t % len(first) * LANES + t // len(first)


def stored(x: Array, first: Array) -> Array:
    """`x`, computed once and stored with its steps adjacent, so that work on it is vectorised."""
    if not are_interleaved(first):
        return x
    return lax.optimization_barrier(row_major(x.T)).T


def cond(first: Array, which: Array, true: Callable, false: Callable, *operands: Any) -> Any:
    """`lax.cond`, with arrays passed in and out in the order of `stored`, which saves copies."""

    def turned(arrays: Any) -> Any:
        flip = are_interleaved(first)
        return jax.tree.map(lambda x: x.T if flip and x.shape != first.shape else x, arrays)

    branches = [lambda xs, f=f: turned(f(*turned(xs))) for f in (true, false)]
    return turned(lax.cond(which, *branches, turned(operands)))


def shifted(x: Array, first: Array, by: int) -> Array:
    """Each step's row moved to the next step (1) or the one before (-1), round the ends."""
    if not are_interleaved(first):
        return jnp.roll(x, by, 0)
    inner, edge = jnp.split(x, [len(x) - LANES]) if by == 1 else jnp.split(x, [LANES])[::-1]
    return jnp.concatenate([jnp.roll(edge, by, 0), inner][::by])


def proportional(a: Array, b: Array) -> Array:
    """Whether weights (K, LANES) are the same but for a factor. NaN is for the caller to find."""
    a, b = a / a.sum(0), b / b.sum(0)
    return ~(abs(a - b) > 256 * jnp.finfo(a.dtype).eps * b)


def recur(
    step: Callable[..., Any],
    guess: Callable[[Any], Any],
    xs: Any,
    first: Array,
    same: Callable[[Array, Array], Array],
    *,
    reverse: bool = False,
    lean: bool = True,
    total: Any = None,
) -> tuple[Any, Any]:
    """`scan` as if there were one lane. Gives each lane's total, and the outputs.

    Args:
        step: `step((carry, total), x)`, where each array has a last axis of lanes if there are
            any. It must ignore the carry where the recursion begins.
        guess: A carry that could follow the row `x`, knowing nothing of those before.
        same: Where two carries, judged by their first arrays, lead on alike.
        total: Zeros for the step to add to.
    """
    if not are_interleaved(first):
        start = guess(jax.tree.map(lambda x: x[0], xs)), total
        (_, total), ys = scan(lambda carry, t, x: step(carry, x), start, xs, reverse, lean)
        return total, ys
    length = len(first)
    run_up = min(max(length // 6, _RUN_UP[0]), _RUN_UP[1])
    xs = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1).reshape(*x.shape[1:], length, LANES), xs)

    def rows(i: Any) -> Any:
        return jax.tree.map(lambda x: row(x, length - 1 - i if reverse else i, x.ndim - 2), xs)

    def advance(i: Array, state: tuple) -> tuple:
        carry, y = step(state[0], rows(i))
        t = length - 1 - i if reverse else i
        return carry, jax.tree.map(lambda ys, y: with_row(ys, t, y, y.ndim - 1), state[1], y)

    def one_pass(state: tuple) -> tuple:
        number, _, starts, _, ys = state
        begin = jnp.where(number == 0, jnp.int32(length - run_up), 0)
        (ends, totals), ys = lax.fori_loop(begin, jnp.int32(length), advance, ((starts, total), ys))
        ends = jax.tree.map(lambda x: jnp.roll(x, -1 if reverse else 1, -1), ends)
        agree = same(jax.tree.leaves(ends)[0], jax.tree.leaves(starts)[0])
        agree |= jnp.arange(LANES) == (LANES - 1 if reverse else 0)
        return number + 1, (agree.all() & (number > 0)) | (number == LANES), ends, totals, ys

    before = rows(length - run_up - 1)
    starts = guess(before)
    like = jax.eval_shape(lambda: step((starts, total), before)[1])
    ys = jax.tree.map(lambda y: jnp.zeros((*y.shape[:-1], length, LANES), y.dtype), like)
    *_, totals, ys = lax.while_loop(lambda x: ~x[1], one_pass, (0, False, starts, total, ys))
    return totals, jax.tree.map(lambda y: jnp.moveaxis(y.reshape(*y.shape[:-2], -1), -1, 0), ys)
