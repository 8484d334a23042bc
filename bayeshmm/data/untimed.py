"""Rows with no `time=` are consecutive steps. An index of dates can show that they are not."""

import warnings

import numpy as np
import pandas as pd

from . import clock, grid
from .column import show

_LONGEST_HOLIDAY = 12  # in days, of a market that also closes at weekends


def warn_of_index(index: pd.Index | None, order: np.ndarray | None, lengths: np.ndarray) -> None:
    """Files often list the newest row first, or one subject after another, or lack some rows.

    All of these fit well, and wrongly.
    """
    if index is None:
        return
    labels = index.get_level_values(-1)
    dates = clock.dates_in(labels)
    if dates is None or (order is None and _rises_evenly(dates)):
        return
    order = np.arange(len(dates)) if order is None else order
    following = grid.followers(lengths)
    earlier, later = order[following - 1], order[following]
    dated = dates.notna()
    gaps = np.where(dated[earlier] & dated[later], dates.asi8[later] - dates.asi8[earlier], 0)

    def warn(i: int, what: str, remedy: str) -> None:
        warnings.warn(
            f"The index {what}, from {show(labels[earlier[i]])} to {show(labels[later[i]])}, but "
            f"rows are taken as consecutive steps in the order given. {remedy}",
            stacklevel=5,
        )

    if (back := gaps < 0).any():
        remedy = (
            "Put the oldest first with .sort_index(), or tell several series apart with "
            "Data(..., sequence=...). If this order is meant, use .reset_index(drop=True)."
        )
        warn(back.argmax(), "goes back in time", remedy)
    elif gaps.any() and _skips(dates, gaps[gaps > 0]):
        remedy = (
            "So that skipped times count as missing steps, pass Data(frame, time=frame.index, "
            'freq=...) with the length of a step, such as "D". For one step a row, give '
            'freq="rows".'
        )
        warn(gaps.argmax(), "skips ahead", remedy)


def _rises_evenly(dates: pd.Index) -> bool:
    """The usual case, which this settles far sooner than a look within each sequence."""
    gaps = np.diff(dates.asi8)
    return not len(gaps) or bool(0 <= gaps.min() == gaps.max())


def _skips(dates: pd.Index, gaps: np.ndarray) -> bool:
    """Months and clock changes make steps a little uneven, and trading days more so."""
    usual, is_period = np.median(gaps), isinstance(dates, pd.PeriodIndex)
    if gaps.max() <= 1.5 * usual or (dates.freq is not None and not is_period):
        return False
    if is_period:
        is_daily = dates.freqstr == "D" and usual == 1
    else:
        is_daily = usual == np.timedelta64(1, "D") / np.timedelta64(1, dates.unit)
    has_weekends = is_daily and dates.day_of_week.nunique() < 7
    return not has_weekends or bool(gaps.max() > _LONGEST_HOLIDAY * usual)
