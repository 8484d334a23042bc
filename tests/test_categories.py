"""Covariates whose labels are declared, so that known parameters can have them too."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayeshmm as bh
from bayeshmm.data import as_table

SEASONS = {"season": ["wet", "dry", "cold"]}
MODEL = bh.HMM(
    2,
    bh.Regression(["season"], categories=SEASONS),
    transitions=bh.LogitTransitions(["season"], categories=SEASONS),
    initial=[1, 0],
)
KNOWN = MODEL.with_params(
    transition_coef=[[[0, 0, 0], [-1, 2, 3]], [[1, 0, 0], [0, 0, 0]]],
    coef=[[0, 1, 2], [5, 0, -1]],
    scale=1,
)
FRAME = pd.DataFrame({"season": ["dry", "cold"], "y": [0.5, 3.0]})


def test_known_parameters_take_labels(tmp_path):
    leave = special.expit(-1 + 3)
    second = [1 - leave, leave] @ stats.norm.pdf(3.0, [2, 4])
    expected = stats.norm.logpdf(0.5, 1) + np.log(second)
    KNOWN.save(tmp_path / "fit")
    for fit in (KNOWN, bh.load(tmp_path / "fit")):
        assert fit.params["term"].values.tolist() == ["intercept", "season[dry]", "season[cold]"]
        assert repr(fit.model) == repr(MODEL)
        assert fit.score(FRAME) == pytest.approx(expected)
    with pytest.raises(ValueError, match="row 1: the label 'hot' is new"):
        KNOWN.score(FRAME.assign(season=["dry", "hot"]))


def test_a_fit_keeps_the_declared_order_and_takes_numbers_as_labels():
    model = bh.HMM(1, bh.Regression(["site"], categories={"site": [3, 4, 1, 2]}))
    frame = pd.DataFrame({"site": [1, 2, 3] * 3, "y": np.arange(9.0) ** 2})
    (channel,) = model.bind(as_table(frame)).channels
    assert channel.family.terms == ("intercept", "site[1]", "site[2]")
    with pytest.raises(ValueError, match="column 'site', row 2: unknown label 6"):
        model.fit_ml(frame.replace({"site": {3: 6}}))


@pytest.mark.parametrize(
    ("categories", "message"),
    [
        (["wet", "dry"], "must be a dict"),
        ({"month": [1, 2]}, "names 'month'"),
        ({"season": ["wet"]}, "from 2 to 200"),
        ({"season": ["wet", "wet"]}, "distinct"),
    ],
)
def test_bad_categories_are_named(categories, message):
    for kind in (bh.Regression, bh.LogitTransitions):
        with pytest.raises(ValueError, match=message):
            kind(["season"], categories=categories)
