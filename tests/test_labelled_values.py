"""Values with labels are read by them: each case equals the plain array in the model's order."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import stats

import bayeshmm as bh

STATES, SYMBOLS = ["sunny", "rainy"], ["walk", "shop", "clean"]
MOVES = np.array([[0.875, 0.125], [0.5, 0.5]])
PROBS = np.array([[0.6, 0.3, 0.1], [0.0, 0.4, 0.6]])
CHAIN = {"initial": [0.25, 0.75], "transition": MOVES}
DAYS = ["sunny"] * 4 + ["rainy", "rainy", "sunny", "sunny", "rainy", "sunny"]


def backwards(values, rows=STATES, columns=STATES):
    return pd.DataFrame(values, rows, columns).iloc[::-1, ::-1]


def forms(values, dims, rows, columns):
    """The matrix in each labelled form, none of them in the order of the labels given."""
    frame = backwards(values, rows, columns)
    array = xr.DataArray(frame.rename_axis(index=dims[0], columns=dims[1]))
    return [
        frame,
        frame.to_dict("index"),
        frame.stack(),
        array,
        array.T,
        array.T.to_pandas(),
        dict(frame.iterrows()),
    ]


@pytest.mark.parametrize("matrix", forms(MOVES, ("from_state", "to_state"), STATES, STATES))
def test_a_transition_matrix_in_every_form(matrix):
    fit = bh.MarkovChain(STATES).with_params(
        initial={"rainy": 0.75, "sunny": 0.25}, transition=matrix
    )
    assert np.exp(fit.score(["sunny", "sunny", "rainy"])) == pytest.approx(0.25 * 0.875 * 0.125)


@pytest.mark.parametrize("probs", forms(PROBS, ("state", "category"), STATES, SYMBOLS))
def test_emissions_in_every_form(probs):
    known = bh.HMM(STATES, bh.Categorical(SYMBOLS)).with_params(**CHAIN, probs=probs)
    fixed = bh.HMM(STATES, {"act": bh.Categorical(SYMBOLS, probs)}).with_params(**CHAIN)
    np.testing.assert_allclose([known.params["probs"], fixed.params["act_probs"]], [PROBS] * 2)


def test_labels_on_one_axis_serve_unless_both_hold_states():
    def halves(frame, columns):
        rows = frame.loc[STATES]
        return [
            [row for _, row in rows.iterrows()],
            rows.reset_index(drop=True),
            pl.from_pandas(rows),
            {state: list(row[columns]) for state, row in frame.iterrows()},
        ]

    model = bh.HMM(STATES, bh.Categorical(SYMBOLS))
    for probs in halves(backwards(PROBS, columns=SYMBOLS), SYMBOLS):
        np.testing.assert_allclose(model.with_params(**CHAIN, probs=probs).params["probs"], PROBS)
    for matrix in halves(backwards(MOVES), STATES):
        with pytest.raises(ValueError, match="one axis only"):
            model.with_params(initial=[1, 0], transition=matrix, probs=PROBS)
    for matrix in (pl.DataFrame(MOVES), *halves(pd.DataFrame(MOVES, STATES, STATES), STATES)):
        fit = model.with_params(initial=[1, 0], transition=matrix, probs=PROBS)
        np.testing.assert_array_equal(fit.params["transition"], MOVES)


def test_a_crosstab_is_the_ml_estimate():
    table = pd.crosstab(pd.Series(DAYS[:-1]), pd.Series(DAYS[1:]), normalize="index")
    fit = bh.MarkovChain(STATES, initial={"sunny": 1}).with_params(transition=table)
    np.testing.assert_allclose(fit.params["transition"], [[4 / 6, 2 / 6], [2 / 3, 1 / 3]])
    np.testing.assert_array_equal(fit.params["initial"], [1, 0])


def test_labels_place_an_axis():
    model = bh.HMM(STATES, {("a", "b"): bh.Gaussian()})
    loc = pd.DataFrame({"rainy": {"b": 4, "a": 3}, "sunny": {"a": 1, "b": 2}})
    params = model.with_params(**CHAIN, a_b_loc=loc, a_b_scale={"rainy": 6, "sunny": 5}).params
    np.testing.assert_array_equal(params["a_b_loc"], [[1, 2], [3, 4]])
    np.testing.assert_array_equal(params["a_b_scale"], [[5, 5], [6, 6]])


def test_default_labels_are_positions_unless_the_states_are_numbers():
    given = {"initial": pd.Series([0.25, 0.75]), "transition": pd.DataFrame(MOVES)}
    for states, expected in [(STATES, MOVES), (2, MOVES), ([1, 0], MOVES[::-1, ::-1])]:
        fit = bh.MarkovChain(states).with_params(**given)
        np.testing.assert_array_equal(fit.params["transition"], expected)
    with pytest.raises(ValueError, match=r"labelled \[0, 1\].*from_state \[1, 2\]"):
        bh.MarkovChain([1, 2]).with_params(**given)


@pytest.mark.parametrize(
    ("states", "loc", "message"),
    [
        (STATES, {"sunny": 0, "Rainy": 1}, r"labelled \['sunny', 'Rainy'\].*'rainy'"),
        (STATES, {"sunny": 0}, r"labelled \['sunny'\]"),
        (2, {"sunny": 0, "rainy": 1}, r"must be state \[0, 1\]"),
        (STATES, pd.Series([0, 1, 2], [*STATES, "sunny"]), "distinct"),
        (STATES, {"sunny": 0, "rainy": None}, "a value for every label"),
        (STATES, {"sunny": 0, "rainy": "wet"}, "must be numbers"),
        (STATES, {"sunny": 0, "rainy": {"y": 1}}, "in the same way"),
        (STATES, {"sunny": [0, 1], "rainy": [1, 2, 3]}, "one shape"),
    ],
)
def test_a_mismatch_is_refused(states, loc, message):
    with pytest.raises(ValueError, match=message):
        bh.HMM(states, bh.Gaussian()).with_params(**CHAIN, loc=loc, scale=1)


def test_masks_concentrations_and_fixed_starts(tmp_path):
    counts, allowed = [[5, 2], [3, 7]], [[True, True], [True, False]]
    moves = bh.Transitions(backwards(counts), allowed=backwards(allowed).to_dict("index"))
    chain = bh.MarkovChain(STATES, transitions=moves, initial=pd.Series({"rainy": 0, "sunny": 1}))
    days = ["sunny", "sunny", "rainy", "sunny", "sunny", "rainy", "sunny"]
    chain.fit_map(days).save(tmp_path / "fit.nc")
    for model in (chain, bh.load(tmp_path / "fit.nc").model):
        params = model.fit_map(days).params
        np.testing.assert_allclose(params["transition"], [[6 / 9, 3 / 9], [1, 0]])
        np.testing.assert_array_equal(params["initial"], [1, 0])
    logit = bh.LogitTransitions(["x"], backwards(allowed), concentration=backwards(counts))
    plain = bh.LogitTransitions(["x"], allowed, concentration=counts)
    assert len({repr(bh.MarkovChain(STATES, transitions=x)) for x in (logit, plain)}) == 1
    with pytest.raises(ValueError, match="allowed needs a value for every label"):
        ragged = {"sunny": {"rainy": True}, "rainy": {"sunny": True}}
        bh.MarkovChain(STATES, transitions=bh.Transitions(allowed=ragged))


def test_mixture_weights_and_a_stationary_start():
    mixture = bh.Mixture(
        STATES, bh.Poisson({"rainy": 5, "sunny": 1}), weights={"rainy": 0.9, "sunny": 0.1}
    )
    expected = np.log(stats.poisson.pmf(3, [1, 5]) @ [0.1, 0.9])
    assert mixture.with_params().score([3]) == pytest.approx(expected)
    chain = bh.MarkovChain(STATES, initial="stationary")
    chain.with_params(transition=MOVES, initial=pd.Series({"rainy": 0.2, "sunny": 0.8}))
    with pytest.raises(ValueError, match="follows from the transition"):
        chain.with_params(transition=MOVES, initial=pd.Series({"rainy": 0.8, "sunny": 0.2}))


def test_labels_name_the_symbols_and_columns(tmp_path):
    def both(fit):
        fit.save(tmp_path / "fit.nc")
        return fit, bh.load(tmp_path / "fit.nc")

    probs = {
        "rainy": {"clean": 0.6, "shop": 0.4},
        "sunny": dict(zip(SYMBOLS, PROBS[0], strict=True)),
    }
    for fit in both(bh.HMM(STATES, bh.Categorical()).with_params(**CHAIN, probs=probs)):
        assert np.exp(fit.score(["walk"])) == pytest.approx(0.25 * 0.6)
    fixed = bh.HMM(STATES, bh.Categorical(probs=probs)).sample_prior(
        ["shop", "clean"], num_samples=1
    )
    np.testing.assert_allclose(fixed.params["probs"].sel(category=SYMBOLS), PROBS)

    loc, covariance, row = np.array([[0.0, 1], [2, 5]]), [[1, 0.5], [0.5, 4]], [0.3, 2.0]
    vectors = bh.HMM(STATES, bh.MultivariateGaussian()).with_params(
        **CHAIN,
        loc=backwards(loc, columns=["a", "b"]),
        covariance_matrix=pd.DataFrame(covariance, ["a", "b"], ["a", "b"]),
    )
    densities = [stats.multivariate_normal.pdf(row, mean, covariance) for mean in loc]
    for fit in both(vectors):
        score = fit.score(pd.DataFrame([row], columns=["a", "b"]))
        assert np.exp(score) == pytest.approx(np.dot(densities, CHAIN["initial"]))


def test_a_joint_table_is_labelled_by_tuples():
    cells = pd.MultiIndex.from_product([["x", "y"], [0, 1]])
    probs = backwards([[0.1, 0.2, 0.3, 0.4], [0.25] * 4], columns=cells)
    for family in (bh.Categorical(), bh.Categorical(list(cells))):
        fit = bh.HMM(STATES, {("a", "b"): family}).with_params(**CHAIN, a_b_probs=probs)
        score = fit.score(pd.DataFrame({"a": ["y"], "b": [0]}))
        assert np.exp(score) == pytest.approx(0.25 * 0.3 + 0.75 * 0.25)


def test_terms_and_groups():
    coef = backwards([[1.0, 2], [3, 4]], columns=["intercept", "x"])
    slopes = {"x": 0.5, "intercept": -1.0}, {"x": 0, "intercept": 0}
    moves = {
        "rainy": {"rainy": slopes[1], "sunny": slopes[0]},
        "sunny": dict.fromkeys(STATES, slopes[1]),
    }
    family = bh.Regression(["x"], scale=bh.Pooled("site"))
    params = (
        bh.HMM(STATES, family, transitions=bh.LogitTransitions(["x"]))
        .with_params(
            initial=[1, 0],
            transition_coef=moves,
            coef=coef,
            scale=1,
            scale_spread={"rainy": 0.2, "sunny": 0.1},
            scale_by_group=backwards([[1.0, 2], [3, 4]], ["p", "q"]),
        )
        .params
    )
    np.testing.assert_array_equal(params["coef"], [[1, 2], [3, 4]])
    np.testing.assert_array_equal(params["transition_coef"], [[[0, 0]] * 2, [[-1, 0.5], [0, 0]]])
    np.testing.assert_array_equal(params["scale_spread"], [0.1, 0.2])
    np.testing.assert_array_equal(params["scale_by_group"].sel(site=["p", "q"]), [[1, 2], [3, 4]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        bh.Gaussian(),
        bh.MultivariateGaussian(),
        bh.GaussianMixture(),
        bh.Regression(lags=1),
        bh.Multinomial(),
    ],
)
def test_params_pass_to_a_model_with_its_states_in_another_order(family):
    frame = pd.DataFrame(np.random.default_rng(0).poisson(9, (30, 3)), columns=["c", "a", "b"])
    drawn = bh.HMM(STATES, family).sample_prior(frame, num_samples=1)
    again = bh.HMM(STATES[::-1], family).with_params(**drawn.params)
    assert again.score(frame[["a", "b", "c"]]) == pytest.approx(drawn.score(frame))


def test_priors_with_labels(tmp_path):
    """With the states known and the sd fixed, the mode of a mean is a weighted average."""
    y = np.arange(10.0)
    data, sunny = bh.Data(y, known_states=DAYS), np.equal(DAYS, "sunny")
    expected = [(y[sunny].sum() + 3 * 20) / (7 + 3), (y[~sunny].sum() - 1 * 5) / (3 + 1)]
    loc, count = pd.Series({"rainy": -5.0, "sunny": 20.0}), {"rainy": 1, "sunny": 3}
    families = [
        bh.Gaussian(scale=1, prior=bh.NormalInverseGamma(loc, count, 2, 2)),
        bh.Gaussian(dist.Normal(loc[STATES], np.array([3, 1]) ** -0.5), 1),
    ]
    for family in families:
        bh.HMM(STATES, family).fit_map(data).save(tmp_path / "fit.nc")
        for fit in (saved := bh.load(tmp_path / "fit.nc"), saved.model.fit_map(data)):
            np.testing.assert_allclose(fit.params["loc"], expected)
    with pytest.raises(ValueError, match=r"by position.*state \['sunny', 'rainy'\]"):
        bh.HMM(STATES, bh.Gaussian(dist.Normal(loc, 1), 1)).fit_map(data)


def test_init_gives_the_states_their_labels():
    y = np.random.default_rng(0).normal(np.arange(120) // 15 % 2 * 4.0)
    start = {"loc": pd.Series({"rainy": 0.0, "sunny": 4.0}), "scale": 1}
    model = bh.HMM(STATES, bh.Gaussian())
    for fit in (model.fit_ml, model.fit_map, model.fit_vi):
        np.testing.assert_allclose(fit(y, init=start).params["loc"], [4, 0], atol=0.3)
    with pytest.raises(ValueError, match="init's loc is labelled"):
        model.fit_ml(y, init={"loc": {"wet": 0, "dry": 4}})


def test_another_fit_is_read_by_its_symbols():
    days = list("aaaaaaaabaaabbbbbbbbabbb" * 4)
    first, second = (bh.HMM(2, bh.Categorical(list(x))).fit_map(days) for x in ("ab", "ba"))
    probs = second.aligned_to(first).params["probs"].sel(category=["a", "b"])
    np.testing.assert_allclose(probs, first.params["probs"], atol=1e-3)


def test_the_tables_of_a_network():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((200, 3)) < [0.3, 0.6, 0.2], columns=["rain", "hose", "wet"])
    frame = frame.assign(wet=frame.wet | frame.rain).replace({True: "yes", False: "no"})
    net = bh.BayesNet({"wet": ["rain", "hose"]})
    tables = {node: frame[node].value_counts(normalize=True) for node in ("rain", "hose")}
    tables["wet"] = pd.crosstab([frame.hose, frame.rain], frame.wet, normalize="index")
    ml = net.fit_ml(frame)
    for given in (tables, ml.params, {node: ml.table(node) for node in frame}):
        assert net.with_params(given).score(frame) == pytest.approx(ml.score(frame))
    prior = bh.BayesNet({"rain": []}, concentration={"rain": {"yes": 11, "no": 1}})
    share = prior.fit_map(frame).query("rain")["yes"]
    assert share == pytest.approx(((frame.rain == "yes").sum() + 10) / 210)
