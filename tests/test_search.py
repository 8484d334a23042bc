"""The search must reach the optimum near the truth, from default starts or from part of one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from series import markov_path, sticky

import bayeshmm as bh

THREE = bh.HMM(3, bh.Gaussian())
RARE_PAIR = np.array([[0.94, 0.02, 0.04], [0.02, 0.94, 0.04], [0.005, 0.005, 0.99]])


def unbalanced(seed):
    """One common wide state and two rare tight ones, with their true parameters."""
    rng, loc, scale = np.random.default_rng(seed), np.array([0, 1, 6]), np.array([0.2, 0.2, 1])
    states = markov_path(rng, RARE_PAIR, 700, 2)
    truth = {"initial": [0, 0, 1], "transition": RARE_PAIR, "loc": loc, "scale": scale}
    return rng.normal(loc[states], scale[states]), truth


def test_rare_tight_states_beside_a_common_wide_one():
    for y, truth in map(unbalanced, range(100, 125)):
        assert THREE.fit_ml(y).log_likelihood > THREE.with_params(**truth).score(y)


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [6, 40])
def test_more_restarts_never_do_worse(restarts):
    for y, _ in map(unbalanced, range(100, 106)):
        usual = THREE.fit_ml(y).log_likelihood
        assert THREE.fit_ml(y, restarts=restarts).log_likelihood > usual - 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("start", [1270, 23_400, 44_650])
@pytest.mark.parametrize("loc, scale", [(8, 1), (1.5, 0.01)])
def test_an_episode_anywhere_in_long_data_is_found(start, loc, scale):
    rng = np.random.default_rng(0)
    y = rng.normal(3 * markov_path(rng, sticky(2, 0.98), 60_000))
    episode = y[start : start + 200] = rng.normal(loc, scale, 200)
    fit = THREE.fit_ml(y)
    assert abs(fit.params["loc"] - episode.mean()).min() < 0.05 * scale


def test_a_move_that_only_one_stretch_of_long_data_shows_is_counted():
    states = np.arange(60_000) // 100 % 2
    states[[*range(700, 800), *range(1000, 1100)]] = 2  # from 0 to 0, and from 1 to 1
    fit = THREE.fit_ml(np.random.default_rng(0).normal(10 * states))
    counts = pd.crosstab(states[:-1], states[1:]).to_numpy()
    assert_allclose(fit.params["transition"], counts / counts.sum(1, keepdims=True), atol=1e-5)


def test_what_init_leaves_open_is_searched_for():
    for y, truth in map(unbalanced, range(100, 106)):
        at_truth = THREE.with_params(**truth).score(y)
        assert THREE.fit_ml(y, init={"transition": sticky(3, 0.9)}).log_likelihood > at_truth
        assert THREE.fit_ml(y, init={"loc": [6, 0, 1]}).log_likelihood > at_truth


def test_a_partial_init_sets_the_labels():
    y = np.random.default_rng(0).normal(np.arange(300) // 10 % 3 * 4.0)
    assert_allclose(THREE.fit_ml(y, init={"loc": [7, 1, 3]}).params["loc"], [8, 0, 4], atol=0.3)


def test_a_fit_from_a_nested_model_is_at_least_as_good_as_that():
    rng = np.random.default_rng(0)
    states = markov_path(rng, sticky(3, 0.8), 700)
    y = rng.normal(np.array([0, 1, 6])[states], np.array([0.2, 0.2, 1])[states])
    frame = pd.DataFrame({"y": y, "x": rng.normal(size=len(y))})
    logit = bh.HMM(3, bh.Gaussian(), transitions=bh.LogitTransitions(["x"]))
    nested = {
        "fewer states": (bh.HMM(2, bh.Gaussian()).fit_ml(y), THREE, y),
        "one scale": (bh.HMM(3, bh.Gaussian(scale=bh.Shared())).fit_ml(y), THREE, y),
        "no covariate": (THREE.fit_ml(y), logit, frame),
    }
    for name, (smaller, model, data) in nested.items():
        fit = model.fit_ml(data, init=smaller)
        assert fit.log_likelihood > smaller.log_likelihood - 1e-4, name
    with pytest.raises(ValueError, match="init has 3 states, and the model only 2"):
        bh.HMM(2, bh.Gaussian()).fit_ml(y, init=THREE.fit_ml(y))


def test_a_lone_start_that_fails_says_so():
    y = np.append(np.random.default_rng(0).normal(np.arange(200) // 20 % 2 * 4.0), 9.0)
    start = {"loc": [2, 9], "scale": [2, 0.01], "transition": sticky(2, 0.9)}
    with pytest.raises(bh.NoEstimateError, match="from this one start"):
        bh.HMM(2, bh.Gaussian()).fit_ml(y, init=start)


def test_a_refusal_over_an_outlier_names_its_row():
    y = np.random.default_rng(0).normal(np.arange(200) // 20 % 2 * 4.0)
    y[57] = 1e6
    with pytest.raises(bh.NoEstimateError, match=r"closes in on .*57.*far from all the rest"):
        bh.HMM(2, bh.Gaussian()).fit_ml(y)


@pytest.mark.parametrize("shape", [lambda y: y[:, None].tolist(), lambda y: y[None]])
def test_data_that_hold_no_transition_are_refused(shape):
    y = np.random.default_rng(0).normal(np.arange(60) // 15 % 2 * 4.0)
    model = bh.HMM(2, bh.Gaussian())
    for method in (model.fit_ml, model.fit_map, model.fit_bayes, model.fit_vi):
        with pytest.raises(ValueError, match="no transition to learn from"):
            method(shape(y))


def test_known_states_need_no_search_and_no_chains():
    rng = np.random.default_rng(0)
    states = markov_path(rng, sticky(3, 0.8), 300)
    y = rng.poisson(np.array([2, 3, 9])[states])
    model = bh.HMM(3, bh.Poisson(), transitions=bh.Transitions(1.0))
    data, moves = bh.Data(y, known_states=states), pd.crosstab(states[:-1], states[1:]).to_numpy()
    fit = model.fit_ml(data)
    assert_allclose(fit.params["rate"], pd.Series(y).groupby(states).mean())
    posterior = model.fit_bayes(data)
    assert posterior.sampler == "exact"
    for k, row in enumerate(moves + 1):
        stays = posterior.draws["transition"].values[..., k, k].ravel()
        assert stats.kstest(stays, stats.beta(row[k], row.sum() - row[k]).cdf).pvalue > 0.001


def test_known_states_still_need_chains_if_a_family_hides_more():
    rng, states = np.random.default_rng(0), np.arange(200) // 20 % 2
    y = rng.poisson(2 + 5 * states) * (rng.random(200) > 0.3)
    model = bh.HMM(2, bh.ZeroInflated(bh.Poisson()))
    assert model.fit_bayes(bh.Data(y, known_states=states)).sampler == "gibbs"


def test_a_fit_with_its_symbols_in_another_order_is_read_by_label():
    rng = np.random.default_rng(0)
    probs = np.array([[0.8, 0.15, 0.05], [0.1, 0.3, 0.6]])
    y = [rng.choice(["a", "b", "c"], p=probs[k]) for k in markov_path(rng, sticky(2, 0.95), 300)]
    first = bh.HMM(2, bh.Categorical(["c", "a", "b"])).fit_ml(y)
    again = bh.HMM(2, bh.Categorical(["a", "b", "c"])).fit_ml(y, init=first)
    assert_allclose(again.params["probs"], first.params["probs"][:, [1, 2, 0]], atol=1e-4)
    assert again.iterations < 10


@pytest.mark.slow
def test_ml_reaches_a_fit_from_the_truth_where_the_likelihood_is_rugged():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        probs, moves = rng.dirichlet(np.full(8, 0.6), 3), sticky(3, 0.85)
        y = [rng.choice(8, p=probs[k]) for k in markov_path(rng, moves, 500)]
        model = bh.HMM(3, bh.Categorical(8))
        truth = {"transition": moves, "probs": probs}
        assert model.fit_ml(y).log_likelihood > model.fit_ml(y, init=truth).log_likelihood - 0.01
