"""Refitting on the past alone, and predicting what came next."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeshmm.data import Table, clock, grid
from bayeshmm.data.column import counted, show
from bayeshmm.inference.over_draws import step_scores
from bayeshmm.model.reading import table_for
from bayeshmm.results.diagnostics import quietly, warn
from bayeshmm.results.fit import Fit
from bayeshmm.results.plots.backtest import plot_backtest
from bayeshmm.results.prediction.predictive import Part, Predictive, parts_of
from bayeshmm.results.printing import Printed, Section
from bayeshmm.support.limits import MAX_RUNS, require_at_most, require_count, require_room
from bayeshmm.support.precision import double
from bayeshmm.support.workers import Tick, Workers

_ESTIMATORS = ("ml", "map", "bayes", "vi")


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Printed):
    """The result of `backtest`, for the rows from `start` on.

    Attributes:
        scores: The log predictive density of each row given those before it; 0 for a missing one.
        predictive: The distribution of each row, as from `Fit.predictive`.
        fits: Each refit, under the time of the first step that it predicts.
        table: Those rows of the data.
    """

    scores: pd.Series
    predictive: Predictive
    fits: dict[Any, Fit]
    table: Table

    plot = plot_backtest

    @property
    def problems(self) -> list[str]:
        """What the refits warned of, each after its time."""
        return [f"At {show(at)}: {text}" for at, fit in self.fits.items() for text in fit.problems]

    def _sections(self) -> list[Section]:
        total = (
            f"Backtest of {counted(len(self.scores), 'row')} with "
            f"{counted(len(self.fits), 'refit')}: log predictive density "
            f"{self.scores.sum():.3f} (higher is better)"
        )
        return [total, *self.problems]


class _Window(NamedTuple):
    """The steps that one refit sees and predicts, and which of their rows are the predicted."""

    at: Any
    training: Table
    both: Table
    is_later: np.ndarray
    rows: np.ndarray  # the positions of those in the result


@double
def backtest(
    model: Any,
    data: Any,
    start: Any,
    every: int,
    *,
    window: int | None = None,
    estimator: str = "bayes",
    seed: int = 0,
    progress: bool = True,
    executor: Executor | None = None,
    **options: Any,
) -> Backtest:
    """Fit to the past, predict each of the next `every` steps from those before it, and repeat.

    Every refit searches afresh, and scales its default priors to its own past. Several sequences
    are cut at the same time, or with no times after the same number of steps.

    Args:
        start: The steps of the first fit, as a number or a fraction; or the first date to predict.
        window: The most steps that a fit looks back. By default it takes all the past.
        estimator: "bayes" for `fit_bayes`, or "ml", "map" or "vi".
        executor: Where to run the refits; by default on threads.
        options: Passed to the estimator, such as `num_samples`.
    """
    if estimator not in _ESTIMATORS:
        raise ValueError(f"estimator must be one of {_ESTIMATORS}, got {estimator!r}.")
    if isinstance(options.get("init"), Fit):
        raise ValueError("A fit as init may have seen the future. Leave it out.")
    table, every = table_for(model, data), require_count("every", every)
    position, times = _clock_of(table)
    first = _first_predicted(start, times)
    reach = len(times) if window is None else require_count("window", window, 2)
    _require_room_for(np.arange(first, len(times), every), reach, position)
    of_row = position[table.steps]
    numbers, windows = (of_row >= first).cumsum() - 1, []
    for cut in range(first, len(times), every):
        is_used = (position >= cut - reach) & (position < cut + every)
        is_later = (of_row >= cut) & (of_row < cut + every)
        if is_later.any():
            parts = table.only(is_used & (position < cut)), table.only(is_used)
            own = is_later[is_used[table.steps]], numbers[is_later]
            windows.append(_Window(times[cut], *parts, *own))
    # At one length, all the windows share their compiled code.
    room = max(each.both.num_steps for each in windows)
    task = partial(_refit, model, estimator, options | {"seed": seed, "progress": False}, room)
    with Workers(progress, executor) as workers:
        fits, scores, found = zip(*workers.map(task, windows, "Refitting"), strict=True)

    later = table.only(position >= first)
    order = np.argsort(np.concatenate([each.rows for each in windows]))
    result = Backtest(
        pd.Series(np.concatenate(scores)[order], later.index, name="log_density"),
        Predictive(later.index, [part for own in found for part in own]),
        {each.at: fit for each, fit in zip(windows, fits, strict=True)},
        later,
    )
    if troubled := sum(bool(fit.problems) for fit in fits):
        first_problem = result.problems[0]
        warn([f"{troubled} of {len(fits)} refits have problems. {first_problem}"], stacklevel=3)
    return result


def _require_room_for(cuts: np.ndarray, reach: int, position: np.ndarray) -> None:
    """Each refit keeps its data, padded to the length of the longest."""
    require_at_most(MAX_RUNS, "refits", len(cuts), "Raise every or start.")
    begins, ends = np.searchsorted(np.sort(position), [cuts - reach, cuts])
    remedy = "Raise every, or set a window."
    require_room("The refits' data", remedy, refits=len(cuts), steps=(ends - begins).max())


def _clock_of(table: Table) -> tuple[np.ndarray, pd.Index]:
    """Each step's position on one clock for all sequences, and the time of each position."""
    if table.step_times is not None:
        return pd.factorize(clock.as_instants(table.step_times), sort=True)
    position = grid.positions(table.lengths)
    return position, table.times() if len(table.names) == 1 else pd.RangeIndex(position.max() + 1)


def _first_predicted(start: Any, times: pd.Index) -> int:
    number: Any = start
    if isinstance(start, Integral) and not isinstance(start, bool):
        first = int(start)
    elif isinstance(start, Real) and 0 < number < 1:
        first = round(float(start) * len(times))
    elif isinstance(times, pd.DatetimeIndex | pd.PeriodIndex) and not isinstance(start, Real):
        try:
            first = int((times < start).sum())
        except TypeError:
            raise ValueError(
                f"start must be a date like those of the data, such as {show(times[-1])}; got "
                f"{start!r}."
            ) from None
    else:
        raise ValueError(
            f"start must be a number of steps, a fraction, or with dates a date; got {start!r}."
        )
    if not 2 <= first < len(times):
        raise ValueError(
            f"start={start!r} must leave 2 steps to fit and 1 to predict, of {len(times):,}."
        )
    return first


@double
def _refit(
    model: Any, estimator: str, options: dict, room: int, window: _Window, tick: Tick
) -> tuple[Fit, np.ndarray, list[Part]]:
    try:
        with quietly():
            fit = getattr(model, f"fit_{estimator}")(replace(window.training, room=room), **options)
        prepared = fit.prepare(replace(window.both, room=room))
        steps = window.both.steps[window.is_later]
        scores = fit.ask(step_scores, prepared.batch).log_mean[steps]
        # ML may rule out a later step. That is a score of -inf, and no reason to stop.
        return fit, scores, parts_of(fit, prepared, steps, window.rows, is_checked=False)
    except ValueError as error:
        error.args = (f"In the refit at {show(window.at)}: {error}",)
        raise
