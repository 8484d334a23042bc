"""Sequences packed end to end on a grid of steps."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from . import axis, grid, known_states, spelling, splice, storage
from . import column as _column
from .column import Where, counted, show, show_all


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Checked data. A *row* is the user's; a *step* is the model's.

    Steps run sequence by sequence in order of time, and include skipped times. Columns are
    read-only, and checked only when read, so that an unused one never causes an error.

    Attributes:
        columns: The columns with no other role, each `(num_steps,)`.
        named: Whether the keys of `columns` are the user's names rather than 0..D-1.
        lengths: The steps in each sequence.
        names: The sequences' labels, or 0..S-1.
        past: How many of each sequence's steps lead it as earlier data; see `after`.
        categories: The declared categories of each categorical column, used or not.
        known: The known state of each step as the user labelled it, or a frozenset of states.
        labelled: Whether `names` identify the sequences from one table to another.
        sequence_column: The name of the column that `names` came from.
        row_steps: The step of each row, or None where they coincide.
        row_labels: The input's own index, if it had one.
        part_lengths: The rows in each sequence, if the input was a list of sequences.
        step_times: The time of each step, if the rows have times.
        freq: The spacing of `step_times`; see `clock`.
        from_file: Whether these are a saved fit's data, which the checks for a new fit let pass.
        sequence_levels: If several columns named the sequences, those. `names` are then tuples.
        weights: How many times each sequence counts, if the user said.
        room: The least length to pad to, so that several tables can share compiled code.
    """

    columns: dict[Hashable, np.ndarray]
    named: bool
    lengths: np.ndarray
    names: tuple
    past: np.ndarray
    categories: dict[Hashable, tuple]
    known: np.ndarray | None
    labelled: bool
    sequence_column: Hashable
    row_steps: np.ndarray | None
    row_labels: pd.Index | None
    part_lengths: np.ndarray | None
    step_times: pd.Index | None
    freq: Any
    from_file: bool = field(default=False, kw_only=True)
    room: int = field(default=0, kw_only=True)
    sequence_levels: tuple = field(default=(), kw_only=True)
    weights: np.ndarray | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for values in self.columns.values():
            values.setflags(write=False)

    def __repr__(self) -> str:
        return f"Table({self.describe()})"

    def describe(self) -> str:
        return (
            f"{counted(len(self.names), 'sequence')}, {counted(self.num_steps, 'step')}; "
            f"columns {show_all(self.columns)}"
        )

    @cached_property
    def num_steps(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def starts(self) -> np.ndarray:
        """The first step of each sequence."""
        return grid.starts(self.lengths)

    @cached_property
    def steps(self) -> np.ndarray:
        """The step of each input row, in the input's order."""
        return np.arange(self.num_steps) if self.row_steps is None else self.row_steps

    @property
    def is_first(self) -> np.ndarray:
        """Whether each step begins its sequence."""
        first = np.zeros(self.num_steps, bool)
        first[self.starts] = True
        return first

    @property
    def step_weights(self) -> np.ndarray | None:
        return None if self.weights is None else np.repeat(self.weights, self.lengths)

    @property
    def sequence_columns(self) -> tuple:
        """The columns that `names` came from."""
        own = () if self.sequence_column is None else (self.sequence_column,)
        return self.sequence_levels or own

    @property
    def is_past(self) -> np.ndarray:
        """Whether each step is earlier data; see `after`."""
        return grid.positions(self.lengths) < np.repeat(self.past, self.lengths)

    @cached_property
    def labels(self) -> pd.Index:
        """The label of each row in its own array or frame."""
        if self.row_labels is not None:
            return self.row_labels
        if self.part_lengths is not None:
            return pd.Index(grid.positions(self.part_lengths))
        return pd.RangeIndex(self.num_steps if self.row_steps is None else len(self.row_steps))

    @cached_property
    def index(self) -> pd.Index:
        """The input's index; (sequence, step) for a list of sequences."""
        if self.part_lengths is None:
            return self.labels
        sequences = np.repeat(self.names, self.part_lengths)
        return pd.MultiIndex.from_arrays([sequences, self.labels], names=["sequence", "step"])

    def values(self, column: Hashable) -> np.ndarray:
        """A column as it is held. It may be one that names the sequences."""
        return self._read(column)[0]

    def numbers(self, column: Hashable) -> np.ndarray:
        """A column as finite float64, NaN where missing. It may be a read-only view."""
        return _column.numbers(*self._read(column))

    def is_numeric(self, column: Hashable) -> bool:
        """False for text and categorical columns, which hold labels.

        Any other column is one for `numbers`, which refuses dates and stray text among numbers;
        as labels those would silently become one level a row.
        """
        return not (_column.is_text(self._read(column)[0]) or column in self.categories)

    def levels(self, column: Hashable, known: Collection = ()) -> tuple:
        """The labels that occur in a column: in its categories' order, or sorted.

        Unless they are declared, none may look like another, or like one of those `known`.
        """
        (values, where), declared = self._read(column), self.categories.get(column)
        levels = _column.levels(values, declared, where)
        if declared is None and not self.from_file:
            spelling.refuse_lookalikes(values, levels, where, known)
        return levels

    def is_missing(self, column: Hashable) -> np.ndarray:
        return pd.isna(self._read(column)[0])

    def nearest(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each step, the last `chosen` one up to it and the next from it on, or else -1.

        Neither lies in another sequence.
        """
        steps, begin = np.arange(self.num_steps), np.repeat(self.starts, self.lengths)
        before = np.maximum.accumulate(np.where(chosen, steps, -1))
        after = np.minimum.accumulate(np.where(chosen, steps, self.num_steps)[::-1])[::-1]
        end = begin + np.repeat(self.lengths, self.lengths)
        return np.where(before >= begin, before, -1), np.where(after < end, after, -1)

    def filled(self, column: Hashable) -> np.ndarray:
        """A column whose gaps hold the last value of their sequence, or else its first."""
        before, after = self.nearest(~self.is_missing(column))
        return _column.take(self.values(column), np.where(before < 0, after, before))

    def is_constant(self, column: Hashable) -> bool:
        """Whether no sequence holds two values of a column."""
        codes = _column.factorize(self.filled(column), self._read(column)[1])[0]
        return bool((codes == np.repeat(codes[self.starts], self.lengths)).all())

    def codes(self, column: Hashable, levels: Sequence, advice: str = "") -> np.ndarray:
        """Positions in `levels` as int32, -1 where missing. `advice` ends the error for others."""
        values, where = self._read(column)
        return _column.codes(values, levels, where, advice)

    def known_codes(self, states: tuple) -> np.ndarray | None:
        """Positions in `states` as int32, -1 where unknown; None without known states."""
        return None if self.known is None else known_states.codes(self.known, states, self.where)

    def known_sets(self, states: tuple) -> np.ndarray | None:
        """Which states each step may have, (num_steps, K); None unless some row gives a set."""
        return None if self.known is None else known_states.among(self.known, states, self.where)

    def where(self, step: int, column: Hashable = None) -> str:
        """A step in the user's terms, such as "column 'count', sequence 'B', row 17"."""
        parts = []
        if column is not None and (self.named or len(self.columns) > 1):
            parts.append(f"column {show(column)}")
        sequence = int(np.searchsorted(self.starts, step, side="right")) - 1
        if self.labelled or len(self.names) > 1:
            parts.append(f"sequence {show(self.names[sequence])}")
        rows = np.flatnonzero(self.steps == step)
        position = step - self.starts[sequence]
        time = "" if self.step_times is None else f" at time {show(self.step_times[step])}"
        if len(rows):
            parts.append(f"row {show(self.labels[rows[0]])}")
        elif position < self.past[sequence]:
            parts.append(f"step {position} of the past (given=){time}")
        else:
            parts.append(f"the missing step inserted{time}")
        return ", ".join(parts)

    def to_series(self, values: Any, name: Hashable = None) -> pd.Series:
        """Per-step values `(num_steps,)` as a row for each input row, on the input's index."""
        return pd.Series(self._by_row(values), index=self.index.copy(), name=name, copy=False)

    def to_frame(self, values: Any, columns: Any) -> pd.DataFrame:
        """Per-step values `(num_steps, C)` as a row for each input row, on the input's index."""
        return pd.DataFrame(self._by_row(values), self.index.copy(), columns, copy=False)

    def after(self, given: "Table") -> "Table":
        """Each sequence preceded by its past in `given`, in the columns that both tables have.

        The rows stay this table's, so results cover only them. Sequences are matched by label
        where both tables have labels, and otherwise by position. Where both have times, the
        steps are those of `given`, and a gap between the two becomes missing steps.
        """
        return splice.after(self, given)

    def split(self, holdout: float) -> tuple["Table", "Table"]:
        """Each sequence's head and tail; the tail is a fraction of it, or a number of steps.

        Every head keeps a step, and sequences left with no tail are absent from the second table.
        """
        return splice.split(self, holdout)

    def head(self, size: float) -> "Table":
        """The start of each sequence: a fraction of it (at least a step), or a number of steps."""
        return splice.head(self, size)

    def only(self, kept: np.ndarray) -> "Table":
        """The steps at this mask, which in each sequence must follow one another."""
        return splice.keep(replace(self, labelled=self.labelled or len(self.names) > 1), kept)

    def repeated(self, query: str) -> "Table":
        """The data written out, with each sequence as many times as its weight."""
        return self if self.weights is None else splice.repeated(self, self.counts(query))

    def counts(self, query: str) -> np.ndarray:
        """The weights as whole numbers, for a `query` that needs those."""
        weights = np.ones(len(self.names)) if self.weights is None else self.weights
        if (weights % 1).any() or weights @ self.lengths > grid.MAX_STEPS:
            raise ValueError(
                f"{query} counts each sequence as often as its weight, so the weights must be "
                f"whole numbers that make at most {grid.MAX_STEPS:,} steps. Use data without them."
            )
        return weights.astype(int)

    def by_step(self) -> "Table":
        """The same steps with a row each, so that results also cover skipped times."""
        return replace(self, row_steps=None, row_labels=None, part_lengths=None)

    def windows(self, ends: np.ndarray, length: int) -> "Table":
        """A sequence for each step in `ends`: the `length` steps up to it, under the same name."""
        steps = (ends[:, None] + np.arange(1 - length, 1)).ravel()
        sequences = np.searchsorted(self.starts, ends, side="right") - 1
        return replace(
            self.by_step(),
            columns={name: values[steps] for name, values in self.columns.items()},
            lengths=np.full(len(ends), length),
            names=tuple(self.names[sequence] for sequence in sequences),
            past=np.zeros(len(ends), int),
            known=None,
            weights=None,
            step_times=None,
            freq=None,
        )

    def future(self, steps: int) -> list[pd.Index]:
        """For each sequence, the index of its next steps: times if regular, else positions."""
        return axis.future(self, steps)

    def later(self, ahead: np.ndarray) -> list[pd.Index]:
        """For each sequence, the times this far after its last, in the unit of `gaps`."""
        return axis.later(self, ahead)

    def gaps(self) -> np.ndarray:
        """The time since the step before, in days for dates, and 0 at a first step."""
        return axis.gaps(self)

    def times(self) -> pd.Index:
        """For each step its time, or else its date or number in the index, or else its position."""
        return axis.times(self)

    def select(self, columns: Iterable[Hashable]) -> "Table":
        """Only these columns. Those that name the sequences may be among them, and are kept."""
        kept = {name: self._read(name)[0] for name in columns if not self._is_sequence(name)}
        categories = {
            name: declared
            for name, declared in self.categories.items()
            if name in kept or self._is_sequence(name)
        }
        return replace(self, columns=kept, categories=categories)

    def to_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """The table as 1-D numeric or unicode arrays, and a description fit for JSON."""
        return storage.to_arrays(self)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], meta: Mapping[str, Any]) -> "Table":
        """The inverse of `to_arrays`."""
        return cls(**storage.from_arrays(arrays, meta), from_file=True)

    def _is_sequence(self, column: Hashable) -> bool:
        return column in self.sequence_columns

    def _read(self, column: Hashable) -> tuple[np.ndarray, Where]:
        if column in self.columns:
            values = self.columns[column]
        elif self._is_sequence(column):
            names = self.names
            if self.sequence_levels:
                names = tuple(name[self.sequence_levels.index(column)] for name in names)
            values = np.repeat(pd.Index(names, tupleize_cols=False).to_numpy(), self.lengths)
        elif self.step_times is not None and column == self.step_times.name:
            raise ValueError(
                f"{show(column)} is the time of the rows, which the model cannot also read. Give "
                "the data a copy of it under another name, as numbers, and use that."
            )
        else:
            valid = [*self.columns, *self.sequence_columns]
            hint = "" if self.named else " To name them, pass a data frame or a dict of columns."
            raise ValueError(
                f"The data have no column {show(column)}. The columns are {show_all(valid)}.{hint}"
            )
        return values, partial(self.where, column=column)

    def _by_row(self, values: Any) -> Any:
        if not isinstance(values, pd.api.extensions.ExtensionArray):
            values = np.asarray(values)
        if len(values) != self.num_steps:
            raise ValueError(f"Expected values for {self.num_steps} steps, got {len(values)}.")
        return values if self.row_steps is None else values[self.row_steps]
