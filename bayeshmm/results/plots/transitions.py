"""The transition matrix and its stationary distribution: as draws, and against a covariate."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeshmm.model.dynamics.class_labels import CLASS
from bayeshmm.results.labels import interval_names
from bayeshmm.results.plots import heat, style
from bayeshmm.results.plots.effects import Sweep


def plot_transitions(
    fit: Any,
    covariate: Any = None,
    *,
    at: Mapping | None = None,
    ml: Any = None,
    map: Any = None,
    prob: float = 0.9,
    ax: Any = None,
) -> Any:
    """A K x K grid with each move's posterior density, or its probability for a point estimate.

    More than 8 states get a heat map of the mean matrix instead, unless a covariate is named.

    Args:
        covariate: Draw each probability against this, with a band. It defaults to the first
            covariate of the transitions that `at` leaves open.
        at: One value each for other covariates, as `transition_matrix` takes them.
        ml: An ML estimate of the same model to mark, whatever its labelling.
        map: Likewise for MAP.
        prob: The probability of the shaded interval.
    """
    levels, count = interval_names(prob)[0], len(fit.states)
    if count > heat.MANY_STATES and covariate is None and np.size(ax) != count**2:
        matrices = mean_matrices(fit, at)
        ax, panels = style.wrapped(ax, len(matrices), (6.6, 5.8))
        for panel, (title, matrix) in zip(panels, matrices.items(), strict=True):
            heat.moves(panel, matrix, fit.states)
            panel.set_title(title)
        return ax
    sweep = Sweep.of(fit, "transition", covariate, at)
    values = sweep.values
    draws = draws_of(fit.transition_matrix(sweep.at), values is not None)
    marks = {
        name: draws_of(_aligned(name, other, fit).transition_matrix(sweep.at), values is not None)[
            0
        ]
        for name, other in {"ml": ml, "map": map}.items()
        if other is not None
    }
    size = min(3.6 + 1.3 * count, 14), min(2.6 + 0.95 * count, 11)
    ax, grid = style.panels(ax, (count, count), size, share_x=values is not None)
    colours, labels = style.state_colours(count), style.state_labels(fit.states)
    for (i, j), cell in np.ndenumerate(grid):
        own = {name: matrix[..., i, j] for name, matrix in marks.items()}
        if values is None:
            _distribution(cell, draws[:, i, j], own, colours[j], levels)
        else:
            sweep.draw(cell, draws[..., i, j], colours[j], levels)
            for name, curve in own.items():
                cell.plot(sweep.x, curve, **_mark(name, sweep.has_labels))
            style.few_ticks(cell.yaxis)
            cell.set_xlabel(style.text(sweep.covariate) if i == count - 1 else "")
        if (i, j) == (count - 1, (count - 1) // 2):
            cell.set_xlabel(sweep.label(40))
        cell.tick_params(labelsize="x-small" if count > 4 else "small")
        cell.set_title(f"to {labels[j]}" if i == 0 else "", fontsize="medium")
        cell.set_ylabel(f"from {labels[i]}" if j == 0 else "")
    if marks:
        corner = grid[0, -1]
        handles = [corner.plot([], [], **_mark(name, sweep.has_labels))[0] for name in marks]
        names = [style.ESTIMATORS[name]["label"] for name in marks]
        if {"transition", "weights"} & set(getattr(map, "extra_counts", ())):
            names[-1] = textwrap.fill(style.EXTRA_COUNT.replace("MAP", "MAP, which"), 16)
        style.legend(corner, handles, names, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_stationary(
    fit: Any,
    covariate: Any = None,
    *,
    at: Mapping | None = None,
    periodic: bool = False,
    prob: float = 0.9,
    ax: Any = None,
) -> Any:
    """The long-run share of each state with its interval, against a covariate if there is one.

    `periodic` is as for `stationary`, and the others are as for `plot_transitions`.
    """
    levels = interval_names(prob)[0]
    sweep = Sweep.of(fit, "transition", covariate, at)
    if periodic and sweep.covariate not in (at or {}):
        raise ValueError(
            "periodic=True needs the steps of one cycle, as in at={'hour': range(24)}."
        )
    values = sweep.values
    draws = draws_of(fit.stationary(sweep.at, periodic=periodic), values is not None)
    ax, ((panel,),) = style.panels(ax, (1, 1), (6.4, 4))
    colours, labels = style.state_colours(len(fit.states)), style.state_labels(fit.states)
    if values is None:
        panel.bar(range(len(labels)), draws.mean(0), color=colours, tick_label=labels)
        panel.tick_params(axis="x", labelrotation=90 * (len(labels) > heat.MANY_STATES))
        panel.vlines(range(len(labels)), *np.quantile(draws, levels, 0), color=style.INK)
    else:
        sweep.draw_states(panel, draws, levels)
        panel.set_ylim(0, 1)
        style.legend(panel, style.swatches(colours), labels)
    panel.set(xlabel=sweep.label(), ylabel="stationary probability")
    return ax


def mean_matrices(fit: Any, at: Mapping | None) -> dict[str, np.ndarray]:
    """The mean transition matrix under no title, or that of each class under its own."""
    found, count = fit.transition_matrix(at), len(fit.states)
    titles = style.class_labels(found[CLASS].values) if CLASS in found.dims else [""]
    matrices = draws_of(found, CLASS in found.dims).mean(0).reshape(-1, count, count)
    return dict(zip(titles, matrices, strict=True))


def draws_of(array: Any, swept: bool = False) -> np.ndarray:
    """A matrix or distribution with one axis of draws first, and then one of values if `swept`."""
    states = [size for dim, size in array.sizes.items() if dim.endswith("state")]
    draws = array.values.reshape(
        array.sizes.get("chain", 1) * array.sizes.get("draw", 1), -1, *states
    )
    if not swept and draws.shape[1] > 1:
        raise ValueError("There is more than one matrix to draw. Give one value each in at=.")
    return draws if swept else draws[:, 0]


def _aligned(name: str, other: Any, fit: Any) -> Any:
    if not hasattr(other, "aligned_to") or other.states != fit.states:
        raise ValueError(f"{name} must be a result of fit_{name} for the same model.")
    return other.aligned_to(fit)


def _mark(name: str, as_points: bool = False) -> dict[str, Any]:
    if as_points:
        return style.points(name)
    return {"color": style.INK, "linestyle": style.ESTIMATORS[name]["linestyle"], "linewidth": 1.3}


def _distribution(ax: Any, draws: np.ndarray, marks: dict, colour: Any, levels: list) -> None:
    """The density of a probability on its own scale, or a bar if it has one value."""
    from scipy.ndimage import gaussian_filter1d

    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    for name, value in marks.items():
        ax.axvline(value, **_mark(name), zorder=3, clip_on=False)
    low, high = np.quantile(draws, [0.001, 0.999])
    if high - low < 1e-9:
        ax.barh(0, [1, draws.mean()], color=["#eeeeee", colour])
        ax.text(0.5, 0.55, f"{draws.mean():.3g}", ha="center", va="bottom")
        ax.set(xlim=(0, 1), ylim=(-0.4, 1.6), xticks=[0, 1])
        return
    pad = (high - low) / 10
    low, high = (
        max(min([low, *marks.values()]) - pad, 0),
        min(max([high, *marks.values()]) + pad, 1),
    )
    counts, edges = np.histogram(draws, 200, (low, high))
    # Silverman's bandwidth. The filter reflects at the ends, so no mass leaks past 0 or 1.
    width = 1.06 * draws.std() * len(draws) ** -0.2 / (edges[1] - edges[0])
    x = (edges[1:] + edges[:-1]) / 2
    density = gaussian_filter1d(counts / len(draws) / np.diff(edges), max(width, 0.5))
    lower, upper = np.quantile(draws, levels)
    ax.fill_between(x, density, where=(lower <= x) & (x <= upper), color=colour, alpha=0.35, lw=0)
    ax.plot(x, density, color=colour)
    ax.set(xlim=(low, high), ylim=(0, 1.08 * density.max()))
    style.few_ticks(ax.xaxis, 4)
