"""Entries that are fixed, tied, forbidden or bounded, against closed forms."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from series import markov_path, sticky

import bayeshmm as bh

rng = np.random.default_rng(0)
PATH = markov_path(rng, sticky(3, 0.7), 130)
Y = rng.normal(np.array([-4, 0.2, 4])[PATH], np.array([1, 1, 2])[PATH])
KNOWN = bh.Data(Y, known_states=PATH)
MOVES = pd.crosstab(PATH[:-1], PATH[1:]).to_numpy()
FIXED = [[None, 0.2, None], [0.1, 0.7, 0.2], [None, None, None]]


def test_fixed_entries_and_tied_states(tmp_path):
    model = bh.HMM(3, bh.Gaussian(loc=[None, 0, None], scale=bh.Shared(groups=[0, 0, 1])))
    fit = model.fit_ml(KNOWN)
    loc = np.array([Y[PATH == 0].mean(), 0, Y[PATH == 2].mean()])
    squares = (Y - loc[PATH]) ** 2
    scale = np.sqrt([squares[PATH < 2].mean()] * 2 + [squares[PATH == 2].mean()])
    assert_allclose([fit.params["loc"], fit.params["scale"]], [loc, scale], atol=1e-4)
    assert fit.params["loc"][1] == 0 and fit.num_params == 6 + 2 + 2 + 2
    assert "loc[1]" not in fit.summary().index
    fit.save(tmp_path / "fit.nc")
    assert repr(bh.load(tmp_path / "fit.nc")) == repr(fit)


@pytest.mark.slow
def test_the_posterior_of_tied_means_is_that_of_their_pooled_steps():
    loc = bh.Shared(dist.Normal(1, 0.3), groups={"a": "low", "b": "low", "c": "high"})
    post = bh.HMM(list("abc"), bh.Gaussian(loc, 2.0)).fit_bayes(KNOWN)
    draws = post.draws["loc"].values.reshape(-1, 3)
    assert_array_equal(draws[:, 0], draws[:, 1])
    precision = 1 / 0.09 + (PATH < 2).sum() / 4
    mean = (1 / 0.09 + Y[PATH < 2].sum() / 4) / precision
    assert draws[:, 0].mean() == pytest.approx(mean, abs=0.1 * precision**-0.5)
    assert draws[:, 0].std() == pytest.approx(precision**-0.5, rel=0.06)


@pytest.mark.parametrize(
    "family", [bh.Gaussian(), pytest.param(bh.StudentT(5), marks=pytest.mark.slow)]
)
def test_fixed_transitions_hold_under_em_and_under_gradient_ascent(family):
    fit = bh.HMM(3, family, transitions=bh.Transitions(fixed=FIXED)).fit_ml(KNOWN)
    matrix, rest = fit.params["transition"].values, MOVES[0, ::2] / MOVES[0, ::2].sum()
    assert_allclose(matrix[0], [0.8 * rest[0], 0.2, 0.8 * rest[1]], atol=1e-4)
    assert_allclose(matrix[1:], [FIXED[1], MOVES[2] / MOVES[2].sum()], atol=1e-4)
    assert matrix[0, 1] == pytest.approx(0.2, abs=1e-15) and fit.num_params == 3 + 2 + 6


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["auto", "gibbs", "nuts"])
def test_the_rest_of_a_row_has_a_scaled_beta_posterior(sampler):
    model = bh.HMM(
        3, bh.Gaussian(0, 1), transitions=bh.Transitions(2, fixed=FIXED), initial=[None, 0.5, None]
    )
    draws = model.fit_bayes(KNOWN, sampler=sampler).draws
    law, stay = stats.beta(*2 + MOVES[0, ::2], scale=0.8), draws["transition"][..., 0, 0]
    assert stay.mean() == pytest.approx(law.mean(), abs=0.1 * law.std())
    assert stay.std() == pytest.approx(law.std(), rel=0.06)
    assert_allclose(draws["initial"][..., 1], 0.5)


@pytest.mark.parametrize(
    "other", [bh.Gaussian(), pytest.param(bh.StudentT(5), marks=pytest.mark.slow)]
)
def test_a_state_never_emits_a_forbidden_symbol(other):
    allowed = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1]], bool)
    symbols = np.array(list("abc"))[(PATH + (np.arange(130) % 3 == 0)) % 3]
    model = bh.HMM(3, {"y": other, "s": bh.Categorical(list("abc"), allowed=allowed)})
    fit = model.fit_ml(pd.DataFrame({"y": Y, "s": symbols}))
    assert_array_equal(fit.params["s_probs"] > 0, allowed)
    assert_allclose(fit.params["s_probs"], pd.crosstab(PATH, symbols, normalize="index"), atol=0.06)
    assert fit.num_params == 6 + 2 + 6 + 3


def test_a_pseudo_count_and_a_label_for_unseen_symbols():
    words, tags = list("abacbaab"), [0, 1, 0, 1, 1, 0, 0, 1]
    family = bh.Categorical(concentration=1.5, unknown="?")
    fit = bh.HMM(2, family).fit_map(bh.Data(words, known_states=tags))
    assert fit.params["category"].values.tolist() == ["a", "b", "c", "?"]
    assert_allclose(fit.params["probs"], (np.array([[4, 0, 0, 0], [0, 3, 1, 0]]) + 0.5) / 6)
    assert fit.score(["a", "zebra", "yak"]) == fit.score(["a", "?", "?"]) > -np.inf


def test_ml_keeps_the_bounds_of_a_prior_and_drops_its_density():
    fit = bh.HMM(3, bh.Gaussian(loc=dist.TruncatedNormal(9, 0.1, low=-3))).fit_ml(KNOWN)
    assert_allclose(fit.params["loc"], [-3, Y[PATH == 1].mean(), Y[PATH == 2].mean()], atol=1e-4)
    assert fit.summary()["note"]["loc[0]"] == "boundary"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeshmm.FitWarning")
def test_the_emissions_of_a_dead_state_are_not_counted():
    alive = np.arange(130) % 10 < 9
    frame = pd.DataFrame(
        {"y": np.where(alive, Y, np.nan), "state": np.where(alive, "alive", "dead")}
    )
    moves = bh.Transitions(allowed=[[1, 1], [0, 1]])
    model = bh.HMM(["alive", "dead"], bh.Gaussian(), transitions=moves, initial=[1, 0])
    fit = model.fit_ml(bh.Data(frame, sequence=np.arange(130) // 10, known_states="state"))
    assert fit.num_params == 3 and fit.aic == pytest.approx(6 - 2 * fit.log_likelihood)


def test_bad_constraints_name_their_cause():
    def fit(family, **options):
        return lambda: bh.HMM(3, family, **options).fit_ml(KNOWN)

    cases = {
        r"loc must have shape \(3,\)": fit(bh.Gaussian([None, 0])),
        "scale must be above 0": fit(bh.Gaussian(scale=[None, -1, None])),
        "a label for each of the states": fit(bh.Gaussian(bh.Shared(groups=[0, 1]))),
        "needs a value for every label": lambda: bh.HMM(
            2, bh.Poisson(), initial=[1, 0]
        ).with_params(transition=np.eye(2), rate=[None, 1]),
        "which fixed= sets to 0.2": lambda: bh.MarkovChain(
            3, transitions=bh.Transitions(fixed=FIXED), initial=[1, 0, 0]
        ).with_params(transition=np.eye(3)),
    }
    cases["sum to at most 1"] = fit(
        bh.Gaussian(), transitions=bh.Transitions(fixed=[[0.7, 0.7, None]] * 3)
    )
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
