"""Loops over time that compile to native code.

On a CPU, XLA runs each operation of a loop body from its runtime, at ten times the cost, unless
the loop is marked as small and each computation in it has at most eight kernels or touches only
small arrays. Nothing here changes a result.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels.xla import tuning

# XLA 0.10 cannot compile a marked loop whose body is large enough for a library call, nor one so
# short that it removes the loop. Neither would gain from the mark.
_WIDEST_ROW = 48
_SHORTEST = 16


def row(x: Array, t: Array, axis: int = 0) -> Array:
    """`x[t]` along `axis`, without the code that wraps a negative index."""
    return lax.dynamic_index_in_dim(x, t, axis, keepdims=False, allow_negative_indices=False)


def with_row(x: Array, t: Array, value: Array, axis: int = 0) -> Array:
    """`x.at[t].set(value)`, likewise."""
    return lax.dynamic_update_index_in_dim(x, value, t, axis, allow_negative_indices=False)


def scan(
    step: Callable[..., Any], start: Any, xs: Any, reverse: bool = False, lean: bool = False
) -> Any:
    """`lax.scan` with `step(carry, t, x)`.

    Reading a row and stepping are calls of their own, which costs a few nanoseconds. A `lean` step
    is known to need at most eight kernels, and is inlined. The step must need all that it reads:
    an index into an axis of length one does not count, and makes XLA 0.10 abort.
    """
    leaves = jax.tree.leaves(xs)
    length = len(leaves[0])
    suits = length >= _SHORTEST and all(0 < x.size <= _WIDEST_ROW * length for x in leaves)
    native = suits and tuning.IS_TESTED
    # Without the marks there is no limit on a step's kernels.
    lean = lean or not tuning.IS_TESTED

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        if native:
            return tuning.separate_call(function, *arguments)
        return jax.jit(function)(*arguments)

    def read(t: Array) -> Any:
        return jax.tree.map(lambda x: row(x, t), xs)

    def counted(state: Any, x: Any) -> Any:
        t, carry = state
        carry, y = step(carry, t, x) if lean else call(step, carry, t, call(read, t))
        return (t - 1 if reverse else t + 1, carry), y

    def run(start: Any) -> Any:
        begin = jnp.int32(length - 1 if reverse else 0)
        (_, carry), ys = lax.scan(counted, (begin, start), xs if lean else None, length, reverse)
        return carry, ys

    return tuning.native_call(lambda: run(start)) if native else run(start)
