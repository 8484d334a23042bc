"""The latest rows of a stream, as a table that is cheap enough to build at every step."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.data import Table
from bayeshmm.data.column import label, show
from bayeshmm.data.known_states import with_sets
from bayeshmm.data.spelling import refuse_lookalikes

_ZERO = np.zeros(1, np.int64)
_BLANK = dict.fromkeys(field.name for field in fields(Table))


@dataclass(frozen=True, eq=False, repr=False)
class LatestRows(Table):
    """A few rows of one sequence. It reads valid labels without pandas, whose calls are slow."""

    offset: int  # the number of the first row among the stream's observations
    met: dict[Hashable, tuple]  # the stream's earlier groups, so that new ones keep their codes

    @classmethod
    def of(
        cls, columns: tuple, rows: Sequence[tuple], known: Any, count: int, met: dict, times: Any
    ) -> "LatestRows":
        """`rows` end with a stream's observation number `count`, whose state may be `known`."""
        size = len(rows)
        latest = object.__new__(cls)
        arrays = map(_array, columns, zip(*rows, strict=True), strict=True)
        # Filling in the cached properties too saves the NumPy calls behind them.
        vars(latest).update(
            _BLANK,
            columns=dict(zip(columns, arrays, strict=True)),
            named=True,
            lengths=np.array([size]),
            names=(0,),
            past=_ZERO,
            categories={},
            known=None
            if known is None
            else with_sets(np.fromiter([None] * (size - 1) + [known], object)),
            sequence_levels=(),
            step_times=times,
            met=met,
            num_steps=size,
            starts=_ZERO,
            offset=count + 1 - size,
        )
        return latest

    def where(self, step: int, column: Hashable = None) -> str:
        place = f"observation {self.offset + step} of the stream"
        return place if column is None else f"column {show(column)}, {place}"

    def levels(self, column: Hashable, known: Collection = ()) -> tuple:
        values = self.columns[column].tolist()
        levels = tuple(dict.fromkeys(label(x) for x in values if x == x))
        if any(level not in known for level in levels):
            refuse_lookalikes(values, levels, partial(self.where, column=column), known)
        return tuple(dict.fromkeys((*self.met.get(column, ()), *levels)))

    def codes(self, column: Hashable, levels: Sequence, advice: str = "") -> np.ndarray:
        try:
            found = [levels.index(x) if x == x else -1 for x in self.columns[column].tolist()]
        except ValueError:
            return super().codes(column, levels, advice)
        return np.array(found, np.int32)


def cell(value: Any) -> Any:
    """One value of a row, with NaN for every kind of missing one."""
    return np.nan if value is None or value is pd.NA or value is pd.NaT else value


def _array(name: Hashable, values: tuple) -> np.ndarray:
    if hasattr(values[-1], "__len__") and np.ndim(values[-1]):
        raise ValueError(f"column {show(name)}: expected one value, got {values[-1]!r}.")
    array = np.array(values)
    return array if array.dtype.kind in "biuf" else np.array(values, object)
