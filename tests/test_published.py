"""Published answers, reached with default settings and no start values."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayeshmm as bh


def test_weather():
    known = bh.HMM(["rainy", "sunny"], bh.Categorical(["walk", "shop", "clean"])).with_params(
        initial=[0.6, 0.4],
        transition=[[0.7, 0.3], [0.4, 0.6]],
        probs=[[0.1, 0.4, 0.5], [0.6, 0.3, 0.1]],
    )
    days = ["walk", "shop", "shop", "clean", "shop"]
    assert np.exp(known.score(days)) == pytest.approx(0.0045403008, rel=1e-12)
    assert known.decode(days).tolist() == ["sunny", "rainy", "rainy", "rainy", "rainy"]


@pytest.mark.parametrize("start", ["free", "stationary"])
@pytest.mark.parametrize("states", [2, 3])
def test_earthquakes(reference, start, states):
    data, cases = reference("earthquakes")
    published = cases[f"{start}_{states}"]["published"]
    model = bh.HMM(states, bh.Poisson(), initial=None if start == "free" else start)
    fit = model.fit_ml(data["count"])
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(published["loglik"], abs=5e-5)
    assert fit.score() == pytest.approx(fit.log_likelihood, abs=1e-9)
    assert (fit.aic, fit.bic) == pytest.approx((published["aic"], published["bic"]), abs=2e-4)
    assert_allclose(fit.params["rate"], published["rate"], atol=1e-3)
    assert_allclose(fit.params["initial"], published["initial"], atol=1e-4)


def test_the_first_em_steps_on_the_earthquakes(reference):
    data, cases = reference("earthquakes")
    init = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]], "rate": [10, 30]}
    for row in cases["free_2"]["published"]["em_trace"][:3]:
        with pytest.warns(bh.FitWarning, match="did not converge"):
            fit = bh.HMM(2, bh.Poisson()).fit_ml(
                data["count"], init=init, max_iter=row["iteration"]
            )
        assert not fit.converged
        assert fit.log_likelihood == pytest.approx(row["loglik"], abs=1e-5)


def test_decoding_the_earthquakes(reference):
    data, cases = reference("earthquakes")
    case = cases["fixed_parameters_decoding"]
    values = {name: case["model"][name] for name in ("rate", "transition")}
    fit = bh.HMM(3, bh.Poisson()).with_params(initial=np.full(3, 1 / 3), **values)
    assert_array_equal(fit.decode(data["count"]) + 1, case["published"]["viterbi"])
    local = fit.smooth(data["count"]).idxmax(axis=1) + 1
    assert_array_equal(local, case["published"]["local_decoding"])
    ahead = fit.predict([np.nan], given=data["count"]).iloc[0]
    assert_allclose(ahead, case["published"]["state_prediction_h1"], atol=1e-7)


def test_biofam_beats_its_published_local_optimum(reference):
    data, _ = reference("biofam")
    fit = bh.HMM(5, bh.Categorical()).fit_ml(bh.Data(data, sequence="sequence", time="age"))
    assert fit.log_likelihood > -14000


def assert_matches_posteriordb(posterior, case, names):
    summary = posterior.summary()
    names = names | {"theta1": "transition[0, {}]", "theta2": "transition[1, {}]"}
    for name, published in case["published"]["posterior"].items():
        row = summary.loc[names[name[:-3]].format(int(name[-2]) - 1)]
        assert abs(row["mean"] - published["mean"]) < 0.1 * published["sd"], name
        assert row["sd"] == pytest.approx(published["sd"], rel=0.1), name


def test_posteriordb_hmm_example(reference):
    data, cases = reference("pdb_hmm_example")
    family = bh.Gaussian(loc=dist.Normal(np.array([3.0, 10.0]), 1), scale=1)
    model = bh.HMM(2, family, initial=[0.5, 0.5], transitions=bh.Transitions(1))
    assert_matches_posteriordb(model.fit_bayes(data["y"]), cases["posterior"], {"mu": "loc[{}]"})


def test_posteriordb_drive(reference):
    data, cases = reference("pdb_drive_0")
    family = bh.Exponential(rate=dist.Normal(np.array([0.0, 3.0]), 1))
    transitions = bh.Transitions([[4, 2], [2, 4]])
    model = bh.HMM(2, {"u": family, "v": family}, initial=[0.5, 0.5], transitions=transitions)
    names = {"phi": "u_rate[{}]", "lambda": "v_rate[{}]"}
    assert_matches_posteriordb(model.fit_bayes(data), cases["posterior"], names)
