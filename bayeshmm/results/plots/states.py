"""The data with the probabilities of the states."""

from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.data import Table
from bayeshmm.data.grid import positions
from bayeshmm.results.base import Fitted
from bayeshmm.results.plots import heat, style, timeline
from bayeshmm.results.states.decoding import smooth
from bayeshmm.support.precision import double

_ROWS = 600  # of sequences, about a pixel each


@double
def plot_states(
    fit: Fitted, data: Any = None, *, column: Any = None, sequence: Any = None, ax: Any = None
) -> Any:
    """The data, coloured by the most probable state, above the smoothed state probabilities.

    More than 20 sequences get a row of states each instead, unless `column` or `sequence` is given.
    More than 6 columns get a heat map.

    Args:
        column: The column to show. By default each has a panel.
        sequence: The name of a sequence to show on its own times. By default all, end to end.
    """
    table = style.table_of(fit, data)
    series = timeline.series_of(fit.joint, table)
    names = style.chosen("column", column, series)
    probs = smooth(fit, table.by_step()).to_numpy()
    colours, labels = style.state_colours(len(fit.states)), style.state_labels(fit.states)
    many = len(table.names) > timeline.NAMED_SEQUENCES
    if many and column is None and sequence is None and np.size(ax) == 1:
        ax, ((panel,),) = style.panels(ax, (1, 1), (9, 6))
        _draw_rows(panel, table, probs, colours)
        style.legend(panel, style.swatches(colours), labels)
        return ax
    if len(names) > heat.MANY_COLUMNS and np.size(ax) != len(names):
        ax, ((upper,), (lower,)) = style.panels(ax, (2, 1), (9, 7), share_x=True)
        upper.get_gridspec().set_height_ratios([1, 5] if np.size(ax) == 2 else [1, 3])
        steps, x = timeline.lay_out(np.array([upper, lower]), table, sequence)
        timeline.stack(upper, x, probs[steps], colours)
        upper.set(ylim=(0, 1), yticks=[0, 1], ylabel="P(state)")
        heat.signed(lower, x, heat.standardised(series, names)[steps], names, "sd from the mean")
        lower.set_xlim(timeline.edges_of(x)[[0, -1]])
        style.legend(upper, style.swatches(colours), labels)
        return ax
    ax, grid = style.panels(ax, (len(names), 1), (9, 2 + 1.8 * len(names)), share_x=True)
    steps, x = timeline.lay_out(grid[:, 0], table, sequence)
    breaks = np.flatnonzero(np.isin(np.arange(table.num_steps)[steps], table.starts))
    dots = slice(None, None, 1 + len(x) // style.MAX_DOTS)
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
    style.legend(grid[0, 0], style.swatches(colours), labels)
    return ax


def _draw_rows(ax: Any, table: Table, probs: np.ndarray, colours: list) -> None:
    """A row of most probable states for each sequence, above their mean probabilities by step."""
    from matplotlib.colors import ListedColormap

    states, position = probs.argmax(1), positions(table.lengths)
    count, longest = len(table.names), int(table.lengths.max())
    # Like rows lie together: by their mean state, and then by how late the higher states come.
    level, lateness = (np.add.reduceat(x, table.starts) for x in (states, states * position))
    order = np.lexsort((lateness, level / table.lengths))
    rows = order[np.linspace(0, count - 1, min(count, _ROWS)).round().astype(int), None]
    at = np.linspace(0, longest - 1, min(longest, timeline.BINS)).round().astype(int)
    ended = at >= table.lengths[rows]
    image = np.ma.array(states[np.where(ended, 0, table.starts[rows] + at)], mask=ended)

    times = timeline.times_of(table, timeline.steps_of(table, table.names[table.lengths.argmax()]))
    if not times[position].equals(table.times()):  # The sequences share no clock.
        times = pd.RangeIndex(longest)
    x, heights = timeline.positions(times), np.linspace(0, count, len(rows) + 1)
    look = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
    ax.pcolormesh(timeline.edges_of(x[at]), heights, image, rasterized=True, **look)
    ax.set(xlim=timeline.edges_of(x)[[0, -1]], ylabel="sequences, sorted by their states")
    timeline.label_times(ax, times)
    totals = np.column_stack([np.bincount(position, p) for p in probs.T])
    timeline.probability_band(ax, x, totals / np.bincount(position)[:, None], colours)
