"""Each state's emission distribution over the histogram of the data."""

from typing import Any

import numpy as np

from bayeshmm.results.base import Fitted
from bayeshmm.results.blocks import spread_draws
from bayeshmm.results.columns import codes_by_column
from bayeshmm.results.labels import interval_names
from bayeshmm.results.plots import heat, marginals, style, timeline
from bayeshmm.results.states.decoding import smooth
from bayeshmm.support.precision import double

_DRAWS = 200
_POINTS = 200  # along a curve
_BARS = 60  # the most whole numbers that get a bar each
_LETTER = 0.08  # the width of one, in inches


@double
def plot_emissions(
    fit: Fitted, data: Any = None, *, column: Any = None, prob: float = 0.9, ax: Any = None
) -> Any:
    """Each state's density, times its share of the steps, over the histogram of the data.

    Their sum should follow the histogram. A regression is averaged over the data's covariates.
    More than 6 columns get a heat map of their means in each state instead.

    Args:
        column: The column to show. By default each has a panel.
        prob: The probability of the bands of a posterior.
    """
    levels, table = interval_names(prob)[0], style.table_of(fit, data).repeated("A histogram")
    series = timeline.series_of(fit.joint, table)
    names = style.chosen("column", column, series)
    probs = smooth(fit, table.by_step()).to_numpy()
    if len(names) > heat.MANY_COLUMNS and np.size(ax) != len(names):
        values = heat.standardised(series, names)
        steps = probs.T @ ~np.isnan(values)
        means = probs.T @ np.nan_to_num(values) / np.where(steps > 0.5, steps, np.nan)
        ax, ((panel,),) = style.panels(ax, (1, 1), (min(4 + 0.3 * len(means), 11), 7))
        heat.signed(
            panel, np.arange(len(means)), means, names, "mean, in sd from that of all steps"
        )
        heat.name_rows(
            panel.xaxis, fit.states, rotation=90 * fit.model.has_names * (len(means) > 4)
        )
        panel.set_xlabel("state")
        return ax
    draws = fit.joint.unpack(spread_draws(fit, min(len(fit.flat), _DRAWS)))
    across = max(n for n in (1, 2, 3) if len(names) % n == 0 and n * n <= len(names))
    down = len(names) // across
    ax, grid = style.panels(ax, (down, across), (3.5 + 3.5 * across, 1.4 + 2.4 * down))
    colours = style.state_colours(len(fit.states))
    for panel, name in zip(grid.flat, names, strict=True):
        channel = next(c for c in fit.joint.channels if name in c.columns)
        index, (y, symbols) = channel.columns.index(name), series[name]
        seen = np.reshape(channel.read(table)["seen"], (len(y), -1)).any(1) & ~np.isnan(y)
        if not seen.any():
            raise ValueError(f"Column {name!r} has no observed values to draw.")
        weights, y = probs * seen[:, None], y[seen]
        discrete = channel.family.support.is_discrete
        # Zero inflation gives a continuous family a mass at 0, which has no density.
        zeros = (y == 0) & (not discrete and "gate" in channel.family.parameters and y.any())
        edges, x = _bins(y[~zeros], discrete, symbols)
        heights = np.histogram(y[~zeros], edges)[0] / len(y) / np.diff(edges)
        given = draws, table, weights
        if symbols is not None:
            x = np.sort(codes_by_column(channel.family)[index])
            symbols, heights = tuple(symbols[code] for code in x), heights[x]
        if discrete and symbols is None and _bounded_by_others(channel, table):
            x, curves = (
                (edges[1:] + edges[:-1]) / 2,
                marginals.frequencies(channel, index, edges, *given),
            )
        else:
            curves = marginals.densities(channel, channel.find(table)[index], x, *given)
        curves = curves * weights.sum(0) / len(y)
        x = x if symbols is None else np.arange(len(symbols))

        bars = discrete and len(x) == len(heights) and edges[1] - edges[0] == 1
        if bars:
            panel.bar(x, heights, 0.9, color=style.PALE)
        else:
            panel.stairs(heights, edges, fill=True, color=style.PALE)
        _draw(panel, x, curves, colours, levels, bars, joined=symbols is None and len(x) > 2)
        panel.set_ylim(0, min(panel.get_ylim()[1], 2 * heights.max()))
        note = f" ({zeros.mean():.0%} are exactly 0, and not shown)" if zeros.any() else ""
        panel.set(xlabel=style.text(name) + note, ylabel="probability" if bars else "density")
        if symbols is not None and len(symbols) <= _BARS:
            _name_bars(panel, list(map(style.text, symbols)))
        elif discrete:
            style.few_ticks(panel.xaxis, 10, integer=True)
    labels = [*style.state_labels(fit.states), "all states", "data"]
    total = grid[0, 0].plot([], [], "--", color=style.INK, linewidth=1.1)
    handles = style.swatches(colours) + total + style.swatches([style.PALE])
    style.legend(grid[0, 0], handles, labels)
    return ax


def _name_bars(ax: Any, labels: list[str]) -> None:
    """Level where the labels fit side by side, and otherwise turned."""
    room = ax.bbox.width / ax.figure.dpi / len(labels)  # in inches
    ax.set_xticks(range(len(labels)), labels)
    if room < _LETTER * (max(map(len, labels)) + 1):
        turn = {"rotation": 30 if room > 0.3 else 90, "rotation_mode": "anchor", "size": "small"}
        ax.set_xticklabels(labels, ha="right", va="top" if room > 0.3 else "center", **turn)


def _bounded_by_others(channel: Any, table: Any) -> bool:
    """Whether a total or a number of trials may limit the counts that can be asked about."""
    return len(channel.columns) > 1 or marginals.is_conditional(channel, table)


def _bins(y: np.ndarray, discrete: bool, symbols: tuple | None) -> tuple[np.ndarray, np.ndarray]:
    """The histogram's edges, and where to evaluate the densities. Far outliers are left off."""
    if symbols is not None:
        return np.arange(len(symbols) + 1) - 0.5, np.arange(len(symbols))
    low, high = np.quantile(y, [0.001, 0.999], method="nearest")
    if discrete:
        width = np.ceil((high - low + 1) / _BARS)
        x = np.unique(np.linspace(low, high, _POINTS).round())
        return np.arange(low, high + width + 1, width) - 0.5, x
    count = int(np.clip(1.5 * np.sqrt(len(y)), 10, 100))
    # Some points follow the data, so that they resolve states far narrower than the range.
    crowded = np.quantile(y, np.linspace(0.002, 0.998, _POINTS // 2))
    x = np.sort(np.r_[np.linspace(low, high, _POINTS), crowded])
    return np.histogram_bin_edges(y, count, (low, high)), x


def _draw(
    ax: Any,
    x: np.ndarray,
    curves: np.ndarray,
    colours: list,
    levels: list,
    bars: bool,
    joined: bool,
) -> None:
    """Curves (draw, x, K) and their sum: as lines with bands, or as points with intervals."""
    count = len(colours)
    curves = np.where(np.isfinite(curves), curves, np.nan)
    for k, colour in enumerate(colours):
        mean, (low, high) = curves[..., k].mean(0), np.quantile(curves[..., k], levels, axis=0)
        if not joined:
            beside = x + 0.8 * ((k + 0.5) / count - 0.5)
            ax.bar(beside, mean, 0.7 / count, color=colour)
            ax.vlines(beside, low, high, color=style.INK, linewidth=0.8)
            continue
        ax.fill_between(x, low, high, color=colour, alpha=0.25, linewidth=0)
        ax.plot(x, mean, color=colour, marker="o" if bars else "", markersize=3.5)
    total = curves.sum(-1).mean(0)
    if joined:
        ax.plot(x, total, color=style.INK, linewidth=1.1, linestyle="--")
    else:
        ax.hlines(total, x - 0.45, x + 0.45, color=style.INK, linewidth=1.1, linestyle="--")
