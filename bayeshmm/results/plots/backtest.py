"""A backtest's predictions beside what happened."""

from typing import Any

import numpy as np

from bayeshmm.results.labels import interval_names
from bayeshmm.results.plots import style, timeline


def plot_backtest(
    result: Any, *, column: Any = None, sequence: Any = None, prob: float = 0.9, ax: Any = None
) -> Any:
    """One column with its one-step interval, above the log predictive density of each row.

    Args:
        column: The column to show; by default the first of numbers, or else the first.
        sequence: The name of a sequence to show on its own times. By default all, end to end.
    """
    table, predictive, levels = result.table, result.predictive, interval_names(prob)[0]
    series = timeline.series_of(next(iter(result.fits.values())).joint, table)
    names = sorted(series, key=lambda name: series[name].symbols is not None)
    name = style.chosen("column", column, names)[0]
    ax, ((upper,), (lower,)) = style.panels(ax, (2, 1), (9, 5.4), share_x=True)
    steps, x = timeline.lay_out(np.array([upper, lower]), table, sequence)

    def by_step(by_row: Any) -> np.ndarray:
        values = np.full((table.num_steps, *np.shape(by_row)[1:]), np.nan)
        values[table.steps] = by_row
        return values[steps]

    y, symbols = series[name].values[steps], series[name].symbols
    dots = {"s": float(np.clip(3000 / len(x), 1.5, 10)), "lw": 0, "zorder": 3}
    if symbols is None:
        low, high = (by_step(predictive.quantile(level)[name]) for level in levels)
        is_outside = (y < low) | (y > high)
        handles = [
            upper.fill_between(x, low, high, color=style.PALE, linewidth=0, step="mid"),
            *upper.plot(x, by_step(predictive.mean[name]), color=style.GREY, linewidth=0.8),
            upper.scatter(x[is_outside], y[is_outside], 18, style.INK, marker="x", linewidth=0.9),
        ]
        upper.scatter(x[~is_outside], y[~is_outside], color=style.INK, **dots)
        share = is_outside.sum() / max(np.isfinite(y + low).sum(), 1)
        style.legend(
            upper, handles, [f"{100 * prob:.4g}% interval", "mean", f"outside: {share:.1%}"]
        )
    else:
        bounds, chances = np.arange(len(symbols) + 1) - 0.5, by_step(predictive.probs[name]).T
        upper.pcolormesh(timeline.edges_of(x), bounds, chances, cmap="Greys", vmin=0, vmax=1.5)
        upper.scatter(x, y, color=style.INK, **dots)
    timeline.label_values(upper, name, symbols)
    lower.scatter(x, np.where(np.isnan(y), np.nan, by_step(result.scores)), color=style.INK, **dots)
    lower.set(ylabel="log predictive density", xlim=timeline.edges_of(x)[[0, -1]])
    return ax
