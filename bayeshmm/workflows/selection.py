"""Choosing the number of states."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayeshmm.data import Table
from bayeshmm.data.column import counted
from bayeshmm.hmm import HMM
from bayeshmm.inference.refusals import NoEstimateError
from bayeshmm.model.reading import table_for
from bayeshmm.results.checks import loo
from bayeshmm.results.checks.holdout import Holdout, score_columns
from bayeshmm.results.diagnostics import quietly
from bayeshmm.results.fit import Fit
from bayeshmm.results.posterior import Posterior
from bayeshmm.results.printing import Printed, Section
from bayeshmm.results.variational import Variational
from bayeshmm.support.limits import MAX_STATES, require_count
from bayeshmm.support.workers import Workers
from bayeshmm.workflows.selection_plot import plot_selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CRITERIA = ("aic", "bic", "loo", "holdout", "elbo", "evidence")
# A larger model must lead by this many standard errors, and by this much log density: the
# standard error of a smaller difference is itself unreliable.
_ERRORS, _LEAD = 2, 4
# A difference in AIC or BIC of up to this is no evidence.
_TIE = 2


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Printed):
    """The result of `select_states`.

    Attributes:
        table: A row for each number of states. "aic" and "bic" are of the ML fit, and lower is
            better. "loo" and "holdout" are log predictive densities, and higher is better; each
            has its standard error ("_se"), its difference from the highest ("_diff"), and the
            standard error of that difference ("_dse"). "elbo" is a variational fit's bound on the
            log evidence, and higher is better. "evidence" is that itself, and "posterior" the
            probability of each candidate if all were equally likely before. "problems" has a line
            for each warning.
        best: The recommended number of states.
        criterion: The column by which it was chosen.
        fits: For each number of states, the estimator's fit to all the data.
    """

    table: pd.DataFrame
    best: int
    criterion: str
    fits: dict[int, Fit]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """How far each candidate falls short of the best by each criterion."""
        return plot_selection(self.table, self.best, self.criterion, ax)

    def _sections(self) -> list[Section]:
        hidden = ["num_params", "log_likelihood", "loo_se", "holdout_se", "evidence_se", "problems"]
        scores = self.table.drop(columns=hidden, errors="ignore").map("{:.2f}".format)
        scores.index = [counted(k, "state") for k in scores.index]
        verdict = (
            f"Recommended: {counted(self.best, 'state')}, the fewest that no other "
            f"candidate clearly beats on {self.criterion}."
        )
        if self.best == self.table.index[-1] and len(self.table) > 1:
            verdict += " It is the largest candidate, so try more states too."
        if self.fits[self.best].problems:
            verdict += " Its fit has problems, so its scores may be wrong too: see below."
        fitted = self.table.loc[list(self.fits)]
        votes = {name: _recommend(fitted, name) for name in CRITERIA if _is_scored(fitted, name)}
        if others := [f"{k} by {name}" for name, k in votes.items() if k != self.best]:
            verdict += f"\nOther criteria differ: {', '.join(others)}."
        problems = self.table["problems"].items()
        notes = [f"With {k}: {line}" for k, text in problems for line in text.splitlines()]
        return [scores, verdict, *notes]


def select_states(
    model: HMM,
    data: Any,
    num_states: Iterable[int] = range(1, 6),
    *,
    estimator: str = "bayes",
    criterion: str | None = None,
    holdout: float | None = 0.2,
    holdout_by: str = "step",
    seed: int = 0,
    progress: bool = True,
    executor: Executor | None = None,
    **options: Any,
) -> Selection:
    """Fit the model with each number of states, and recommend the fewest that the data support.

    Args:
        model: Its own number of states, and their names, are ignored.
        estimator: The fit to score and return: "bayes" for `model.fit_bayes`, and so on.
        criterion: "loo", "holdout", "evidence", "bic", "aic" or "elbo". By default "loo" for
            "bayes", "elbo" for "vi", and "bic" for point estimates and for "bayes" with lags.
        holdout: The tail of each sequence, as a fraction or a number of steps, which a second fit
            to the rest predicts. None skips this.
        holdout_by: "step", or "sequence" to hold out that share or number of whole sequences.
        options: Passed to the estimator, such as `num_samples`.
    """
    if not isinstance(model, HMM):
        raise ValueError(
            f"model must be an HMM that is not yet fitted, got {type(model).__name__}."
        )
    estimators = [name.removeprefix("fit_") for name in dir(model) if name.startswith("fit_")]
    if estimator not in estimators:
        raise ValueError(f"estimator must be one of {estimators}, got {estimator!r}.")
    if criterion not in (None, *CRITERIA):
        raise ValueError(f"criterion must be one of {CRITERIA}, got {criterion!r}.")
    if criterion == "holdout" and not holdout:
        raise ValueError("criterion='holdout' needs holdout=, such as 0.2.")
    if criterion == "loo" and estimator in ("ml", "map"):
        raise ValueError("criterion='loo' needs a posterior. Use estimator='bayes'.")
    if criterion == "evidence" and estimator != "bayes":
        raise ValueError("criterion='evidence' needs estimator='bayes'.")
    if criterion == "elbo" and estimator != "vi":
        raise ValueError("criterion='elbo' needs estimator='vi'.")
    table = table_for(model, data)
    candidates = _candidates(model, table, num_states)
    parts = (
        Holdout.of(candidates[min(candidates)], table, holdout, holdout_by, seed)
        if holdout
        else None
    )
    common = {"seed": seed, "progress": progress, "executor": executor}
    trials = {
        k: _Trial(candidate, estimator, options, common) for k, candidate in candidates.items()
    }
    # Side by side, one candidate compiles while another runs. The largest take longest.
    with Workers(progress) as workers:
        largest_first = reversed(trials.values())
        workers.map(lambda trial, _: trial.run(table, parts, criterion), largest_first, "Fitting")
    fits = {k: trial.fit for k, trial in trials.items() if trial.fit is not None}
    if not fits:
        raise NoEstimateError(" ".join(next(iter(trials.values())).problems))
    scores = _tabulate(trials)
    criterion = criterion or _default_criterion(scores)
    return Selection(scores, _recommend(scores.loc[list(fits)], criterion), criterion, fits)


class _Trial:
    """One candidate's fits and scores."""

    def __init__(self, model: HMM, estimator: str, options: dict, common: dict) -> None:
        self.model, self.estimator, self.options, self.common = model, estimator, options, common
        self.fit: Fit | None = None
        self.scores: dict[str, float] = {}
        self.terms: dict[str, np.ndarray] = {}
        self.problems: list[str] = []

    @quietly()
    def run(self, table: Table, parts: Holdout | None, criterion: str | None) -> None:
        self.fit = fit = self._fitted(self.estimator, table)
        ml: Any = fit if self.estimator == "ml" else self._fitted("ml", table, "For AIC and BIC: ")
        for name in ("num_params", "log_likelihood", "aic", "bic"):
            self.scores[name] = np.nan if ml is None else getattr(ml, name)
        if isinstance(fit, Variational):
            self.scores["elbo"] = fit.elbo
        # LOO weights assume draws from the posterior itself, so they are no default for VI.
        by_default = self.estimator == "bayes" and fit is not None and not loo.has_lags(fit)
        if isinstance(fit, Posterior) and (criterion == "loo" or by_default):
            result = loo.loo(fit, "sequence" if loo.has_lags(fit) else "step")
            self.scores["loo"], self.terms["loo"] = result.elpd, result.pointwise.to_numpy()
            self.problems += result.problems
        if isinstance(fit, Posterior) and criterion == "evidence":
            evidence = fit.log_evidence(seed=self.common["seed"])
            self.scores |= {"evidence": evidence.value, "evidence_se": evidence.se}
            self.problems += evidence.problems
        if parts is None or fit is None:
            return
        earlier = self._fitted(self.estimator, parts.head, "For the held-out score: ")
        if earlier is not None:
            self.terms["holdout"] = parts.terms(earlier)
            self.scores["holdout"] = self.terms["holdout"].sum()

    def _fitted(self, estimator: str, table: Table, purpose: str = "") -> Fit | None:
        options = self.options if estimator == self.estimator else {}
        try:
            fit = getattr(self.model, f"fit_{estimator}")(table, **self.common, **options)
        except NoEstimateError as error:
            self.problems.append(f"{purpose}{error}")
            return None
        self.problems += [purpose + text for text in fit.problems if text not in self.problems]
        return fit


def _candidates(model: HMM, table: Table, num_states: Iterable[int]) -> dict[int, HMM]:
    if not np.iterable(num_states):
        raise ValueError(
            f"num_states must list the candidates, as range(1, 6); got {num_states!r}."
        )
    sizes = set()
    for size in num_states:
        if require_count("Each of num_states", size) > MAX_STATES:
            raise ValueError(f"The limit is {MAX_STATES:,} states, got {size:,}.")
        sizes.add(int(size))
    if not sizes:
        raise ValueError("num_states is empty. List the candidates, as in range(1, 6).")
    if table.known is not None and not pd.isna(table.known).all():
        raise ValueError("known_states fix the states, so there is no number of states to choose.")
    model, candidates = model.knowing(table), {}
    # Trying one state more shows a fixed number even if the model's own is the only candidate.
    for size in sorted(sizes if len(sizes) > 1 else {*sizes, max(sizes) + 1}):
        try:
            candidates[size] = replace(model, states=size)
            candidates[size].bind(table)
        except ValueError as error:
            raise ValueError(
                f"The model's mask, priors or fixed values fix the number of states at "
                f"{len(model.states)}. With {size}: {error} To choose the number of states, give "
                "no allowed= and only priors that are the same for all states."
            ) from None
    return {size: candidates[size] for size in sorted(sizes)}


def _tabulate(trials: dict[int, _Trial]) -> pd.DataFrame:
    scores = pd.DataFrame({k: trial.scores for k, trial in trials.items()}).T
    table = scores[["num_params", "log_likelihood", "aic", "bic"]].astype({"num_params": "Int64"})
    for name in ("loo", "holdout"):
        terms = {k: trial.terms[name] for k, trial in trials.items() if name in trial.terms}
        table = table.join(score_columns(name, terms)) if terms else table
    table = table.join(scores.filter(["elbo", "evidence", "evidence_se"]))
    if "evidence" in table:
        weights = np.exp(table["evidence"] - table["evidence"].max())
        table["posterior"] = weights / weights.sum()
    table["problems"] = ["\n".join(trial.problems) for trial in trials.values()]
    return table.rename_axis("num_states")


def _default_criterion(table: pd.DataFrame) -> str:
    if "loo" in table or "elbo" in table:
        return "loo" if "loo" in table else "elbo"
    return "holdout" if table["bic"].isna().all() and "holdout" in table else "bic"


def _is_scored(table: pd.DataFrame, criterion: str) -> bool:
    return criterion in table and bool(np.isfinite(table[criterion]).any())


def _recommend(table: pd.DataFrame, criterion: str) -> int:
    """The fewest states whose score is not clearly worse than the best."""
    if not _is_scored(table, criterion):
        raise ValueError(f"No candidate has a finite {criterion}. Choose another criterion.")
    if criterion in ("aic", "bic"):
        close = table[criterion] <= table[criterion].min() + _TIE
    elif criterion in ("elbo", "evidence"):
        close = table[criterion] >= table[criterion].max() - _TIE / 2
    else:
        close = -table[f"{criterion}_diff"] <= np.fmax(_ERRORS * table[f"{criterion}_dse"], _LEAD)
    return int(close.idxmax())
