"""Places timed rows on a grid of steps, with a missing step for each skipped time."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from . import calendars, clock, stamps
from .column import Where, show

MAX_STEPS = 100_000_000


class Grid(NamedTuple):
    steps: np.ndarray  # of each row
    lengths: np.ndarray  # steps a sequence
    times: pd.Index  # of each step
    freq: Any


def starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def positions(lengths: np.ndarray) -> np.ndarray:
    """0..length-1 for each sequence, end to end."""
    return np.arange(lengths.sum()) - np.repeat(starts(lengths), lengths)


def followers(lengths: np.ndarray) -> np.ndarray:
    """The entries that follow another in their sequence."""
    return np.flatnonzero(positions(lengths))


def sources(steps: np.ndarray, num_steps: int) -> np.ndarray:
    """For each step its row, or -1."""
    rows = np.full(num_steps, -1)
    rows[steps] = np.arange(len(steps))
    return rows


def place(times: pd.Index, lengths: np.ndarray, freq: Any, where: Where) -> Grid:
    """Lay out sequences of `lengths` rows, each in order of time, from its own first time.

    With `clock.LOOSE` for `freq`, the dates must show their spacing, which may be a loose one.
    With None, times that show none are `clock.UNEVEN`.
    """
    rows = followers(lengths)
    earlier, later = times[rows - 1], times[rows]
    _refuse_repeats(later == earlier, rows, times, where)
    if freq is None or clock.is_loose(freq):
        is_loose = freq is not None
        freq = _spacing(earlier, later, is_loose) if len(rows) else None
        if freq is None and len(rows):
            stamps.refuse_dates_as_numbers(times)
            if is_loose:
                refuse_uneven(times, lengths, where)
            freq = clock.UNEVEN
    elif len(rows) and not isinstance(freq, str):
        gaps = clock.count(earlier, later, freq)
        if np.isnan(gaps).any():
            row = rows[np.isnan(gaps).argmax()]
            raise ValueError(
                f"{where(row)}: the times {show(times[row - 1])} and {show(times[row])} are not "
                f"on one grid of freq={_show_freq(freq)}. Round the times, choose another freq, "
                'or pass freq="rows" for one step a row.'
            )
        _refuse_repeats(gaps == 0, rows, times, where)
        if (total := gaps.sum() + len(lengths)) > max(MAX_STEPS, len(times)):
            raise ValueError(
                f"freq={_show_freq(freq)} spreads {len(times):,} rows over {total:,.0f} steps; the "
                f"limit is {MAX_STEPS:,}. The longest gap ends at {where(rows[gaps.argmax()])}. "
                'Check that time, choose a coarser freq, or pass freq="rows".'
            )
        if total > len(times):
            stamps.refuse_dates_as_numbers(times)
            spans = np.ones(len(times), dtype=np.int64)
            spans[rows - 1] = gaps
            filled = _fill(times, spans, freq)
            return Grid(starts(spans), np.add.reduceat(spans, starts(lengths)), filled, freq)
    return Grid(np.arange(len(times)), lengths, times, freq)


def _spacing(earlier: pd.Index, later: pd.Index, may_be_loose: bool) -> Any:
    # Trading days come first, so that a week of them does not pass for daily data.
    if may_be_loose and calendars.are_trading_days(earlier, later):
        return clock.LOOSE
    freq = clock.infer(earlier, later)
    if freq is None and may_be_loose and calendars.are_nearly_even(earlier, later):
        return clock.LOOSE
    return freq


def _fill(times: pd.Index, spans: np.ndarray, freq: Any) -> pd.Index:
    """Each time, then the `span - 1` skipped ones after it."""
    source, ahead = np.repeat(np.arange(len(times)), spans), positions(spans)
    skipped = np.flatnonzero(ahead)
    inserted = clock.advance(times[source[skipped]], ahead[skipped], freq)
    source[skipped] = len(times) + np.arange(len(skipped))
    return times.append(inserted)[source].rename(times.name)


def _refuse_repeats(repeated: np.ndarray, rows: np.ndarray, times: pd.Index, where: Where) -> None:
    if repeated.any():
        row = rows[repeated.argmax()]
        raise ValueError(
            f"{where(row)}: the time {show(times[row])} occurs twice in one sequence. Drop or "
            "combine the duplicate rows, or tell the sequences apart with Data(..., sequence=...)."
        )


def refuse_uneven(times: pd.Index, lengths: np.ndarray, where: Where) -> None:
    """Raise the ValueError for uneven times, where a model needs a grid."""
    rows = followers(lengths)
    earlier, later = times[rows - 1], times[rows]
    dated = earlier.dtype.kind in "mM"
    gaps = later - earlier if earlier.dtype.kind in "mMif" else later.asi8 - earlier.asi8
    short, long = gaps.argmin(), gaps.argmax()
    example = '"h", "D", "B" for business days or "MS" for months' if dated else show(gaps[short])
    raise ValueError(
        f"{where(rows[long])}: the times are unevenly spaced: {show(earlier[long])} to "
        f"{show(later[long])} here, but {show(earlier[short])} to {show(later[short])} elsewhere. "
        f"Pass the length of a step as Data(..., freq=...), such as {example}, so that skipped "
        'times become missing steps, or freq="rows" for one step a row. For rows at any times, '
        "give the model transitions=Rates()."
    )


def _show_freq(freq: Any) -> str:
    return repr(getattr(freq, "freqstr", freq))
