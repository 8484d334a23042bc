"""The observed share of sequences in each state, against the expected one."""

from typing import Any

from bayeshmm.results.labels import interval_names
from bayeshmm.results.plots import style
from bayeshmm.results.plots.effects import banded


def plot_prevalence(
    fit: Any, times: Any = None, data: Any = None, *, prob: float = 0.9, ax: Any = None
) -> Any:
    """A panel for each state with its `prevalence`: observed as points, expected with a band."""
    shares, names = fit.prevalence(times, data, prob=prob), interval_names(prob)[1]
    bands = shares if names[0] in shares else banded(fit).prevalence(times, data, prob=prob)
    count = len(fit.states)
    across = min(n for n in range(1, count + 1) if count % n == 0 and n * n >= count)
    size = 2.5 + 2.6 * across, 1.2 + 2.2 * count // across
    ax, grid = style.panels(ax, (count // across, across), size, share_x=True)
    labels, colours = style.state_labels(fit.states), style.state_colours(count)
    for k, panel in enumerate(grid.flat):
        own, band = shares.iloc[k::count], bands.iloc[k::count]
        time = own.index.get_level_values("time")
        if names[0] in band:
            edges = (band[name] for name in names)
            panel.fill_between(time, *edges, color=colours[k], alpha=0.25, linewidth=0)
        panel.plot(time, own["expected"], color=colours[k])
        points = panel.plot(time, own["observed"], "o", color=style.INK, ms=3, clip_on=False)
        panel.set_title(labels[k], fontsize="medium")
        panel.set_ylim(bottom=0)
    for panel in grid[-1]:
        panel.set_xlabel("time since the first row")
    for panel in grid[:, 0]:
        panel.set_ylabel("share of sequences")
    line = grid[0, 0].plot([], [], color=style.GREY)
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    style.legend(grid[0, -1], points + line, ["observed", "expected"], **beside)
    return ax
