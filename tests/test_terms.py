"""Terms on any parameter, against enumeration, statsmodels and published fits."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from enumeration import enumerate_paths
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.interpolate import CubicSpline
from series import markov_path, sticky

import bayeshmm as bh

rng = np.random.default_rng(0)
N = 600
FRAME = pd.DataFrame(
    {
        "x": rng.normal(10, 2, N),
        "z": rng.normal(size=N),
        "hour": np.arange(N) % 24,
        "sex": rng.choice(["f", "m"], N),
        "site": rng.choice(list("abc"), N),
        "effort": rng.normal(3, 0.5, N),
        "state": markov_path(rng, sticky(2, 0.9), N),
    }
)
ANGLE = 2 * np.pi * FRAME["hour"] / 24
FRAME["count"] = rng.poisson(np.exp(FRAME["effort"] - 2 + FRAME["state"] + 0.4 * np.sin(ANGLE)))
FRAME["y"] = rng.normal(6 * FRAME["state"] + 0.2 * (FRAME["x"] - 10) ** 2 + FRAME["z"])

KNOTS, CURVE = np.array([-1.0, 0, 0.5, 2]), np.array([[0.3, 0], [-0.2, 0.1], [0.4, 0.2], [0, -1]])
EVERY_TERM = bh.HMM(
    2,
    {
        "y": bh.Gamma(
            mean=bh.Linear("x") + bh.Smooth("z", 4) + bh.Pooled("site") + bh.Lags(1),
            sd=bh.Offset("effort", only=[1]),
        )
    },
    transitions=bh.LogitTransitions(
        [bh.Cyclic("hour", 24), bh.Linear("z") * bh.Linear("sex", categories={"sex": ["f", "m"]})]
    ),
    initial=bh.Linear("x"),
)
MOVES = np.array([[[0] * 4, [-1, 0.5, 1, 2]], [[-2, 1, -1, 0.5], [0] * 4]])
VALUES = {
    "initial": [0.3, 0.7],
    "initial_coef": [[0], [-0.1]],
    "transition_coef": MOVES,
    "y_mean": [1, 4],
    "y_mean_coef": [[0.05], [-0.02]],
    "y_mean_centre": [10],
    "y_mean_lags": [[0.3], [-0.2]],
    "y_mean_z_knots": KNOTS,
    "y_mean_z_smooth": CURVE,
    "y_mean_spread": 0.5,
    "y_mean_by_group": {"a": [1, 3], "b": [2, 4], "c": [0.5, 6]},
    "y_sd": [0.7, 0.1],
}


def by_hand(frame):
    """The initial distribution, the moves and the log emissions of `EVERY_TERM` at `VALUES`."""
    x, z, y = (frame[name].to_numpy()[:, None] for name in ("x", "z", "y"))
    spline, inside = CubicSpline(KNOTS, CURVE, bc_type="natural"), z.clip(-1, 2).ravel()
    curve = spline(inside) + (z - inside[:, None]) * spline(inside, 1)
    group = np.array([VALUES["y_mean_by_group"][site] for site in frame["site"]])
    mean = group * np.exp([0.05, -0.02] * (x - 10) + curve + [0.3, -0.2] * np.log(np.roll(y, 1)))
    sd = [0.7, 0.1] * np.exp(frame[["effort"]].to_numpy() * [0, 1])
    emission = stats.gamma.logpdf(y, (mean / sd) ** 2, scale=sd**2 / mean)
    emission[0] = 0
    angle = 2 * np.pi * frame["hour"] / 24
    terms = np.c_[np.ones(len(x)), np.sin(angle), np.cos(angle), z.ravel() * (frame["sex"] == "m")]
    moves = special.softmax(np.einsum("ijp,tp->tij", MOVES, terms), -1)
    return special.softmax(np.log([0.3, 0.7]) + [0, -0.1] * x[0]), moves[1:], emission, mean, sd


@pytest.fixture(scope="module")
def known():
    return EVERY_TERM.with_params(**VALUES)


@pytest.fixture(scope="module")
def short():
    return FRAME[:9].assign(y=rng.gamma(4, 0.5, 9), z=np.linspace(-2, 3, 9))


def test_every_kind_of_term_together_equals_enumeration(known, short, tmp_path):
    exact = enumerate_paths(*by_hand(short)[:3])
    assert known.score(short) == pytest.approx(exact.log_likelihood)
    assert_allclose(known.smooth(short), exact.smoothed, atol=1e-12)
    known.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").score(short) == known.score(short)
    assert EVERY_TERM.with_params(**known.params).score(short) == pytest.approx(known.score(short))


def test_a_stream_follows_the_filter(known, short):
    stream = known.stream(short[:3])
    rows = [stream.update(row) for _, row in short[3:].iterrows()]
    assert_allclose(rows, known.filter(short)[3:])
    stream = known.stream()
    assert_allclose([stream.update(row) for _, row in short.iterrows()], known.filter(short))


def test_a_forecast_takes_the_users_own_columns_and_the_last_value(known, short):
    forecast = known.forecast(1, short[8:], given=short[:8], num_samples=20_000)
    states, (*_, mean, sd) = known.predict(short).iloc[8], by_hand(short)
    assert_allclose(forecast.states.iloc[0], states)
    error = np.sqrt(states @ (mean[8] ** 2 + sd[8] ** 2) / 20_000)
    assert forecast.mean["y"].iloc[0] == pytest.approx(states @ mean[8], abs=4 * error)


@pytest.mark.slow
def test_simulations_have_uniform_residuals(known):
    inputs = FRAME.drop(columns=["y", "state"]).assign(effort=FRAME["effort"] - 1)
    new = known.simulate(N, inputs)
    *_, mean, sd = by_hand(new)
    own = np.arange(1, N), new["state"][1:]
    uniform = stats.gamma.cdf(new["y"][1:], (mean / sd)[own] ** 2, scale=(sd**2 / mean)[own])
    assert stats.kstest(uniform, "uniform").pvalue > 0.01
    assert stats.kstest(known.residuals(new, kind="uniform")["y"][1:], "uniform").pvalue > 0.01


def test_a_parameter_at_chosen_values(known):
    at = {"x": [8, 12], "z": 0, "site": "b", "lag1": 0}
    mean = known.parameter("y_mean", at)
    assert mean.dims == ("at", "state") and mean["x"].values.tolist() == [8, 12]
    assert_allclose(mean, [2, 4] * np.exp(np.outer([-2, 2], [0.05, -0.02]) + CURVE[1]))
    assert_allclose(known.parameter("initial", {"x": 0}), [0.3, 0.7])
    with pytest.raises(ValueError, match="at names 'hour', but y_mean depends on"):
        known.parameter("y_mean", {"hour": 1})


def test_the_periodic_distribution_is_carried_round_the_cycle(known):
    at = {"hour": range(24), "z": 1.0, "sex": "m"}
    shares, matrices = (
        known.stationary(at, periodic=True).values,
        known.transition_matrix(at).values,
    )
    carried = np.array([0.5, 0.5])
    for hour in np.arange(24 * 30) % 24:
        carried = carried @ matrices[hour]
    assert_allclose(shares[-1], carried)
    assert_allclose(np.einsum("ti,tij->tj", np.roll(shares, 1, 0), matrices), shares)


@pytest.fixture(scope="module")
def counts():
    terms = bh.Offset("effort") + bh.Cyclic("hour", 24, shared=True) + bh.Linear("sex", only=[1])
    return bh.HMM(2, {"count": bh.Poisson(terms)}).fit_ml(bh.Data(FRAME, known_states="state"))


def test_with_known_states_a_fit_is_a_glm(counts):
    one = FRAME["state"]
    terms = np.c_[1 - one, one, np.sin(ANGLE), np.cos(ANGLE), one * (FRAME["sex"] == "m")]
    peer = sm.GLM(FRAME["count"], terms, sm.families.Poisson(), offset=FRAME["effort"]).fit()
    table = counts.summary().filter(like="count_rate_coef", axis=0)
    assert table.index[2] == "count_rate_coef[1, sin(hour/24)]" and counts.num_params == 3 + 5
    assert_allclose(table["estimate"], peer.params.iloc[[2, 3, 2, 3, 4]], atol=1e-5)
    assert_allclose(table["se"], peer.bse.iloc[[2, 3, 2, 3, 4]], rtol=1e-3)
    at = {"effort": 0, "hour": 0, "sex": "f"}
    rates = np.exp(peer.params.iloc[:2] + peer.params.iloc[3])
    assert_allclose(counts.parameter("count_rate", at), rates, rtol=1e-4)
    band = (
        counts.with_uncertainty(20_000)
        .parameter("count_rate", at)
        .quantile(0.95, ["chain", "draw"])
    )
    upper = peer.get_prediction([[1, 0, 0, 1, 0], [0, 1, 0, 1, 0]], offset=0).conf_int(alpha=0.1)
    assert_allclose(band, upper[:, 1], rtol=0.005)


def test_symbols_with_terms_are_drawn_at_their_average_probabilities():
    model = bh.HMM(1, {"sex": bh.Categorical(probs=bh.Linear("z"))})
    fit = model.fit_ml(FRAME)
    heights = [bar.get_height() for bar in np.ravel(fit.plot_emissions())[0].patches]
    assert_allclose(heights[2:], heights[:2], atol=0.01)


def test_a_plot_has_a_band_and_says_where_it_holds_the_others(counts):
    ax = np.ravel(counts.plot_effect("count_rate", "hour"))[0]
    assert (
        f"effort at its mean ({FRAME['effort'].mean():.4g})" in ax.get_xlabel()
        and "sex at its shares" in ax.get_xlabel()
    )
    hours, rates = ax.lines[1].get_data()
    assert_allclose(rates, counts.parameter("count_rate", {"hour": hours})[:, 1])
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert band.min() < rates.min() < rates.max() < band.max()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit_ml", "fit_map"])
def test_curves_and_interactions_do_not_depend_on_units(method):
    terms = [bh.Linear("x", degree=2), "z", bh.Linear("x") * bh.Linear("z")]
    for family in (bh.Regression(terms), bh.Gaussian(loc=terms[0] + bh.Linear("z") + terms[2])):
        model = bh.HMM(2, {"y": family}, transitions=bh.LogitTransitions(terms[0]))
        fit = getattr(model, method)(FRAME)
        moved = FRAME.assign(x=2000 + 3 * FRAME["x"], z=50 - FRAME["z"] / 1000)
        assert_allclose(getattr(model, method)(moved).smooth(), fit.smooth(), atol=1e-3)
        at_mean = fit.transition_matrix({"x": FRAME["x"][1:].mean()})
        assert_allclose(fit.transition_matrix(), at_mean)


def test_a_regression_with_terms_stays_conjugate_and_equals_least_squares():
    family = bh.Regression([bh.Linear("x", degree=2), bh.Cyclic("hour", 24), bh.Lags(1)])
    fit = bh.HMM(1, {"y": family}).fit_ml(FRAME)
    x, y = FRAME["x"], FRAME["y"]
    terms = np.c_[np.ones(N), x, x**2, np.sin(ANGLE), np.cos(ANGLE), y.shift()]
    assert_allclose(fit.params["y_coef"][0], np.linalg.lstsq(terms[1:], y[1:])[0], rtol=1e-7)
    assert fit.joint.channels[0].conjugate is not None


@pytest.mark.slow
def test_a_regression_takes_shared_terms_and_offsets():
    family = bh.Regression(
        ["x", bh.Linear("z", shared=True), bh.Offset("effort")], scale=bh.Shared()
    )
    fit = bh.HMM(2, {"y": family}).fit_ml(bh.Data(FRAME, known_states="state"))
    own = np.eye(2)[FRAME["state"]]
    terms = np.c_[own, own * FRAME[["x"]].to_numpy(), FRAME["z"]]
    coef = np.linalg.lstsq(terms, FRAME["y"] - FRAME["effort"])[0]
    assert_allclose(fit.params["y_coef"][:, 1], coef[2:4], atol=1e-4)
    assert_allclose(fit.params["y_shift_coef"][:, 0], coef[4], atol=1e-4)


@pytest.mark.slow
def test_the_numpyro_model_has_the_prior_that_is_sampled():
    terms = bh.Linear("x", shared=True) + bh.Linear("z", prior=dist.Laplace(1, 0.5), only=[0])
    moves = bh.LogitTransitions([bh.Linear("z", only=[(0, 1)]), bh.Smooth("x", 4, shared=True)])
    model = bh.HMM(3, {"y": bh.Gaussian(loc=terms)}, transitions=moves, initial=bh.Linear("z"))
    prior = model.sample_prior(bh.Data(FRAME, sequence=np.arange(N) // 20), num_samples=4000)
    joint = prior.joint

    def score(packed):
        point = joint.unconstrain(joint.unpack(packed))
        density = jax.grad(lambda x: joint.log_prior(joint.constrain(x)[0]) + joint.constrain(x)[1])
        return density(point), point

    with jax.enable_x64(True):
        slopes, points = map(np.asarray, jax.jit(jax.vmap(score))(prior.flat))
    # Stein's identity holds for every coordinate only if the draws have that density.
    products = slopes[:, :, None] * (points - points.mean(0))[:, None]
    gaps = (products.mean(0) + np.eye(joint.num_free)) / products.std(0) * np.sqrt(4000)
    assert abs(gaps).max() < 4.5


@pytest.mark.slow
def test_covariates_of_whole_sequences_carry_into_gaps_and_allow_a_stationary_start():
    moves = bh.LogitTransitions(["age"])
    model = bh.HMM(2, {"y": bh.Gaussian([0, 2], 1)}, transitions=moves, initial="stationary")
    known = model.with_params(transition_coef=MOVES[..., :2])
    frame = pd.DataFrame({"id": [0, 0, 1, 1], "day": [1, 3, 1, 2], "age": [1, 1, -2, -2], "y": 0.5})
    total = 0
    for age, seen in [(1, [1, 0, 1]), (-2, [1, 1])]:
        matrix = special.softmax(MOVES[..., :2] @ [1, age], -1)
        emission = np.outer(seen, stats.norm.logpdf(0.5, [0, 2]))
        total += enumerate_paths(
            np.linalg.matrix_power(matrix, 500)[0], matrix, emission
        ).log_likelihood
    assert known.score(bh.Data(frame, sequence="id", time="day", freq=1)) == pytest.approx(total)


def test_bad_terms_name_their_cause():
    def bind(loc, frame=FRAME, **options):
        return lambda: bh.HMM(2, {"y": bh.Gaussian(loc=loc)}, **options).fit_ml(frame)

    gap = FRAME.assign(x=FRAME["x"].mask(FRAME.index == 7))
    timed = FRAME[["y", "x"]].assign(day=np.arange(len(FRAME)))
    skipping = bh.Data(timed.drop(index=7), time="day", freq=1)
    by_sex = {"initial": [1, 0], "transition": np.eye(2), "y_loc": 0, "y_scale": 1}
    by_sex["y_loc_coef"] = pd.DataFrame({"sex[m]": [1.0, 2.0]})
    cases = {
        "is labelled.*declare them with categories=": lambda: bh.HMM(
            2, {"y": bh.Gaussian(bh.Linear("sex"))}
        ).with_params(**by_sex),
        r"Gaussian takes loc, scale, prior; got \['mean'\]": lambda: bh.Gaussian(mean=0),
        r"write Linear\('x'\) or Pooled": bind("x"),
        "with its brackets": bind(None, transitions=bh.SemiMarkov),
        "'day' is the time of the rows.*copy": bind(bh.Linear("day"), skipping),
        "at time 7: .*Add a row": bind(None, skipping, transitions=bh.LogitTransitions(["x"])),
        "column 'x', row 7: the covariate is missing": bind(bh.Smooth("x"), gap),
        r"'state\^2' is collinear with 'state'": bind(bh.Linear("state", degree=2)),
        "'z' is collinear with 'x'": bind(bh.Linear("x", "z"), FRAME.assign(z=2 * FRAME["x"])),
        r"'sin\(state/2\)' is constant": bind(bh.Cyclic("state", 2)),
        "names 'wild'. It takes a list of the states 0, 1": bind(bh.Linear("x", only=["wild"])),
        "'hour' has 24 distinct.*Pass size=24 or less": bind(bh.Smooth("hour", 30)),
        "'sex' holds labels": bind(bh.Smooth("sex")),
        "must allow any real number": bind(bh.Linear("x", prior=dist.HalfNormal(1))),
        "Two of the terms": bind(bh.Linear("x") + bh.Linear("x", shared=True)),
        "Two parameters would be called": bind(bh.Smooth("x") + bh.Smooth("x")),
        "shift some of the allowed states": bind(None, initial=bh.Linear("x", shared=True)),
        "cannot have them": lambda: bh.LogitTransitions([bh.Lags(1)]),
        "is no interaction": lambda: bh.Smooth("x") * bh.Pooled("site"),
        r"write Linear\('z'\)": lambda: bh.Linear("x") + "z",
        "name of the column": lambda: bh.Linear(FRAME["x"]),
        "Lags needs one column": lambda: bh.HMM(2, bh.VonMises(bh.Lags(1))).fit_ml(FRAME["z"] / 9),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.slow
def test_psid_with_covariates_on_the_start_and_the_moves(reference):
    frame, cases = reference("psid")
    columns, case = list(frame.columns[4:]), cases["covariates_on_initial_and_transitions"]
    model = bh.HMM(
        2,
        {"employment": bh.Bernoulli(), "fertility": bh.Bernoulli()},
        transitions=bh.LogitTransitions(columns),
        initial=bh.Linear(*columns),
    )
    fit = model.fit_ml(bh.Data(frame, sequence="sequence"))
    assert fit.log_likelihood == pytest.approx(-6782.133, abs=1e-3) and fit.num_params == 34
    table = fit.summary().filter(like="initial_coef", axis=0)
    assert_allclose(table["estimate"], case["peer"]["initial_logit"][1:], atol=1e-3)
    assert_allclose(table["se"], case["published"]["initial_logit_se"][1:], atol=1e-3)


@pytest.mark.slow
def test_energy_with_a_linear_mean(reference):
    frame, _ = reference("energy")
    model = bh.HMM(2, {"price": bh.Gaussian(loc=bh.Linear("eurdol"))})
    assert model.fit_ml(frame[["price", "eurdol"]]).log_likelihood > -2459.448


@pytest.mark.slow
def test_muskox_by_time_of_day(reference):
    frame, cases = reference("muskox")
    peer = cases["hmm_time_of_day"]["peer"]
    # There a move takes the hour of the row that it leaves.
    moves = bh.LogitTransitions(bh.Cyclic("hour", 24))
    fit = bh.HMM(3, {"step": bh.Gamma()}, transitions=moves).fit_ml(
        frame.assign(hour=frame["hour"] - 1)
    )
    assert peer["loglik"] < fit.log_likelihood < peer["loglik"] + 1
    for move, (intercept, cos, sin) in peer["logits"].items():
        found = fit.params["transition_coef"][int(move[0]) - 1, int(move[2]) - 1]
        assert_allclose(found, [intercept, sin, cos], atol=0.03)
