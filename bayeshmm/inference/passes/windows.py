"""Long data as overlapping windows, which stay in the processor's cache and run on all cores.

A filter forgets where it began, so a window with a margin at each side gives the right answer for
the steps between. That is checked at every seam: both windows must give the same state
probabilities there, to rounding. If they do not, the margins widen, and at last the data go whole.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.inference.passes.planning import forgets
from bayeshmm.kernels.dense import lanes
from bayeshmm.kernels.dense.underflow import least_safe_move
from bayeshmm.kernels.trellis import Trellis
from bayeshmm.model.batch import Batch, padded_length
from bayeshmm.model.joint import Joint
from bayeshmm.support.pytree import Array
from bayeshmm.support.workers import shared_out

_CELLS = 2**18  # steps times states: the least that are worth cutting, and the most in a window
_ALIGNED = 64  # JAX copies an array that begins off a line of this many bytes
_MARGIN = 128
_ROUNDING = 1e-12


class Window(NamedTuple):
    """Steps of which only those from `begin` to `end` are real, and where they lie in the data."""

    begin: int
    end: int
    offset: int

    @property
    def place(self) -> slice:
        """The real steps among those of the data."""
        return slice(self.offset + self.begin, self.offset + self.end)

    @property
    def edges(self) -> np.ndarray:
        """The last step before each seam."""
        return np.array([max(self.begin - 1, 0), self.end - 1], np.int32)


class Windows:
    """One batch's windows. They remember margins that proved too narrow."""

    def __init__(self, joint: Joint, batch: Batch) -> None:
        self._joint, self._batch, size = joint, batch, padded_length(len(batch.first))
        cells = size * joint.num_states
        count = 2 * math.ceil(size / max(_CELLS // joint.num_states, 32 * _MARGIN) / 2)
        # An odd multiple keeps arrays aligned, and their rows off one another's cache lines.
        self._length = _ALIGNED * (math.ceil((size / count + 2 * _MARGIN) / _ALIGNED) | 1)
        suits = cells >= _CELLS and self._length > 16 * _MARGIN and forgets(joint)
        self._margins = [_MARGIN, self._length // 4 // _ALIGNED * _ALIGNED] if suits else []
        self._windows: list[Window] = []

    def map(self, task: Callable[[Window], tuple[Any, Array]]) -> list | None:
        """Each window's result, or None if the data must be taken whole.

        A task gives its result, whose single numbers are finite if the data are possible, and its
        `seams`.
        """
        while self._margins:
            self._windows = self._windows or self._cut(self._margins[0])
            both = shared_out(lambda window: jax.tree.map(np.asarray, task(window)), self._windows)
            results, sides = [result for result, _ in both], np.array([seams for _, seams in both])
            # What a window cannot produce from any state, the whole cannot either.
            possible = np.isfinite([x for x in jax.tree.leaves(results) if not x.ndim]).all()
            if not possible or np.allclose(sides[:-1, 1], sides[1:, 0], 0, _ROUNDING):
                return results
            self._margins, self._windows = self._margins[1:], []
        return None

    def batch(self, window: Window) -> Batch:
        """A window's steps."""
        batch = self._batch.rows(itemgetter(slice(window.offset, window.offset + self._length)))
        real = np.zeros(self._length, bool)
        real[window.begin : window.end] = True
        return replace(batch, real=real)

    def _cut(self, margin: int) -> list[Window]:
        steps, inner = int(np.count_nonzero(self._batch.real)), self._length - 2 * margin
        windows = []
        for begin, end in pairwise([0, *range(inner + margin, steps, inner), steps]):
            offset = min(max(begin - margin, 0), len(self._batch.real) - self._length)
            windows.append(Window(begin - offset, end - offset, offset))
        return windows


def summed(results: Sequence) -> Any:
    """The sum of pytrees, one a window."""
    return jax.tree.map(lambda *terms: np.sum(terms, 0), *results)


def seams(trellis: Trellis, edges: Array, filtered: Array, smoothed: Array = None) -> Array:
    """What must match at each of a window's two `edges`, (2, ...), for a filter or a smoother."""
    if edges is None:
        return None
    before, after = (lanes.position(edges + step, trellis.first) for step in (0, 1))
    transition = trellis.transition if trellis.transition.ndim == 2 else trellis.transition[after]
    predicted = (filtered[before][:, :, None] * transition).sum(1)
    # Equal numbers this small may stand for very unequal ones that underflowed.
    logs = jnp.log(jnp.where(predicted >= least_safe_move(predicted.dtype), predicted, jnp.nan))
    return logs if smoothed is None else jnp.hstack([logs, smoothed[before]])


def path_seams(trellis: Trellis, edges: Array, path: Array, scores: Array) -> Array:
    """The same for the output of Viterbi's algorithm."""
    if edges is None:
        return None
    at = lanes.position(edges, trellis.first)
    return jnp.column_stack([path[at], scores[at] - scores[at].max(1, keepdims=True)])
