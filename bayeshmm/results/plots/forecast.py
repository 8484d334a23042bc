"""A forecast after the end of the data."""

from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.results.plots import heat, style, timeline
from bayeshmm.results.prediction.forecast import Forecast

_SHADES = [0.1, 0.5, 0.9]  # the probabilities of symbols that the legend shows


def plot_forecast(
    fit: Any,
    steps: int | Forecast = 20,
    covariates: Any = None,
    *,
    column: Any = None,
    sequence: Any = None,
    history: int | None = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """The end of the data and a fan of what follows, above the probabilities of the states.

    Args:
        steps: The steps ahead, or a result of `forecast`.
        column: The column to show. By default each of the first 6 has a panel.
        sequence: The name of the sequence to show; by default the first.
        history: The steps of the past to show; by default four times those ahead, or 50.
        options: Passed to `forecast`, such as `given` and `prob`.
    """
    from matplotlib import colormaps

    forecast = steps if isinstance(steps, Forecast) else fit.forecast(steps, covariates, **options)
    past = forecast.past
    series = timeline.series_of(fit.joint, past)
    names = style.chosen("column", column, series)
    count, names = len(names), names if np.size(ax) == len(names) else names[: heat.MANY_COLUMNS]
    own, ahead = timeline.steps_of(past, sequence), len(forecast.states) // len(past.names)
    first = ahead * (0 if sequence is None else past.names.index(sequence))
    rows = slice(first, first + ahead)
    before, after = timeline.times_of(past, own), forecast.states.index[rows].get_level_values(-1)
    dates = None
    if before.dtype.kind != after.dtype.kind or not before[-1] < after[0]:
        dates = before if isinstance(before, pd.DatetimeIndex | pd.PeriodIndex) else None
        before, after = pd.RangeIndex(len(before)), pd.RangeIndex(len(before), len(before) + ahead)
    shown = slice(-max(4 * ahead, 50) if history is None else -max(history, 1), None)
    x, future = timeline.positions(before[shown]), timeline.positions(after)
    whole = np.r_[x, future]
    edges = timeline.edges_of(whole)
    # A fan of one step is drawn across that step's width.
    span, wide = (future, slice(None)) if ahead > 1 else (edges[-2:], [0, 0])

    ax, grid = style.panels(ax, (len(names), 1), (9, 2 + 1.8 * len(names)), share_x=True)
    fans = {p: forecast.interval(p) for p in sorted({forecast.prob, 0.5}, reverse=True)}
    for panel, name in zip(grid[:, 0], names, strict=True):
        y, symbols = series[name].values[own][shown], series[name].symbols
        line = "-" if symbols is None else ""
        panel.plot(
            x, y, color=style.INK, ls=line, linewidth=0.9, marker=("." if len(x) < 300 else "")
        )
        if symbols is None:
            for (low, high), shade in zip(fans.values(), (style.PALE, "#adadad"), strict=False):
                ends = (end[name].to_numpy()[rows][wide] for end in (low, high))
                panel.fill_between(span, *ends, color=shade, linewidth=0)
            panel.plot(span, forecast.mean[name].to_numpy()[rows][wide], "--", color=style.INK)
        else:
            chances = forecast.probs[name].to_numpy()[rows].T
            bounds = np.arange(len(symbols) + 1) - 0.5
            panel.pcolormesh(edges[len(x) :], bounds, chances, cmap="Greys", vmin=0, vmax=1)
        panel.axvline(edges[len(x)], color=style.INK, linewidth=0.8, zorder=4)
        timeline.label_values(panel, name, symbols)
        panel.set_xlim(edges[[0, -1]])
    colours = style.state_colours(len(fit.states))
    probs = np.vstack([fit.smooth(past.by_step()).iloc[own][shown], forecast.states.iloc[rows]])
    timeline.probability_band(grid[-1, 0], whole, probs, colours)
    if dates is None:
        timeline.label_times(grid[-1, 0], before)
    else:
        timeline.label_steps(grid[-1, 0], dates)
    if count > len(names):
        note = f"the first {len(names)} of {count} columns"
        grid[-1, 0].set_xlabel(f"{grid[-1, 0].get_xlabel()} ({note})")
    if len(past.names) > 1:
        which = f"sequence {style.text(past.names[first // ahead])}"
        grid[0, 0].set_title(which, loc="right", size="medium")
    handles, labels = style.swatches(colours), style.state_labels(fit.states)
    if any(series[name].symbols is None for name in names):
        handles += grid[0, 0].plot([], [], "--", color=style.INK)
        handles += style.swatches([style.PALE, "#adadad"][: len(fans)])
        labels += ["mean", *(f"{100 * p:.4g}% interval" for p in fans)]
    if any(series[name].symbols is not None for name in names):
        handles += style.swatches(colormaps["Greys"](_SHADES))
        labels += [f"P = {p}" for p in _SHADES]
    style.legend(grid[0, 0], handles, labels)
    return ax
