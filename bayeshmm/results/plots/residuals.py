"""The residuals of one-step-ahead predictions."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from bayeshmm.results.plots import heat, style, timeline

_MAX_LAG = 30
_Z = ndtri(0.975)
_MEMORIES = {1: "autocorrelation", 2: "autocorrelation of squares"}


def plot_residuals(
    fit: Any, data: Any = None, *, column: Any = None, seed: int = 0, ax: Any = None
) -> Any:
    """Pseudo-residuals over time, against normal quantiles, and their autocorrelation.

    Under the true model they are independent standard normals, and about 95% of each panel's
    points lie in its grey band. Their squares stay correlated where the states miss a change in
    spread. More than 6 columns share one row, of heat maps.

    Args:
        column: The column to show. By default each has a row of panels.
        seed: For the residuals of discrete data, which are randomised.
    """
    table = style.table_of(fit, data)
    residuals = fit.residuals(table.by_step(), seed=seed)
    names = style.chosen("column", column, residuals)
    sequences = np.repeat(np.arange(len(table.names)), table.lengths)
    if len(names) > heat.MANY_COLUMNS and np.size(ax) != 3 * len(names):
        ax, ((trace, quantiles, *memories),) = style.panels(ax, (1, 4), (14, 5))
        values, x = residuals.to_numpy(), timeline.lay_out(np.array([trace]), table)[1]
        heat.signed(trace, x, values, names, "residual")
        _against_normal(quantiles, values[~np.isnan(values)])
        for panel, (power, label) in zip(memories, _MEMORIES.items(), strict=True):
            each = [_autocorrelation(y**power, sequences) for y in values.T]
            heat.signed(panel, each[0][0], np.transpose([x[1] for x in each]), names, label)
            panel.set_xlabel("lag")
        return ax
    ax, grid = style.panels(ax, (len(names), 3), (11, 0.6 + 2.7 * len(names)))
    for (trace, quantiles, memory), name in zip(grid, names, strict=True):
        values = residuals[name].to_numpy()
        if not (count := np.count_nonzero(~np.isnan(values))):
            raise ValueError(f"Column {name!r} has no observed values to draw.")
        dots = {"s": np.clip(3000 / count, 0.7, 10), "lw": 0, "rasterized": count > 5000}
        x, some = timeline.lay_out(np.array([trace]), table)[1], 1 + count // style.MAX_DOTS
        trace.axhspan(-_Z, _Z, color=style.PALE, linewidth=0)
        trace.scatter(x[::some], values[::some], color=style.INK, **dots)
        trace.set_ylabel(f"residual of {style.text(name)}")
        _against_normal(quantiles, values[~np.isnan(values)])
        lags, correlations, pairs = _autocorrelation(values, sequences)
        limit = _Z / np.sqrt(np.maximum(pairs, 1))
        memory.fill_between(lags, -limit, limit, color=style.PALE, linewidth=0)
        handles = [memory.vlines(lags, 0, correlations, color=style.INK)]
        of_squares = _autocorrelation(values**2, sequences)[1]
        handles += memory.plot(lags, of_squares, "o", color=style.INK, ms=3.5, mfc="white")
        memory.axhline(0, color=style.GREY, linewidth=0.8)
        memory.set(xlabel="lag", ylabel="autocorrelation")
        style.few_ticks(memory.xaxis, 6, integer=True)
        style.legend(memory, handles, ["of residuals", "of their squares"])
    return ax


def _against_normal(ax: Any, values: np.ndarray) -> None:
    from scipy.stats import beta

    # Every point in the tails, and an even sample of the crowded middle.
    count, rank = len(values), np.arange(1, len(values) + 1)
    rank = rank[(rank <= 500) | (rank > count - 500) | (rank % (1 + count // 1000) == 0)]
    expected = ndtri((rank - 0.5) / count)
    band = ndtri(beta.ppf([[0.025], [0.975]], rank, count + 1 - rank))
    ax.fill_between(expected, *band, color=style.PALE, linewidth=0)
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
    ax.scatter(expected, np.sort(values)[rank - 1], 8, style.INK, linewidth=0, zorder=3)
    ax.set(xlabel="normal quantile", ylabel="residual")


def _autocorrelation(values: np.ndarray, sequences: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lags, correlations and the number of pairs behind each. Pairs never span sequences."""
    centred = (values - np.nanmean(values)) / (np.nanstd(values) or 1)
    lags = np.arange(1, int(np.clip(np.bincount(sequences).max() // 4, 1, _MAX_LAG)) + 1)
    products = [(centred[n:] * centred[:-n])[sequences[n:] == sequences[:-n]] for n in lags]
    pairs = np.array([np.count_nonzero(~np.isnan(x)) for x in products])
    return lags, np.array(list(map(np.nansum, products))) / np.maximum(pairs, 1), pairs
