"""Covariates on transitions, against enumeration and published fits."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from enumeration import enumerate_paths
from scipy import special, stats

import bayeshmm as bh
from bayeshmm.data import as_table
from bayeshmm.inference.labels.relabel import alignment, in_order
from bayeshmm.inference.labels.symmetry import Symmetry, renamed, require_orderable
from bayeshmm.inference.passes.planning import forgets
from bayeshmm.results.checks.sensitivity import log_densities

COEF = np.array([[[0, 0], [-1.0, 2.0]], [[-0.5, -1.5], [0, 0]]])
LOC, INITIAL = np.array([0.0, 2.5]), np.array([0.7, 0.3])
MODEL = bh.HMM(2, {"y": bh.Gaussian()}, transitions=bh.LogitTransitions(["x"]))


def matrices(x, coef=COEF):
    return special.softmax(coef[..., 0] + np.multiply.outer(x, coef[..., 1]), -1)


@pytest.fixture(scope="module")
def truth():
    return MODEL.with_params(transition_coef=COEF, initial=INITIAL, y_loc=LOC, y_scale=1.0)


@pytest.fixture(scope="module")
def frame(truth):
    return truth.simulate(700, {"x": np.random.default_rng(0).normal(size=700)})


@pytest.fixture(scope="module")
def estimate(frame):
    return MODEL.fit_ml(frame)


def test_three_steps_with_two_matrices_equal_enumeration(truth):
    data = pd.DataFrame({"x": [np.nan, 1.0, -2.0], "y": [0.3, 1.9, 0.8]})
    log_emission = stats.norm.logpdf(data[["y"]], LOC)
    moves = matrices(data["x"].to_numpy()[1:])
    exact = enumerate_paths(INITIAL, moves, log_emission)
    assert truth.score(data) == pytest.approx(exact.log_likelihood, abs=1e-12)
    np.testing.assert_allclose(truth.smooth(data), exact.smoothed)
    assert truth.decode(data).tolist() == exact.paths[exact.probs.argmax()].tolist()
    filtered = enumerate_paths(INITIAL, moves[:1], log_emission[:2]).smoothed[-1]
    np.testing.assert_allclose(truth.filter(data).iloc[1], filtered)
    np.testing.assert_allclose(truth.predict(data).iloc[2], filtered @ moves[1])


def test_simulation_uses_the_covariate_of_the_row_moved_into(truth):
    x = np.random.default_rng(1).choice([-50.0, 50.0], 700)
    assert (truth.simulate(700, {"x": x})["state"][1:] == (x[1:] > 0)).all()


def test_fit_recovers_the_simulated_coefficients_and_their_timing(estimate, frame):
    table = estimate.summary().filter(like="transition_coef", axis=0)
    assert table.index[1] == "transition_coef[0, 1, x]"
    assert (abs(table["estimate"] - COEF[COEF != 0]) < 3 * table["se"]).all()
    late = MODEL.fit_ml(frame.assign(x=frame["x"].shift()))
    assert late.log_likelihood < estimate.log_likelihood - 20


def test_with_known_states_the_fit_is_a_logistic_regression(frame):
    import statsmodels.api as sm

    table = MODEL.fit_ml(bh.Data(frame, known_states="state")).summary()
    rows = frame[frame["state"].shift() == 0]
    peer = sm.Logit(rows["state"], sm.add_constant(rows["x"])).fit(disp=False)
    np.testing.assert_allclose(table["estimate"][:2], peer.params, rtol=1e-4)
    np.testing.assert_allclose(table["se"][:2], peer.bse, rtol=1e-4)


@pytest.mark.parametrize("method", ["fit_ml", "fit_map"])
def test_units_of_a_covariate_do_not_matter(frame, method):
    fit = getattr(MODEL, method)(frame)
    other = getattr(MODEL, method)(frame.assign(x=1e9 + 1000 * frame["x"]))
    x = np.array([-1, 0.5])
    np.testing.assert_allclose(
        other.transition_matrix({"x": 1e9 + 1000 * x}), fit.transition_matrix({"x": x}), atol=1e-4
    )
    slope = "transition_coef[0, 1, x]"
    assert other.summary()["se"][slope] == pytest.approx(fit.summary()["se"][slope] / 1000, 1e-3)


def test_results_at_covariate_values(truth, estimate, frame):
    x = np.array([-1.0, 0.0, 2.0])
    result = truth.transition_matrix(at=pd.DataFrame({"x": x}))
    assert result.dims == ("at", "from_state", "to_state")
    np.testing.assert_array_equal(result["x"], x)
    np.testing.assert_allclose(result, matrices(x))
    leave = matrices(x)[:, [0, 1], [1, 0]]
    np.testing.assert_allclose(truth.dwell_time({"x": x}), 1 / leave)
    np.testing.assert_allclose(truth.stationary({"x": x}), leave[:, ::-1] / leave.sum(1)[:, None])
    assert truth.stationary({"x": 2}).dims == ("state",)
    coef = estimate.params["transition_coef"].values
    np.testing.assert_allclose(estimate.transition_matrix(), matrices(frame["x"][1:].mean(), coef))
    again = MODEL.with_params(**estimate.params)
    assert again.score(frame) == pytest.approx(estimate.log_likelihood)


@pytest.mark.slow
def test_labels_masks_and_the_prior():
    allowed = np.array([[1, 1, 1], [0, 1, 1], [1, 1, 0]], bool)
    transitions = bh.LogitTransitions(["x", "sex"], allowed, slope_scale=0.5)
    data = pd.DataFrame({"y": np.arange(40.0) % 7, "x": np.arange(40.0), "sex": ["f", "m"] * 20})
    prior = bh.HMM(3, bh.Gaussian(), transitions=transitions).sample_prior(data, num_samples=4000)
    coef = prior.draws["transition_coef"]
    assert coef["transition_term"].values.tolist() == ["intercept", "x", "sex[m]"]
    assert coef[0, :, 0, 1, 1].std() == pytest.approx(0.5 / data["x"][1:].std(ddof=0), 0.05)
    mean = [[0.5, 0.25, 0.25], [0, 0.5, 0.5], [0.5, 0.5, 0]]
    np.testing.assert_allclose(prior.transition_matrix().mean(["chain", "draw"]), mean, atol=0.02)
    both = prior.transition_matrix({"sex": ["f", "m"], "x": 3})
    assert both.dims == ("chain", "draw", "at", "from_state", "to_state")
    assert not both.values[..., ~allowed].any()
    odds = np.log(both[..., 0, 1] / both[..., 0, 0])
    np.testing.assert_allclose(odds[..., 1] - odds[..., 0], coef[..., 0, 1, 2], atol=1e-9)
    with pytest.raises(ValueError, match="'other' is new"):
        prior.stationary({"sex": "other"})


def test_bad_input_names_its_cause(truth, frame):
    def fit(data, covariates):
        bh.HMM(2, {"y": bh.Gaussian()}, transitions=bh.LogitTransitions(covariates)).fit_ml(data)

    wrong = {"initial": INITIAL, "y_loc": LOC, "y_scale": 1}
    cases = {
        "column 'x', row 5: the covariate is missing": lambda: fit(
            frame.assign(x=frame["x"].mask(frame.index == 5)), ["x"]
        ),
        "'z' is collinear with 'x'": lambda: fit(frame.assign(z=2 * frame["x"]), ["x", "z"]),
        "'z' is constant": lambda: fit(frame.assign(z=1), ["z"]),
        "no column 'z'": lambda: fit(frame, ["z"]),
        "needs a covariate": lambda: fit(frame, []),
        "'x' changes it within one": lambda: bh.HMM(
            2, MODEL.emissions, transitions=MODEL.transitions, initial="stationary"
        ).fit_ml(frame),
        "is the reference": lambda: MODEL.with_params(transition_coef=COEF + 1, **wrong),
        r"shape \(2, 2, 2\)": lambda: MODEL.with_params(transition_coef=COEF[0], **wrong),
        "no training data": truth.stationary,
        "at names 'z'": lambda: truth.stationary({"z": 1}),
        "pass their values in covariates=": lambda: truth.simulate(5),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_speed(reference):
    data, cases = reference("speed")
    plain = bh.HMM(2, bh.Gaussian()).fit_ml(data["rt"])
    assert plain.log_likelihood == pytest.approx(-88.73058, abs=1e-4)
    # depmixS4 lets a row's covariate act on the move out of it.
    z = (data["pacc"] - data["pacc"].mean()) / data["pacc"].std()
    fit = MODEL.fit_ml(pd.DataFrame({"y": data["rt"], "x": z.shift()}))
    assert fit.log_likelihood == pytest.approx(-44.19948, abs=1e-4)
    coef = fit.params["transition_coef"].values
    published = cases["rt_2_covariate"]["published"]["logit_to_state2"]
    np.testing.assert_allclose([coef[0, 1], -coef[1, 0]], published, atol=2e-3)


def test_speed_at_fixed_parameters(reference):
    data, cases = reference("speed")
    case = cases["fixed_parameters_3seq"]
    given = case["model"]
    fit = bh.HMM(2, {"rt": bh.Gaussian(), "correct": bh.Bernoulli()}).with_params(
        initial=given["initial"],
        transition=given["transition"],
        rt_loc=given["mean"],
        rt_scale=given["sd"],
        correct_probs=given["p_correct"],
    )
    score = fit.score(bh.Data(data, sequence="sequence"))
    assert score == pytest.approx(case["published"]["loglik"], abs=1e-8)


@pytest.fixture(scope="module")
def elk(reference):
    frame, cases = reference("elk")
    water = frame["dist_water"]
    model = bh.HMM(
        2,
        {"step": bh.ZeroInflated(bh.Gamma()), "angle": bh.VonMises()},
        transitions=bh.LogitTransitions(["dist_water"]),
    )
    published = cases["covariate_2"]["published"]
    logits = published["logit_offdiagonal_rowwise"]
    slope = np.divide(logits["slope"], water.std())
    coef = np.zeros((2, 2, 2))
    coef[[0, 1], [1, 0]] = np.column_stack([logits["intercept"] - slope * water.mean(), slope])
    known = model.with_params(
        transition_coef=coef,
        initial=published["initial"],
        step_mean=published["step_mean"],
        step_sd=published["step_sd"],
        step_gate=published["zero_mass"],
        angle_loc=published["angle_mean"],
        angle_concentration=published["angle_concentration"],
    )
    return model, bh.Data(frame, sequence="sequence"), known, published


def test_elk_at_the_published_parameters(elk):
    _, data, known, published = elk
    assert known.score(data) == pytest.approx(-1887.4750924534683, abs=1e-6)
    assert (known.decode(data)[:25] + 1).tolist() == published["viterbi_first25"]


def test_elk_by_maximum_likelihood(elk):
    model, data, _, _ = elk
    assert model.fit_ml(data).log_likelihood >= -1887.4751


@pytest.mark.slow
def test_elk_by_default_bayes(elk):
    model, data, known, _ = elk
    post = model.fit_bayes(data)
    assert post.summary()["r_hat"].max() <= 1.01
    at = {"dist_water": [200, 1500]}
    low, high = post.stationary(at).quantile([0.05, 0.95], ["chain", "draw"])
    assert ((low < known.stationary(at)) & (known.stationary(at) < high)).all()


def test_every_kind_of_transitions_knows_its_possible_moves():
    onward = np.array([[1, 1], [0, 1]], bool)
    data = bh.Data(
        pd.DataFrame({"y": np.arange(8.0), "x": np.arange(8.0) % 3, "g": np.arange(8) // 4}),
        sequence="g",
    )
    for moves in (
        bh.Transitions(allowed=onward),
        bh.Transitions(allowed=onward, pooled_by="g"),
        bh.LogitTransitions(["x"], allowed=onward),
    ):
        joint = bh.HMM(2, {"y": bh.Gaussian()}, transitions=moves).bind(as_table(data))
        np.testing.assert_array_equal(joint.dynamics.possible, onward)
        assert not forgets(joint)
    mixture = bh.Mixture(2, bh.Gaussian([0, 1], 1)).with_params(weights=[0, 1])
    np.testing.assert_array_equal(mixture.joint.dynamics.possible, [[0, 1], [0, 1]])


def entering(size):
    """State 0 begins each sequence, and is never entered or stayed in."""
    return np.tile(np.arange(size) > 0, (size, 1))


def entering_frame(size):
    rng = np.random.default_rng(0)
    states = np.c_[np.zeros(34, int), rng.integers(1, size, (34, 3))].ravel()
    columns = {"y": rng.normal(6.0 * states), "x": rng.normal(size=136)}
    return pd.DataFrame(columns | {"id": np.arange(136) // 4, "site": np.arange(136) // 68})


def entering_model(size, moves):
    first = np.eye(size)[0]
    return bh.HMM(size, {"y": bh.Gaussian()}, transitions=moves, initial=first, order_by="y_loc")


@pytest.mark.slow
@pytest.mark.parametrize("size, method", [(3, "fit_ml"), (4, "fit_map")])
def test_order_by_holds_where_a_state_may_not_stay(size, method):
    model = entering_model(size, bh.LogitTransitions(["x"], allowed=entering(size)))
    data = bh.Data(entering_frame(size), sequence="id")
    for seed in range(3):
        fit = getattr(model, method)(data, seed=seed)
        np.testing.assert_allclose(fit.params["y_loc"], 6 * np.arange(size), atol=0.6)
        assert model.with_params(**fit.params).score(data) == pytest.approx(fit.log_likelihood)


@pytest.mark.slow
@pytest.mark.parametrize(
    "size, moves",
    [
        (4, bh.LogitTransitions(["x"], allowed=entering(4))),
        (3, bh.LogitTransitions(["x"], allowed=entering(3), pooled_by="site")),
        (3, bh.Transitions(allowed=entering(3), pooled_by="site")),
    ],
)
def test_renaming_states_keeps_the_density_where_the_reference_move_changes(size, moves):
    data = bh.Data(entering_frame(size), sequence="id")
    prior = entering_model(size, moves).sample_prior(data, num_samples=2)
    joint, batch, packed = prior.joint, prior.prepare(None).batch, prior.flat
    assert [len(block) for block in Symmetry.of(joint, batch).blocks] == [1, size - 1]
    order = np.r_[0, np.roll(np.arange(1, size), 1)]
    moved = in_order(joint, packed, order)
    by_draw = renamed(joint, joint.unpack(packed), np.array([order, order]))
    np.testing.assert_array_equal(joint.pack(by_draw), moved)
    np.testing.assert_array_equal(moved[:, ~joint.varies], packed[:, ~joint.varies])
    with jax.enable_x64(True):
        found = log_densities(replace(prior, packed=moved[None]))
        np.testing.assert_allclose(found, log_densities(prior))
        back = alignment(joint, Symmetry.of(joint, batch), by_draw, joint.unpack(packed[0]))
    np.testing.assert_array_equal(order[back[0]], np.arange(size))


def test_each_pair_of_moves_has_the_same_prior_on_its_slope():
    frame = entering_frame(4)
    model = entering_model(4, bh.LogitTransitions(["x"], allowed=entering(4)))
    prior = model.sample_prior(bh.Data(frame, sequence="id"), num_samples=4000)
    unit = frame["x"][frame.index % 4 > 0].std(ddof=0)
    slopes = unit * prior.draws["transition_coef"].values[0, :, 0, 1:, 1]
    # The standard error of each is 1.1%.
    np.testing.assert_allclose((slopes - np.roll(slopes, 1, 1)).std(0), 2.5, rtol=0.045)


def test_order_by_is_refused_where_pooling_singles_out_a_state():
    model = entering_model(4, bh.Transitions(allowed=entering(4), pooled_by="site"))
    joint = model.bind(as_table(bh.Data(entering_frame(4), sequence="id")))
    with pytest.raises(ValueError, match="order_by cannot place the state 1"):
        require_orderable(joint, model.order_by)
