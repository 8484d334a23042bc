"""How ML, MAP and Bayes predict as the training data grow."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayeshmm.data import Table
from bayeshmm.results.checks.holdout import Holdout
from bayeshmm.results.fit import Fit
from bayeshmm.results.plots import estimators
from bayeshmm.results.printing import Printed, Section

_SIZES = 6
_FEWEST_STEPS = 20


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(Printed):
    """The result of `Comparison.learning_curve`.

    Attributes:
        scores: The held-out log predictive density per step, with a row for each number of
            training steps and a column for each estimator. NaN where it has no estimate.
        problems: By (steps, estimator), what a fit would have warned of, or why there is none.
        extra_counts: As in `Comparison`.
    """

    scores: pd.DataFrame
    problems: dict[tuple[int, str], list[str]]
    extra_counts: tuple[str, ...] = ()

    plot = estimators.plot_learning_curve

    def _sections(self) -> list[Section]:
        troubled = ", ".join(f"{name} at {steps:,}" for steps, name in self.problems)
        notes = [f"See .problems for {troubled}."] if troubled else []
        if self.extra_counts:
            names = ", ".join(self.extra_counts)
            notes.append(f"For {names}, map adds one count that the posterior lacks.")
        return ["Held-out log predictive density per step, by training steps", self.scores, *notes]


def learning_curve(
    fit: Callable[[str, Table], Fit],
    names: Sequence[str],
    holdout: Holdout,
    sizes: Iterable[float] | None,
) -> LearningCurve:
    """Score the tail after `fit(name, table)` on ever longer starts of the head."""
    head = holdout.head
    if sizes is None:
        longest = int(head.lengths.max())
        shortest = min(max(_FEWEST_STEPS // len(head.names), longest // 100, 2), longest)
        sizes = np.geomspace(shortest, longest, _SIZES).round().astype(int).tolist()
    tables = {table.num_steps: table for table in map(head.head, sizes)}
    if not tables:
        raise ValueError("sizes must hold at least one fraction or number of steps.")
    scores = pd.DataFrame(np.nan, pd.Index(sorted(tables), name="steps"), list(names))
    problems, extra_counts = {}, dict[str, None]()
    for steps in sorted(tables):
        for name in names:
            try:
                # Trouble is to be expected from few data, so it is listed and not warned of.
                fitted = fit(name, tables[steps])
                scores.loc[steps, name] = holdout.terms(fitted).mean()
                extra_counts |= dict.fromkeys(getattr(fitted, "extra_counts", ()))
                found = fitted.problems
            except ValueError as error:
                found = [str(error)]
            if found:
                problems[steps, name] = found
    return LearningCurve(scores, problems, tuple(extra_counts))
