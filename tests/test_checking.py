import warnings
from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import ring
import xarray as xr
from enumeration import enumerate_paths
from scipy import stats

import bayeshmm as bh
from bayeshmm.results import blocks


def counts(rate, stay=0.9):
    transition = [[stay, 1 - stay], [1 - stay, stay]]
    model = bh.HMM(2, bh.Poisson())
    return model.with_params(initial=[0.5, 0.5], transition=transition, rate=rate)


def test_residuals_equal_enumeration_and_restart():
    rows = ring.frame()[["m/s", 7]][:6]
    found = ring.truth().residuals([rows, rows], kind="uniform")
    for t in (0, 1, 2, 4, 5):
        past = np.vstack([ring.log_emission(rows[:t]), np.zeros(3)])
        ahead = enumerate_paths(ring.INITIAL, ring.TRANSITION, past).smoothed[-1]
        expected = ahead @ stats.norm.cdf(rows["m/s"][t], ring.LOC)
        np.testing.assert_allclose(found["m/s"].iloc[[t, t + 6]], expected, atol=1e-12)
        edges, code = np.cumsum([0, *ahead @ ring.PROBS]), ring.SYMBOLS.index(rows[7][t])
        assert edges[code] < found[7].iloc[t] < edges[code + 1]
    assert found.isna().to_numpy().tolist() == rows.isna().to_numpy().tolist() * 2
    np.testing.assert_allclose(ring.truth().residuals([rows, rows]), stats.norm.ppf(found))


def test_residuals_of_outliers_are_finite():
    found = ring.truth().residuals({"m/s": [1e3, -1e3], 7: [None, None]})
    np.testing.assert_allclose(found["m/s"], [8.21, -8.21], atol=0.01)


def test_residuals_are_uniform_under_the_true_model_only():
    y = counts([1, 6]).simulate(2000)["y"]
    right = counts([1, 6]).residuals(y, kind="uniform")["y"]
    assert stats.kstest(right, "uniform").pvalue > 0.01 and abs(right.autocorr()) < 3 / 2000**0.5
    assert stats.kstest(counts([3.5, 3.5]).residuals(y)["y"], "norm").pvalue < 1e-6
    assert counts([1, 6], stay=0.5).residuals(y)["y"].autocorr() > 0.3


def test_predictive_check_finds_wrong_dynamics():
    y = counts([1, 6]).simulate(2000)["y"]
    right, wrong = (
        counts([1, 6], stay).predictive_check(y, num_samples=200).table for stay in (0.9, 0.6)
    )
    assert right["p_value"].between(0.002, 0.998).all()
    for row in [
        ("y", "autocorrelation 1"),
        ("y", "dwell below median"),
        ("state", "dwell mean in 0"),
    ]:
        assert wrong["p_value"][row] == 0
    assert right["observed"]["y", "autocorrelation 1"] == pytest.approx(y.autocorr(), abs=1e-3)
    assert right["simulated"]["state", "dwell mean in 0"] == pytest.approx(10, rel=0.05)


def test_predictive_check_finds_stays_that_are_too_regular():
    y = np.random.default_rng(0).poisson(np.tile(np.repeat([1, 12], 10), 100))
    table = counts([1, 12]).predictive_check(y, num_samples=200).table.loc["state"]
    assert table["p_value"]["dwell sd in 0"] == 1
    assert 0.05 < table["p_value"]["dwell mean in 0"] < 0.95


def lives(move=0.2):
    """Well, ill and dead, recorded for eight steps or up to the step of death."""
    rng, rows = np.random.default_rng(0), [[0.9 - move, move, 0.1], [move, 0.7 - move, 0.3]]
    paths = [[0] for _ in range(300)]
    for path in paths:
        while len(path) < 8 and path[-1] != 2:
            path.append(rng.choice(3, p=rows[path[-1]]))
    return paths, [*rows, [0, 0, 1]]


@pytest.mark.parametrize("kind", ["seen", "padded", "hidden", "revivable"])
def test_sequences_that_end_at_death_raise_no_false_alarm(kind):
    (paths, rows), rng = lives(), np.random.default_rng(1)
    fit = bh.MarkovChain(3, initial=[1, 0, 0]).with_params(
        transition=[*rows[:2], [0.3, 0.3, 0.4]] if kind == "revivable" else rows
    )
    if kind == "padded":
        paths = [[*path, None] if path[-1] == 2 else path for path in paths]
    if kind == "hidden":
        fit = bh.HMM(3, bh.Gaussian([0, 2, 7], 1), initial=[1, 0, 0]).with_params(transition=rows)
        paths = [rng.normal(np.array([0, 2, 7])[path]) for path in paths]
    assert fit.predictive_check(paths, num_samples=200).table["p_value"].between(0.002, 0.998).all()


def test_a_check_of_lives_still_finds_the_wrong_dynamics():
    chain = bh.MarkovChain(3, initial=[1, 0, 0])
    wrong = chain.with_params(transition=lives(0.4)[1]).predictive_check(lives()[0])
    assert wrong.table["p_value"]["y", "autocorrelation 1"] == 0
    # Where the dead stay on record, the time of death is checked too.
    followed = [path + [2] * (8 - len(path)) for path in lives()[0]]
    late = chain.with_params(transition=[[0.79, 0.2, 0.01], [0.2, 0.77, 0.03], [0, 0, 1]])
    assert late.predictive_check(followed).table["p_value"]["y", "share of 2"] == 0


def test_prior_and_posterior_checks_keep_the_gaps():
    custom = {"gaps": lambda frame: frame.isna().sum().sum(), "a": lambda f: (f[7] == "a").sum()}
    after = ring.posterior().predictive_check(statistics=custom, num_samples=100)
    before = ring.MODEL.sample_prior(ring.data(), num_samples=100).predictive_check(num_samples=100)
    assert (after.simulated["custom", "gaps"] == 6).all()
    np.testing.assert_allclose(
        after.simulated["custom", "a"], 127 * after.simulated[7, "share of a"]
    )
    assert after.table["observed"]["m/s", "mean"] == pytest.approx(ring.frame()["m/s"].mean())
    assert before.simulated["m/s", "mean"].std() > 5 * after.simulated["m/s", "mean"].std()


@pytest.fixture(scope="module")
def everything():
    flags = ["prior", "prior_predictive", "posterior_predictive", "log_prior", "log_likelihood"]
    return ring.posterior().to_arviz(**dict.fromkeys(flags, True))


@pytest.fixture(scope="module")
def varying(everything):
    """Without step 50, whose known state and fixed probabilities make a term that ArviZ refuses."""
    kept = [step for step in range(130) if step not in (3, 50)]
    terms = everything["log_likelihood"]["observations"].sel(step=kept).to_dataset()
    draws = everything["posterior"].to_dataset()
    return xr.DataTree.from_dict({"posterior": draws, "log_likelihood": terms})


def test_loo_terms_equal_masking_and_rescoring(everything):
    terms = everything["log_likelihood"]["observations"]
    assert terms.step.values.tolist() == [t for t in range(130) if t != 3]
    for draw in (0, 321):
        fit = ring.at_draw(ring.posterior(), draw)
        for t in [0, 1, 2, 4, 8, 9, 39, 40, 50, 51, 74, 128, 129]:
            masked = ring.frame().copy()
            masked.loc[t, ["m/s", 7]] = np.nan
            expected = fit.score() - fit.score(ring.data(masked))
            assert float(terms.sel(chain=0, draw=draw, step=t)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_loo_in_blocks_equals_arviz_on_the_whole_array(varying, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_VALUES", 140 * 100)
    ours, theirs = ring.posterior().loo(), az.loo(varying, pointwise=True)
    symbol, state = ring.frame().loc[50, [7, "state"]]
    fixed = ring.PROBS[ring.STATES.index(state), ring.SYMBOLS.index(symbol)]
    assert ours.pointwise[50] == pytest.approx(np.log(fixed))
    ours = replace(ours, pointwise=ours.pointwise.drop(50))
    np.testing.assert_allclose(ours.pointwise, theirs["elpd_i"], atol=1e-9)
    assert ours.se == pytest.approx(theirs.se, abs=1e-8)
    assert ours.p == pytest.approx(theirs["p"], abs=1e-8)


def test_loo_by_sequence():
    post = ring.posterior()
    terms = post.to_arviz(log_likelihood="sequence")["log_likelihood"]["observations"]
    alone = ring.data(ring.frame().query("sequence == 2"))
    assert float(terms[0, 5, 2]) == pytest.approx(ring.at_draw(post, 5).score(alone))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bh.FitWarning)
        result = post.loo("sequence")
    assert len(caught) == (result.pareto_k > result.good_k).any()
    assert (result.pointwise < np.log(np.exp(terms).mean(("chain", "draw")))).all()


def test_arviz_functions_work(everything, varying):
    assert "m_s_loc[low]" in az.summary(everything).index
    assert len(az.compare({"a": varying, "b": varying})) == 2
    assert everything["posterior_predictive"]["m_s"].shape == (4, 500, 127)
    assert everything["prior"]["transition"].shape == (1, 1000, 3, 3)
    az.plot_trace(everything, var_names=["m_s_loc"])
    az.plot_rank(everything, var_names=["m_s_loc"])
    for group in ("prior", "posterior"):
        az.plot_ppc_dist(everything, group=f"{group}_predictive", num_samples=5, kind="ecdf")
    plt.close("all")


def test_energy_plot_of_nuts():
    y = counts([1, 9]).simulate(100)["y"]
    post = bh.HMM(2, bh.Poisson()).fit_bayes(y, sampler="nuts", num_chains=2)
    energy = post.to_arviz()["sample_stats"]["energy"]
    assert energy.shape == (2, 1000) and np.isfinite(energy).all()
    assert az.plot_energy(post.to_arviz()) is not None
    plt.close("all")


def test_sensitivity_tells_weak_from_conflicting_priors():
    y = np.random.default_rng(0).normal(5, 1, 100)
    weak, tight = (
        bh.HMM(1, bh.Gaussian(prior=bh.NormalInverseGamma(0.0, count, 3.0, 2.0)))
        .fit_bayes(y, num_chains=1, sampler="gibbs", num_samples=2000)
        .prior_sensitivity()
        for count in (0.001, 20.0)
    )
    assert (weak["diagnosis"] == "").all() and (weak["likelihood"] > 0.05).all()
    assert tight["diagnosis"]["loc[0]"] == "prior-data conflict"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.residuals(kind="raw"), "kind must be"),
        (lambda fit: fit.loo("row"), "'step' or by 'sequence'"),
        (lambda fit: fit.loo(), "limit is 1,000"),
        (lambda fit: fit.to_arviz(log_likelihood=True), r"limit is 1,000\. Use loo"),
        (lambda fit: fit.to_arviz(posterior_predictive=True), "limit is 1,000"),
        (lambda fit: fit.predictive_check(statistics=[np.mean]), "must be a dict"),
        (
            lambda fit: fit.predictive_check(
                pd.DataFrame({"m/s": [None], 7: [None]}), num_samples=1
            ),
            "nothing",
        ),
    ],
)
def test_refusals(call, message, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_VALUES", 1000)
    with pytest.raises(ValueError, match=message):
        call(ring.posterior())
