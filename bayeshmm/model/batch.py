"""Data as the compiled functions take them: padded to one of a few lengths."""

import math
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.support.pytree import Array, pytree, static

# About ten lengths a decade, placed between the round numbers around which data sets cluster.
_SHORT = (140, 360, 720)
_DECADE = (112, 136, 176, 224, 288, 352, 448, 560, 704, 880)
FEWEST_AGES = 32


@pytree
class Lookup:
    """An input that is not one row a step, such as a table that rows index."""

    table: Array


def map_rows(function: Callable[[Array], Array], inputs: Any) -> Any:
    """Apply `function` to each input that has a row for each step."""

    def is_lookup(x: Any) -> bool:
        return isinstance(x, Lookup)

    return jax.tree.map(lambda x: x if is_lookup(x) else function(x), inputs, is_leaf=is_lookup)


@pytree
class Batch:
    """All sequences end to end. Each padded step is a sequence with nothing observed.

    Attributes:
        dynamics: What the transitions read.
        observed: What each channel read.
        first: Whether a step begins a sequence.
        real: Whether a step is not padding.
        known: The known state of each step, or -1.
        penalty: The log weight of any other state there. It is finite only for start values.
        refilled: The promise of that name in `Trellis`.
        initial: What the initial distribution read, if it has terms.
        among: If some state is only known to lie in a set, which states each step may have, (T, K).
        entered: If the model has exact states, whether each step is the moment of entering one.
        weight: If sequences have weights, that of each step's.
        ages: How many ages of a stay a semi-Markov chain tells apart on these data.
    """

    dynamics: Any
    observed: tuple[Any, ...]
    first: Array
    real: Array
    known: Array
    penalty: Array
    refilled: bool = static(default=False)
    initial: Any = None
    among: Array = None
    entered: Array = None
    weight: Array = None
    ages: int = static(default=FEWEST_AGES)

    @classmethod
    def of(
        cls, dynamics: Any, observed: tuple, first: Array, known: np.ndarray | None, **others: Any
    ) -> "Batch":
        """These steps, not yet padded."""
        steps = len(first)
        known = np.full(steps, -1, np.int16) if known is None else known.astype(np.int16)
        real, penalty = np.ones(steps, bool), np.array(-np.inf)
        return cls(dynamics, observed, first, real, known, penalty, **others)

    @property
    def starts(self) -> Array:
        """Whether each step begins a real sequence."""
        return self.first.ravel() & self.real

    @property
    def inputs(self) -> tuple:
        """What each of `Joint.components` read."""
        initial = self.starts if self.initial is None else self.initial
        return (self.dynamics, initial, *self.observed)

    @property
    def is_labelled(self) -> Array:
        """Whether anything is known of each step's state."""
        return (self.known >= 0) | (False if self.among is None else ~self.among.all(1))

    def total(self, terms: Array) -> Array:
        """The sum of a term for each step over the real ones, each as often as its weight says."""
        if self.weight is None:
            return jnp.where(self.real, terms, 0).sum()
        return jnp.where(self.real & (self.weight > 0), self.weight * terms, 0).sum()

    def padded(self, least: int = 0) -> "Batch":
        """At a length, of at least `least`, that other data share compiled code with."""
        steps = len(self.first)
        size = padded_length(max(steps, least))
        if size == steps:
            return self

        def pad(array: np.ndarray, value: Any = None) -> np.ndarray:
            # Flags are off in the padding; other inputs repeat a row, which is sure to be valid.
            padded = aligned_empty((size, *array.shape[1:]), array.dtype)
            padded[:steps] = array
            padded[steps:] = value if value is not None else array.dtype != bool and array[-1]
            return padded

        among = None if self.among is None else pad(self.among, True)
        others = replace(self, first=None, known=None, among=None).rows(pad)
        return replace(others, first=pad(self.first, True), known=pad(self.known, -1), among=among)

    def take(self, steps: np.ndarray) -> "Batch":
        """These steps alone. Each run of them that follows a skip begins a sequence."""
        first = self.first[steps] | (np.diff(steps, prepend=-2) != 1)
        return replace(self.rows(lambda x: x[steps]), first=first).padded()

    def unrecorded(self, steps: np.ndarray) -> "Batch":
        """The batch where these steps lie ahead, so that no exact state is ruled out at them."""
        if self.entered is None:
            return self
        among = self.among.copy()
        among[steps] = True
        return replace(self, among=among)

    def thinned(self, kept: np.ndarray) -> "Batch":
        """The same steps, with nothing seen at those that are not `kept`."""

        def thin(path: tuple, x: Array) -> Array:
            return (x.T & kept).T if getattr(path[-1], "key", None) == "seen" else x

        return replace(self, observed=jax.tree.map_with_path(thin, self.observed))

    def rows(self, change: Callable[[Array], Array]) -> "Batch":
        """The batch with `change` applied to each array that has a row for each step."""
        names = {field.name for field in fields(self)} - {"penalty", "refilled", "ages"}
        by_step = {name: getattr(self, name) for name in names}
        return replace(self, **map_rows(change, by_step))


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that JAX can use in place. It copies any that starts off a 64-byte line."""
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + 64, np.uint8)
    begin = -room.ctypes.data % 64
    return room[begin : begin + size].view(dtype).reshape(shape)


def padded_length(steps: int) -> int:
    """The length that data of this many steps share compiled code at."""
    for size in _SHORT:
        if steps <= size:
            return size
    unit = 10 ** max(len(str(steps)) - 3, 1)
    return next(size * unit for size in (*_DECADE, 10 * _DECADE[0]) if steps <= size * unit)
