"""Which group each step belongs to."""

from collections.abc import Hashable

import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table
from bayeshmm.data.column import show
from bayeshmm.model.batch import Lookup
from bayeshmm.support.limits import MAX_GROUPS
from bayeshmm.support.masks import first_true
from bayeshmm.support.pytree import Array, pytree


@pytree
class Membership:
    """The group of each step.

    Attributes:
        codes: Positions among the known groups, and after them among the new ones.
        new: Holds nothing. Its length is the room for new groups, as compiled code needs to know.
        times: What multiplies the group's effect at each step, in an interaction.
    """

    codes: Array
    new: Lookup
    times: Array = None

    @classmethod
    def of(cls, codes: np.ndarray, num_known: int) -> "Membership":
        # Rounding up lets data with similar numbers of new groups share compiled code.
        count = max(int(codes.max()) + 1 - num_known, 0)
        room = count and max(1 << (count - 1).bit_length(), 8)
        return cls(codes.astype(np.int32), Lookup(np.zeros(room)))

    @property
    def room(self) -> int:
        return len(self.new.table)


def training_groups(table: Table, column: Hashable) -> tuple:
    """The groups in the training data, in their declared or sorted order."""
    groups = table.levels(column)
    if not 2 <= len(groups) <= MAX_GROUPS:
        raise ValueError(
            f"Pooling needs 2 to {MAX_GROUPS:,} groups, but column {show(column)} has "
            f"{len(groups):,}."
        )
    return groups


def read_groups(table: Table, column: Hashable, known: tuple, needed: np.ndarray) -> Membership:
    """A missing label is that of the nearest rows before and after it in its sequence."""
    familiar = set(known)
    groups = (*known, *(group for group in table.levels(column, known) if group not in familiar))
    codes = table.codes(column, groups)
    if (codes >= 0).all():
        return Membership.of(codes, len(known))
    before, after = (np.where(steps < 0, -1, codes[steps]) for steps in table.nearest(codes >= 0))
    if (step := first_true((before < 0) & (after < 0))) is not None:
        raise ValueError(
            f"{table.where(step, column)}: the group is missing in all rows of the sequence. "
            "Give it one; a label not seen in training makes a new group."
        )
    if (step := first_true(needed & (before != after) & (before >= 0) & (after >= 0))) is not None:
        raise ValueError(
            f"{table.where(step, column)}: the group is missing, between rows of "
            f"{show(groups[before[step]])} and of {show(groups[after[step]])}. Fill it in."
        )
    return Membership.of(np.where(before < 0, after, before), len(known))


def by_step(values: Array, membership: Membership) -> Array:
    """The value (T, ...) of each step's group."""
    return jnp.asarray(values).at[membership.codes].get(mode="promise_in_bounds")
