"""Any fits of the same data, in one table."""

from collections.abc import Hashable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from bayeshmm.data.column import show
from bayeshmm.inference.evidence.constant import NoEvidenceError
from bayeshmm.results.checks import loo
from bayeshmm.results.checks.holdout import score_columns
from bayeshmm.results.checks.replicates import observed_values
from bayeshmm.results.diagnostics import quietly
from bayeshmm.results.estimate import Estimate
from bayeshmm.results.fit import Fit
from bayeshmm.results.posterior import Posterior
from bayeshmm.support.precision import double

_OF_ESTIMATES = ["num_params", "log_likelihood", "aic", "bic"]


@double
def compare(fits: Mapping[Hashable, Fit]) -> pd.DataFrame:
    """A row for each fit, with the scores that it has and NaN for the others. Nothing is refitted.

    Estimates have "aic" and "bic", where lower is better. Posteriors have "loo" and "evidence",
    where higher is better, with standard errors as in `select_states`. LOO goes by step, or by
    sequence if a model has lags. ValueError unless all fits explain the same values.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError("compare takes a dict of names and fits, with at least one entry.")
    for name, fit in fits.items():
        if not isinstance(fit, Estimate | Posterior):
            raise ValueError(
                f"{show(name)} must be the result of a fit method, got a {type(fit).__name__}."
            )
    (first, reference), *others = fits.items()
    for name in (name for name, fit in others if not _explain_the_same(reference, fit)):
        raise ValueError(
            f"{show(first)} and {show(name)} were fitted to different data, so their scores cannot "
            "be compared. Give them the same rows, columns, sequences and number of lags."
        )
    by = "sequence" if any(map(loo.has_lags, fits.values())) else "step"
    rows, terms = [], {}
    for number, fit in enumerate(fits.values()):
        row = {key: getattr(fit, key, np.nan) for key in _OF_ESTIMATES}
        row, problems = row | dict.fromkeys(["evidence", "evidence_se"], np.nan), [*fit.problems]
        if isinstance(fit, Posterior) and (by == "step" or len(fit.prepare(None).table.names) > 1):
            result = loo.loo(fit, by)
            terms[number], problems = result.pointwise.to_numpy(), problems + result.problems
        with quietly(), suppress(NoEvidenceError):
            if isinstance(fit, Posterior):
                evidence = fit.log_evidence()
                row |= {"evidence": evidence.value, "evidence_se": evidence.se}
                problems += evidence.problems
        rows.append(row | {"problems": "\n".join(problems)})
    table = pd.DataFrame(rows).astype({"num_params": "Int64"})
    scores = score_columns("loo", terms).reindex(table.index)
    table = pd.concat([table[_OF_ESTIMATES], scores, table.drop(columns=_OF_ESTIMATES)], axis=1)
    return table.set_axis(pd.Index(list(fits), name="fit", tupleize_cols=False))


def _explain_the_same(one: Fit, other: Fit) -> bool:
    ours, theirs = _explained(one), _explained(other)
    if len(ours) == len(theirs) and set(ours) != set(theirs):
        theirs = dict(zip(ours, theirs.values(), strict=True))  # Unnamed columns go by position.
    return set(ours) == set(theirs) and all(ours[key].equals(theirs[key]) for key in ours)


def _explained(fit: Fit) -> dict[Hashable, pd.Series]:
    """The values that the likelihood has terms for, and what else it is conditional on."""
    prepared = table, _ = fit.prepare(None)
    found = {
        c: own
        for ch in fit.joint.channels
        for c, own in zip(ch.columns, ch.find(table), strict=True)
    }
    explained = {
        name: pd.Series(table.values(found[name]), dtype=object)[~np.isnan(y)]
        for name, y in observed_values(fit.joint, prepared).items()
    }
    about = {"lengths": table.lengths, "weights": table.weights, "known states": table.known}
    return explained | {(key,): pd.Series(x, dtype=object).dropna() for key, x in about.items()}
