"""Posteriors with several modes: the draws follow their masses, and estimates stay in one."""

import warnings
from functools import cache

import numpy as np
import pytest
from importance import CASES, bimodal, model_of
from numpy.testing import assert_allclose, assert_array_equal

import bayeshmm as bh


@cache
def problem(family, number):
    return bimodal(CASES[family], number)


def fitted(family, number, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.FitWarning)
        return model_of(CASES[family]).fit_bayes(problem(family, number).y, **options)


def is_above(posterior, family, number):
    case = CASES[family]
    return case.link(posterior.draws[case.level].values).sum(2) > problem(family, number).cut


@pytest.fixture(scope="module")
def posterior():
    return fitted("Gaussian", 3)


def cases():
    for family in CASES:
        for number, chains in enumerate([4, 1, 3, 2]):
            for sampler in ("gibbs", "nuts"):
                is_quick = (family, number, sampler) == ("Gaussian", 3, "gibbs")
                marks = [] if is_quick else pytest.mark.slow
                yield pytest.param(family, number, sampler, chains, marks=marks)


@pytest.mark.parametrize("family, number, sampler, chains", list(cases()))
def test_masses_match_importance_sampling(family, number, sampler, chains):
    expected = problem(family, number)
    assert expected.error < 0.006
    posterior = fitted(family, number, sampler=sampler, num_chains=chains)
    share = is_above(posterior, family, number).mean()
    assert share == pytest.approx(expected.mass, abs=0.03)


def test_the_user_is_told_of_the_modes_and_of_nothing_else():
    with pytest.warns(bh.FitWarning, match=r"multimodal: it has modes of mass \d"):
        posterior = model_of(CASES["Gaussian"]).fit_bayes(problem("Gaussian", 3).y)
    assert len(posterior.problems) == 1


def test_the_table_of_modes_describes_each_ones_draws(posterior):
    mass, modes = problem("Gaussian", 3).mass, posterior.modes
    assert_allclose(modes["mass"], sorted([mass, 1 - mass], reverse=True), atol=0.03)
    sides = [is_above(posterior.mode(i), "Gaussian", 3) for i in modes.index]
    assert_allclose([side.mean() for side in sides], [mass > 0.5, mass < 0.5], atol=0.002)
    for number, row in modes.iterrows():
        own = posterior.mode(number)
        assert_allclose(row[["loc[0]", "loc[1]"]], own.params["loc"], atol=0.01)
        assert len(own.modes) == 1
    with pytest.raises(ValueError, match="numbered from 0 to 1"):
        posterior.mode(2)


def test_estimates_come_from_the_heaviest_mode(posterior):
    y, model, heaviest = problem("Gaussian", 3).y, posterior.model, posterior.mode(0)
    assert_allclose(posterior.params["loc"], heaviest.params["loc"], atol=0.01)
    known = model.with_params(**{k: posterior.params[k] for k in ("transition", "loc", "scale")})
    assert known.score(y) > model.fit_ml(y).log_likelihood - 6
    assert_array_equal(posterior.decode(), known.decode(y))
    assert (posterior.decode() == heaviest.smooth().to_numpy().argmax(1)).mean() > 0.97


def test_a_start_in_one_mode_sets_the_labels_and_hides_no_other(posterior):
    start = {"loc": [5.0, -2.5], "scale": [1.0, 2.7], "transition": [[0.9, 0.1], [0.1, 0.9]]}
    started = fitted("Gaussian", 3, init=start)
    assert started.params["loc"][0] > started.params["loc"][1]
    assert_allclose(started.modes["mass"], posterior.modes["mass"], atol=0.03)


def test_the_modes_are_saved(posterior, tmp_path):
    posterior.save(tmp_path / "fit.nc")
    again = bh.load(tmp_path / "fit.nc")
    assert again.modes.equals(posterior.modes) and again.problems == posterior.problems
    assert_array_equal(again.params["loc"], posterior.params["loc"])


def test_one_mode_is_the_whole_posterior():
    y = np.random.default_rng(0).normal(np.arange(90) // 15 % 2 * 5.0)
    posterior = model_of(CASES["Gaussian"]).fit_bayes(y)
    assert posterior.modes["mass"].tolist() == [1] and posterior.mode(0) is posterior
