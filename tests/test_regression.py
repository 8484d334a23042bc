import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from enumeration import enumerate_paths
from scipy import stats
from statsmodels.tsa.api import VAR

import bayeshmm as bh
from bayeshmm.data import as_table
from bayeshmm.inference.over_draws import over_draws
from bayeshmm.results.prediction.simulation import simulated
from bayeshmm.support.precision import double

MOVES = {"initial": [0.5, 0.5], "transition": [[0.95, 0.05], [0.1, 0.9]]}
ONE = {"initial": [1], "transition": [[1]]}
COEF = np.array([[0.0, 2.0, 0.5], [3.0, -1.0, 0.2]])
SWITCHING = bh.HMM(2, bh.Regression(["x"], lags=1))
KNOWN = SWITCHING.with_params(**MOVES, coef=COEF, scale=[0.5, 0.8])


@pytest.fixture(scope="module")
def frame():
    x = pd.DataFrame({"x": np.random.default_rng(0).normal(size=340)})
    return KNOWN.simulate(340, x)[["y", "x"]]


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"year": np.linspace(1990, 2020, 130), "site": rng.choice([*"abc"], 130)})
    design = np.column_stack([np.ones(130), data.year, data.site == "b", data.site == "c"])
    return data, design, design @ [-100, 0.05, 0.5, -0.5]


@double
def continued(fit, data, count):
    table = as_table(data)
    packed = np.repeat(fit.flat, count, 0)
    values = over_draws(simulated, fit.joint, fit.joint.read(table), packed).each[1][0]
    return values[:, : len(data)]


@pytest.mark.parametrize(("case", "lags"), [("switching_mean", 0), ("switching_ar1", 1)])
def test_fedfunds_as_published(reference, case, lags):
    data, cases = reference("fedfunds")
    published = cases[case]["published"]
    family = bh.Regression(lags=lags, scale=bh.Shared())
    fit = bh.HMM(2, family, initial="stationary").fit_ml(data["fedfunds"])
    assert fit.log_likelihood == pytest.approx(published["loglik"], abs=1e-4)
    assert fit.num_observations == published["n_obs_in_likelihood"]
    assert fit.params["scale"] ** 2 == pytest.approx(published["params"]["sigma2"], abs=1e-4)
    state = np.argsort(fit.params["coef"].values[:, -1])
    names = {f"p[{k}->0]": f"transition[{state[k]}, {state[0]}]" for k in (0, 1)}
    for theirs, ours in [("const", "intercept"), ("x1", "lag1")][: 1 + lags]:
        names |= {f"{theirs}[{k}]": f"coef[{state[k]}, {ours}]" for k in (0, 1)}
    for theirs, ours in names.items():
        estimate, error = fit.summary().loc[ours, ["estimate", "se"]]
        assert estimate == pytest.approx(published["params"][theirs], abs=1e-4)
        assert error == pytest.approx(published["se"][theirs], rel=1e-3)
    if not lags:
        queries = {"predicted": fit.predict, "filtered": fit.filter, "smoothed": fit.smooth}
        for name, query in queries.items():
            np.testing.assert_allclose(query()[0], published[f"{name}_prob_state0"], atol=1e-4)


def test_one_state_is_least_squares(survey):
    data, design, mean = survey
    y = mean + np.random.default_rng(2).normal(size=130)
    fit = bh.HMM(1, bh.Regression(["year", "site"])).fit_ml(data.assign(y=y))
    peer = sm.OLS(y, design).fit()
    assert list(fit.params["term"]) == ["intercept", "year", "site[b]", "site[c]"]
    np.testing.assert_allclose(fit.params["coef"][0], peer.params, rtol=1e-8)
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=1e-8)
    with pytest.raises(ValueError, match=r"column 'site', row 0: the label 'd' is new"):
        fit.simulate(1, pd.DataFrame({"year": [2021], "site": ["d"]}))


@pytest.mark.parametrize("response", ["poisson", "logistic"])
def test_one_state_is_the_glm(survey, response):
    data, design, predictor = survey
    rng = np.random.default_rng(3)
    if response == "poisson":
        y, family = rng.poisson(np.exp(predictor)), sm.families.Poisson()
    else:
        y, family = 1 * (rng.logistic(size=130) < predictor), sm.families.Binomial()
    data = data.assign(y=y)
    fit = bh.HMM(1, {"y": bh.Regression(["year", "site"], response=response)}).fit_ml(data)
    peer = sm.GLM(y, design, family).fit()
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=1e-7)
    np.testing.assert_allclose(fit.summary()["estimate"], peer.params, rtol=1e-4)
    np.testing.assert_allclose(fit.summary()["se"], peer.bse, rtol=1e-3)


def test_one_state_is_the_vector_autoregression():
    coef = np.array([[1, -1], [0.5, 0.2], [-0.3, 0.4], [0.1, 0], [0, -0.2]])
    model = bh.HMM(1, {("a", "b"): bh.Regression(lags=2)})
    known = model.with_params(**ONE, a_b_coef=coef, a_b_scale=[[1, 0.6], [0.6, 2]])
    data = known.simulate(700)[["a", "b"]]
    fit, peer = model.fit_ml(data), VAR(data).fit(2)
    assert list(fit.params["a_b_term"]) == ["intercept", "a.lag1", "b.lag1", "a.lag2", "b.lag2"]
    np.testing.assert_allclose(fit.params["a_b_coef"][0], peer.params, atol=1e-8)
    np.testing.assert_allclose(fit.params["a_b_scale"][0], peer.sigma_u_mle, atol=1e-8)
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=1e-7)
    assert (abs(peer.params - coef) < 4 * peer.bse).all(axis=None)

    partial = np.array([[0, 0], [1, 2], [4, np.nan]])
    draws = continued(known, pd.DataFrame(partial, columns=["a", "b"]), 2000)[:, 2, 1]
    mean = np.array([1, 1, 2, 0, 0]) @ coef
    given_a = stats.norm(mean[1] + 0.6 * (4 - mean[0]), np.sqrt(2 - 0.36))
    assert stats.kstest(draws, given_a.cdf).pvalue > 1e-3


@pytest.mark.parametrize("width", [1, 2])
def test_gibbs_draws_from_the_closed_form(width):
    rng = np.random.default_rng(4)
    x = 5 + rng.normal(size=25)
    design = np.column_stack([np.ones(25), x])
    y = design @ np.array([[1, 0], [2, -1]])[:, :width] + rng.normal(size=(25, width))
    loc, count, df, squares = np.ones((2, width)), np.array([[2, 1], [1, 3]]), 5, np.eye(width)
    prior = bh.NormalInverseWishart(loc, count, df, squares)
    if width == 1:
        prior = bh.NormalInverseGamma(loc[:, 0], count, df / 2, 0.5)
    model, rows = bh.HMM(2, bh.Regression(["x"], prior=prior)), pd.DataFrame(y).assign(x=x)
    data = bh.Data(pd.concat([2 * rows, rows]), known_states=np.repeat([0, 1], 25))
    draws = model.fit_bayes(data, sampler="gibbs").draws.sel(state=1)

    precision = count + design.T @ design
    mean = np.linalg.solve(precision, count @ loc + design.T @ y)
    squares = squares + y.T @ y + loc.T @ count @ loc - mean.T @ precision @ mean
    covariance = squares / (df + 25 - width - 1)
    spread = np.kron(np.linalg.inv(precision), covariance)
    coef, sd = draws["coef"].values.reshape(4000, -1), np.sqrt(np.diag(spread))
    np.testing.assert_allclose((coef.mean(0) - mean.ravel()) / sd, 0, atol=0.07)
    np.testing.assert_allclose((np.cov(coef.T) - spread) / np.outer(sd, sd), 0, atol=0.1)
    drawn = draws["scale"].values.reshape(4000, width, width) ** (2 if width == 1 else 1)
    np.testing.assert_allclose(drawn.mean(0), covariance, atol=0.03 * covariance.max())
    np.testing.assert_allclose(model.fit_map(data).params["coef"][1].values.ravel(), mean.ravel())


@pytest.mark.slow
def test_gibbs_agrees_with_nuts_and_finds_the_truth(frame):
    gibbs, nuts = (SWITCHING.fit_bayes(frame, sampler=s).draws for s in ("gibbs", "nuts"))
    over = ("chain", "draw")
    for name in ("coef", "scale", "transition"):
        sd = gibbs[name].std(over)
        assert (abs(gibbs[name].mean(over) - nuts[name].mean(over)) < 0.12 * sd).all()
        np.testing.assert_allclose(nuts[name].std(over), sd, rtol=0.1)
    assert (abs(gibbs["coef"].mean(over) - COEF) < 4 * gibbs["coef"].std(over)).all()


def test_origins_and_units_do_not_matter(frame):
    moved = frame.assign(y=1e9 + 1000 * frame.y, x=1e9 + 100 * frame.x)
    fit, other = SWITCHING.fit_map(frame), SWITCHING.fit_map(moved)
    other_coef = other.params["coef"]
    np.testing.assert_allclose(other.smooth(), fit.smooth(), atol=1e-4)
    errors = [f.summary()["se"].filter(like="lag1") for f in (fit, other)]
    np.testing.assert_allclose(*errors, rtol=0.01)
    np.testing.assert_allclose(other_coef[:, 1:] / [10, 1], fit.params["coef"][:, 1:], atol=1e-4)
    assert other.log_likelihood == pytest.approx(fit.log_likelihood - 339 * np.log(1000), abs=1e-3)


@pytest.mark.slow
def test_nuts_is_as_good_far_from_the_origin(frame):
    moved = frame.assign(y=1e9 + 1000 * frame.y, x=2000 + frame.x)
    gibbs = SWITCHING.fit_bayes(frame, sampler="gibbs").summary().filter(like="lag1", axis=0)
    nuts = SWITCHING.fit_bayes(moved, sampler="nuts").summary().filter(like="lag1", axis=0)
    assert (abs(nuts["mean"] - gibbs["mean"]) < 0.12 * gibbs["sd"]).all()


def test_fixed_coefficients_and_a_prior_of_ones_own(frame):
    best = SWITCHING.fit_ml(frame)
    fixed = bh.HMM(2, bh.Regression("x", 1, coef=best.params["coef"].values)).fit_ml(frame)
    np.testing.assert_allclose(fixed.params["scale"], best.params["scale"], rtol=1e-4)
    family = bh.Regression("x", 1, coef=dist.Normal(0, np.array([100, 100, 1e-3])))
    shrunk = bh.HMM(2, family).fit_map(frame).params["coef"]
    np.testing.assert_allclose(shrunk.sel(term="lag1"), 0, atol=0.005)
    np.testing.assert_allclose(shrunk.sel(term="x"), COEF[:, 1], atol=0.3)


def test_rows_without_their_lags_add_nothing():
    y, x = np.array([1, 2, np.nan, 0.5, 3, 2.5]), np.array([np.nan, 1, np.nan, np.nan, 0, -1])
    data = pd.DataFrame({"y": y, "x": x})
    mean = np.column_stack([np.ones(6), x, np.roll(y, 1)]) @ COEF.T
    emission = np.nan_to_num(stats.norm(mean, [0.5, 0.8]).logpdf(y[:, None]))
    exact = enumerate_paths(*MOVES.values(), emission).log_likelihood
    assert KNOWN.score(data) == pytest.approx(exact)
    assert KNOWN.score(data[:5]) + KNOWN.score(data[5:], given=data[:5]) == pytest.approx(exact)
    twice = bh.Data(pd.concat([data, data]), sequence=np.repeat([0, 1], 6))
    assert KNOWN.score(twice) == pytest.approx(2 * exact)


def test_draws_continue_the_past():
    fit = bh.HMM(1, bh.Regression(lags=2)).with_params(**ONE, coef=[1, 0.5, 0.25], scale=2)
    draws = continued(fit, np.array([8, 20, np.nan, np.nan]), 2000)
    assert (draws[:, :2] == [8, 20]).all()
    assert stats.kstest(draws[:, 2], stats.norm(13, 2).cdf).pvalue > 1e-3
    assert stats.kstest(draws[:, 3], stats.norm(12.5, np.sqrt(5)).cdf).pvalue > 1e-3


@double
def test_counts_lag_by_their_logarithm():
    family = bh.Regression(lags=1, response="poisson")
    fit = bh.HMM(1, family).with_params(**ONE, coef=[0.5, 0.6])
    law = stats.poisson(np.exp(0.5) * 10**0.6)
    assert fit.score([9, 4]) == pytest.approx(law.logpmf(4))
    draws = continued(fit, np.array([9, np.nan]), 2000)[:, 1]
    assert draws.mean() == pytest.approx(law.mean(), abs=4 * law.std() / np.sqrt(2000))
    (channel,) = fit.joint.channels
    bounds = channel.family.cdf_bounds(
        {"coef": np.array([[0.5, 0.6]])}, channel.read(as_table([9, 4]))
    )
    np.testing.assert_allclose([bound[1, 0] for bound in bounds], law.cdf([3, 4]))


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (["x", "double"], "'double' is collinear with 'x'"),
        (["x", "one"], r"'one' is constant \(1\)"),
        (["word"], "'word' is constant"),
        (["gappy"], "column 'gappy', row 7: the covariate is missing"),
        (["z"], "no column 'z'"),
        (["y"], "'y' cannot be its own covariate"),
    ],
)
def test_bad_covariates_are_named(frame, covariates, message):
    data = frame.assign(double=2 * frame.x + 3, one=1, word="a", gappy=frame.x.drop(7))
    with pytest.raises(ValueError, match=message):
        bh.HMM(2, {"y": bh.Regression(covariates)}).fit_ml(data)


@pytest.mark.parametrize(
    "family",
    [
        bh.Regression(["x", "double"], coef=bh.Pooled("who")),
        bh.ZeroInflated(bh.Regression(["x", "double"], response="poisson")),
    ],
)
def test_collinear_terms_are_refused_in_any_regression(frame, family):
    data = frame.assign(y=frame.y.abs().round(), double=2 * frame.x, who=frame.index // 170)
    with pytest.raises(ValueError, match="'double' is collinear with 'x'"):
        bh.HMM(2, {"y": family}).fit_bayes(bh.Data(data, sequence="who"))


@pytest.mark.parametrize("response", ["logistic", "poisson"])
def test_separation_is_a_problem(survey, response):
    data = survey[0].assign(y=np.arange(130) % 2 * (survey[0].site != "c"))
    model = bh.HMM(1, bh.Regression(["year", "site"], response=response))
    with pytest.warns(bh.FitWarning, match=r"determine coef\[0, site\[c\]\]\. .*separation"):
        assert len(model.fit_ml(data).problems) == 1
    assert model.fit_map(data).problems == []
    # Nearly collinear terms have huge errors too, and determine the fit all the same.
    curved = bh.HMM(1, {"y": bh.Regression(["year", "square"], response=response)})
    assert curved.fit_ml(data.assign(square=data.year**2)).problems == []


def test_a_covariate_that_decides_every_move_is_a_problem(survey):
    x = np.random.default_rng(0).normal(size=130)
    chain = bh.MarkovChain(2, transitions=bh.LogitTransitions(["x"]), initial=[0.5, 0.5])
    with pytest.warns(bh.FitWarning, match=r"transition_coef\[0, 1, x\].*separation"):
        chain.fit_ml({"x": x, "y": 1 * (x > 0)})


def test_a_saved_fit_forecasts_and_checks_itself(frame, tmp_path):
    fit = SWITCHING.fit_ml(frame)
    fit.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert loaded.score() == fit.score() and loaded.priors == fit.priors
    residuals = loaded.residuals()["y"]
    assert np.isnan(residuals[0]) and stats.kstest(residuals[1:], "norm").pvalue > 1e-3
    ahead = loaded.forecast(1, pd.DataFrame({"x": [2.0]}))
    mean = ahead.states.values[0] @ fit.params["coef"].values @ [1, 2, frame.y.iloc[-1]]
    assert ahead.mean["y"].item() == pytest.approx(mean, abs=0.06)


def test_an_exact_fit_has_no_ml_estimate(frame):
    with pytest.raises(bh.NoEstimateError):
        SWITCHING.fit_ml(frame.assign(y=2 * frame.x + 1))


@pytest.mark.parametrize(
    "arguments",
    [{"lags": -1}, {"response": "probit"}, {"intercept": False}, {"covariates": np.ones((9, 2))}],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        bh.Regression(**arguments)


def test_simulating_refuses_a_missing_covariate():
    fit = bh.HMM(1, bh.Regression(["x"], coef=[0, 1], scale=1), initial=[1])
    with pytest.raises(ValueError, match="row 1"):
        fit.with_params(transition=[[1]]).simulate(3, {"x": [0, np.nan, 1]})


def test_the_prior_predictive_of_an_autoregression_is_not_the_data():
    y = np.random.default_rng(0).normal(size=12)
    model = bh.HMM(1, bh.Regression(lags=1, coef=[10, 0], scale=0.01)).numpyro_model(y)
    trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(observed=False)
    np.testing.assert_allclose(trace["observed"]["value"], [y[0]] + [10] * 11, atol=0.05)


def test_one_far_row_under_a_very_tight_prior_leaves_a_positive_variance():
    from bayeshmm.model.conjugate.normal_inverse_wishart import MeanAndCovariance
    from bayeshmm.model.terms.basis import Basis

    rng = np.random.default_rng(0)
    terms, residual = np.c_[np.ones(200), rng.normal(size=200)], 30 * rng.normal(size=200)
    count, scale = np.tile(1e-10 * np.eye(2), (200, 1, 1)), np.full((200, 1, 1), 3e-9)
    about = None, Basis(np.zeros(2), np.ones(2)), ("coef", "scale"), (2,), True
    prior = MeanAndCovariance(np.zeros((200, 2, 1)), count, np.full(200, 3.0), scale, *about)
    cross, squares = (terms.T * residual).T[..., None], residual[:, None, None] ** 2
    statistics = np.ones(200), terms[:, :, None] * terms[:, None], cross, squares
    with jax.enable_x64(True):
        found = prior.update(statistics, {"coef": np.zeros((200, 2))}).scale.ravel()
    exact = 3e-9 + residual**2 / (1 + (terms**2).sum(1) / 1e-10)
    np.testing.assert_allclose(found, exact, rtol=0.01)
