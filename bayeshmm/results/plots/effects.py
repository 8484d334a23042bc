"""Anything against one covariate, with the others held."""

import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeshmm.data.column import show
from bayeshmm.inference.optimise.uncertainty import NotIdentifiedError
from bayeshmm.model.dynamics.class_labels import CLASS
from bayeshmm.model.terms.pooling import GroupEffects
from bayeshmm.model.terms.splines import Curve
from bayeshmm.results import effects
from bayeshmm.results.labels import interval_names
from bayeshmm.results.plots import style

_POINTS = 100  # along a covariate
_TICKS = 400  # the most values of the data that are marked along it


@dataclass(frozen=True)
class Sweep:
    """The covariate that a plot varies, if any, and where it holds the others.

    Attributes:
        values: Its labels, or a grid over its range or its period.
        at: The argument for the query.
        held: Words for each of the others.
    """

    covariate: Any
    values: Any
    at: dict
    held: list[str]

    @classmethod
    def of(cls, fit: Any, name: str, covariate: Any, at: Mapping | None) -> "Sweep":
        """For the parameter `name`. By default the first covariate that `at` leaves open."""
        at, valid = dict(at or {}), effects.columns_of(fit, name)
        if name == "transition":
            valid = fit.model.transitions.conditions
        if covariate is not None and not valid:
            raise ValueError(f"{name} has no covariates. See Linear and LogitTransitions.")
        style.chosen("covariate", covariate, valid)
        groups = {
            e.by: e.groups for e in effects.effects_on(fit, name) if isinstance(e, GroupEffects)
        }
        if covariate is None:
            unset = (c for c in valid if np.size(at.get(c, ())) != 1 and c not in groups)
            covariate = next(unset, None)
        if name == "transition" and fit.joint.has_classes:
            groups = {CLASS: fit.joint.dynamics.classes}
        if covariate is not None and covariate not in at:
            is_group = covariate in groups
            at[covariate] = (
                np.array(groups[covariate], object) if is_group else _range(fit, name, covariate)
            )
        held = [_held(fit, name, c, at, c in groups) for c in valid if c != covariate]
        return cls(covariate, None if covariate is None else np.ravel(at[covariate]), at, held)

    @property
    def has_labels(self) -> bool:
        return self.values is not None and self.values.dtype.kind not in "iuf"

    @property
    def x(self) -> np.ndarray:
        return np.arange(len(self.values)) if self.has_labels else self.values

    def label(self, width: int = 80) -> str:
        """For the axis."""
        held = textwrap.fill(f"with {', '.join(self.held)}", width) if self.held else ""
        return "\n".join(
            filter(None, ["" if self.covariate is None else style.text(self.covariate), held])
        )

    def draw(
        self,
        ax: Any,
        draws: np.ndarray,
        colour: Any,
        levels: list,
        shift: float = 0,
        line: Any = None,
    ) -> None:
        """The band of draws (N, values), about their mean unless another `line` is given."""
        line = draws.mean(0) if line is None else line
        low, high = np.quantile(draws, levels, axis=0)
        if self.has_labels:
            ax.vlines(self.x + shift, low, high, color=colour)
            ax.plot(self.x + shift, line, "o", color=colour)
            every = slice(None, None, 1 + len(self.x) // 40)
            names = list(map(style.text, self.values))[every]
            ax.set_xticks(self.x[every], names, rotation=90 if len("".join(names)) > 60 else 0)
            ax.set_xlim(-0.5, len(self.x) - 0.5)
        else:
            ax.fill_between(self.x, low, high, color=colour, alpha=0.25, linewidth=0)
            ax.plot(self.x, line, color=colour)
            ax.margins(x=0)

    def draw_states(self, ax: Any, draws: np.ndarray, levels: list, lines: Any = None) -> None:
        """`draw` for each state of draws (N, values, K)."""
        count = draws.shape[-1]
        for k, colour in enumerate(style.state_colours(count)):
            shift = (k - (count - 1) / 2) * min(0.1, 0.6 / count)
            self.draw(
                ax, draws[..., k], colour, levels, shift, None if lines is None else lines[:, k]
            )


def plot_effect(
    fit: Any,
    name: str,
    covariate: Any = None,
    *,
    at: Mapping | None = None,
    prob: float = 0.9,
    ax: Any = None,
) -> Any:
    """A parameter in each state against a covariate or a column of groups, with its band.

    Args:
        covariate: By default the first that `at` leaves open.
        at: One value each for other covariates, as `parameter` takes them, or several for this one.
    """
    if name == "transition":
        return fit.plot_transitions(covariate, at=at, prob=prob, ax=ax)
    levels, sweep = interval_names(prob)[0], Sweep.of(fit, name, covariate, at)
    if sweep.covariate is None:
        valid = list(effects.columns_of(fit, name))
        advice = f"Name one of {valid}." if valid else "It has no terms; see Linear."
        raise ValueError(f"There is no covariate to draw {name} against. {advice}")
    values = banded(fit).parameter(name, sweep.at)
    states = style.state_labels(fit.states)
    if "from_state" in values.dims:
        values = values.rename(from_state="state")
        values["to_state"], states = [f"to {x}" for x in states], [f"from {x}" for x in states]
    if CLASS in values.dims:
        values, states = values.rename({CLASS: "state"}), style.class_labels(values[CLASS].values)
    own = values.dims[values.dims.index("state") + 1 :]
    entries = list(np.ndindex(*(values.sizes[dim] for dim in own)))
    draws = values.values.reshape(-1, len(sweep.values), len(states), len(entries))
    lines = (
        fit.parameter(name, sweep.at).values.reshape(draws.shape[1:])
        if len(fit.flat) == 1
        else None
    )
    across = max(n for n in (1, 2, 3, 4) if len(entries) % n == 0 and n * n <= len(entries))
    down = len(entries) // across
    ax, grid = style.panels(ax, (down, across), (3 + 3.4 * across, 1.6 + 2.4 * down), True)
    for i, (panel, entry) in enumerate(zip(grid.flat, entries, strict=True)):
        sweep.draw_states(panel, draws[..., i], levels, None if lines is None else lines[..., i])
        labels = ", ".join(str(values[dim].values[j]) for dim, j in zip(own, entry, strict=True))
        panel.set_ylabel(style.text(f"{name}[{labels}]" if own else name))
        if not sweep.has_labels:
            _mark_data(panel, effects.training_values(fit, name, sweep.covariate))
    for panel in grid[-1]:
        panel.set_xlabel(sweep.label(80 // across))
    colours = style.state_colours(len(states))
    style.legend(grid[0, 0], style.swatches(colours), states)
    return ax


def banded(fit: Any) -> Any:
    """An estimate's normal approximation, if it has one. Other fits have their own draws."""
    with suppress(NotIdentifiedError):
        return fit.with_uncertainty() if hasattr(fit, "with_uncertainty") else fit
    return fit


def _mark_data(ax: Any, seen: np.ndarray | None) -> None:
    """Ticks that show where the data lie, and so where a curve is only a guess."""
    if seen is not None:
        x = np.unique(np.quantile(seen, np.linspace(0, 1, _TICKS), method="nearest"))
        marks = {"color": style.GREY, "scalex": False, "scaley": False}
        ax.plot(x, np.full(len(x), 0.01), "|", transform=ax.get_xaxis_transform(), **marks)


def _about(fit: Any, name: str, column: Any) -> tuple[tuple | None, set]:
    """A covariate's labels, if it has any, and the period or None of each term in it."""
    levels, periods = None, set()
    for effect in (e for e in effects.effects_on(fit, name) if column in e.design.columns):
        levels = effect.design.levels_of(column)
        factors = [f for each in effect.design.products for f in each if f.column == column]
        if isinstance(effect, Curve) and effect.design.columns[0] == column:
            periods.add(effect.period)
        else:
            periods |= {factor.period for factor in factors}
    return levels, periods


def _range(fit: Any, name: str, column: Any) -> np.ndarray:
    levels, periods = _about(fit, name, column)
    if levels:
        return np.array(levels, object)
    if (seen := effects.training_values(fit, name, column)) is not None:
        low, high = seen.min(), seen.max()
    if periods and None not in periods and (seen is None or high - low > max(periods)):
        low, high = 0, max(periods)
    elif seen is None:
        raise ValueError(f"With no data to give its range, pass at={{{column!r}: values}}.")
    return np.linspace(low, high, _POINTS)


def _held(fit: Any, name: str, column: Any, at: dict, is_group: bool) -> str:
    (levels, periods), text = _about(fit, name, column), style.text(column)
    if column in at:
        return (
            f"{text} = {style.text(show(at[column])) if np.ndim(at[column]) == 0 else 'as given'}"
        )
    if is_group or levels:
        return f"a typical {text}" if is_group else f"{text} at its shares in the data"
    if periods and None not in periods:
        return f"{text} averaged over its cycle"
    seen = effects.training_values(fit, name, column)
    return text if seen is None else f"{text} at its mean ({seen.mean():.4g})"
