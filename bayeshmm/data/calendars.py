"""Dates that are unevenly spaced and skip no step, such as trading days."""

import numpy as np
import pandas as pd

_LONGEST_CLOSURE = 12  # in days, with its weekends
_HOLIDAY_SHARE = 0.1  # China's exchanges close on about 8% of weekdays
_HOLIDAYS_IN_A_ROW = 6
_FRIDAY, _SATURDAY, _SUNDAY = 4, 5, 6


def are_trading_days(earlier: pd.Index, later: pd.Index) -> bool:
    """Whether these pairs of neighbours pass over nothing but weekends and a few holidays."""
    if not (earlier.dtype.kind == "M" or getattr(earlier, "freqstr", None) == "D"):
        return False
    if not _are_days_apart(earlier[:1], later[:1]) or not _are_days_apart(earlier, later):
        return False
    start, end = _days(earlier), _days(later)
    weekdays = (np.concatenate([start, end]).view(np.int64) + 3) % 7  # Day 0 was a Thursday.
    is_open = (np.bincount(weekdays, minlength=7) > 0) | (np.arange(7) < _FRIDAY)
    is_open[_FRIDAY] |= is_open[_SATURDAY] or not is_open[_SUNDAY]
    if is_open.all():
        return False
    open_days = np.busday_count(start, end, is_open.tolist())
    holidays = open_days.sum() - len(start)
    passes_a_weekend = ((end - start).view(np.int64) > open_days).any()
    # Short daily data can lack one weekday by chance, so a six-day week gets less leeway.
    allowed = _HOLIDAY_SHARE * len(start) + _HOLIDAYS_IN_A_ROW * (is_open.sum() == 5)
    return holidays == 0 or bool(passes_a_weekend and open_days.min() == 1 and holidays <= allowed)


def are_nearly_even(earlier: pd.Index, later: pd.Index) -> bool:
    """As are the last trading days of months, or the readings of a clock that drifts."""
    gaps = later.asi8 - earlier.asi8
    return bool(gaps.max() < 1.5 * gaps.min())


def _are_days_apart(earlier: pd.Index, later: pd.Index) -> bool:
    gaps = (_days(later) - _days(earlier)).view(np.int64)
    return bool(1 <= gaps.min() <= gaps.max() <= _LONGEST_CLOSURE)


def _days(times: pd.Index) -> np.ndarray:
    if isinstance(times, pd.PeriodIndex):
        return times.asi8.view("M8[D]")
    return times.tz_localize(None).to_numpy().astype("M8[D]")
