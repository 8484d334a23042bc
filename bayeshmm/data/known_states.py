"""What is known of each row's state: nothing, the state itself, or a set that it lies in."""

from typing import Any

import numpy as np
import pandas as pd

from . import column
from .column import Where

_SEVERAL = (set, frozenset, list, np.ndarray)


def with_sets(values: Any) -> Any:
    """A column with each list or set of states as a frozenset, or as its only member."""
    if getattr(values, "dtype", object) != np.dtype(object):
        return values
    if not set(map(type, values)).intersection(_SEVERAL):
        return values

    def cell(value: Any) -> Any:
        if not isinstance(value, _SEVERAL):
            return value
        states = frozenset(map(column.label, value))
        return next(iter(states)) if len(states) == 1 else states

    return np.fromiter(map(cell, values), object, len(values))


def codes(known: np.ndarray, states: tuple, where: Where) -> np.ndarray:
    """Positions in `states`, and -1 where the state is unknown or only lies in a set."""
    is_text = all(isinstance(state, str) for state in states)
    return column.codes(
        column.blank(known, _is_set(known)),
        states,
        lambda step: f"known_states, {where(step)}",
        "Use NaN or None where the state is unknown.",
        aliases={i: i for i in range(len(states))} if is_text else None,
    )


def among(known: np.ndarray, states: tuple, where: Where) -> np.ndarray | None:
    """Whether the sets let each step have each state, (T, K). None if there are no sets."""
    steps = np.flatnonzero(_is_set(known))
    if not len(steps):
        return None
    allowed, (kinds, sets) = np.ones((len(known), len(states)), bool), pd.factorize(known[steps])
    for kind, members in enumerate(sets):
        own = steps[kinds == kind]
        listed = np.fromiter(members, object, len(members))
        found = codes(listed, states, lambda _, step=int(own[0]): where(step))  # type: ignore[misc]
        if not len(found) or found.min() < 0:
            raise ValueError(
                f"known_states, {where(int(own[0]))}: the set is empty or holds a missing value. "
                "List the states that the row may have, or use None for any."
            )
        allowed[own] = np.isin(np.arange(len(states)), found)
    return allowed


def _is_set(known: np.ndarray) -> np.ndarray:
    if known.dtype != object or frozenset not in set(map(type, known)):
        return np.zeros(len(known), bool)
    return np.array([isinstance(value, frozenset) for value in known])
