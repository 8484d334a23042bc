"""ML, MAP and Bayes side by side."""

from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.results.plots import style

_MAX_ROWS, _MAX_PANELS = 16, 8  # for one parameter, and for parameters
_CERTAIN = 1e-6  # a probability this near to 0 or 1 is drawn at the end of its axis
_SCORE = "held-out log density per step"


def plot_comparison(comparison: Any, *, ax: Any = None) -> Any:
    """A panel for each parameter, with each estimate and its interval, and the scores.

    A parameter with many entries shows those on which the estimators differ most.
    Probabilities are on the logit scale, where the intervals of persistent states can be seen.
    """
    fits, table, scores = comparison.fits, comparison.parameters, comparison.scores["per_step"]
    joint = next(iter(fits.values())).joint
    sizes = {p.name: int(p.varies().sum()) for p in joint.parameters if p.varies().any()}
    left_out, sizes = max(len(sizes) - _MAX_PANELS, 0), dict([*sizes.items()][:_MAX_PANELS])
    most = _MAX_ROWS if len(sizes) <= 3 else _MAX_ROWS // 2
    rows = [min(size, most) for size in sizes.values()]
    on_logit = {p.name for p in joint.parameters if isinstance(p.transform, Simplex)}
    if len(scores):
        rows.append(len(scores))
    heights = [count + 0.6 for count in rows]
    size = 7, 0.3 + 0.27 * sum(heights) + 0.55 * len(rows) + 0.17 * len(comparison.extra_counts)
    made = ax is None or np.size(ax) != len(rows)
    ax, grid = style.panels(ax, (len(rows), 1), size)
    if made:
        grid[0, 0].get_gridspec().set_height_ratios(heights)
    bounds, end = [column for column in table if column not in fits], 0
    for panel, (name, count) in zip(grid[:, 0], sizes.items(), strict=False):
        own, end = table.iloc[end : end + count], end + count
        differences = np.ptp(own[list(fits)].to_numpy(), axis=1)
        own = own.iloc[np.sort(np.argsort(-differences, kind="stable")[:most])]
        own = _on_logit_scale(panel, own) if name in on_logit else own
        for i, estimator in enumerate(fits):
            y = np.arange(len(own)) + 0.24 * (i - (len(fits) - 1) / 2)
            if ends := [column for column in bounds if column.split()[0] == estimator]:
                panel.hlines(y, *own[ends].to_numpy().T, **_bar(estimator))
            panel.plot(own[estimator], y, **style.points(estimator))
        _label_rows(panel, [entry.removeprefix(name)[1:-1] or name for entry in own.index])
        note = (
            f" (the {len(own)} of {count:,} entries that differ most)" if len(own) < count else ""
        )
        if name in comparison.extra_counts:
            note += f"\n{style.EXTRA_COUNT}"
        panel.set_xlabel(style.text(name) + note)
    if len(scores):
        panel = grid[-1, 0]
        reach = 2 * comparison.scores["dse"] * scores / comparison.scores["log_density"]
        panel.hlines(range(len(scores)), scores - reach, scores + reach, color=style.GREY, lw=1)
        for i, (estimator, score) in enumerate(scores.items()):
            panel.plot(score, i, **style.points(estimator))
            if not np.isfinite(score):
                place = {"transform": panel.get_yaxis_transform(), "va": "center", "size": "small"}
                panel.text(0.01, i, "rules out the held-out data", **place)
        _label_rows(panel, [style.ESTIMATORS[name]["label"] for name in scores.index])
        panel.set_xlabel(
            f"{_SCORE} (higher is better)\nbars: 2 standard errors of the gap to the best"
        )
    handles = [grid[0, 0].plot([], [], **style.points(name))[0] for name in fits]
    labels = [style.ESTIMATORS[name]["label"] for name in fits]
    levels = " to ".join(bound.split()[-1] for bound in bounds[:2])
    kinds = {
        "normal approximation" if name in ("ml", "map") else "posterior": name
        for name, _ in map(str.split, bounds)
    }
    for kind, name in kinds.items():
        handles += grid[0, 0].plot([], [], **_bar(name))
        labels.append(f"{kind} {levels}" if kind == "posterior" or len(kinds) == 1 else kind)
    style.legend(grid[0, 0], handles, labels)
    if left_out:
        grid[0, 0].set_title(f"{left_out} more parameters are in the table", size="small", pad=24)
    return ax


def _bar(estimator: str) -> dict[str, Any]:
    is_normal = estimator in ("ml", "map")
    return {"color": style.INK if is_normal else style.GREY, "linewidth": 0.6 if is_normal else 2.5}


def _on_logit_scale(ax: Any, probs: pd.DataFrame) -> pd.DataFrame:
    """Set the scale, and move the probabilities that are all but 0 or 1 to its ends."""
    from matplotlib.ticker import NullLocator

    room = np.minimum(probs, 1 - probs).to_numpy()
    edge = min(room[room > _CERTAIN].min(initial=0.5) / 2, 0.05)
    tails = [10.0**-n for n in range(1, 7) if 10.0**-n >= edge][:: 1 + (edge < 1e-4)]
    ticks = [*tails[::-1], 0.5, *(1 - x for x in tails)]
    ax.set(xscale="logit", xlim=(edge * 0.8, 1 - edge * 0.8))
    ax.set_xticks(ticks, [f"{tick:.6f}".rstrip("0") for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    return probs.clip(edge, 1 - edge)


def plot_learning_curve(curve: Any, *, ax: Any = None) -> Any:
    """Each estimator's held-out score against the number of training steps."""
    from matplotlib.ticker import NullLocator

    scores: pd.DataFrame = curve.scores
    ax, ((panel,),) = style.panels(ax, (1, 1), (6.4, 4))
    handles, labels = [], []
    for name, values in scores.items():
        look, failed = style.ESTIMATORS[str(name)], int((~np.isfinite(values)).sum())
        handles += panel.plot(values.index, values.to_numpy(), color=style.INK, **look)
        note = f" (no finite score at {failed} of the sizes)" if failed else ""
        labels.append(look["label"] + note)
    # One dreadful score would flatten all the rest.
    finite = scores.where(np.isfinite(scores))
    best, worst = finite.max(axis=1), finite.min(axis=None)
    if best.max() - worst > 5 * (spread := max(best.max() - best.min(), 0.2)):
        floor = best.max() - 5 * spread
        panel.set_ylim(floor, best.max() + spread / 4)
        _mark_below(panel, finite.where(finite < floor), floor)
    label = "training steps"
    if curve.extra_counts:
        label += f"\n{style.EXTRA_COUNT}: {style.text(', '.join(curve.extra_counts))}"
    panel.set(xscale="log", xlabel=label, ylabel=_SCORE)
    panel.set_xticks(scores.index, [f"{size:,}" for size in scores.index])
    panel.xaxis.set_minor_locator(NullLocator())
    above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "handlelength": 3}
    style.legend(panel, handles, labels, ncols=4 if finite.notna().all(axis=None) else 1, **above)
    return ax


def _mark_below(ax: Any, scores: pd.DataFrame, floor: float) -> None:
    """At each size, an arrowhead on the lower edge with the scores that lie beneath it."""
    for size, row in scores.dropna(how="all").iterrows():
        below = row.dropna().items()
        note = "\n".join(f"{style.ESTIMATORS[str(name)]['label']} {x:.3g}" for name, x in below)
        ax.plot(size, floor, "v", color=style.INK, clip_on=False, zorder=4)
        place = {"textcoords": "offset points", "va": "bottom", "size": "small"}
        ax.annotate(note, (size, floor), (7, 5), backgroundcolor="white", **place)


def _label_rows(ax: Any, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), list(map(style.text, labels)))
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    for row in range(0, len(labels), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
