"""Forecasts, and the residuals of one-step-ahead predictions."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayeshmm.results.plots import style, timeline
from bayeshmm.results.prediction.forecast import Forecast

_MAX_LAG = 30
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
        column: The column to show. By default each has a panel.
        sequence: The name of the sequence to show; by default the first.
        history: The steps of the past to show; by default four times those ahead, or 50.
        options: Passed to `forecast`, such as `given` and `prob`.
    """
    from matplotlib import colormaps

    forecast = steps if isinstance(steps, Forecast) else fit.forecast(steps, covariates, **options)
    past = forecast.past
    series = timeline.series_of(fit.joint, past)
    names = style.chosen("column", column, series)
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


def plot_residuals(
    fit: Any, data: Any = None, *, column: Any = None, seed: int = 0, ax: Any = None
) -> Any:
    """Pseudo-residuals over time, against normal quantiles, and their autocorrelation.

    Under the true model they are independent standard normals, and about 95% of each panel's
    points lie in its grey band.

    Args:
        column: The column to show. By default each has a row of panels.
        seed: For the residuals of discrete data, which are randomised.
    """
    from scipy.stats import beta

    table = style.table_of(fit, data)
    residuals = fit.residuals(table.by_step(), seed=seed)
    names = style.chosen("column", column, residuals)
    ax, grid = style.panels(ax, (len(names), 3), (11, 0.6 + 2.7 * len(names)))
    sequences, z = np.repeat(np.arange(len(table.names)), table.lengths), ndtri(0.975)
    for (trace, quantiles, memory), name in zip(grid, names, strict=True):
        values = residuals[name].to_numpy()
        ordered = np.sort(values[~np.isnan(values)])
        count = len(ordered)
        if not count:
            raise ValueError(f"Column {name!r} has no observed values to draw.")
        dots = {
            "color": style.INK,
            "lw": 0,
            "s": np.clip(3000 / count, 0.7, 10),
            "rasterized": count > 5000,
        }
        x, some = timeline.lay_out(np.array([trace]), table)[1], 1 + count // style.MAX_DOTS
        trace.axhspan(-z, z, color=style.PALE, linewidth=0)
        trace.scatter(x[::some], values[::some], **dots)
        trace.set_ylabel(f"residual of {style.text(name)}")

        # Every point in the tails, and an even sample of the crowded middle.
        rank = np.arange(1, count + 1)
        rank = rank[(rank <= 500) | (rank > count - 500) | (rank % (1 + count // 1000) == 0)]
        expected = ndtri((rank - 0.5) / count)
        band = ndtri(beta.ppf([[0.025], [0.975]], rank, count + 1 - rank))
        quantiles.fill_between(expected, *band, color=style.PALE, linewidth=0)
        quantiles.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
        quantiles.scatter(expected, ordered[rank - 1], 8, style.INK, linewidth=0, zorder=3)
        quantiles.set(xlabel="normal quantile", ylabel="residual")

        lags, correlations, pairs = _autocorrelation(values, sequences)
        limit = z / np.sqrt(np.maximum(pairs, 1))
        memory.fill_between(lags, -limit, limit, color=style.PALE, linewidth=0)
        memory.vlines(lags, 0, correlations, color=style.INK)
        memory.axhline(0, color=style.GREY, linewidth=0.8)
        memory.set(xlabel="lag", ylabel="autocorrelation")
        style.few_ticks(memory.xaxis, 6, integer=True)
    return ax


def _autocorrelation(values: np.ndarray, sequences: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lags, correlations and the number of pairs behind each. Pairs never span sequences."""
    centred = (values - np.nanmean(values)) / (np.nanstd(values) or 1)
    lags = np.arange(1, int(np.clip(np.bincount(sequences).max() // 4, 1, _MAX_LAG)) + 1)
    products = [(centred[n:] * centred[:-n])[sequences[n:] == sequences[:-n]] for n in lags]
    pairs = np.array([np.count_nonzero(~np.isnan(x)) for x in products])
    return lags, np.array(list(map(np.nansum, products))) / np.maximum(pairs, 1), pairs
