"""Gives columns their roles, and packs the rows into a `Table`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from . import clock, column, grid, read, spelling, timing
from .column import show, show_all
from .read import Rows
from .table import Table


class Data:
    """Observations, with what splits, orders and labels their rows.

    Args:
        values: An array `(T,)` or `(T, D)`, a flat list, a dict of columns, a pandas or Polars
            Series or DataFrame, an xarray DataArray or Dataset, or a list of these, which is
            several sequences. It is copied.
        sequence: The sequence that each row belongs to. Sequences are independent.
        time: Numbers, dates or periods that order the rows. By default the dates in the index,
            or in the only date column that the model does not read. With no dates, rows are
            consecutive steps in the order given.
        freq: The length of one step: a number, or a pandas frequency such as `"h"`, `"B"` or
            `"MS"`. Skipped times become missing steps. `"rows"` makes each row one step. Evenly
            spaced times need none, nor do trading days where `time` is left out.
        known_states: The state of each row, missing where it is unknown.

    `sequence`, `time` and `known_states` are each the name of a column or index level, or an
    array with a value for each row. With a list of sequences, the last two may be a matching
    list of arrays.

    >>> Data({"day": [1, 2, 4], "count": [3, 0, 5]}, time="day", freq=1)
    Data(1 sequence, 4 steps; columns 'count')
    """

    def __init__(
        self,
        values: Any,
        *,
        sequence: Any = None,
        time: Any = None,
        freq: Any = None,
        known_states: Any = None,
    ) -> None:
        self._table = _pack(values, sequence, time, freq, known_states)

    def __repr__(self) -> str:
        return f"Data({self._table.describe()})"


def as_table(data: Any) -> Table:
    """Any `data` argument, checked, packed and in order of time."""
    if isinstance(data, Table):
        return data
    return timing.with_dates(as_untimed(data))


def as_untimed(data: Any) -> Table:
    """The same where order does not matter, so that no dates are read unless they are stated."""
    if isinstance(data, Table):
        return data
    return data._table if isinstance(data, Data) else _pack(data, None, None, None, None)


def _pack(values: Any, sequence: Any, time: Any, freq: Any, known_states: Any) -> Table:
    first = values[0] if isinstance(values, (list, tuple)) and values else values
    if isinstance(first, (Data, Table)):
        raise ValueError(
            "A Data cannot go inside a list or another Data. Put all the values in one Data, "
            "as a list of sequences or with sequence=."
        )
    rows = read.read(values)
    listed = rows.lengths is not None
    if listed and sequence is not None:
        raise ValueError(
            "A list of arrays or lists is several sequences already. Drop sequence=, or pass "
            "one array or data frame."
        )
    roles = {"sequence": sequence, "time": time, "known_states": known_states}
    held = {role: _role(rows, role, given) for role, given in roles.items() if given is not None}
    taken = [roles[role] for role in held if _is_name(roles[role], rows)]
    columns = {name: values for name, values in rows.columns.items() if name not in taken}
    if not columns:
        raise ValueError(f"No column of observations is left besides {show_all(taken)}.")
    if taken and not rows.named:
        columns = dict(enumerate(columns.values()))
    sequence_column = sequence if rows.named and _is_name(sequence, rows) else None
    categories = _categories(
        {**columns, sequence_column: held.get("sequence")} if held else columns
    )

    lengths = np.array([rows.size]) if rows.lengths is None else rows.lengths
    names: tuple = tuple(range(len(lengths)))
    source = steps = None
    if sequence is not None:
        member, names = _sequences(held["sequence"], rows)
        lengths = np.bincount(member)
        if (np.diff(member) < 0).any():
            source = np.argsort(member, kind="stable")
            steps = grid.sources(source, rows.size)

    def on_grid(values: Any) -> np.ndarray:
        values = column.plain(values)
        return values if source is None else values[source]

    table = Table(
        columns={name: on_grid(values) for name, values in columns.items()},
        named=rows.named,
        lengths=lengths,
        names=names,
        past=np.zeros(len(lengths), dtype=np.int64),
        categories=categories,
        known=None if known_states is None else on_grid(held["known_states"]),
        labelled=sequence is not None,
        sequence_column=sequence_column,
        row_steps=steps,
        row_labels=rows.index,
        part_lengths=rows.lengths,
        step_times=None,
        freq=None,
    )
    if time is not None:
        is_name = _is_name(time, rows)
        times = timing.read(table, held["time"], time if is_name else getattr(time, "name", None))
        freq = clock.read_freq(freq, times)
        if freq is None and len(lengths) == 1 and times.dtype.kind in "mM":
            freq = clock.own_spacing(_index_level(rows, time) if is_name else time)
        return timing.with_times(table, times, freq)
    if freq is not None:
        table = timing.with_dates(table, freq=freq)
        if table.step_times is None:
            raise ValueError("freq needs time=, such as a column name or time=frame.index.")
    return table


def _is_name(given: Any, rows: Rows) -> bool:
    if isinstance(given, tuple):
        return pd.api.types.is_hashable(given) and given in rows.columns
    return given is not None and read.is_scalar(given)


def _index_level(rows: Rows, name: Hashable) -> pd.Index | None:
    if name in rows.columns or rows.index is None or name not in rows.index.names:
        return None
    return rows.index.get_level_values(name)


def _role(rows: Rows, role: str, given: Any) -> Any:
    """The values, one a row, that `sequence`, `time` or `known_states` stands for."""
    if _is_name(given, rows):
        if given in rows.columns:
            return rows.columns[given]
        if (level := _index_level(rows, given)) is not None:
            return read.read_vector(level, role)
        raise ValueError(
            f"{role}={show(given)} is not a column. The columns are {show_all(rows.columns)}."
        )
    if rows.lengths is not None and isinstance(given, (list, tuple)) and read.is_nested(given):
        parts = [read.read_vector(part, role) for part in given]
        if len(parts) != len(rows.lengths):
            raise ValueError(f"{role} has {len(parts)} arrays for {len(rows.lengths)} sequences.")
        for i, (part, length) in enumerate(zip(parts, rows.lengths, strict=True)):
            if len(part) != length:
                raise ValueError(f"sequence {i}: {role} has {len(part)} values for {length} rows.")
        return read.join(parts)
    values = read.read_vector(given, role)
    if len(values) != rows.size:
        raise ValueError(
            f"{role} has {len(values)} values for {rows.size} rows. Give one value a row, or the "
            "name of one column."
        )
    read.check_aligned(given, rows.index, role)
    return values


def _categories(columns: dict[Hashable, Any]) -> dict[Hashable, tuple]:
    return {
        name: tuple(map(column.label, values.categories))
        for name, values in columns.items()
        if isinstance(values, pd.Categorical) and name is not None
    }


def _sequences(labels: Any, rows: Rows) -> tuple[np.ndarray, tuple]:
    def where(row: int) -> str:
        return f"row {show(row if rows.index is None else rows.index[row])}"

    values = column.plain(labels)
    member, names = column.factorize(values, where)
    if not isinstance(labels, pd.Categorical):
        spelling.refuse_lookalikes(values, names, where)
    if member.min() < 0:
        raise ValueError(
            f"{where(int(member.argmin()))}: the sequence label is missing. "
            "Fill it in or drop the row."
        )
    return member, tuple(names)
