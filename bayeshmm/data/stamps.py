"""Times as users hold them: numbers, dates, durations, periods or text."""

import datetime
import itertools
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from . import column
from .column import Where, show

# pandas alone would take "1000", "1001" for years.
_ISO_START = r"\d{4}-\d\d"
_DAYS = (
    *("%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%m-%d-%Y", "%d-%m-%Y", "%Y/%m/%d"),
    *("%d.%m.%Y", "%Y.%m.%d", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y"),
)
_HOURS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def read_times(values: Any, where: Where) -> pd.Index:
    """An index of int64, float64, dates, durations or periods, with none missing."""
    missing = np.asarray(pd.isna(values))
    if missing.any():
        raise ValueError(
            f"{where(int(missing.argmax()))}: the time is missing. Fill it in or drop the row."
        )
    if not isinstance(values, (pd.arrays.DatetimeArray, pd.arrays.PeriodArray)):
        values = column.plain(values)
    if not isinstance(values, np.ndarray) or values.dtype.kind in "mM":
        return pd.Index(values)
    if values.dtype.kind in "iu":
        return pd.Index(values.astype(np.int64, copy=False))
    if column.is_text(values):
        return _parse(values, where)
    if isinstance(values[0], (datetime.date, np.datetime64)):
        return _dates(values)
    inferred = pd.Index(values).infer_objects()
    if inferred.dtype.kind in "im" or isinstance(inferred, pd.PeriodIndex):
        return inferred
    return pd.Index(column.numbers(values, where))


def holds_dates(values: Any) -> bool:
    """Whether an array or a flat index holds dates or periods, as such or as text."""
    if values.dtype.kind not in "OUT" or not len(values):
        return values.dtype.kind == "M"
    first = values[0]
    if pd.isna(first) is True:
        first = values[np.argmax(pd.notna(values))]
    if not isinstance(first, str):
        return isinstance(first, (datetime.date, np.datetime64, pd.Period)) and pd.notna(first)
    if re.fullmatch(_ISO_START, first):  # A month, unless these are seasons such as 2012-13.
        return bool((_instants(values).notna() | pd.isna(values)).all())
    return bool(pd.notna(_instants(first)) if re.match(_ISO_START, first) else _formats(first))


def time_levels(index: pd.Index) -> list[pd.Index]:
    """The levels of an index that hold dates or durations, from the innermost."""
    if not isinstance(index, pd.MultiIndex):
        return [index] * _holds_times(index)
    positions = [i for i, level in enumerate(index.levels) if _holds_times(level)]
    return [index.get_level_values(i) for i in reversed(positions)]


def refuse_dates_as_numbers(times: pd.Index) -> None:
    """20240201 comes 70 after 20240131, so no step suits such numbers."""
    if times.dtype.kind not in "if" or (times.to_numpy() % 1).any():
        return
    for form, size in (("%Y%m%d", 10_000), ("%Y%m", 100)):
        if not 1800 * size < times.min() < times.max() < 2200 * size:
            continue
        text = times.astype(np.int64).astype(str)
        dated = pd.to_datetime(text, format=form, errors="coerce").notna().all()
        if dated and times.min() // 100 < times.max() // 100:
            raise ValueError(
                f"The times are dates written as numbers, such as {text[0]}, so their differences "
                f"mean nothing. Convert them with pd.to_datetime(..., format={form!r})."
            )


def _holds_times(level: pd.Index) -> bool:
    return level.dtype.kind == "m" or holds_dates(level)


def _formats(text: str) -> list[str]:
    """The usual ways of writing a date, besides ISO 8601, that this text fits."""
    fitting = []
    if re.search(r"\d\W.*\d\d", text):
        for form in map("".join, itertools.product(_DAYS, _HOURS)):
            with suppress(ValueError):
                datetime.datetime.strptime(text, form)
                fitting.append(form)
    return fitting


def _parse(text: np.ndarray, where: Where) -> pd.Index:
    readings = [pd.to_datetime(text, format=f, errors="coerce") for f in _formats(str(text[0]))]
    whole = [reading for reading in readings if not reading.hasnans]
    if len(whole) > 1 and not whole[0].equals(whole[1]):
        row = int((whole[0] != whole[1]).argmax())
        raise ValueError(
            f"{where(row)}: the date {show(text[row])} may have its day or its month first. "
            "Convert the dates with pd.to_datetime(..., format=...)."
        )
    if whole:
        return whole[0]
    if readings:
        valid = max((reading.notna() for reading in readings), key=np.sum)
    else:
        valid = pd.Index(text).astype(str).str.match(_ISO_START) & _instants(text).notna()
    if not valid.all():
        row = int(valid.argmin())
        raise ValueError(
            f"{where(row)}: the time {show(text[row])} is text, and not a date such as "
            "'2024-01-31'. Convert it with pd.to_datetime(..., format=...) or pd.to_numeric."
        )
    return _dates(text, format="ISO8601")


def _instants(values: Any) -> pd.Index:
    """In UTC, and missing where a value is no date."""
    return pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True)


def _dates(values: np.ndarray, **options: Any) -> pd.Index:
    try:
        return pd.DatetimeIndex(pd.to_datetime(values, **options))
    except ValueError:
        # UTC offsets that change with daylight saving name instants, but no time zone.
        if any(pd.Timestamp(value).tz is None for value in values):
            raise ValueError(
                "Some times have a time zone and some do not. Give all of them one, or none."
            ) from None
        return pd.to_datetime(values, utc=True, **options)
