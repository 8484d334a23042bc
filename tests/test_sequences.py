"""Weights on sequences, several columns that name them, and states known to lie in a set."""

import numpy as np
import pandas as pd
import pytest
from enumeration import enumerate_paths
from numpy.testing import assert_allclose
from scipy import stats
from series import markov_path, sticky

import bayeshmm as bh

rng = np.random.default_rng(0)
PARTS = [rng.normal(3 * markov_path(rng, sticky(2, 0.8), 8)) for _ in range(8)]
WEIGHTS = [1, 3, 0, 2, 1, 4, 2, 1]
COPIES = [part for part, count in zip(PARTS, WEIGHTS, strict=True) for _ in range(count)]
MOVES = sticky(3, 0.8)
KNOWN = bh.HMM(list("abc"), bh.Gaussian([0, 2, 4], 1)).with_params(
    initial=[0.5, 0.3, 0.2], transition=MOVES
)


@pytest.mark.parametrize(
    "model",
    [
        bh.HMM(2, bh.Gaussian()),
        pytest.param(bh.HMM(2, bh.StudentT(5), initial="stationary"), marks=pytest.mark.slow),
        pytest.param(bh.Mixture(2, bh.Gaussian(scale=1)), marks=pytest.mark.slow),
    ],
)
def test_a_weight_counts_as_that_many_copies(model, tmp_path):
    fit, plain = model.fit_ml(bh.Data(PARTS, weights=WEIGHTS)), model.fit_ml(COPIES)
    assert [fit.log_likelihood, fit.score(), fit.bic] == pytest.approx(
        [plain.score()] * 2 + [plain.bic]
    )
    assert_allclose(
        fit.summary()[["estimate", "se"]], plain.summary()[["estimate", "se"]], atol=2e-3
    )
    fit.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").score() == fit.score()


@pytest.mark.slow
def test_weights_hold_in_long_data_and_under_a_mask():
    parts = [rng.normal(3 * markov_path(rng, sticky(2, 0.9), 50_000)) for _ in range(3)]
    for allowed in (None, [[1, 1, 0], [1, 1, 1], [1, 0, 1]]):
        moves = bh.Transitions(allowed=allowed)
        model, init = bh.HMM(3, bh.Gaussian(scale=1), transitions=moves), {"loc": [0, 1, 3]}
        init["transition"] = np.divide(
            allowed or np.ones((3, 3)), np.sum(allowed or np.ones((3, 3)), 1)[:, None]
        )
        with pytest.warns(bh.FitWarning):
            fits = [
                model.fit_ml(data, init=init, max_iter=1)
                for data in (bh.Data(parts, weights=[2, 0, 1]), [parts[0], *parts[::2]])
            ]
        assert_allclose(fits[0].packed, fits[1].packed, rtol=1e-8)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeshmm.FitWarning")
def test_a_weighted_posterior_and_its_checks_are_those_of_the_copies():
    model = bh.HMM(2, bh.Gaussian(prior=bh.NormalInverseGamma(1, 0.1, 2, 2)))
    data = bh.Data(PARTS, weights=WEIGHTS)
    post, plain = (model.fit_bayes(x, num_samples=8000) for x in (data, COPIES))
    table, expected = post.summary(), plain.summary()
    assert (abs(table["mean"] - expected["mean"]) < 0.15 * expected["sd"]).all()
    assert_allclose(table["sd"], expected["sd"], rtol=0.1)
    assert post.loo().elpd == pytest.approx(plain.loo().elpd, abs=0.5)
    assert_allclose(
        *(fit.predictive_check(num_samples=5).observed.iloc[0, :4] for fit in (post, plain))
    )
    scores = (model.compare_estimators(x, 2, estimators=["ml"]).scores for x in (data, COPIES))
    assert_allclose(*scores, atol=1e-3)
    with pytest.raises(ValueError, match="Gibbs cannot take weights"):
        model.fit_bayes(data, sampler="gibbs")


@pytest.mark.slow
def test_the_distinct_sequences_of_psid(reference):
    frame, _ = reference("psid")
    columns = ["fertility", "employment"]
    wide = frame.pivot(index="sequence", columns="t", values=columns).value_counts()
    parts = [pd.DataFrame(np.reshape(row, (2, 7)).T, columns=columns) for row in wide.index]
    fit = bh.HMM(2, bh.Bernoulli()).fit_ml(bh.Data(parts, weights=wide.to_numpy()))
    assert len(parts) == 357 and fit.log_likelihood == pytest.approx(-6903.646, abs=1e-3)


def test_bad_weights_name_the_row():
    frame = pd.DataFrame({"y": 1.0, "id": [0, 0, 1, 1], "n": [1, 1, 2, 3]})
    cases = {
        "column 'n', sequence 1, row 3: the weight changes from 2 to 3": frame,
        "row 2: a weight must be a number, 0 or more": frame.assign(n=[1, 1, -1, -1]),
        "Every weight is 0": frame.assign(n=0),
    }
    for message, rows in cases.items():
        with pytest.raises(ValueError, match=message):
            bh.Data(rows, sequence="id", weights="n")


def test_several_columns_name_a_sequence(tmp_path):
    frame = pd.DataFrame(
        {"animal": list("aabbaabb"), "trip": [1, 1, 1, 1, 2, 2, 1, 1], "y": PARTS[0]}
    )
    data = bh.Data(frame, sequence=["animal", "trip"])
    parts = [rows["y"] for _, rows in frame.groupby(["animal", "trip"])]
    assert KNOWN.score(data) == pytest.approx(KNOWN.score(parts))
    assert KNOWN.forecast(1, given=data).states.index[1] == (("b", 1), 4)
    model = bh.HMM(1, bh.Gaussian(bh.Pooled("animal"), 1), initial=[1])
    groups = {"a": 0, "b": 3}
    pooled = model.with_params(transition=[[1]], loc=0, loc_spread=1, loc_by_group=groups)
    assert pooled.score(data) == pytest.approx(
        stats.norm.logpdf(PARTS[0], frame["animal"].map(groups)).sum()
    )
    with pytest.raises(ValueError, match="'trips' is not a column"):
        bh.Data(frame, sequence=["animal", "trips"])


def test_a_state_known_to_lie_in_a_set():
    y, known = PARTS[0][:5], [None, {"a", "c"}, "b", ["b", "c"], ["a"]]
    allowed = [[1, 1, 1], [1, 0, 1], [0, 1, 0], [0, 1, 1], [1, 0, 0]]
    emission = np.where(allowed, stats.norm.logpdf(y[:, None], [0, 2, 4]), -np.inf)
    exact = enumerate_paths(np.array([0.5, 0.3, 0.2]), MOVES, emission)
    for data in (
        bh.Data(y, known_states=known),
        bh.Data(pd.DataFrame({"y": y, "s": known}), known_states="s"),
    ):
        assert KNOWN.score(data) == pytest.approx(exact.log_likelihood)
        assert_allclose(KNOWN.smooth(data), exact.smoothed, atol=1e-12)
    stream = KNOWN.stream()
    assert_allclose([stream.update(*row) for row in zip(y, known, strict=True)], KNOWN.filter(data))
    with pytest.raises(ValueError, match="row 1: unknown label 'd'"):
        KNOWN.score(bh.Data(y[:2], known_states=["a", {"a", "d"}]))


@pytest.mark.slow
def test_sets_tell_states_apart_and_are_saved(tmp_path):
    states = markov_path(rng, MOVES, 300)
    known = [{0, 1} if k < 2 and t % 3 == 0 else None for t, k in enumerate(states)]
    data = bh.Data(rng.normal(np.array([5, 10, 0])[states]), known_states=known)
    fit = bh.HMM(3, bh.Gaussian()).fit_ml(data)
    assert_allclose(fit.params["loc"], [5, 10, 0], atol=0.4)
    fit.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").score() == fit.score()
