import itertools
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB

import bayeshmm as bh

WEATHER = ["sun", "cloud", "rain"]
MOVES = np.array([[0.8, 0.15, 0.05], [0.3, 0.4, 0.3], [0.2, 0.3, 0.5]])
CHAIN = bh.MarkovChain(WEATHER)
KNOWN = CHAIN.with_params(initial=[0.5, 0.3, 0.2], transition=MOVES)
GMM = bh.Mixture(2, bh.Gaussian())


@pytest.fixture(scope="module")
def points():
    rng = np.random.default_rng(0)
    labels = (rng.random(130) < 0.3).astype(int)
    return rng.normal(labels[:, None] * [3, 2], 1 + labels[:, None] / 2), labels


@pytest.fixture(scope="module")
def mixture(points):
    return GMM.fit_ml(points[0], tol=1e-11)


def test_ml_agrees_with_scikit_learn(points, mixture):
    y = points[0]
    peer = GaussianMixture(2, covariance_type="diag", tol=1e-14, reg_covar=0, max_iter=5000)
    peer.set_params(means_init=[[0, 0], [3, 2]], random_state=0).fit(y)
    assert set(mixture.params) == {"weights", "loc", "scale"}
    np.testing.assert_allclose(mixture.params["weights"], peer.weights_, atol=1e-5)
    np.testing.assert_allclose(mixture.params["scale"] ** 2, peer.covariances_, atol=1e-4)
    np.testing.assert_allclose(mixture.smooth(), peer.predict_proba(y), atol=1e-4)
    np.testing.assert_allclose(mixture.score(pointwise=True), peer.score_samples(y), atol=1e-4)
    assert (mixture.aic, mixture.bic) == pytest.approx((peer.aic(y), peer.bic(y)))
    assert (mixture.decode() == peer.predict(y)).all()


def test_known_states_give_gaussian_naive_bayes(points):
    y, labels = points
    fit, peer = (
        GMM.fit_ml(bh.Data(y, known_states=labels)),
        GaussianNB(var_smoothing=0).fit(y, labels),
    )
    np.testing.assert_allclose(fit.smooth(y), peer.predict_proba(y), atol=1e-9)


def test_a_few_labels_name_the_components(points, mixture):
    y, labels = points
    fit = GMM.fit_map(bh.Data(y, known_states=np.where(np.arange(130) < 20, 1 - labels, np.nan)))
    np.testing.assert_allclose(fit.params["loc"][::-1], mixture.params["loc"], atol=0.4)


def test_the_past_says_nothing_about_the_next_state(mixture):
    weights = mixture.params["weights"].values
    for rows in (mixture.predict(), mixture.forecast(2).states, mixture.transition_matrix()):
        np.testing.assert_allclose(rows, np.tile(weights, (len(rows), 1)))
    np.testing.assert_allclose(mixture.stationary(), weights)
    np.testing.assert_allclose(
        mixture.stream().update([1, 1]), mixture.smooth(np.ones((1, 2))).iloc[0]
    )


@pytest.mark.parametrize("sampler", ["gibbs", "nuts"])
@pytest.mark.slow
def test_the_posterior_of_weights_meets_quadrature(points, sampler):
    y = points[0][:, 0]
    model = bh.Mixture(2, bh.Gaussian([0, 3], 1.2), weights=dist.Dirichlet(np.array([2.0, 5.0])))
    row = model.fit_bayes(y, sampler=sampler).summary().loc["weights[0]"]
    grid = np.linspace(0.001, 0.999, 999)
    density = np.c_[grid, 1 - grid] @ stats.norm([[0], [3]], 1.2).pdf(y)
    mass = np.exp(np.log(density).sum(1) + stats.beta(2, 5).logpdf(grid))
    mean = np.average(grid, weights=mass)
    assert row["mean"] == pytest.approx(mean, abs=4 * row["sd"] / row["ess_bulk"] ** 0.5)
    assert row["sd"] == pytest.approx(np.average((grid - mean) ** 2, weights=mass) ** 0.5, rel=0.08)


def test_fixed_weights_are_not_counted(points):
    fit = bh.Mixture(2, bh.Gaussian(), weights=[0.3, 0.7]).fit_ml(points[0])
    assert fit.num_params == 8 and fit.params["loc"][0, 0] > 2


def test_a_mixture_joins_comparison_and_selection(points):
    result = GMM.compare_estimators(points[0], estimators=("ml", "map"))
    assert result.parameters.index[0] == "weights[0]"
    assert bh.select_states(GMM, points[0], [1, 2], estimator="ml", holdout=None).best == 2


@pytest.fixture(scope="module")
def xor():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 120))
    frame = pd.DataFrame({"a": np.array(["no", "yes"])[a], "b": b})
    labels = a ^ b ^ (rng.random(120) < 0.1)
    model = bh.Mixture(2, {("a", "b"): bh.Categorical()})
    return model.fit_ml(bh.Data(frame, known_states=labels)), frame, labels


def test_a_joint_channel_is_the_full_bayes_classifier(xor):
    fit, frame, labels = xor
    by_cell = pd.Series(labels).groupby([frame["a"], frame["b"]]).transform("mean")
    np.testing.assert_allclose(fit.smooth(frame)[1], by_cell)
    by_a = pd.Series(labels).groupby(frame["a"]).transform("mean")
    np.testing.assert_allclose(fit.smooth(frame.assign(b=np.nan))[1], by_a)
    forecast = fit.forecast(1)
    for column in frame:
        shares = frame[column].value_counts(normalize=True).sort_index()
        assert forecast.probs[column].iloc[0].to_dict() == pytest.approx(shares.to_dict())
    assert set(fit.simulate(100)[["a", "b"]].itertuples(False)) == set(frame.itertuples(False))
    with pytest.raises(ValueError, match="column 'b', row 0: unknown label 'yes'"):
        fit.smooth(frame.assign(b="yes"))


def test_a_joint_channel_learns_from_partial_rows():
    """With gaps in b alone, ML is p(a) from all rows times p(b | a) from the whole ones."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"a": rng.integers(2, size=120), "b": rng.integers(3, size=120)})
    frame["b"] = frame["b"].where(rng.random(120) < 0.5 + 0.4 * frame["a"])
    model = bh.Mixture(1, {("a", "b"): bh.Categorical()})
    given_a = pd.crosstab(frame["a"], frame["b"], normalize="index")
    expected = given_a.mul(frame["a"].value_counts(normalize=True), axis=0).to_numpy().ravel()
    np.testing.assert_allclose(model.fit_ml(frame).params["a_b_probs"][0], expected, atol=1e-5)


@pytest.fixture(scope="module")
def days():
    return KNOWN.simulate(130)["y"]


def counts(days):
    return pd.crosstab(days[:-1].values, days[1:].values).loc[WEATHER, WEATHER].to_numpy()


def test_a_chain_is_estimated_by_counting(days):
    moves = counts(days)
    ml = CHAIN.fit_ml(days)
    assert set(ml.params) == {"transition", "initial"} and ml.num_params == 8
    for fit, total in ((ml, moves), (CHAIN.fit_map(days), moves + 0.5 + np.eye(3) / 2)):
        np.testing.assert_allclose(fit.params["transition"], total / total.sum(1, keepdims=True))
    assert (ml.decode() == days).all()


def test_a_chain_has_an_exact_dirichlet_posterior(days):
    posterior, total = CHAIN.fit_bayes(days), counts(days) + 0.5 + np.eye(3) / 2
    assert posterior.sampler == "exact" and posterior.summary()["ess_bulk"].min() > 3000
    for i, j in np.ndindex(3, 3):
        draws = posterior.draws["transition"].values[..., i, j].ravel()
        assert (
            stats.kstest(draws, stats.beta(total[i, j], total[i].sum() - total[i, j]).cdf)[1] > 1e-4
        )


def test_gaps_in_a_chain_are_summed_out(days):
    expected = 0.5 * np.linalg.matrix_power(MOVES, 3)[0, 2]
    assert KNOWN.score(["sun", None, None, "rain"]) == pytest.approx(np.log(expected))
    np.testing.assert_allclose(
        KNOWN.forecast(2, given=["rain"]).states, [MOVES[2], MOVES[2] @ MOVES]
    )
    posterior = CHAIN.fit_bayes(days.where(np.arange(130) % 9 > 0))
    assert posterior.sampler == "gibbs" and posterior.diagnostics().ok


def test_long_run_frequencies_meet_the_stationary_distribution():
    shares = KNOWN.simulate(100_000)["y"].value_counts(normalize=True)[WEATHER]
    np.testing.assert_allclose(shares, KNOWN.stationary(), atol=0.01)
    np.testing.assert_allclose(KNOWN.stationary(), np.linalg.matrix_power(MOVES, 200)[0])


@pytest.mark.slow
def test_fits_are_saved_and_plotted(mixture, xor, days, tmp_path):
    for i, fit in enumerate([mixture, xor[0], CHAIN.fit_bayes(days), KNOWN]):
        fit.save(tmp_path / f"{i}.nc")
        loaded = bh.load(tmp_path / f"{i}.nc")
        assert str(loaded) == str(fit) and str(loaded.model) == str(fit.model)
    for fit, plot in itertools.product([xor[0], CHAIN.fit_ml(days)], ["emissions", "states"]):
        assert np.size(getattr(fit, f"plot_{plot}")())
        plt.close("all")
    code = f"import bayeshmm; bayeshmm.load({str(tmp_path / '0.nc')!r})"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.Mixture(2, bh.Gaussian(), weights=[0.5, 0.6]), "weights must hold"),
        (lambda: bh.Mixture(2, bh.Gaussian(), weights="stationary"), "weights must be"),
        (lambda: GMM.with_params(loc=[0, 1], scale=1), "needed for .'weights'"),
        (lambda: CHAIN.fit_ml(["sun", "snow"]), "row 1: unknown label 'snow'"),
        (lambda: CHAIN.fit_ml({"a": ["sun"], "b": [1]}), "column="),
        (
            lambda: CHAIN.with_params(initial=MOVES[0], transition=MOVES, probs=MOVES),
            "no parameter",
        ),
        (
            lambda: bh.MarkovChain(
                2, transitions=bh.Transitions(allowed=[[1, 1], [0, 1]])
            ).fit_bayes([0, 1, 0]),
            "row 2: the model cannot produce",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
