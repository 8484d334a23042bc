"""Totals over time by state, from which conjugate components form their sufficient statistics.

EM and variational Bayes weight every state at every step, and Gibbs has one state a step. A
component writes its statistics once, against the interface that the two share.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from bayeshmm.kernels.dense import lanes
from bayeshmm.kernels.xla.loops import row, scan, with_row
from bayeshmm.support.devices import on_accelerator
from bayeshmm.support.pytree import Array

_DENSE = 128
_SLICES = 4
_FEW_PRODUCTS = 9


class States(ABC):
    """An assignment of steps to states. `inner` is the same for the inner states."""

    num_states: int
    inner: Any = None

    @abstractmethod
    def of(self, by_state: Array) -> Array:
        """A (K, ...) array lined up with the steps: (1, K, ...), or (T, 1, ...) along a path."""

    @abstractmethod
    def total(self, terms: Any) -> Any:
        """Sum arrays shaped (T, K, ...) or (T, 1, ...) over each state's steps, to (K, ...)."""

    @abstractmethod
    def count(self, codes: Array, size: int) -> Array:
        """How often each state meets each code, (K, size). Negative codes are skipped."""

    @abstractmethod
    def moves(self) -> Array:
        """How often the moves use each transition probability; (K, K) for a plain matrix."""

    def among(self, chosen: Array) -> Array:
        """How many of the `chosen` steps each state has, (K,)."""
        return self.count(jnp.where(chosen, 0, -1), 1)[:, 0]

    def products(self, left: Array, right: Array) -> Array:
        """The total (K, I, J) of the outer products of two arrays shaped as for `total`."""
        return self.total(left[..., :, None] * right[..., None, :])


@dataclass(frozen=True)
class Expected(States):
    """State probabilities, with the expected moves. `first` tells if the steps are interleaved."""

    smoothed: Array
    counts: Array
    num_states: int
    first: Array = None
    inner: Any = None

    def of(self, by_state: Array) -> Array:
        return by_state[None]

    def total(self, terms: Any) -> Any:
        def total(term: Array) -> Array:
            weighted = (term.T * self.smoothed.T).T
            if on_accelerator():
                return weighted.sum(0)
            # Adding slices first fuses all that makes the term into one vectorised pass.
            weighted = reduce(jnp.add, jnp.split(weighted, math.gcd(len(term), _SLICES)))
            if self.first is not None and lanes.are_interleaved(self.first):
                return lanes.stored(weighted, self.first).sum(0)
            # XLA sums a column at a time, and a product is vectorised along the rows.
            return jnp.tensordot(jnp.ones(len(weighted)), weighted, 1)

        return jax.tree.map(total, terms)

    def count(self, codes: Array, size: int) -> Array:
        if size == 1:
            return self.total(1.0 * (codes == 0)[:, None])[:, None]
        slots = jnp.where(codes < 0, size, codes)
        return _add_rows(slots, self.smoothed[:, None], size + 1)[:size].T

    def moves(self) -> Array:
        return self.counts

    def products(self, left: Array, right: Array) -> Array:
        if left.shape[2] * right.shape[2] <= _FEW_PRODUCTS:
            return super().products(left, right)
        weighted = self.smoothed[:, :, None] * left
        right = jnp.broadcast_to(right, (*weighted.shape[:2], right.shape[2]))
        return jnp.einsum("tki,tkj->kij", weighted, right)


@dataclass(frozen=True)
class Drawn(States):
    """One path, with a key for drawing whatever else is missing."""

    path: Array
    first: Array
    num_states: int
    key: Array
    counts: Any = None  # of the moves, where the path of reported states does not show them
    inner: Any = None

    def of(self, by_state: Array) -> Array:
        return by_state.at[self.path].get(mode="promise_in_bounds")[:, None]

    def total(self, terms: Any) -> Any:
        return _add_rows(self.path, terms, self.num_states)

    def count(self, codes: Array, size: int) -> Array:
        cells = self.num_states * size
        slots = jnp.where(codes < 0, cells, self.path * size + codes)
        counts = _add_rows(slots, jnp.ones((len(slots), 1), jnp.int32), cells + 1)
        return counts[:cells].reshape(self.num_states, size).astype(float)

    def moves(self) -> Array:
        if self.counts is not None:
            return self.counts
        before = lanes.shifted(self.path, self.first, 1)
        return self.count(jnp.where(self.first.ravel(), -1, before), self.num_states).T


def _few(terms: Any) -> bool:
    return len(jax.tree.leaves(terms)) <= 3


def _zeros(terms: Any, size: int) -> Any:
    return jax.tree.map(lambda term: jnp.zeros((size, *term.shape[2:]), term.dtype), terms)


def _add_rows(slots: Array, terms: Any, size: int) -> Any:
    """A segment sum of (T, 1, ...) terms. On a CPU a loop is three times as fast as a scatter."""
    if size == 1:
        return jax.tree.map(lambda term: term.sum(0), terms)
    if on_accelerator() and size <= _DENSE:
        # Few slots make atomic additions queue, and their order would change the rounding.
        return Expected(slots[:, None] == jnp.arange(size), None, size).total(terms)
    if on_accelerator():
        return jax.tree.map(lambda term: jax.ops.segment_sum(term[:, 0], slots, size), terms)

    def step(totals: Any, t: Array, x: Any) -> tuple[Any, None]:
        slot, terms = x

        def add(total: Array, term: Array) -> Array:
            return with_row(total, slot, row(total, slot) + term[0])

        return jax.tree.map(add, totals, terms), None

    return scan(step, _zeros(terms, size), (slots, terms), lean=_few(terms))[0]


@dataclass(frozen=True)
class EachStep(States):
    """Every state at every step, with nothing summed: statistics come out as (T, K or 1, ...)."""

    num_states: int

    def of(self, by_state: Array) -> Array:
        return by_state[None]

    def total(self, terms: Any) -> Any:
        return terms

    def count(self, codes: Array, size: int) -> Array:
        """Zeros, since no correction depends on counts of codes."""
        return jnp.zeros((self.num_states, size))

    def moves(self) -> Array:
        raise NotImplementedError

    def products(self, left: Array, right: Array) -> Array:
        return left[..., :, None] * right[..., None, :]
