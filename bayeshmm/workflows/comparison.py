"""ML, MAP and Bayes side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from bayeshmm.data import Table
from bayeshmm.inference.refusals import NoEstimateError
from bayeshmm.model.reading import table_for
from bayeshmm.results.checks.holdout import Holdout, errors_against
from bayeshmm.results.diagnostics import quietly, warn
from bayeshmm.results.estimate import Estimate
from bayeshmm.results.fit import Fit
from bayeshmm.results.labels import entry_names, interval_names
from bayeshmm.results.plots import estimators as estimator_plots
from bayeshmm.results.posterior import Posterior
from bayeshmm.results.printing import Printed, Section
from bayeshmm.results.variational import Variational
from bayeshmm.support.workers import Workers
from bayeshmm.workflows import learning

ESTIMATORS = ("ml", "map", "bayes")
_ALL = (*ESTIMATORS, "vi")
_MOST_WITH_INTERVALS = 300  # free parameters; for more, the curvature costs more than the fit


@dataclass(frozen=True, eq=False)
class _Trial:
    """What is compared, on which data, and with which options."""

    model: Any
    names: tuple[str, ...]
    holdout: Holdout | None
    options: dict[str, Any]
    sampling: dict[str, Any]

    def fit(self, name: str, table: Table) -> Fit:
        """The estimator's fit. It is for the caller to report its problems."""
        sampling = self.sampling if name == "bayes" else {}
        with quietly():
            return getattr(self.model, f"fit_{name}")(table, **self.options, **sampling)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printed):
    """The result of `compare_estimators`.

    Attributes:
        parameters: A row for each parameter: each estimate, with its interval. Those of ML and
            MAP are by the normal approximation, for up to 300 parameters.
        scores: A row for each estimator: the sum and the mean of its log predictive densities of
            the held-out steps, each given the steps before it; the sum's difference from the
            highest ("diff"); and the standard error of that difference ("dse").
        fits: Each estimator's fit to the training steps, with the states labelled alike.
        reasons: Why an estimator gave no fit.
    """

    parameters: pd.DataFrame
    scores: pd.DataFrame
    fits: dict[str, Fit]
    reasons: dict[str, str]
    _trial: _Trial

    plot = estimator_plots.plot_comparison

    @property
    def problems(self) -> list[str]:
        """What the fits warned of, each after the name of its estimator."""
        return [f"{name}: {problem}" for name, fit in self.fits.items() for problem in fit.problems]

    @property
    def extra_counts(self) -> list[str]:
        """The parameters for which MAP has one pseudo-count more than the posterior's prior."""
        fit = self.fits.get("map")
        return fit.extra_counts if isinstance(fit, Estimate) else []

    def plot_transitions(self, covariate: Any = None, **options: Any) -> Any:
        """The posterior's `plot_transitions`, with ML and MAP marked."""
        pivot = _pivot(self.fits)
        others = (name for name in ("ml", "map") if self.fits.get(name, pivot) is not pivot)
        marks: dict = {name: self.fits[name] for name in others}
        return pivot.plot_transitions(covariate, **marks, **options)

    def learning_curve(self, sizes: Iterable[float] | None = None) -> learning.LearningCurve:
        """Refit on ever longer starts of the training data, and score the same held-out steps.

        Each score is given all the training steps, so only the parameters differ.

        Args:
            sizes: Fractions of each training sequence, or numbers of its steps. By default six.
        """
        trial = self._trial
        if trial.holdout is None:
            raise ValueError("A learning curve needs held-out data: compare with holdout=0.2.")
        return learning.learning_curve(trial.fit, trial.names, trial.holdout, sizes)

    def plot_learning_curve(self, sizes: Iterable[float] | None = None, *, ax: Any = None) -> Any:
        """Compute the `learning_curve` at these sizes, and draw it."""
        return self.learning_curve(sizes).plot(ax=ax)

    def _sections(self) -> list[Section]:
        sections: list[Section] = [self.parameters]
        if names := self.extra_counts:
            sections.append(
                f"For {', '.join(names)}, map adds one count that the posterior lacks, so it is "
                "not that posterior's mode. A prior that you state is used as it is."
            )
        if (parts := self._trial.holdout) is not None:
            fitted = parts.head.num_steps
            sections = [
                f"Fitted to {fitted:,} of {fitted + parts.tail.num_steps:,} steps "
                "(holdout=None fits all)",
                *sections,
                f"\nLog predictive density of the {parts.scored.sum():,} held out, each given "
                "those before it (higher is better)",
                self.scores.map("{:.3f}".format),
                "A diff within 4, or within 2 dse, may be chance.",
            ]
        sections += [f"\n{name}: {why}" for name, why in self.reasons.items()]
        return sections + [f"Problem with {problem}" for problem in self.problems]


def compare_estimators(
    model: Any,
    data: Any,
    holdout: float | None = 0.2,
    *,
    holdout_by: str = "step",
    estimators: Sequence[str] = ESTIMATORS,
    prob: float = 0.9,
    seed: int = 0,
    progress: bool = True,
    **sampling: Any,
) -> Comparison:
    """Fit each estimator to the head of each sequence, and score the tail given the head.

    Args:
        holdout: The tail, as a fraction or a number of steps. None fits all and scores nothing.
        holdout_by: "step", or "sequence" to hold out that share or number of whole sequences.
        estimators: Any of "ml", "map", "bayes" and "vi".
        prob: The probability of the intervals.
        sampling: Passed to `fit_bayes`.
    """
    if not estimators or not set(estimators) <= set(_ALL):
        raise ValueError(f"estimators must be among {_ALL}, got {estimators!r}.")
    interval_names(prob)  # refuses a bad one before anything is fitted
    table = table_for(model, data)
    parts = Holdout.of(model, table, holdout, holdout_by, seed) if holdout else None
    if parts is not None:
        model, table = model.knowing(table), parts.head
    options = {"seed": seed, "progress": progress}
    trial = _Trial(model, tuple(dict.fromkeys(estimators)), parts, options, sampling)
    fits, reasons = {}, {}
    for name in trial.names:
        try:
            fits[name] = trial.fit(name, table)
        except NoEstimateError as error:
            reasons[name] = str(error)
    if not fits:
        raise NoEstimateError(" ".join(reasons.values()))
    pivot = _pivot(fits)
    for name, fit in fits.items():
        if isinstance(fit, Estimate | Variational) and fit is not pivot:
            fits[name] = fit.aligned_to(pivot)
    # Each table compiles programs of its own, so they are made side by side.
    tables = partial(_parameters, fits, prob), partial(_scores, fits, parts)
    with Workers(progress) as workers:
        parameters, scores = workers.map(lambda make, _: make(), tables, "Comparing")
    result = Comparison(parameters, scores, fits, reasons, trial)
    warn(result.problems, stacklevel=2)
    return result


def _parameters(fits: dict[str, Fit], prob: float) -> pd.DataFrame:
    columns, bounds = {}, interval_names(prob)[1]
    for name, fit in fits.items():
        columns[name] = pd.Series(fit.centre[fit.joint.varies], entry_names(fit.joint))
        is_small = fit.joint.num_free <= _MOST_WITH_INTERVALS
        if isinstance(fit, Posterior) or (isinstance(fit, Estimate) and is_small):
            columns |= {f"{name} {end}": x for end, x in fit.summary(prob)[bounds].items()}
    return pd.DataFrame(columns)


def _pivot(fits: dict[str, Fit]) -> Fit:
    """The fit whose labelling of the states the others follow."""
    return fits.get("bayes") or fits.get("vi") or fits.get("map") or fits["ml"]


def _scores(fits: dict[str, Fit], holdout: Holdout | None) -> pd.DataFrame:
    columns, index = ["log_density", "per_step", "diff", "dse"], pd.Index(fits, name="estimator")
    if holdout is None:
        return pd.DataFrame(index=index[:0], columns=columns, dtype=float)
    terms = {name: holdout.terms(fit) for name, fit in fits.items()}
    totals = pd.Series([x.sum() for x in terms.values()], index)
    errors = errors_against(totals.idxmax(), terms)
    values = [totals, totals / holdout.scored.sum(), totals - totals.max(), errors]
    return pd.DataFrame(dict(zip(columns, values, strict=True)), index)
