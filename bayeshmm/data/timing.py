"""Puts a table's rows in order of time: the time that is stated, or the dates that they carry."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from . import clock, column, grid, stamps
from .column import show
from .table import Table


def with_dates(
    table: Table, used: Collection[Hashable] = (), freq: Any = None, past: Table | None = None
) -> Table:
    """`table` on the grid of the dates in its index or in its one date column, if it has any.

    Args:
        used: The columns that the model reads, which are never the time.
        freq: As the user gave it.
        past: Earlier data, whose spacing the table continues.
    """
    if table.step_times is not None:
        return table
    if (level := _dated_level(table)) is not None:
        values, name = level.array, level.name
        source, remedy = "the index", "drop the index, as with .reset_index(drop=True)"
    elif len(names := _date_columns(table, used)) == 1:
        (name,), columns = names, dict(table.columns)
        values = columns.pop(name)[table.steps]
        categories = {key: labels for key, labels in table.categories.items() if key != name}
        table = replace(table, columns=columns, categories=categories)
        source, remedy = f"column {show(name)}", "leave that column out"
    else:
        return table
    try:
        times = read(table, values, name)
        if freq is not None:
            return with_times(table, times, clock.read_freq(freq, times))
        if past is not None and past.freq is not None and _are_alike(past.step_times, times):
            # A loose spacing is judged once the past is joined on.
            placed = with_times(table, times, "rows" if clock.is_loose(past.freq) else past.freq)
            return replace(placed, freq=past.freq)
        if len(table.names) == 1 and (spacing := clock.plain_spacing(times, level)) is not None:
            return replace(table, step_times=times, freq=spacing)
        return with_times(table, times, clock.LOOSE)
    except ValueError as error:
        raise ValueError(
            f"{error} The dates in {source} are taken as the time. If the rows are consecutive "
            f"steps as they stand, {remedy}."
        ) from None


def read(table: Table, values: Any, name: Hashable) -> pd.Index:
    """The checked time of each row."""
    return stamps.read_times(values, lambda row: table.where(table.steps[row])).rename(name)


def with_times(table: Table, times: pd.Index, freq: Any) -> Table:
    """`table`, which has no times yet, on the grid of these."""
    in_order = table.row_steps is None and _rises(times, table.starts)
    rows = table.steps if in_order else _by_time(table, times)
    before, times = (rows, times) if in_order else (table.steps[rows], times[rows])
    placed = grid.place(times, table.lengths, freq, lambda i: table.where(before[i]))
    if in_order and len(placed.times) == len(times):
        return replace(table, step_times=times, freq=placed.freq)
    steps, count = np.empty_like(rows), int(placed.lengths.sum())
    steps[rows] = placed.steps
    source = np.append(before, -1)[grid.sources(placed.steps, count)]
    return replace(
        table,
        columns={name: column.take(values, source) for name, values in table.columns.items()},
        lengths=placed.lengths,
        known=None if table.known is None else column.take(table.known, source),
        row_steps=None if np.array_equal(steps, np.arange(count)) else steps,
        step_times=placed.times,
        freq=placed.freq,
    )


def _by_time(table: Table, times: pd.Index) -> np.ndarray:
    """The rows, by sequence and then by time."""
    member = np.repeat(np.arange(len(table.names)), table.lengths)[table.steps]
    rows = times.argsort(kind="stable")
    return rows[np.argsort(member[rows], kind="stable")]


def _rises(times: pd.Index, starts: np.ndarray) -> bool:
    return bool(np.isin(np.flatnonzero(times[1:] < times[:-1]) + 1, starts).all())


def _dated_level(table: Table) -> pd.Index | None:
    """Dates that are the same throughout each of several sequences only label them."""
    levels = [] if table.row_labels is None else stamps.time_levels(table.row_labels)
    is_lone = len(table.names) == 1 and not table.labelled
    if len(levels) == 1 and is_lone:
        return levels[0]
    rows = slice(None) if table.row_steps is None else grid.sources(table.steps, table.num_steps)
    return next((level for level in levels if _varies(table, level.array[rows])), None)


def _date_columns(table: Table, used: Collection[Hashable]) -> list[Hashable]:
    if not table.named or len(table.columns) == 1:
        return []
    unused = {name: values for name, values in table.columns.items() if name not in used}
    return [name for name, x in unused.items() if stamps.holds_dates(x) and _varies(table, x)]


def _varies(table: Table, by_step: Any) -> bool:
    """Whether a value changes within some sequence. In sequences of one row, any might."""
    present = np.asarray(pd.notna(by_step))
    if table.lengths.max() == 1:
        return bool(present.all())
    pairs = present[1:] & present[:-1]
    pairs[table.starts[1:] - 1] = False
    return bool((by_step[1:][pairs] != by_step[:-1][pairs]).any())


def _are_alike(times: Any, others: pd.Index) -> bool:
    return type(times) is type(others) and (times.dtype.kind != "O" or times.freq == others.freq)
