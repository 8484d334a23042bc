"""ML, MAP and Bayes side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayeshmm.data import Table, as_table
from bayeshmm.inference.estimators import NoEstimateError
from bayeshmm.results.estimate import Estimate
from bayeshmm.results.fit import Fit
from bayeshmm.results.labels import entry_names, interval_names
from bayeshmm.results.posterior import Posterior

ESTIMATORS = ("ml", "map", "bayes")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare_estimators`.

    Attributes:
        parameters: A row for each parameter: each estimate, and the posterior's interval.
        scores: A row for each estimator: its log predictive density of the held-out steps.
        fits: Each estimator's fit to the training steps, with the states labelled alike.
        reasons: Why an estimator gave no fit.
    """

    parameters: pd.DataFrame
    scores: pd.DataFrame
    fits: dict[str, Fit]
    reasons: dict[str, str]

    def __repr__(self) -> str:
        sections = [self.parameters.to_string(float_format="{:.4g}".format)]
        if len(self.scores):
            scores = self.scores.to_string(float_format="{:.3f}".format)
            sections.append(f"Held-out log predictive density (higher is better)\n{scores}")
        return "\n\n".join(sections + [f"{name}: {why}" for name, why in self.reasons.items()])


def compare_estimators(
    model: Any,
    data: Any,
    holdout: float | None = 0.2,
    *,
    estimators: Sequence[str] = ESTIMATORS,
    prob: float = 0.9,
    seed: int = 0,
    progress: bool = True,
    **sampling: Any,
) -> Comparison:
    """Fit each estimator to the head of each sequence, and score the tail given the head.

    Args:
        holdout: The tail, as a fraction or a number of steps. None fits all and scores nothing.
        prob: The probability of the posterior intervals.
        sampling: Passed to `fit_bayes`.
    """
    if not estimators or not set(estimators) <= set(ESTIMATORS):
        raise ValueError(f"estimators must be among {ESTIMATORS}, got {estimators!r}.")
    bounds = interval_names(prob)[1]
    head, tail = as_table(data).split(holdout) if holdout else (as_table(data), None)
    if tail is not None:
        model = model.knowing(as_table(data))
    fits, reasons = {}, {}
    for name in estimators:
        options = sampling if name == "bayes" else {}
        try:
            fits[name] = getattr(model, f"fit_{name}")(
                head, seed=seed, progress=progress, **options
            )
        except NoEstimateError as error:
            reasons[name] = str(error)
    if not fits:
        raise NoEstimateError(" ".join(reasons.values()))
    pivot = fits.get("bayes") or fits.get("map") or next(iter(fits.values()))
    columns = {}
    for name, fit in fits.items():
        if isinstance(fit, Estimate) and fit is not pivot:
            fits[name] = fit = fit.aligned_to(pivot)
        columns[name] = pd.Series(fit.centre[fit.joint.varies], entry_names(fit.joint))
        if isinstance(fit, Posterior):
            columns |= {f"{name} {bound}": fit.summary(prob)[bound] for bound in bounds}
    return Comparison(pd.DataFrame(columns), _scores(fits, head, tail), fits, reasons)


def _scores(fits: dict[str, Fit], head: Table, tail: Table | None) -> pd.DataFrame:
    totals, steps = {}, 1
    if tail is not None:
        totals = {name: fit.score(tail, given=head) for name, fit in fits.items()}
        steps = len(tail.steps)
    scores = pd.Series(totals, dtype=float).rename_axis("estimator")
    return pd.DataFrame({"log_density": scores, "per_step": scores / steps})
