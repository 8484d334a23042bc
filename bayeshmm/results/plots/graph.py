"""The states as a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeshmm.results.plots import style
from bayeshmm.results.plots.transitions import mean_matrices

MAX_STATES = 50
_RARE, _DRAWN_EXITS = 0.01, 0.95
_LABELLED = 20  # the most arrows that carry their number
_LABEL_SIZE = (0.3, 0.13)
_ALONG = np.array([0.5, 0.4, 0.6, 0.3, 0.7, 0.2])  # where on an arrow its number may go


def plot_graph(
    fit: Any, *, at: Mapping | None = None, min_prob: float | None = None, ax: Any = None
) -> Any:
    """The states as nodes holding the probability of staying, and the other moves as arrows.

    Args:
        at: One value for each covariate, as `transition_matrix` takes them.
        min_prob: Rarer moves are left out, except for each state's likeliest way out. By
            default those under 0.01 are, as long as 95% of each state's exits are drawn.
    """
    count = len(fit.states)
    if count > MAX_STATES:
        raise ValueError(f"The limit for a graph is {MAX_STATES} states, got {count:,}.")
    matrices = mean_matrices(fit, at)
    ax, panels = style.wrapped(ax, len(matrices), (5.2, 2.2 if count <= 2 else 5.4))
    for panel, (title, matrix) in zip(panels, matrices.items(), strict=True):
        _draw(panel, matrix, fit.states, min_prob)
        panel.set_title(title)
    return ax


def _draw(panel: Any, matrix: np.ndarray, states: tuple, min_prob: float | None) -> None:
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Circle, FancyArrowPatch

    count = len(states)
    angles = np.pi * (1 if count == 2 else 0.5) - 2 * np.pi * np.arange(count) / count
    places: Any = np.column_stack([np.cos(angles), np.sin(angles)])
    radius, colours = min(0.28, 1.4 / count), style.state_colours(count)
    nodes = []
    for k, label in enumerate(style.state_labels(states)):
        nodes.append(panel.add_patch(Circle(places[k], radius, color=colours[k], zorder=3)))
        ink = "white" if np.dot(to_rgb(colours[k]), [0.3, 0.59, 0.11]) < 0.55 else style.INK
        if count <= 12:
            panel.text(*places[k], _number(matrix[k, k]), color=ink, ha="center", va="center")
        x, y = places[k].round(6)
        across = ("right", "center", "left")[int(np.sign(x)) + 1]
        along = "center" if abs(y) < 0.5 else "bottom" if y > 0 else "top"
        panel.text(*places[k] * (1.05 + radius), label, ha=across, va=along, weight="bold")

    moves = matrix * (1 - np.eye(count))
    exits = moves / np.maximum(moves.sum(1, keepdims=True), np.finfo(float).tiny)
    likelier = (exits[:, None] * (exits[:, None] > exits[..., None])).sum(-1)
    if min_prob is None:
        shown = (moves > 0) & ((moves >= _RARE) | (likelier < _DRAWN_EXITS))
    else:
        shown = (moves > 0) & ((moves >= min_prob) | (likelier == 0))
    if (hidden := (exits * ~shown).sum(1).max()) > 0:
        note = f"Not drawn: rare moves, up to {np.ceil(100 * hidden):.0f}% of a state's exits"
        panel.text(0.5, 0, note, transform=panel.transAxes, ha="center", va="top", size="small")
    taken = np.zeros((0, 2))
    for i, j in sorted(np.argwhere(shown).tolist(), key=lambda move: -moves[tuple(move)]):
        weight = np.sqrt(moves[i, j] / moves.max())
        step = places[j] - places[i]
        # All arrows bow by the same distance, so that long ones stay clear of other nodes.
        bend = (0.32 if count <= 4 else 0.17) / np.hypot(*step)
        arrow = FancyArrowPatch(
            places[i], places[j], patchA=nodes[i], patchB=nodes[j], shrinkA=1, shrinkB=3,
            connectionstyle=f"arc3,rad={-bend}", arrowstyle="-|>", mutation_scale=10 + 8 * weight,
            linewidth=0.4 + 2.6 * weight, color=colours[i],
        )  # fmt: skip
        panel.add_patch(arrow)
        # The likeliest moves choose first where their number goes; one with no room has none.
        t = _ALONG[:, None]
        spots = places[i] + t * step + 2 * t * (1 - t) * bend * np.array([-step[1], step[0]])
        clear = (abs(spots[:, None] - taken) > _LABEL_SIZE).any(-1).all(-1)
        clear &= np.linalg.norm(spots[:, None] - places, axis=-1).min(-1) > radius + 0.14
        for spot in spots[clear][: int(len(taken) < _LABELLED)]:
            taken = np.vstack([taken, spot])
            box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": colours[i]}
            panel.text(
                *spot, _number(moves[i, j]), ha="center", va="center", size="small", bbox=box
            )
    margin = radius + 0.2
    low, high = places.min(0) - margin, places.max(0) + margin
    panel.set(xlim=(low[0] - 0.2, high[0] + 0.2), ylim=(low[1], high[1]), aspect="equal")
    panel.set_axis_off()


def _number(probability: float) -> str:
    """Two digits, and more where those would round to certainty."""
    digits = 2 if probability in (0, 1) else max(2, int(-np.log10(1 - probability)) + 1)
    return f"{probability:.{digits}g}"
