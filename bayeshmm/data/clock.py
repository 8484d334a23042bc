"""Arithmetic on times: their spacing, and counting and taking steps.

A spacing is a number (for numbers and periods), a pandas offset (for dates and durations),
`"rows"`, `LOOSE`, `UNEVEN`, or None where the data have too few rows to show one. Offsets of a day
or more follow the wall clock, so a day is one step even when daylight saving makes it 23 hours.
"""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries import offsets
from pandas.tseries.frequencies import to_offset

from . import column

# As a share of one step: enough for months written as 1990.083, 1990.167, 1990.25.
TOLERANCE = 0.01
# One step a row, because the dates are trading days or nearly even, and not because the user said.
LOOSE = "loose"
# One step a row, because the times lie on no grid. Only a model in continuous time takes these.
UNEVEN = "uneven"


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
    steps = _count_on_clock(_on_clock(earlier, freq), _on_clock(later, freq), freq)
    if getattr(earlier, "tz", None) is not None and np.isnan(steps).any():
        nominal = _count_on_clock(_nominal(earlier, freq), _nominal(later, freq), freq)
        return np.where(np.isnan(steps), nominal, steps)
    return steps


def _count_on_clock(earlier: pd.Index, later: pd.Index, freq: Any) -> np.ndarray:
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
    start = _nominal(times, freq)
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


def plain_spacing(times: pd.Index, index: Any) -> Any:
    """The declared spacing of one sequence, or that of many even steps, sooner than by `infer`."""
    if (declared := own_spacing(index)) is not None or len(times) < 1000:
        return declared
    gaps = np.diff(times.asi8)
    if not 0 < gaps.min() == gaps.max():
        return None
    return infer(times[:999], times[1:1000])  # enough for any change of the clocks to show


def is_loose(freq: Any) -> bool:
    return isinstance(freq, str) and freq == LOOSE


def is_uneven(freq: Any) -> bool:
    return isinstance(freq, str) and freq == UNEVEN


def elapsed(earlier: pd.Index, later: pd.Index) -> np.ndarray:
    """The time between each pair: in the unit of numbers, and otherwise in days."""
    gaps = as_instants(later) - as_instants(earlier)
    return np.asarray(gaps if gaps.dtype.kind in "iuf" else gaps / pd.Timedelta(days=1), float)


def as_instants(times: pd.Index) -> pd.Index:
    """Periods as their starts, and other times as they are."""
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times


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
        if (days := (end.date() - start.date()).days) > 0:
            yield offsets.Day(days)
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


def _nominal(times: pd.Index, freq: Any) -> pd.Index:
    """`_on_clock`, with midnight for the start of a day whose first hour the clocks skip."""
    wall = _on_clock(times, freq)
    if getattr(times, "tz", None) is None or wall.tz is not None:
        return wall
    just_before = (times - np.timedelta64(1, times.unit)).tz_localize(None)
    return wall.where(just_before >= wall.normalize(), wall.normalize())


def _offset(freq: Any, is_period: bool = False) -> Any:
    try:
        offset = to_offset(freq, is_period=is_period)
    except TypeError, ValueError:
        return None
    return offset if offset.n > 0 else None
