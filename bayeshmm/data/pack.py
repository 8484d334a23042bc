"""Gives columns their roles, and packs the rows into a `Table`."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from . import clock, column, grid, read, spelling, timing
from .column import show, show_all
from .known_states import with_sets
from .read import Rows
from .table import Table


class Data:
    """Observations, with what splits, orders and labels their rows.

    Args:
        values: An array `(T,)` or `(T, D)`, a flat list, a dict of columns, a pandas or Polars
            Series or DataFrame, an xarray DataArray or Dataset, or a list of these, which is
            several sequences. It is copied.
        sequence: The sequence that each row belongs to, or a list of the columns that name it
            together. Sequences are independent.
        time: Numbers, dates or periods that order the rows. By default the dates in the index,
            or in the only date column that the model does not read. With no dates, rows are
            consecutive steps in the order given.
        freq: The length of one step: a number, or a pandas frequency such as `"h"`, `"B"` or
            `"MS"`. Skipped times become missing steps. `"rows"` makes each row one step. Evenly
            spaced times need none, nor do trading days where `time` is left out, nor does a model
            with `Rates`.
        known_states: The state of each row, or a set or list of those that it may be. It is
            missing where nothing is known.
        weights: How many times each row's sequence counts.

    All but `freq` are each the name of a column or index level, or an array with a value for each
    row. With a list of sequences they may be a matching list of arrays, and `weights` a number for
    each.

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
        weights: Any = None,
    ) -> None:
        self._table = _pack(values, sequence, time, freq, known_states, weights)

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
    return data._table if isinstance(data, Data) else _pack(data)


def _pack(
    values: Any,
    sequence: Any = None,
    time: Any = None,
    freq: Any = None,
    known_states: Any = None,
    weights: Any = None,
) -> Table:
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
    levels = _sequence_levels(rows, sequence)
    if len(levels) == 1:
        sequence, levels = levels[0], ()
    if rows.lengths is not None and not read.is_scalar(weights) and not read.is_nested(weights):
        weights = np.repeat(weights, rows.lengths) if len(weights) == len(rows.lengths) else weights
    roles = {"time": time, "known_states": known_states, "weights": weights}
    held = {role: _role(rows, role, given) for role, given in roles.items() if given is not None}
    naming = levels or (() if sequence is None else (sequence,))
    labels = [_role(rows, "sequence", given) for given in naming]
    taken = [given for given in (*naming, *roles.values()) if _is_name(given, rows)]
    columns = {name: values for name, values in rows.columns.items() if name not in taken}
    if not columns:
        raise ValueError(f"No column of observations is left besides {show_all(taken)}.")
    if taken and not rows.named:
        columns = dict(enumerate(columns.values()))
    sequence_column = sequence if rows.named and _is_name(sequence, rows) else None
    categories = _categories(columns | dict(zip(levels or [sequence_column], labels, strict=False)))

    lengths = np.array([rows.size]) if rows.lengths is None else rows.lengths
    names: tuple = tuple(range(len(lengths)))
    source = steps = None
    if sequence is not None:
        member, names = _sequences(labels, rows)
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
        sequence_levels=levels,
    )
    if weights is not None:
        column_of = weights if _is_name(weights, rows) else None
        table = replace(table, weights=_weights(table, on_grid(held["weights"]), column_of))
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
    """The values, one a row, that an argument such as `time` stands for."""
    if role == "known_states":
        return with_sets(_by_row(rows, role, given, lambda x: read.read_vector(_listed(x), role)))
    return _by_row(rows, role, given, lambda x: read.read_vector(x, role))


def _listed(known: Any) -> Any:
    return with_sets(known) if isinstance(known, list | tuple) else known


def _by_row(rows: Rows, role: str, given: Any, vector: Callable[[Any], Any]) -> Any:
    if _is_name(given, rows):
        if given in rows.columns:
            return rows.columns[given]
        if (level := _index_level(rows, given)) is not None:
            return vector(level)
        raise ValueError(
            f"{role}={show(given)} is not a column. The columns are {show_all(rows.columns)}."
        )
    if rows.lengths is not None and isinstance(given, (list, tuple)) and read.is_nested(given):
        parts = [vector(part) for part in given]
        if len(parts) != len(rows.lengths):
            raise ValueError(f"{role} has {len(parts)} arrays for {len(rows.lengths)} sequences.")
        for i, (part, length) in enumerate(zip(parts, rows.lengths, strict=True)):
            if len(part) != length:
                raise ValueError(f"sequence {i}: {role} has {len(part)} values for {length} rows.")
        return read.join(parts)
    values = vector(given)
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


def _sequence_levels(rows: Rows, sequence: Any) -> tuple:
    """The names in a list of columns. Any other list holds a label for each row."""
    if not isinstance(sequence, list | tuple) or _is_name(sequence, rows) or not rows.named:
        return ()
    if not all(isinstance(name, str) for name in sequence):
        return ()
    are_names = all(
        name in rows.columns or _index_level(rows, name) is not None for name in sequence
    )
    is_short = len(sequence) < rows.size and any(name in rows.columns for name in sequence)
    return (
        tuple(sequence) if is_short or (are_names and len(set(sequence)) == len(sequence)) else ()
    )


def _sequences(labels: list, rows: Rows) -> tuple[np.ndarray, tuple]:
    """Each row's sequence, and their names: labels, or from several columns tuples of them."""

    def where(row: int) -> str:
        return f"row {show(row if rows.index is None else rows.index[row])}"

    found = []
    for own in labels:
        values = column.plain(own)
        codes, names = column.factorize(values, where)
        if not isinstance(own, pd.Categorical):
            spelling.refuse_lookalikes(values, names, where)
        if codes.min() < 0:
            raise ValueError(
                f"{where(int(codes.argmin()))}: the sequence label is missing. "
                "Fill it in or drop the row."
            )
        found.append((codes, names))
    if len(found) == 1:
        return found[0][0], tuple(found[0][1])
    member, distinct = pd.MultiIndex.from_arrays([codes for codes, _ in found]).factorize()
    levels = [names for _, names in found]
    return member, tuple(
        tuple(map(list.__getitem__, levels, codes, strict=True)) for codes in distinct
    )


def _weights(table: Table, values: np.ndarray, name: Hashable) -> np.ndarray:
    """The checked weight of each sequence, from that of each step."""

    def where(step: int) -> str:
        return f"{'weights' if name is None else f'column {show(name)}'}, {table.where(step)}"

    weights = column.numbers(values, where)
    for step in np.flatnonzero(~(weights >= 0))[:1].tolist():
        raise ValueError(
            f"{where(step)}: a weight must be a number, 0 or more; got {weights[step]:g}."
        )
    own = weights[table.starts]
    for step in np.flatnonzero(weights != np.repeat(own, table.lengths))[:1].tolist():
        raise ValueError(
            f"{where(step)}: the weight changes from {weights[step - 1]:g} to {weights[step]:g} "
            "within a sequence, which counts as a whole. Give all its rows one weight, or split "
            "the rows with sequence=."
        )
    if not own.any():
        raise ValueError("Every weight is 0, which leaves no data.")
    return own
