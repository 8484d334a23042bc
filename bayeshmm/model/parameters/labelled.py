"""Arrays that the user gave with labels, and their alignment with a parameter's axes."""

import copy
import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.data.column import label, show_all

Labels = tuple[Hashable, ...]
# Dimensions with their labels, such as (("state", ("calm", "wild")),).
Axes = tuple[tuple[str, Labels], ...]
# What stands among numbers for an entry that the user gave as None.
OPEN = np.inf


@dataclass(frozen=True, eq=False, repr=False)
class LabelledArray:
    """A frame, Series, DataArray or nested dicts, as plain data that a file can hold.

    Attributes:
        values: NaN where nested dicts leave an entry out.
        labels: For each axis, or None where it has none.
        dims: The name of each axis, or None. That of a MultiIndex is a tuple of names.
    """

    values: np.ndarray
    labels: tuple[Labels | None, ...]
    dims: tuple[Hashable, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def __repr__(self) -> str:
        labels, rows = self.split(0)
        shown = [x.tolist() if isinstance(x, np.ndarray) else x for x in rows]
        return repr(shown if labels is None else dict(zip(labels, shown, strict=True)))

    def split(self, axis: int) -> tuple[Labels | None, list]:
        """The labels of one axis, and the array at each."""
        labels = (*self.labels[:axis], *self.labels[axis + 1 :])
        dims = (*self.dims[:axis], *self.dims[axis + 1 :])
        rows = map(np.asarray, np.moveaxis(self.values, axis, 0))
        return self.labels[axis], [LabelledArray(x, labels, dims) if labels else x for x in rows]

    def unstacked(self, whole: Sequence[Labels] = ()) -> "LabelledArray":
        """With an axis for each level of a MultiIndex, unless its tuples are among `whole`."""
        for axis, (labels, dim) in enumerate(zip(self.labels, self.dims, strict=True)):
            if labels and _are_tuples(labels) and not any(labels[0] in own for own in whole):
                cells: list = list(labels)
                levels = [tuple(dict.fromkeys(level)) for level in zip(*cells, strict=True)]
                _require_distinct(labels)
                shape = (*self.shape[:axis], *map(len, levels), *self.shape[axis + 1 :])
                values = np.full(shape, np.nan)
                index: list = list(map(places, zip(*cells, strict=True), levels, strict=True))
                values[tuple([slice(None)] * axis + index)] = self.values
                names = dim if isinstance(dim, tuple) else (None,) * len(levels)
                return LabelledArray(
                    values,
                    (*self.labels[:axis], *levels, *self.labels[axis + 1 :]),
                    (*self.dims[:axis], *names, *self.dims[axis + 1 :]),
                ).unstacked(whole)
        return self


def with_labels(value: Any) -> Any:
    """A `LabelledArray` if `value` has labels, and otherwise `value` itself."""
    if isinstance(value, pd.Series | pd.DataFrame):
        dims = (tuple(x.names) if x.nlevels > 1 else x.name for x in value.axes)
        return LabelledArray(
            as_numbers(value.to_numpy() if has_open(value.values) else value),
            tuple(map(_labels, value.axes)),
            tuple(dims),
        )
    if hasattr(value, "dims") and hasattr(value, "indexes"):  # xarray is slow to import
        labels = (_labels(value.indexes[d]) if d in value.indexes else None for d in value.dims)
        return LabelledArray(as_numbers(value), tuple(labels), value.dims)
    if hasattr(value, "get_columns"):  # Polars, which has no index
        is_default = value.columns == [f"column_{i}" for i in range(value.width)]
        columns = None if is_default else tuple(value.columns)
        return LabelledArray(as_numbers(value.to_numpy()), (None, columns), (None, None))
    if isinstance(value, Mapping) and value:
        return _stacked(_labels(value), [with_labels(row) for row in value.values()])
    if isinstance(value, list | tuple):
        rows = [with_labels(row) for row in value]
        if any(isinstance(row, LabelledArray) for row in rows):
            return _stacked(None, rows)
    return value


def has_open(value: Any) -> bool:
    """Whether a value leaves some of its entries to be estimated, by None."""
    if isinstance(value, LabelledArray):
        return bool((value.values == OPEN).any())
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    return isinstance(value, list | tuple) and any(x is None or has_open(x) for x in value)


def own_copy(value: Any) -> Any:
    """An argument that later changes to the user's object cannot reach, with its labels kept."""
    value = with_labels(value)
    if has_open(value):
        return copy.deepcopy(value.tolist() if isinstance(value, np.ndarray) else value)
    return np.array(value) if isinstance(value, list | np.ndarray) else value


def aligned(name: str, value: Any, axes: Axes, absent: float | None = None) -> Any:
    """`value` laid out on `axes` by its labels. Without labels it is returned as it is.

    An axis goes to the dimension of its name, or else to the one whose labels it has. Where
    several could, they keep their order and line up from the right, as in NumPy.

    Args:
        absent: What stands for an entry that is left out. By default that is an error.
    """
    given = with_labels(value)
    if not isinstance(given, LabelledArray):
        return value
    given = given.unstacked([labels for _, labels in axes])
    layouts = sorted(
        itertools.permutations(range(len(axes)), given.ndim),
        key=lambda layout: (list(layout) != sorted(layout), -sum(layout)),
    )
    scores = [_score(given, axes, layout, absent is not None) for layout in layouts]
    if max(scores, default=-np.inf) == -np.inf:
        theirs = " by ".join("no labels" if x is None else f"[{show_all(x)}]" for x in given.labels)
        ours = " by ".join(f"{dim} [{show_all(labels)}]" for dim, labels in axes) or "one number"
        raise ValueError(
            f"{name} is labelled {theirs}, but must be {ours}. Give it and the model the same "
            "labels, or pass a plain array to have it read by position."
        )
    layout, values = layouts[int(np.argmax(scores))], given.values
    moved, by_position = set(), set()
    for axis, (labels, place) in enumerate(zip(given.labels, layout, strict=True)):
        wanted = axes[place][1]
        if labels is None or not set(labels) <= set(wanted):
            by_position.add(wanted)
        elif labels != wanted:
            values = _reindexed(values, axis, labels, wanted)
            moved.add(wanted)
    if unclear := moved & by_position:
        raise ValueError(
            f"{name} has labels on one axis only, so the order of the other is unclear. Label "
            f"both, or put both in the order {show_all(unclear.pop())}."
        )
    if absent is not None:
        values = np.where(np.isnan(values), absent, values)
    elif np.isnan(values).any():
        raise ValueError(f"{name} needs a value for every label, got {given!r}.")
    skipped = [place for place in range(len(axes)) if place not in layout]
    values = np.expand_dims(values.transpose(np.argsort(layout).tolist()), skipped)
    return values.reshape(values.shape[min(layout, default=len(axes)) :])


def names_along(value: Any, dim: str, other: Labels = ()) -> Labels | None:
    """The names that a value gives to a dimension whose labels the model has yet to learn.

    They are on the axis called `dim`, or else on the last that is not labelled as `other`.
    """
    if not isinstance(value, LabelledArray):
        return None
    found = [x for own, x in zip(value.dims, value.labels, strict=True) if own == dim]
    found = found or [x for x in value.labels if x is None or set(x) != set(other)]
    names = found[-1] if found else None
    return None if names is None or set(names) == set(range(len(names))) else names


def _score(given: LabelledArray, axes: Axes, layout: tuple[int, ...], partial: bool) -> float:
    """How many axes match by label where each goes to its place in `layout`; -inf if one cannot."""
    score, dims = 0.0, [dim for dim, _ in axes]
    for own, labels, place in zip(given.dims, given.labels, layout, strict=True):
        dim, wanted = axes[place]
        if own != dim and own in dims and given.dims.count(own) == 1:
            return -np.inf
        if labels is None:
            continue
        _require_distinct(labels)
        if set(labels) == set(wanted) or (partial and set(labels) < set(wanted)):
            score += 1
        elif labels != tuple(range(len(wanted))) or any(isinstance(x, int) for x in wanted):
            return -np.inf  # Otherwise they are the positions that pandas gives by default.
    return score


def _stacked(labels: Labels | None, rows: list) -> LabelledArray:
    """Rows side by side, over all the labels that any of them has."""
    first = next((row for row in rows if isinstance(row, LabelledArray)), None)
    if first is None:
        arrays = list(map(as_numbers, rows))
        if len({array.shape for array in arrays if array.ndim}) > 1:
            raise ValueError(f"Labelled rows must all have one shape, got {rows}.")
        values = np.stack(np.broadcast_arrays(*arrays))
        return LabelledArray(values, (labels, *[None] * (values.ndim - 1)), (None,) * values.ndim)

    def form(row: Any) -> Any:
        return isinstance(row, LabelledArray) and (row.dims, [x is None for x in row.labels])

    if any(form(row) != form(first) for row in rows):
        raise ValueError(f"Rows must all be labelled in the same way, got {rows}.")
    inner, arrays = list(first.labels), [row.values for row in rows]
    for axis in (axis for axis, own in enumerate(first.labels) if own is not None):
        inner[axis] = every = tuple(dict.fromkeys(x for row in rows for x in row.labels[axis]))
        pairs = zip(arrays, rows, strict=True)
        arrays = [_reindexed(x, axis, row.labels[axis], every) for x, row in pairs]
    return LabelledArray(np.stack(arrays), (labels, *inner), (None, *first.dims))


def _reindexed(values: np.ndarray, axis: int, labels: Labels, wanted: Labels) -> np.ndarray:
    _require_distinct(labels)
    result = np.full((*values.shape[:axis], len(wanted), *values.shape[axis + 1 :]), np.nan)
    np.moveaxis(result, axis, 0)[places(labels, wanted)] = np.moveaxis(values, axis, 0)
    return result


def places(labels: Labels, among: Labels) -> list[int]:
    """The position of each label."""
    place = {name: i for i, name in enumerate(among)}
    return [place[name] for name in labels]


def _require_distinct(labels: Labels) -> None:
    if len(set(labels)) < len(labels):
        raise ValueError(f"Labels must be distinct, got {show_all(labels)}.")


def _are_tuples(labels: tuple) -> bool:
    return all(isinstance(x, tuple) for x in labels) and len(set(map(len, labels))) == 1


def _labels(index: Any) -> Labels:
    return tuple(tuple(map(label, x)) if isinstance(x, tuple) else label(x) for x in index)


def as_numbers(value: Any) -> np.ndarray:
    """An array of floats, with `OPEN` for None. One None may stand for a whole row."""
    if value is None:
        return np.array(OPEN)
    try:
        if has_open(value):
            return np.stack(np.broadcast_arrays(*map(as_numbers, value)))
        return np.array(value, float)
    except TypeError, ValueError:
        raise ValueError(f"Values must be numbers, got {value!r}.") from None
