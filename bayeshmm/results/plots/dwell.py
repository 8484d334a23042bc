"""How long a stay in each state lasts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeshmm.results.labels import interval_names
from bayeshmm.results.plots import style
from bayeshmm.results.plots.effects import banded

_SHOWN = 0.99  # the share of a state's stays that its panel covers


def plot_dwell(fit: Any, *, at: Mapping | None = None, prob: float = 0.9, ax: Any = None) -> Any:
    """A panel for each state with its `dwell_distribution`, and a band.

    Under `SemiMarkov` a dashed line shows the geometric stays of a plain HMM with the same mean.

    Args:
        at: Values of covariates or classes. Each of several gets a line.
    """
    levels, count = interval_names(prob)[0], len(fit.states)
    found = fit.dwell_distribution(at)
    lengths, own = (
        found["length"].values,
        [d for d in found.dims[:-2] if d not in ("chain", "draw")],
    )
    shape = (-1, found.sizes[own[0]] if own else 1, count, len(lengths))
    lines = found.values.reshape(shape).mean(0)
    draws = banded(fit).dwell_distribution(at, longest=len(lengths)).values.reshape(shape)
    means = np.median(fit.dwell_time(at).values.reshape(shape[:-1]), 0)
    ax, panels = style.wrapped(ax, count, (2.9, 2.3))
    labels, colours = style.state_labels(fit.states), style.state_colours(count)
    is_compared = not own and "next_state" in fit.joint.start
    for k, panel in enumerate(panels):
        shown = slice(max(3, 1 + (lines[:, k].cumsum(-1) < _SHOWN).sum(-1).max()))
        x, marker = lengths[shown], "o" if len(lengths[shown]) <= 40 else ""
        for i, line in enumerate(lines[:, k]):
            band = np.quantile(draws[:, i, k, shown], levels, axis=0)
            panel.fill_between(x, *band, color=colours[k], alpha=0.25, linewidth=0)
            panel.plot(x, line[shown], color=colours[k], marker=marker, ms=3, ls=style.dashes(i))
        if is_compared:
            leave = 1 / means[0, k]
            panel.plot(x, leave * (1 - leave) ** (x - 1), "--", color=style.GREY, lw=1)
        panel.set(title=labels[k], xlabel="length of a stay", ylabel="probability", ylim=(0, None))
        style.few_ticks(panel.xaxis, 5, integer=True)
    if is_compared:
        style.legend(panels[0], panels[0].lines[-1:], ["geometric"], loc="upper right")
    elif own:
        columns = [c for c in found.coords if c != "at" and found[c].dims == (own[0],)]
        names = [
            style.text(", ".join(f"{c} {found[c].values[i]}" for c in columns))
            for i in range(shape[1])
        ]
        style.legend(panels[0], panels[0].lines, names, loc="upper right")
    return ax
