"""The time axis of a table: for plots, and continued for forecasts."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from . import clock, grid, stamps

if TYPE_CHECKING:
    from .table import Table


def times(table: Table) -> pd.Index:
    if table.step_times is not None:
        return table.step_times
    labels = _labels_by_step(table)
    return pd.Index(grid.positions(table.lengths)) if labels is None or table.past.any() else labels


def gaps(table: Table) -> np.ndarray:
    if table.step_times is None:
        raise ValueError(
            "A model in continuous time needs the time of each row. Pass the data as "
            "Data(..., time=...), with the name of a column or an array."
        )
    before = np.arange(table.num_steps) - ~table.is_first
    return clock.elapsed(table.step_times[before], table.step_times)


def later(table: Table, ahead: np.ndarray) -> list[pd.Index]:
    assert table.step_times is not None
    last = clock.as_instants(table.step_times)[table.starts + table.lengths - 1]
    gaps = pd.Index(ahead) if last.dtype.kind in "iuf" else pd.to_timedelta(ahead, "D")
    return [(time + gaps).rename(last.name) for time in last]


def future(table: Table, steps: int) -> list[pd.Index]:
    if not isinstance(steps, Integral) or isinstance(steps, bool) or steps < 1:
        raise ValueError(f"steps must be a whole number of at least 1, got {steps!r}.")
    if table.step_times is not None:
        axis, lengths, freq = table.step_times, table.lengths, table.freq
        freq = _spacing(axis, lengths) if clock.is_loose(freq) else freq
    else:
        axis, lengths = _labels_by_step(table), table.lengths - table.past
        freq = None if axis is None else _spacing(axis, lengths)
    if freq is None and isinstance(axis, pd.PeriodIndex) and lengths.max() == 1:
        freq = axis.freq.n
    if axis is None or freq is None or isinstance(freq, str):
        return [pd.RangeIndex(length, length + steps) for length in table.lengths.tolist()]
    last = stamps.read_times(axis[np.cumsum(lengths) - 1].array, str).repeat(steps)
    ahead = np.tile(np.arange(1, steps + 1), len(lengths))
    coming = clock.advance(last, ahead, freq).rename(axis.name)
    return [coming[start : start + steps] for start in range(0, len(coming), steps)]


def _labels_by_step(table: Table) -> pd.Index | None:
    """The index in order of step, where it can stand for time."""
    labels = table.labels
    if labels.dtype.kind not in "iufmM" and not isinstance(labels, pd.PeriodIndex):
        return None
    # Row numbers run on from one sequence into the next, and say nothing about time.
    row_numbers = labels.dtype.kind == "i" and labels.name is None and labels.is_unique
    if row_numbers and len(table.names) > 1 and table.part_lengths is None:
        return None
    return labels if table.row_steps is None else labels[np.argsort(table.row_steps)]


def _spacing(axis: pd.Index, lengths: np.ndarray) -> Any:
    if axis.dtype.kind == "f" or axis.hasnans:
        return None
    if len(lengths) == 1 and (declared := clock.own_spacing(axis)) is not None:
        return declared
    rows = grid.followers(lengths)
    values = stamps.read_times(axis.array, str)
    business = (pd.offsets.BDay(),) if values.dtype.kind == "M" else ()
    return clock.infer(values[rows - 1], values[rows], business)
