"""What the rows of data say of their states, beyond the densities of their observations."""

from typing import NamedTuple

import numpy as np

from bayeshmm.data import Table


class Records(NamedTuple):
    """As the fields of `Batch` with these names."""

    known: np.ndarray | None
    among: np.ndarray | None
    entered: np.ndarray | None

    @classmethod
    def of(cls, table: Table, states: tuple, exact: tuple[int, ...], shown: list) -> "Records":
        """With states in `exact`, which a sequence enters only at the row that records one.

        A row records one if its known state, or a symbol that it shows, rules out all the others.

        Args:
            shown: From any channel that can tell, which states (T, K) can emit each row.
        """
        known, among = table.known_codes(states), table.known_sets(states)
        if not exact:
            return cls(known, among, None)
        is_exact = np.isin(np.arange(len(states)), exact)
        stated = np.ones((table.num_steps, len(states)), bool) if among is None else among
        possible = np.all([stated, *shown], 0)
        if known is not None:
            possible &= (known[:, None] < 0) | (known[:, None] == np.arange(len(states)))
        records = possible.any(1) & ~possible[:, ~is_exact].any(1)
        so_far = records.cumsum()
        so_far -= np.repeat((so_far - records)[table.starts], table.lengths)
        # A set of states that names an exact one leaves open whether it has been entered.
        is_before = (so_far == 0) & stated.all(1)
        ruled_out = np.where(records[:, None], ~is_exact, is_before[:, None] & is_exact)
        return cls(known, stated & ~ruled_out, records & (so_far == 1) & ~table.is_first)
