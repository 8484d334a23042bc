"""What all plots share: colours, labels and panels."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bayeshmm.data import Table

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart. Colour
# always means a state; everything else is black or grey.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442", "#555555")
INK, GREY, PALE = "#222222", "#8c8c8c", "#d9d9d9"
ESTIMATORS: dict[str, dict[str, Any]] = {
    "ml": {"label": "ML", "marker": "x", "linestyle": ":"},
    "map": {"label": "MAP", "marker": "s", "linestyle": "--", "markerfacecolor": "white"},
    "bayes": {"label": "Bayes", "marker": "o", "linestyle": "-"},
    "vi": {"label": "variational", "marker": "D", "linestyle": "-.", "markerfacecolor": "white"},
}
EXTRA_COUNT = "MAP adds one count that the posterior lacks"
MAX_PANELS = 144
MAX_DOTS = 20_000
_LONGEST_LABEL = 40


def state_colours(count: int) -> list:
    """A colour for each state. More than eight are spread over viridis."""
    from matplotlib import colormaps

    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return list(map(tuple, colormaps["viridis"](np.linspace(0, 1, count))))


def text(label: Any) -> str:
    """A user's label, which matplotlib must not read as mathematics."""
    label = "".join(c if c.isprintable() else " " for c in str(label))
    label = label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"
    return label.replace("$", r"\$")


def state_labels(states: Iterable) -> list[str]:
    return [f"state {state}" if type(state) is int else text(state) for state in states]


def class_labels(classes: Iterable) -> list[str]:
    return [text(name if isinstance(name, str) else f"class {name}") for name in classes]


def dashes(number: int) -> str:
    """A style for each of several lines of one colour."""
    return ("-", "--", ":", "-.")[number % 4]


def wrapped(ax: Any, count: int, each: tuple[float, float]) -> tuple[Any, np.ndarray]:
    """`panels` in rows, as one flat array. `each` is the size of one, which shrinks among many."""
    across = count if count <= 3 else math.ceil(math.sqrt(count))
    down = -(-count // across)
    shape = (1, count) if ax is not None and np.size(ax) == count else (down, across)
    ax, grid = panels(ax, shape, (min(0.8 + each[0] * across, 14), min(0.6 + each[1] * down, 11)))
    for spare in grid.ravel()[count:]:
        spare.set_axis_off()
    return ax, grid.ravel()[:count]


def panels(
    ax: Any, shape: tuple[int, int], size: tuple[float, float], share_x: Any = False
) -> tuple[Any, np.ndarray]:
    """What the plot returns, and its Axes in `shape`. `size` is that of a new figure, in inches."""
    count = shape[0] * shape[1]
    if count > MAX_PANELS:
        raise ValueError(f"This plot needs {count:,} panels, and the limit is {MAX_PANELS}.")
    if ax is None:
        import matplotlib.pyplot as plt

        _, grid = plt.subplots(*shape, figsize=size, layout="constrained", sharex=share_x)
        ax = grid
    elif np.size(ax) not in (1, count) or not all(hasattr(x, "spines") for x in np.ravel(ax)):
        raise ValueError(f"ax must be one matplotlib Axes or {shape[0]} x {shape[1]} of them.")
    elif np.size(ax) == count:
        grid = ax
    else:
        host = np.ravel(ax)[0]
        if host.get_subplotspec() is None:
            raise ValueError("To hold several panels, ax must be a subplot, as from plt.subplots.")
        host.set_axis_off()
        grid = host.get_subplotspec().subgridspec(*shape).subplots(sharex=share_x)
    for each in np.ravel(grid):
        each.spines[["top", "right"]].set_visible(False)
    return ax, np.reshape(grid, shape)


def legend(ax: Any, handles: Sequence, labels: Sequence[str], **options: Any) -> None:
    """A legend, by default above the Axes. It keeps labels that begin with an underscore."""
    style = {"frameon": False, "fontsize": "small", "handlelength": 1.6, "columnspacing": 1.2}
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.1, "ncols": 5}
    if len(labels) > 10:
        style, above = style | {"fontsize": "x-small", "handlelength": 1}, above | {"ncols": 7}
    made = ax.legend(handles, ["-"] * len(labels), **style | (options or above))
    for entry, label in zip(made.get_texts(), labels, strict=True):
        entry.set_text(label)


def points(estimator: str) -> dict[str, Any]:
    """How to draw an estimator's values with no line between them."""
    return ESTIMATORS[estimator] | {"linestyle": "", "color": INK, "markersize": 4.5}


def swatches(colours: Iterable) -> list:
    from matplotlib.patches import Patch

    return [Patch(color=colour) for colour in colours]


def chosen(what: str, name: Any, valid: Iterable) -> list:
    """All the valid names, or just `name`."""
    valid = list(valid)
    if name is not None and name not in valid:
        raise ValueError(f"{what} must be one of {valid[:20]}, got {name!r}.")
    return valid if name is None else [name]


def table_of(fit: Any, data: Any) -> Table:
    """The data to draw, which come first among a plot's arguments, where a column is tempting."""
    if isinstance(data, str) and any(data in channel.columns for channel in fit.joint.channels):
        raise ValueError(f"The first argument is the data. For one column, pass column={data!r}.")
    return fit.prepare(data).table


def few_ticks(axis: Any, count: int = 3, **options: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(count, steps=[1, 2, 5, 10], **options))
