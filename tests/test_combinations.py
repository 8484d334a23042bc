"""Random combinations of family, terms, dynamics, constraints, missing values and weights.

Each agrees with the enumeration of its paths and survives saving, or is refused for a reason that
the manual gives and then drawn again. By default there is one for each kind of dynamics. For more:

    BAYESHMM_COMBINATIONS=0:200 pytest tests/test_combinations.py
"""

import itertools
import os

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from combinations import LENGTHS, Combination
from numpy.testing import assert_allclose
from scipy import special

import bayeshmm as bh
from bayeshmm.model.reading import table_for
from bayeshmm.support.precision import double

SEEDS = range(*map(int, os.environ.get("BAYESHMM_COMBINATIONS", "6").split(":")))
PAST = 4  # rows of the first sequence, which queries continue
CLOSE = {"rtol": 1e-7, "atol": 1e-7}  # a cut-off on the ages of stays may cost 1e-8 a sequence


@double
def at_random(case):
    """The model bound to its data, at a random point near where a fit would start."""
    table = table_for(case.model, case.data(case.frame))
    joint = case.model.bind(table)

    @jax.jit
    def moved(joint, noise):
        return joint.pack(joint.constrain(joint.unconstrain(joint.start) + noise)[0])

    packed = moved(joint, case.rng.normal(0, 0.4, joint.num_free))
    return bh.Fit(case.model, joint, np.array(packed)[None, None], table)


def state_probs(case, paths, log_weights):
    """P(state) at each row, for weights on the paths that may differ by row."""
    weights = np.broadcast_to(special.softmax(log_weights, 0), paths.shape)
    return np.einsum("pt,ptk->tk", weights, np.eye(case.count)[paths])


def check_filter(case, fit, rows):
    expected = state_probs(case, *case.enumerated(fit.params, rows))
    assert_allclose(fit.filter()[: len(rows)], expected, **CLOSE)


def check_stream(case, fit, rows):
    stream, found = fit.stream(), []
    for row in rows.to_dict("records"):
        time = {"time": row["time"]} if case.model.needs.elapsed_time else {}
        found.append(stream.update({name: row[name] for name in stream.columns}, **time))
    paths, log_joint = case.enumerated(fit.params, rows)
    assert_allclose(found, state_probs(case, paths, log_joint), **CLOSE)
    assert_allclose(stream.log_likelihood, special.logsumexp(log_joint[:, -1]), **CLOSE)


def check_given(case, fit, rows):
    whole, past = (case.enumerated(fit.params, x)[1][:, -1] for x in (rows, rows[:PAST]))
    expected = (special.logsumexp(whole) - special.logsumexp(past)) * rows.get("weight", [1])[0]
    found = fit.score(case.data(rows[PAST:]), given=case.data(rows[:PAST]))
    assert_allclose(found, expected, **CLOSE)


def check_forecast(case, fit, rows):
    columns = [column for emission in case.emissions for column in emission.case.columns]
    blank = rows.copy()
    blank.loc[PAST:, columns] = np.nan
    ahead = (rows["time"][PAST:] - rows["time"][PAST - 1]).tolist()
    needs = case.model.needs
    covariates = rows[PAST:][list(needs.covariates)] if needs.covariates else None
    steps = ahead if needs.elapsed_time else len(ahead)
    found = fit.forecast(steps, covariates, given=case.data(rows[:PAST])).states
    expected = state_probs(case, *case.enumerated(fit.params, blank))[PAST:]
    if case.chain.exact:  # The enumeration is of those who have not entered it.
        found = found.drop(columns=case.chain.exact)
        found, expected = (
            found.div(found.sum(axis=1), axis=0),
            np.delete(expected, case.chain.exact, 1),
        )
    assert_allclose(found, expected, **CLOSE)


QUERIES = {
    "filter": check_filter,
    "stream": check_stream,
    "given": check_given,
    "forecast": check_forecast,
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_combination_agrees_with_enumeration_or_is_refused(seed, tmp_path):
    for attempt in itertools.count():
        case = Combination(seed, attempt)
        if not case.refusals:
            break
        with pytest.raises(ValueError, match="|".join(case.refusals)):
            case.model.fit_ml(case.data(case.frame))
    print(case.model)
    fit = at_random(case)
    case.chain.check_constraints(fit.params)
    for emission in case.emissions:
        emission.check_constraint(fit.params)

    score, smoothed = 0.0, []
    for _, rows in case.frame.groupby("id"):
        paths, log_joint = case.enumerated(fit.params, rows)
        weight = rows["weight"].iloc[0] if "weight" in rows else 1
        score += weight * special.logsumexp(log_joint[:, -1])
        smoothed.append(state_probs(case, paths, log_joint[:, -1:]))
    assert np.isfinite(score)
    assert_allclose(fit.score(), score, **CLOSE)
    assert_allclose(fit.smooth(), np.concatenate(smoothed), **CLOSE)

    fit.save(tmp_path / "fit.nc")
    again = bh.load(tmp_path / "fit.nc")
    assert repr(again) == repr(fit) and repr(again.model) == repr(fit.model)
    xr.testing.assert_identical(again.params, fit.params)
    assert_allclose(again.score(), score, **CLOSE)
    pd.testing.assert_frame_equal(again.smooth(), fit.smooth(), rtol=1e-10)
    QUERIES[case.query](case, again, case.frame[: LENGTHS[0]])
