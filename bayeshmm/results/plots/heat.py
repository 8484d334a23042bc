"""Heat maps, for more states or columns than can have a panel each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayeshmm.results.plots import style, timeline

MANY_STATES, MANY_COLUMNS = 8, 6  # the most that have a panel each
_NAMED, _NUMBERED = 30, 20  # the most rows that have a label; the most states with numbers


def moves(ax: Any, matrix: np.ndarray, states: Sequence) -> None:
    """A transition matrix, on a scale that shows rare moves too."""
    from matplotlib.colors import PowerNorm

    image = ax.imshow(np.ma.masked_equal(matrix, 0), cmap="Greys", norm=PowerNorm(0.4, 0, 1))
    name_rows(ax.xaxis, states, rotation=90 * any(type(state) is not int for state in states))
    name_rows(ax.yaxis, states)
    for i, j in np.argwhere(matrix >= 0.005) if len(states) <= _NUMBERED else ():
        text, ink = f"{matrix[i, j]:.2f}".lstrip("0"), "white" if matrix[i, j] > 0.3 else style.INK
        ax.text(j, i, text, color=ink, ha="center", va="center", size="xx-small")
    ax.set(xlabel="to state", ylabel="from state")
    ax.figure.colorbar(image, ax=ax, label="probability", ticks=[0, 0.01, 0.1, 0.5, 1], shrink=0.8)


def signed(ax: Any, x: np.ndarray, values: np.ndarray, names: Sequence, label: str) -> None:
    """Values (x, columns) about 0, a row for each column. Long series are averaged in bins."""
    starts = np.unique(np.linspace(0, len(x), timeline.BINS // 3, endpoint=False).astype(int))
    totals, counts = (
        np.add.reduceat(v, starts) for v in (np.nan_to_num(values), 1 * ~np.isnan(values))
    )
    means = np.ma.array(totals / np.maximum(counts, 1), mask=counts == 0)
    reach = float(np.quantile(abs(means.filled(0)), 0.995)) or 1.0
    edges, rows = timeline.edges_of(x)[[*starts, len(x)]], np.arange(len(names) + 1) - 0.5
    look = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "rasterized": True}
    image = ax.pcolormesh(edges, rows, means.T, **look)
    ax.set(ylim=(len(names) - 0.5, -0.5), facecolor=style.GREY)  # which shows where nothing is
    name_rows(ax.yaxis, names)
    ax.figure.colorbar(image, ax=ax, label=label, aspect=35, pad=0.02)


def standardised(series: dict, names: Sequence) -> np.ndarray:
    """These columns (T, columns), each in standard deviations from its mean."""
    values = np.ma.masked_invalid(np.column_stack([series[name].values for name in names]))
    return ((values - values.mean(0)) / (values.std(0) + 1e-300)).filled(np.nan)


def name_rows(axis: Any, names: Sequence, **look: Any) -> None:
    """A tick for each of these, or for as many as can be read."""
    shown = range(0, len(names), -(-len(names) // _NAMED))
    axis.set_ticks(shown, [style.text(names[i]) for i in shown], size="x-small", **look)
