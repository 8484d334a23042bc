"""Arithmetic on times: reading them, their spacing, and counting and taking steps.

A spacing is a number (for numbers and periods), a pandas offset (for dates and durations),
`"rows"`, or None where the data have too few rows to show one. Offsets of a day or more follow
the wall clock, so that a day is one step even when daylight saving makes it 23 hours.
"""

import datetime
import re
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset

from . import column
from .column import Where, show

# As a share of one step: enough for months written as 1990.083, 1990.167, 1990.25.
TOLERANCE = 0.01
# pandas alone would take "1000", "1001" for years.
_ISO_START = r"\d{4}-\d\d"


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


def read_freq(freq: Any, times: pd.Index) -> Any:
    """The user's `freq` as a spacing for these times."""
    if freq is None or (isinstance(freq, str) and freq == "rows"):
        return freq
    is_number = isinstance(freq, Real) and not isinstance(freq, (bool, np.timedelta64))
    if times.dtype.kind in "if":
        if is_number and 0 < freq < np.inf:
            return column.label(freq)
        expected = "a positive number"
    elif isinstance(times, pd.PeriodIndex):
        if is_number and freq >= 1 and freq % 1 == 0:
            return int(freq) * times.freq.n
        offset = _offset(freq, is_period=True) or _offset(freq)
        if offset is not None and offset.base == times.freq.base:
            return offset.n
        expected = f"{times.freqstr!r} or a whole number of such periods"
    else:
        offset = _offset(pd.Timedelta(freq) if isinstance(freq, np.timedelta64) else freq)
        if offset is not None and (times.dtype.kind == "M" or _duration(offset) is not None):
            return offset
        expected = 'a pandas frequency such as "15min", "h", "D" or, for dates, "B", "MS" or "QE"'
    raise ValueError(
        f'For times of type {times.dtype}, freq is {expected}, or "rows"; got {freq!r}.'
    )


def infer(earlier: pd.Index, later: pd.Index, also: tuple = ()) -> Any:
    """The spacing, or the one in `also`, that puts each pair one step apart. None if none does."""
    if len(earlier) and (later > earlier).all():
        for freq in (*_candidates(earlier, later), *also):
            if (count(earlier, later, freq) == 1).all():
                return freq
    return None


def count(earlier: pd.Index, later: pd.Index, freq: Any) -> np.ndarray:
    """The steps between each pair of times, as floats; NaN where it is not a whole number."""
    if isinstance(freq, Real):
        gaps = _ordinals(later) - _ordinals(earlier)
        steps = gaps / freq
        exact = freq % 1 == 0 and not (gaps % 1).any()
        whole = gaps % freq == 0 if exact else np.abs(steps - steps.round()) <= TOLERANCE
        return np.where(whole, steps.round(), np.nan)
    earlier, later = _on_clock(earlier, freq), _on_clock(later, freq)
    if (duration := _duration(freq)) is not None:
        gaps = (later - earlier).to_numpy()
        return np.where(gaps % duration == np.timedelta64(0, "s"), gaps / duration, np.nan)
    calendar = pd.date_range(earlier.min(), later.max(), freq=freq.base)
    start, end = calendar.get_indexer(earlier), calendar.get_indexer(later)
    whole = (start >= 0) & (end >= 0) & ((end - start) % freq.n == 0)
    return np.where(whole, (end - start) / freq.n, np.nan)


def advance(times: pd.Index, steps: np.ndarray, freq: Any) -> pd.Index:
    """Each time moved on by its number of steps."""
    if isinstance(times, pd.PeriodIndex):
        return pd.PeriodIndex.from_ordinals(times.asi8 + steps * freq, freq=times.freq)
    if isinstance(freq, Real):
        return pd.Index(times.to_numpy() + steps * freq)
    start = _on_clock(times, freq)
    if (duration := _duration(freq)) is not None:
        moved = start + steps * duration
    else:
        span = pd.date_range(start.min(), start.max(), freq=freq.base)
        size = len(span) + int(steps.max()) * freq.n + 1
        calendar = pd.date_range(start.min(), periods=size, freq=freq.base)
        moved = calendar[calendar.searchsorted(start, side="right") - 1 + steps * freq.n]
    if getattr(times, "tz", None) is not None and moved.tz is None:
        summer = np.ones(len(moved), dtype=bool)
        moved = moved.tz_localize(times.tz, ambiguous=summer, nonexistent="shift_forward")
    same_unit = moved.as_unit(times.unit)
    return same_unit if (same_unit == moved).all() else moved


def own_spacing(index: Any) -> Any:
    """The spacing that an index declares, if any."""
    if isinstance(index, pd.RangeIndex):
        return index.step if index.step > 0 else None
    freq = index.freq if isinstance(index, (pd.DatetimeIndex, pd.TimedeltaIndex)) else None
    return freq if freq is not None and freq.n > 0 else None


def dates_in(index: pd.Index) -> pd.Index | None:
    """The dates that an index holds as dates, periods or ISO 8601 text, if it holds any."""
    if isinstance(index, (pd.DatetimeIndex, pd.PeriodIndex)):
        return index
    first = index[0]
    if isinstance(first, datetime.date) or (isinstance(first, str) and re.match(_ISO_START, first)):
        return _instants(index)
    return None


def _candidates(earlier: pd.Index, later: pd.Index) -> Iterator[Any]:
    """Spacings that fit the first pair. Calendar ones lead: February is also 28 days."""
    if earlier.dtype.kind not in "mM":
        gaps = _ordinals(later) - _ordinals(earlier)
        yield column.label(gaps.mean() if (gaps % 1).any() else gaps[0])
        return
    if earlier.dtype.kind == "M":
        start, end = earlier[0].tz_localize(None), later[0].tz_localize(None)
        months = 12 * (end.year - start.year) + end.month - start.month
        if months and start.is_month_end and end.is_month_end:
            yield offsets.MonthEnd(months)
        if months and start.day == end.day <= 28:
            yield offsets.MonthBegin(months) if start.day == 1 else pd.DateOffset(months, months=1)
        if (end - start).days > 0:
            yield offsets.Day((end - start).days)
    gap = later[0] - earlier[0]
    yield offsets.Hour(gap.days * 24) if gap == pd.Timedelta(days=gap.days) else to_offset(gap)


def _ordinals(times: pd.Index) -> np.ndarray:
    return times.asi8 if isinstance(times, pd.PeriodIndex) else times.to_numpy()


def _duration(freq: Any) -> np.timedelta64 | None:
    """The length of a step, where all are equally long on their clock."""
    if isinstance(freq, (offsets.Day, offsets.Week)):
        # A week is any seven days, whichever weekday pandas anchors it on.
        return np.timedelta64(freq.n * (1 if isinstance(freq, offsets.Day) else 7), "D")
    return pd.Timedelta(freq).to_timedelta64() if isinstance(freq, offsets.Tick) else None


def _on_clock(times: pd.Index, freq: Any) -> pd.Index:
    elapsed = isinstance(freq, offsets.Tick) and not isinstance(freq, offsets.Day)
    return times if elapsed or times.dtype.kind == "m" else times.tz_localize(None)


def _offset(freq: Any, is_period: bool = False) -> Any:
    try:
        offset = to_offset(freq, is_period=is_period)
    except (TypeError, ValueError):
        return None
    return offset if offset.n > 0 else None


def _parse(text: np.ndarray, where: Where) -> pd.Index:
    valid = pd.Index(text).astype(str).str.match(_ISO_START) & _instants(text).notna()
    if not valid.all():
        row = int(valid.argmin())
        raise ValueError(
            f"{where(row)}: the time {show(text[row])} is text, and not an ISO 8601 date such as "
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
