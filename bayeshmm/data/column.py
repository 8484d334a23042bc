"""One column as a NumPy array, and its reading as numbers or as labels.

A column is held in the plainest dtype that loses nothing, with NaN, NaT or None where missing.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

Where = Callable[[int], str]
"""Describes a position in a column, for the start of an error message."""


def plain(values: Any) -> np.ndarray:
    """A NumPy or pandas array as a NumPy array, which may share its memory."""
    if isinstance(values, np.ndarray):
        return values
    if isinstance(values, pd.Categorical):
        return take(plain(values.categories.array), values.codes)
    kind = values.dtype.kind
    if kind in "biuf":
        dtype = getattr(values.dtype, "numpy_dtype", None) or np.asarray(values).dtype
        missing = np.asarray(values.isna())
        return blank(np.asarray(values.fillna(dtype.type(0).item()), dtype=dtype), missing)
    if kind in "mM" and isinstance(values.dtype, np.dtype):
        return np.asarray(values)
    return np.asarray(values, dtype=object)


def blank(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """`values` with the entries at the mask `missing` marked as missing."""
    if not missing.any():
        return values
    kind = values.dtype.kind
    if kind in "mM":
        return np.where(missing, np.array("NaT", values.dtype), values)
    # Integers past 2**53, such as identifiers, would merge as floats.
    if kind in "fc" or (kind in "iu" and values.min() > -(2**53) and values.max() < 2**53):
        return np.where(missing, np.nan, values)
    values = values.astype(object)
    values[missing] = None
    return values


def take(values: np.ndarray, source: np.ndarray) -> np.ndarray:
    """`values[source]`, missing where `source` is -1."""
    if not len(values):
        return np.full(len(source), np.nan)
    return blank(values[source], source < 0)


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate, without NumPy's promotion of numbers to text."""
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) == 1 or kinds <= set("biuf"):
        return np.concatenate(parts)
    # NumPy would turn nanosecond dates into integers.
    boxed = [pd.Index(part) if part.dtype.kind in "mM" else part for part in parts]
    return np.concatenate([np.asarray(part, dtype=object) for part in boxed])


def label(value: Any) -> Any:
    """A label as a plain Python value. Whole floats become ints."""
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64):
        return pd.Timedelta(value)
    if isinstance(value, np.generic):
        value = value.item()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def show(value: Any) -> str:
    """A label or time as it should read in a message."""
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))})"
    value = label(value)
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return repr(value) if isinstance(value, str) else str(value)


def show_all(values: Iterable[Any], limit: int = 20) -> str:
    values = list(values)
    rest = f", ... ({len(values)} in all)" if len(values) > limit else ""
    return ", ".join(map(show, values[:limit])) + rest


def counted(count: int, noun: str) -> str:
    """Such as "1 state" or "2,000 steps"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def is_text(values: np.ndarray) -> bool:
    if values.dtype.kind != "O":
        return values.dtype.kind in "UST"
    present = values[~pd.isna(values)]
    return pd.api.types.infer_dtype(present) in ("string", "bytes")


def numbers(values: np.ndarray, where: Where) -> np.ndarray:
    """Finite float64 values, NaN where missing."""
    if values.dtype.kind not in "biuf":
        present = np.flatnonzero(~pd.isna(values))
        held = values[present]
        wrong = {kind for kind in set(map(type, held)) if not _is_number(kind)}
        if wrong:
            step = next(step for step in present.tolist() if type(values[step]) in wrong)
            raise ValueError(f"{where(step)}: expected a number, got {_not_a_number(values[step])}")
        values = np.full(len(values), np.nan)
        values[present] = held.astype(object)
    values = values.astype(np.float64, copy=False)
    _refuse_infinite(values, where)
    return values


def factorize(values: np.ndarray, where: Where) -> tuple[np.ndarray, list[Any]]:
    """Codes (-1 where missing) and the distinct labels, in order of first appearance."""
    try:
        found, distinct = pd.factorize(values)
    except TypeError:
        step = next(i for i, value in enumerate(values) if not pd.api.types.is_hashable(value))
        raise ValueError(
            f"{where(step)}: expected one label, got {values[step]!r}. Give each entry a column."
        ) from None
    return found, [label(value) for value in distinct]


def levels(values: np.ndarray, declared: tuple | None, where: Where) -> tuple:
    """The labels that occur, in the `declared` order, or sorted."""
    if values.dtype.kind == "f":
        _refuse_infinite(values, where)
    seen = dict.fromkeys(factorize(values, where)[1])
    if declared is not None:
        return tuple(level for level in dict.fromkeys([*declared, *seen]) if level in seen)
    try:
        return tuple(sorted(seen))
    except TypeError:
        numeric = sorted(level for level in seen if _is_number(type(level)))
        return (*numeric, *sorted(seen.keys() - numeric, key=repr))


def codes(
    values: np.ndarray, valid: Sequence, where: Where, advice: str, aliases: Mapping | None = None
) -> np.ndarray:
    """The position of each label in `valid`, or its code in `aliases`; -1 where missing."""
    lookup = {**(aliases or {}), **{label(level): i for i, level in enumerate(valid)}}
    found, seen = factorize(values, where)
    for i, level in enumerate(seen):
        if level not in lookup:
            raise ValueError(
                f"{where(int(np.argmax(found == i)))}: unknown label {show(level)}. "
                f"The valid ones are {show_all(valid)}. {advice}".rstrip()
            )
    return np.array([*(lookup[level] for level in seen), -1], dtype=np.int32)[found]


def _is_number(kind: type) -> bool:
    return issubclass(kind, (Real, Decimal, np.bool_)) and kind is not np.timedelta64


def _not_a_number(value: Any) -> str:
    if isinstance(value, (str, bytes)):
        return (
            f"the text {show(value)}. Convert numbers held as text with pd.to_numeric (or read "
            "the file with decimal=',' if it has decimal commas), and use NaN for a missing value. "
            "For labels, use Categorical()."
        )
    if isinstance(value, (complex, np.complexfloating)):
        return f"the complex value {show(value)}. Give its real and imaginary parts a column each."
    return (
        f"{show(value)} ({type(label(value)).__name__}). Convert the column to numbers or leave "
        "it out; dates that order the rows go in Data(..., time=...)."
    )


def _refuse_infinite(values: np.ndarray, where: Where) -> None:
    infinite = np.isinf(values)
    if infinite.any():
        step = int(infinite.argmax())
        raise ValueError(
            f"{where(step)}: expected a finite number, got {values[step]}. "
            "Use NaN for a missing value."
        )
