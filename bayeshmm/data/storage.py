"""A table as plain arrays and JSON, with no pickle and no code.

Every value is written as a JSON scalar or object, or as `[tag, *parts]` with long parts among the
arrays. These forms, and the names of a table's fields, are part of the format of saved fits.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from . import column

if TYPE_CHECKING:
    from .table import Table


def to_arrays(table: Table) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    arrays: dict[str, np.ndarray] = {}
    names = [f.name for f in fields(table) if f.name not in ("from_file", "room")]
    return arrays, {name: encode(getattr(table, name), arrays) for name in names}


def from_arrays(arrays: Mapping[str, np.ndarray], meta: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of the table."""
    return {name: decode(value, arrays) for name, value in meta.items()}


def encode(
    value: Any, arrays: dict[str, np.ndarray], other: Callable[[Any], tuple | None] = lambda _: None
) -> Any:
    """`value` as JSON, adding to `arrays`. `other` gives a tag and parts for kinds of its own."""
    if isinstance(value, np.generic):
        value = value.item() if value.dtype.kind == "f" else column.label(value)
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: encode(item, arrays, other) for key, item in value.items()}
    taken = other(value)
    if taken is None and isinstance(value, np.ndarray) and _is_storable(value.dtype):
        key = f"array_{len(arrays)}"
        arrays[key] = value
        return ["stored", key, value.dtype.str]
    tag, *parts = taken or _take_apart(value)
    return [tag, *(encode(part, arrays, other) for part in parts)]


def decode(
    value: Any, arrays: Mapping[str, np.ndarray], other: Mapping[str, Callable] | None = None
) -> Any:
    """The inverse of `encode`. `other` has a builder for each further tag."""
    if isinstance(value, dict):
        return {key: decode(item, arrays, other) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    tag, *parts = value
    if tag == "stored":
        return np.asarray(arrays[parts[0]]).astype(parts[1])
    build = _BUILDERS.get(tag) or (other or {}).get(tag)
    if build is None:
        raise ValueError(f"The saved data hold a value of unknown kind {tag!r}.")
    return build(*(decode(part, arrays, other) for part in parts))


def _is_storable(dtype: np.dtype) -> bool:
    return dtype.kind in "iuU" or dtype in (np.float32, np.float64)


def _take_apart(value: Any) -> tuple:
    """A tag of `_BUILDERS` and the arguments that rebuild the value."""
    if isinstance(value, np.ndarray):
        return _take_array_apart(value)
    if isinstance(value, pd.Index):
        return _take_index_apart(value)
    if isinstance(value, dict):
        return "dict", tuple(value), tuple(value.values())
    if isinstance(value, tuple):
        return "tuple", *value
    if isinstance(value, frozenset):
        return "set", *sorted(value, key=repr)
    if value is pd.NaT or value is pd.NA:
        return ("missing",)
    if isinstance(value, datetime.datetime):
        return "timestamp", value.isoformat(), _zone(value.tzinfo)
    if isinstance(value, datetime.timedelta):
        return "timedelta", pd.Timedelta(value).isoformat()
    if isinstance(value, pd.Period):
        return "period", value.ordinal, value.freqstr
    if isinstance(value, pd.Interval):
        return "interval", value.left, value.right, value.closed
    if isinstance(value, pd.offsets.BaseOffset):
        # A calendar is rebuilt from the weekmask and holidays beside it.
        options = {name: held for name, held in value.kwds.items() if name != "calendar"}
        return "offset", type(value).__name__, value.n, value.normalize, options
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if type(value) in (float, complex, Decimal, datetime.date, datetime.time):
        return type(value).__name__, str(value)
    raise ValueError(
        f"Cannot save the value {value!r} of type {type(value).__name__}. "
        "Convert the labels to text or numbers."
    )


def _take_array_apart(values: np.ndarray) -> tuple:
    kind = values.dtype.kind
    if kind in "bmMf":
        stored = {"b": np.int8, "f": np.float64}.get(kind, np.int64)
        return "cast", values.astype(stored), values.dtype.str
    codes, distinct = column.factorize(values.astype(object), lambda i: f"Cannot save entry {i}")
    if distinct and all(isinstance(label, str) for label in distinct):
        return "coded", codes, np.array(distinct)
    return "coded", codes, tuple(distinct)


def _take_index_apart(index: pd.Index) -> tuple:
    if isinstance(index, pd.MultiIndex):
        return "multi", tuple(index.levels), tuple(index.codes), tuple(index.names)
    if isinstance(index, pd.RangeIndex):
        return "range", index.start, index.stop, index.step, index.name
    if isinstance(index, pd.CategoricalIndex):
        return "categorical", index.codes, index.categories, index.ordered, index.name
    if isinstance(index, pd.PeriodIndex):
        return "periods", index.asi8, index.freqstr, index.name
    if isinstance(index, pd.DatetimeIndex):
        instants = index if index.tz is None else index.tz_convert(None)
        return "dates", instants.to_numpy(), _zone(index.tz), index.freq, index.name
    if isinstance(index, pd.TimedeltaIndex):
        return "durations", index.to_numpy(), index.freq, index.name
    return "index", column.plain(index.array), str(index.dtype), index.name


def _zone(zone: Any) -> str | None:
    if hasattr(zone, "_filename"):
        return "dateutil/" + zone._filename.rpartition("zoneinfo/")[2]
    if zone is not None and (fixed := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(fixed))
    return None if zone is None else str(zone)


def _coded(codes: np.ndarray, distinct: Any) -> np.ndarray:
    labels = distinct.tolist() if isinstance(distinct, np.ndarray) else distinct
    return np.fromiter([*labels, None], dtype=object)[codes]


def _dates(instants: np.ndarray, zone: str | None, freq: Any, name: Any) -> pd.Index:
    index = pd.DatetimeIndex(instants, name=name)
    index = index if zone is None else index.tz_localize("UTC").tz_convert(zone)
    # pandas 2 leaves freq="D" on an index whose change of time zone has made it untrue.
    with suppress(ValueError):
        return pd.DatetimeIndex(index, freq=freq)
    return index


def _offset(name: str, n: int, normalize: bool, options: dict[str, Any]) -> Any:
    kind = getattr(pd.offsets, name, None)
    if not (isinstance(kind, type) and issubclass(kind, pd.offsets.BaseOffset)):
        raise ValueError(f"The saved data hold an unknown frequency {name!r}.")
    return kind(n, normalize, **options)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "set": lambda *items: frozenset(items),
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "missing": lambda: None,
    "float": float,
    "complex": complex,
    "Decimal": Decimal,
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timestamp": lambda text, zone: pd.Timestamp(text, tz=zone),
    "timedelta": pd.Timedelta,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "offset": _offset,
    "cast": lambda values, dtype: values.astype(dtype),
    "coded": _coded,
    "multi": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "categorical": lambda codes, categories, ordered, name: pd.CategoricalIndex(
        pd.Categorical.from_codes(codes, categories, ordered), name=name
    ),
    "periods": lambda ordinals, freq, name: pd.PeriodIndex.from_ordinals(
        ordinals, freq=freq, name=name
    ),
    "dates": _dates,
    "durations": lambda values, freq, name: pd.TimedeltaIndex(values, freq=freq, name=name),
    "index": lambda values, dtype, name: pd.Index(
        values, dtype=dtype, name=name, tupleize_cols=False
    ),
}
