"""Drawing against time: the axis, a column's values, and a band of state probabilities."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeshmm.data import Table
from bayeshmm.model.joint import Joint
from bayeshmm.results.columns import symbols_of
from bayeshmm.results.plots.style import GREY, few_ticks, text

_BAND = 0.2  # the share of the Axes' height that the probabilities take
BINS = 1500  # about a pixel each
NAMED_SEQUENCES = 20


class Series(NamedTuple):
    """A column by step, NaN where missing. Symbols are positions in `symbols`."""

    values: np.ndarray
    symbols: tuple | None


def series_of(joint: Joint, table: Table) -> dict[Hashable, Series]:
    """Each column that the model explains."""
    series = {}
    for channel in joint.channels:
        for name, found in zip(channel.columns, channel.find(table), strict=True):
            symbols = symbols_of(channel.family)
            values = table.numbers(found) if symbols is None else table.codes(found, symbols)
            missing = symbols is not None and values < 0
            series[name] = Series(np.where(missing, np.nan, values), symbols)
    return series


def positions(times: pd.Index) -> np.ndarray:
    """Times as numbers on a matplotlib axis. Dates keep their local time."""
    from matplotlib.dates import date2num

    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex):
        return date2num(times.tz_localize(None).to_numpy())
    if isinstance(times, pd.TimedeltaIndex):
        return times.total_seconds().to_numpy()
    return times.to_numpy(float)


def label_times(ax: Any, times: pd.Index) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    if isinstance(times, pd.PeriodIndex | pd.DatetimeIndex):
        ax.xaxis_date()
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif isinstance(times, pd.TimedeltaIndex):
        ax.set_xlabel("seconds")
    else:
        ax.set_xlabel("step" if times.name is None else text(times.name))


def label_steps(ax: Any, dates: pd.Index) -> None:
    """On an axis of positions, the dates of the past and the number of steps after them."""
    last = len(dates) - 1
    low, high = np.subtract(ax.get_xlim(), last)
    few_ticks(ax.xaxis, 6, integer=True)
    ticks = ax.xaxis.get_major_locator().tick_values(low, high).astype(int)
    ticks = ticks[(low < ticks) & (ticks < high)]
    past = dates[last + ticks[ticks <= 0]].astype(str)
    labels = [date.replace(" ", "\n") for date in past] + [f"+{n}" for n in ticks[ticks > 0]]
    ax.set_xticks(last + ticks, labels)


def lay_out(axes: np.ndarray, table: Table, sequence: Any = None) -> tuple[slice, np.ndarray]:
    """The steps to draw and their positions: one sequence by its times, or several end to end."""
    if sequence is None and len(table.names) > 1:
        x = np.arange(table.num_steps, dtype=float)
        few = len(table.names) <= NAMED_SEQUENCES
        for ax in axes if few else ():
            for start in table.starts[1:]:
                ax.axvline(start - 0.5, color=GREY, linewidth=0.8, zorder=4)
            ax.set_xticks(table.starts + (table.lengths - 1) / 2, list(map(text, table.names)))
            ax.tick_params(axis="x", length=0, labelrotation=90 * (len(table.names) > 8))
        axes[-1].set_xlabel("sequence" if few else f"step ({len(table.names):,} sequences)")
        return slice(None), x
    steps = steps_of(table, sequence)
    times = times_of(table, steps)
    label_times(axes[-1], times)
    return steps, positions(times)


def steps_of(table: Table, sequence: Any) -> slice:
    """The steps of the sequence with this name; by default of the first."""
    if sequence is not None and sequence not in table.names:
        raise ValueError(f"sequence must be one of {list(table.names[:20])}, got {sequence!r}.")
    i = 0 if sequence is None else table.names.index(sequence)
    return slice(table.starts[i], table.starts[i] + table.lengths[i])


def times_of(table: Table, steps: slice) -> pd.Index:
    """The times of one sequence, or its positions if the index does not rise."""
    times = table.times()[steps]
    return times if times.is_monotonic_increasing and times.is_unique else pd.RangeIndex(len(times))


def edges_of(x: np.ndarray) -> np.ndarray:
    """The bounds of the stretch of axis that belongs to each step."""
    half = np.diff(x) / 2 if len(x) > 1 else np.array([0.5])
    return np.r_[x[0] - half[0], (x[1:] + x[:-1]) / 2, x[-1] + half[-1]]


def label_values(ax: Any, name: Hashable, symbols: tuple | None) -> None:
    ax.set_ylabel(text(name))
    if symbols is not None:
        shown = range(0, len(symbols), 1 + len(symbols) // 20)
        ax.set_yticks(shown, [text(symbols[i]) for i in shown])
        ax.set_ylim(-0.5, len(symbols) - 0.5)


def stack(ax: Any, x: np.ndarray, probs: np.ndarray, colours: list, **options: Any) -> None:
    """Probabilities (T, K) as stacked areas, averaged over bins where steps outnumber pixels."""
    cuts = np.unique(np.linspace(0, len(x), BINS + 1).astype(int))
    probs = np.add.reduceat(probs, cuts[:-1]) / np.diff(cuts)[:, None]
    heights = np.vstack([probs, probs[-1:]]).T
    ax.stackplot(edges_of(x)[cuts], heights, colors=colours, step="post", linewidth=0, **options)


def probability_band(ax: Any, x: np.ndarray, probs: np.ndarray, colours: list) -> None:
    """Make room under what `ax` holds, and draw the state probabilities there."""
    low, high = ax.get_ylim()
    if type(ax.yaxis.get_major_locator()).__name__ != "FixedLocator":
        few_ticks(ax.yaxis, 6)
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    stack(ax, x, probs * _BAND, colours, transform=ax.get_xaxis_transform())
    ax.set_ylim(high - (high - low) / (1 - 1.1 * _BAND), high)
    ax.yaxis.label.set_y((1 + _BAND) / 2)
    beside = {"transform": ax.transAxes, "fontsize": "small", "va": "center"}
    ax.text(1.006, 0.012, "0", **beside)
    ax.text(1.006, _BAND - 0.012, "1", **beside)
    ax.text(1.022, _BAND / 2, "P(state)", rotation=90, **beside)
