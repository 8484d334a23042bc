"""The data with the probabilities of the states."""

from typing import Any

import numpy as np

from bayeshmm.model.precision import double
from bayeshmm.results.base import Fitted
from bayeshmm.results.decoding import smooth
from bayeshmm.results.plots import style, timeline

_MAX_DOTS = 20_000


@double
def plot_states(
    fit: Fitted, data: Any = None, *, column: Any = None, sequence: Any = None, ax: Any = None
) -> Any:
    """The data, coloured by the most probable state, above the smoothed state probabilities.

    Args:
        column: The column to show. By default each has a panel.
        sequence: The name of a sequence to show on its own times. By default all, end to end.
    """
    table = fit.prepare(data).table
    series = timeline.series_of(fit.joint, table)
    names = style.chosen("column", column, series)
    probs = smooth(fit, table.by_step()).to_numpy()
    ax, grid = style.panels(ax, (len(names), 1), (9, 2 + 1.8 * len(names)), share_x=True)
    steps, x = timeline.lay_out(grid[:, 0], table, sequence)
    colours = style.state_colours(len(fit.states))
    breaks = np.flatnonzero(np.isin(np.arange(table.num_steps)[steps], table.starts))
    dots = slice(None, None, 1 + len(x) // _MAX_DOTS)
    size = float(np.clip(4000 / len(x), 1.5, 14))
    shades = [colours[k] for k in probs[steps][dots].argmax(1)]
    for panel, name in zip(grid[:, 0], names, strict=True):
        y, symbols = series[name].values[steps], series[name].symbols
        if symbols is None:
            line = np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan)
            shade = "#c4c4c4" if len(x) <= 5000 else "#ececec"
            panel.plot(*line, color=shade, linewidth=0.7, rasterized=len(x) > 5000)
        panel.scatter(x[dots], y[dots], size, shades, lw=0, zorder=3, rasterized=len(x) > 5000)
        timeline.label_values(panel, name, symbols)
        panel.set_xlim(timeline.edges_of(x)[[0, -1]])
    timeline.probability_band(grid[-1, 0], x, probs[steps], colours)
    style.legend(grid[0, 0], style.swatches(colours), style.state_labels(fit.states))
    return ax
