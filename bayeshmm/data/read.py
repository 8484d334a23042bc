"""Arrays, lists, dicts and data frames as columns of rows, copied and in the input's order."""

import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from . import column, stamps
from .column import show, show_all
from .grid import MAX_STEPS

ACCEPTED = "Pass an array, a list, a dict of columns, or a pandas or Polars Series or DataFrame."


@dataclass(frozen=True)
class Rows:
    """`columns` are NumPy arrays, or pandas arrays where NumPy has no such dtype."""

    columns: dict[Hashable, Any]
    named: bool
    index: pd.Index | None = None
    lengths: np.ndarray | None = None  # of the parts, for a list of sequences

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def read(values: Any) -> Rows:
    """Any input that holds one sequence, or a list of them."""
    rows = _read_several(values) if is_nested(values) else _read_one(values)
    if not rows.size:
        raise ValueError("The data are empty: at least one row and one column are needed.")
    _check_size(rows.size)
    return rows


def read_vector(values: Any, what: str) -> Any:
    """One column, such as an array of times. `what` names it in errors."""
    if isinstance(values, (pd.Series, pd.Index)):
        if isinstance(values.dtype, np.dtype):
            return _native(values.to_numpy(copy=True))
        values = values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values.copy()
    if _is_polars(values, "Series"):
        return _from_polars(values)
    array = _array(values, what)
    if array.ndim != 1:
        raise ValueError(f"{what} must have one value a row, got shape {array.shape}.")
    return array


def is_nested(values: Any) -> bool:
    return isinstance(values, (list, tuple)) and len(values) > 0 and not is_scalar(values[0])


def is_scalar(value: Any) -> bool:
    if hasattr(value, "shape"):
        return value.shape == ()
    return isinstance(value, (str, bytes)) or not hasattr(value, "__iter__")


def join(parts: Sequence[Any]) -> Any:
    """Concatenate columns, keeping pandas' dtypes."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return column.join(parts)
    dtype = parts[0].dtype
    joined = pd.concat([pd.Series(part, copy=False) for part in parts], ignore_index=True)
    return read_vector(_keep_categorical(joined, dtype), "a column")


def check_aligned(values: Any, index: pd.Index | None, what: str) -> None:
    """Refuse a Series that pandas would align by label, since rows are paired by position."""
    own = _index_of(values)
    if own is not None and index is not None and not own.equals(index):
        raise ValueError(
            f"{what} has a different index from the rest of the data. Align it with .reindex(), "
            "or pass .to_numpy() to pair the rows by position."
        )


def _read_one(values: Any) -> Rows:
    if isinstance(values, (np.ndarray, pd.Series, pd.DataFrame, range)) and not is_scalar(values):
        _check_size(len(values))  # before anything is copied
    if isinstance(values, pd.DataFrame):
        _check_names(values)
        columns = {name: read_vector(series, "a column") for name, series in values.items()}
        return Rows(columns, True, values.index.copy(deep=True))
    if _is_polars(values, "DataFrame"):
        return Rows({series.name: _from_polars(series) for series in values}, True)
    if isinstance(values, pd.Series) or _is_polars(values, "Series"):
        named = values.name not in (None, "")
        index = values.index.copy(deep=True) if isinstance(values, pd.Series) else None
        return Rows({values.name if named else 0: read_vector(values, "the data")}, named, index)
    if isinstance(values, Mapping):
        return _read_dict(values)
    if isinstance(values, (pd.Index, pd.api.extensions.ExtensionArray)):
        return Rows({0: read_vector(values, "the data")}, False)
    if isinstance(values, np.ndarray) and values.dtype.names:
        return _read_dict({name: values[name] for name in values.dtype.names})
    if _is_xarray(values) and values.ndim == 2 and _index_of(values) is None:
        values = values if _index_of(values.T) is None else values.T  # Time runs down the rows.
    array = _array(values, "the data")
    if array.ndim not in (1, 2):
        raise ValueError(
            f"The data must have shape (T,) or (T, D), got {array.shape}. "
            "For several sequences, pass a list of arrays."
        )
    columns = {0: array} if array.ndim == 1 else dict(enumerate(array.T))
    return Rows(columns, False, _index_of(values))


def _index_of(values: Any) -> pd.Index | None:
    """The index of a Series, or the dates along the first dimension of a DataArray."""
    if not _is_xarray(values) or not values.ndim:
        return values.index if isinstance(values, pd.Series) else None
    dim = values.dims[0]
    names = sorted(values.coords, key=lambda name: name != dim)
    indexes = (values[name].to_index() for name in names if values[name].dims == (dim,))
    return next((index for index in indexes if stamps.time_levels(index)), None)


def _read_dict(values: Mapping) -> Rows:
    columns = {name: read_vector(held, f"column {show(name)}") for name, held in values.items()}
    if len({len(held) for held in columns.values()}) > 1:
        sizes = ", ".join(f"{show(name)} has {len(held)}" for name, held in columns.items())
        raise ValueError(
            f"The columns differ in length: {sizes}. For several sequences, pass a list."
        )
    index = next((own for own in map(_index_of, values.values()) if own is not None), None)
    for name, held in values.items():
        check_aligned(held, index, f"column {show(name)}")
    return Rows(columns, True, None if index is None else index.copy(deep=True))


def _read_several(values: Sequence) -> Rows:
    if _are_alike_arrays(values):
        # One concatenation, as for frames.
        lengths = _lengths([len(part) for part in values])
        _check_size(int(lengths.sum()))
        return replace(_read_one(np.concatenate(values)), lengths=lengths)
    if any(is_scalar(part) for part in values):
        raise ValueError(
            "The list mixes sequences and single values. Pass a flat list for one sequence, "
            "or a list of arrays or lists for several."
        )
    if all(isinstance(part, pd.DataFrame) for part in values):
        return _read_frames(values)
    parts = [_read_one(part) for part in values]
    lengths = _lengths([part.size for part in parts])
    single = all(len(part.columns) == 1 for part in parts)
    if (single and not all(part.named for part in parts)) or _differently_named_series(values):
        parts = [Rows({0: next(iter(part.columns.values()))}, False, part.index) for part in parts]
    first = parts[0]
    for i, part in enumerate(parts):
        _check_same_columns(first.columns, part.columns, i)
    columns = {name: join([part.columns[name] for part in parts]) for name in first.columns}
    return Rows(columns, first.named, _join_indexes([part.index for part in parts]), lengths)


def _are_alike_arrays(values: Sequence) -> bool:
    """Whether all are plain arrays of numbers with the same columns."""
    if set(map(type, values)) != {np.ndarray}:
        return False
    kinds = {(part.ndim, part.shape[1:], part.dtype) for part in values}
    return len(kinds) == 1 and values[0].ndim in (1, 2) and values[0].dtype.kind in "biuf"


def _read_frames(frames: Sequence[pd.DataFrame]) -> Rows:
    """One concatenation, which is many times faster than reading frame by frame."""
    lengths = _lengths([len(frame) for frame in frames])
    first = frames[0]
    _check_names(first)
    for i, frame in enumerate(frames):
        if not frame.columns.equals(first.columns):
            _check_names(frame)
            _check_same_columns(first.columns, frame.columns, i)
    joined = pd.concat(frames, ignore_index=True)
    columns = {
        name: read_vector(_keep_categorical(joined[name], dtype), "a column")
        for name, dtype in first.dtypes.items()
    }
    return Rows(columns, True, _join_indexes([frame.index for frame in frames]), lengths)


def _differently_named_series(values: Sequence) -> bool:
    """In `[df["a"], df["b"]]` the names tell the sequences apart, not the columns."""
    series = all(isinstance(part, pd.Series) or _is_polars(part, "Series") for part in values)
    return series and len({part.name for part in values}) > 1


def _keep_categorical(joined: pd.Series, first_dtype: Any) -> pd.Series:
    """pandas drops the categorical dtype when the parts' categories differ."""
    return joined.astype("category") if isinstance(first_dtype, pd.CategoricalDtype) else joined


def _join_indexes(indexes: list[Any]) -> pd.Index | None:
    if all(index is None for index in indexes):
        return None
    times = [[] if index is None else stamps.time_levels(index) for index in indexes]
    dated = [bool(levels) for levels in times]
    if all(dated):
        indexes = [levels[0] for levels in times]
    elif any(dated):
        raise ValueError(
            f"Sequence {dated.index(True)} has dates in its index, and sequence "
            f"{dated.index(False)} has none. Give dates to all of them, or to none."
        )
    elif any(index is None or index.nlevels > 1 for index in indexes):
        return None
    return indexes[0].append(indexes[1:]).copy(deep=True)


def _lengths(sizes: list[int]) -> np.ndarray:
    if 0 in sizes:
        raise ValueError(f"sequence {sizes.index(0)} is empty. Leave it out of the list.")
    return np.array(sizes, dtype=np.int64)


def _check_size(rows: int) -> None:
    if rows > MAX_STEPS:
        raise ValueError(
            f"The data have {rows:,} rows, and the limit is {MAX_STEPS:,}. Use a part of them, or "
            "longer steps."
        )


def _check_names(frame: pd.DataFrame) -> None:
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise ValueError(f"Duplicate column names: {show_all(repeated)}. Rename or drop them.")


def _check_same_columns(first: Any, other: Any, position: int) -> None:
    if set(first) != set(other):
        raise ValueError(
            f"Every sequence needs the same columns, but sequence 0 has {show_all(first)} "
            f"and sequence {position} has {show_all(other)}."
        )


def _array(values: Any, what: str) -> np.ndarray:
    """A copy whose columns are contiguous."""
    if isinstance(values, np.ma.MaskedArray):
        return column.blank(_array(values.data, what), np.ma.getmaskarray(values))
    if hasattr(values, "__array__"):
        # Through asarray, since not every __array__ accepts NumPy's copy argument.
        return _native(np.array(np.asarray(values), order="F"))
    if not isinstance(values, Sequence) or isinstance(values, (str, bytes)):
        raise ValueError(f"Cannot read {what} from {_unreadable(values)}")
    try:
        array = np.array(values, order="F")
    except ValueError:
        raise ValueError(
            f"The rows of {what} differ in length, or mix sequences and single values. "
            "Use NaN for a missing value."
        ) from None
    # NumPy turns the numbers and NaNs in a list that holds text into text.
    return np.array(values, dtype=object, order="F") if array.dtype.kind in "US" else array


def _native(array: np.ndarray) -> np.ndarray:
    """In this machine's byte order, which pandas needs. FITS and netCDF files are big-endian."""
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _unreadable(values: Any) -> str:
    if isinstance(values, (str, bytes, os.PathLike)):
        return (
            "a string or path. Read a file first, as with pd.read_csv(path); "
            "for a string of symbols, pass list(text)."
        )
    if isinstance(values, (set, frozenset)):
        return f"a set, which has no order. {ACCEPTED}"
    if _is_polars(values, "LazyFrame"):
        return "a LazyFrame. Call .collect() first."
    return f"an object of type {type(values).__name__}. {ACCEPTED}"


def _is_xarray(values: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(values, xarray.DataArray)


def _is_polars(values: Any, kind: str) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(values, getattr(polars, kind))


def _from_polars(series: Any) -> Any:
    """Through NumPy, since `to_pandas` needs pyarrow."""
    pl = sys.modules["polars"]
    dtype = series.dtype
    if dtype == pl.Enum:
        return pd.Categorical(series.to_numpy(), categories=dtype.categories.to_list())
    if dtype == pl.Datetime and dtype.time_zone:
        return pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(dtype.time_zone).array
    if dtype.is_integer() and not str(dtype).endswith("128"):
        return column.blank(np.array(series.fill_null(0)), series.is_null().to_numpy())
    if dtype.is_float() or dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Duration):
        return np.array(series.to_numpy())
    return np.fromiter(series.to_list(), dtype=object, count=len(series))
