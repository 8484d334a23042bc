"""Cuts tables in time, and joins one to its past."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from . import clock, column, grid, spelling
from .column import show, show_all

if TYPE_CHECKING:
    from .table import Table

_ONLY_EARLIER = "They must not overlap: pass only the earlier rows as given."


def split(table: Table, holdout: Any) -> tuple[Table, Table]:
    sizes = _sizes(holdout, table.lengths, "holdout")
    longest = table.lengths.max()
    if holdout >= longest:
        raise ValueError(
            f"holdout={holdout} leaves nothing to fit: the longest sequence has {longest} steps."
        )
    cuts = np.maximum(table.lengths - sizes, 1)
    if (cuts == table.lengths).all():
        raise ValueError(
            f"holdout={holdout} holds out no step: the longest sequence has only {longest}."
        )
    if (cuts == table.lengths).any():
        # Positions no longer match once the tail lacks a sequence.
        table = replace(table, labelled=True)
    leading = _leading(table, cuts)
    # The whole has shown that no step is skipped, which some of its sequences alone may not.
    freq = "rows" if clock.is_loose(table.freq) else table.freq
    return keep(table, leading), replace(keep(table, ~leading), freq=freq)


def head(table: Table, size: Any) -> Table:
    return keep(table, _leading(table, np.maximum(_sizes(size, table.lengths, "size"), 1)))


def repeated(table: Table, counts: np.ndarray) -> Table:
    sequences = np.repeat(np.arange(len(table.names)), counts)
    lengths = table.lengths[sequences]
    steps = np.repeat(table.starts[sequences], lengths) + grid.positions(lengths)
    return replace(
        table.by_step(),
        columns={name: values[steps] for name, values in table.columns.items()},
        lengths=lengths,
        names=tuple(table.names[i] for i in sequences),
        past=table.past[sequences],
        known=None if table.known is None else table.known[steps],
        step_times=None if table.step_times is None else table.step_times[steps],
        weights=None,
    )


def after(table: Table, given: Table) -> Table:
    pairs = _match_columns(table, given)
    match = _match_sequences(table, given)
    past = np.where(match >= 0, given.lengths[match], 0)
    lengths = past + table.lengths

    # `source` points into the steps of `given` followed by those of `table`.
    position = grid.positions(lengths)
    is_new = position >= np.repeat(past, lengths)
    source = position + np.repeat(given.starts[match], lengths)
    source[is_new] = given.num_steps + np.arange(table.num_steps)
    new_steps = np.flatnonzero(is_new)

    times = freq = None
    if table.step_times is not None and given.step_times is not None:
        times = _join_times(table, given, match)[source]
        freq = _joint_spacing(given.freq, table.freq)
        unplaced = source

        def where(entry: int) -> str:
            step = unplaced[entry] - given.num_steps
            return table.where(step) if step >= 0 else f"given, {given.where(unplaced[entry])}"

        placed, lengths, times, freq = grid.place(times, lengths, freq, where)
        source = np.append(source, -1)[grid.sources(placed, lengths.sum())]
        new_steps = placed[new_steps]
    elif len(table.names) == len(given.names) == 1 and match[0] == 0:
        _refuse_shared_rows(table, given, pairs)

    def joined(earlier: np.ndarray | None, later: np.ndarray | None) -> np.ndarray:
        earlier = np.full(given.num_steps, np.nan) if earlier is None else earlier
        later = np.full(table.num_steps, np.nan) if later is None else later
        return column.take(column.join([earlier, later]), source)

    categories = {}
    for name, (old, new) in (pairs | {c: (None, c) for c in table.sequence_columns}).items():
        if declared := given.categories.get(old, ()) + table.categories.get(new, ()):
            categories[name] = tuple(dict.fromkeys(declared))
    unknown = given.known is None and table.known is None
    return replace(
        table,
        columns={
            name: joined(given.columns[old], table.columns[new])
            for name, (old, new) in pairs.items()
        },
        named=table.named or given.named,
        lengths=lengths,
        past=new_steps[table.starts + table.past] - grid.starts(lengths),
        categories=categories,
        known=None if unknown else joined(given.known, table.known),
        row_steps=new_steps[table.steps],
        step_times=times,
        freq=freq,
    )


def _sizes(size: Any, lengths: np.ndarray, what: str) -> np.ndarray:
    """A fraction of each sequence, rounded to the nearest step, or a number of steps."""
    number: Any = size
    if isinstance(size, Integral) and not isinstance(size, bool) and number >= 1:
        return np.minimum(lengths, min(int(size), lengths.max()))
    if isinstance(size, Real) and 0 < number < 1:
        return np.floor(float(size) * lengths + 0.5).astype(np.int64)
    raise ValueError(
        f"{what} must be a fraction between 0 and 1, or a number of steps as an int of at "
        f"least 1; got {size!r}."
    )


def _leading(table: Table, sizes: np.ndarray) -> np.ndarray:
    return grid.positions(table.lengths) < np.repeat(sizes, table.lengths)


def keep(table: Table, kept: np.ndarray) -> Table:
    """The steps at the mask `kept`, and their rows."""

    def per_sequence(mask: np.ndarray) -> np.ndarray:
        return np.add.reduceat(mask, table.starts, dtype=np.int64)

    lengths = per_sequence(kept)
    present = lengths > 0
    rows = kept[table.steps]
    steps = (np.cumsum(kept) - 1)[table.steps[rows]]
    part_lengths = None
    if table.part_lengths is not None:
        has_row = grid.sources(table.steps, table.num_steps) >= 0
        part_lengths = per_sequence(kept & has_row)[present]
    return replace(
        table,
        columns={name: values[kept] for name, values in table.columns.items()},
        lengths=lengths[present],
        names=tuple(name for name, has in zip(table.names, present, strict=True) if has),
        past=per_sequence(kept & table.is_past)[present],
        weights=None if table.weights is None else table.weights[present],
        known=None if table.known is None else table.known[kept],
        row_steps=None if np.array_equal(steps, np.arange(lengths.sum())) else steps,
        row_labels=table.labels[rows],
        part_lengths=part_lengths,
        step_times=None if table.step_times is None else table.step_times[kept],
    )


def _match_columns(table: Table, given: Table) -> dict[Hashable, tuple[Hashable, Hashable]]:
    """For each column of the result, its key in `given` and in `table`."""
    if table.named != given.named and len(table.columns) == len(given.columns) == 1:
        (old,), (new,) = given.columns, table.columns
        return {new if table.named else old: (old, new)}
    shared = [name for name in table.columns if name in given.columns]
    by_name = table.named and given.named
    if not shared or not (by_name or set(table.columns) == set(given.columns)):
        raise ValueError(
            f"The data have the columns {show_all(table.columns)}, but given has "
            f"{show_all(given.columns)}. Give both the same columns."
        )
    return {name: (name, name) for name in shared}


def _match_sequences(table: Table, given: Table) -> np.ndarray:
    """For each sequence its position in `given`, or -1."""
    if table.labelled and given.labelled:
        position = {name: i for i, name in enumerate(given.names)}
        if not set(table.sequence_columns) & set(table.categories) and not table.from_file:
            names = table.names
            spelling.refuse_lookalikes(names, names, lambda _: "In given and the data", position)
        return np.array([position.get(name, -1) for name in table.names])
    if len(table.names) != len(given.names):
        raise ValueError(
            f"The data hold {len(table.names)} sequence(s), but given holds {len(given.names)}. "
            "Pass one past for each sequence, or label both with Data(..., sequence=...)."
        )
    return np.arange(len(table.names))


def _joint_spacing(earlier: Any, later: Any) -> Any:
    """One step a row if the new data say so, and otherwise the first spacing that is firm."""
    if isinstance(later, str) and not clock.is_loose(later):
        return later
    known = [freq for freq in (earlier, later) if freq is not None]
    return min(known, key=clock.is_loose, default=None)


def _refuse_shared_rows(table: Table, given: Table, pairs: dict) -> None:
    """With no times, the same values under the same row numbers show an overlap."""
    old, new = given.row_labels, table.row_labels
    if old is None or new is None or {old.dtype.kind, new.dtype.kind} != {"i"}:
        return
    # New data that are numbered afresh begin where the past began.
    if not old[0] < new[0] <= old[-1] or not old.is_unique:
        return
    rows = old.get_indexer(new)
    shared = np.flatnonzero(rows >= 0)
    earlier, later = given.steps[rows[shared]], table.steps[shared]
    if len(shared) and all(
        pd.Series(given.columns[a][earlier]).equals(pd.Series(table.columns[b][later]))
        for a, b in pairs.values()
    ):
        raise ValueError(f"{table.where(later[0])}: given holds this row too. {_ONLY_EARLIER}")


def _join_times(table: Table, given: Table, match: np.ndarray) -> pd.Index:
    earlier: Any = given.step_times
    later: Any = table.step_times
    if getattr(earlier, "tz", None) is not None and getattr(later, "tz", None) is not None:
        earlier = earlier.tz_convert(later.tz)
    times = earlier.append(later).rename(later.name)
    if times.dtype == object:
        raise ValueError(
            f"The times are of type {later.dtype}, but those in given are {earlier.dtype}. "
            "Convert them to one type."
        )
    continued = np.flatnonzero(match >= 0)
    ends = earlier[(given.starts + given.lengths - 1)[match[continued]]]
    firsts = table.starts[continued]
    overlap = later[firsts] <= ends
    if overlap.any():
        i = overlap.argmax()
        raise ValueError(
            f"{table.where(firsts[i])}: the data start at time {show(later[firsts[i]])}, but "
            f"given runs to {show(ends[i])}. {_ONLY_EARLIER}"
        )
    return times
