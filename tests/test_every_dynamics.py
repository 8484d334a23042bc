"""One battery over every kind of dynamics, against the probability of each path, written out.

`Restless` is defined here alone, to show that a new kind needs nothing but its own file.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints
from numpyro.infer.util import log_density
from scipy import optimize, special, stats

import bayeshmm as bh
from bayeshmm.kernels.arithmetic import log_sum
from bayeshmm.kernels.operators import Operator
from bayeshmm.kernels.state_space import StateSpace
from bayeshmm.model.conjugate.dirichlet import Dirichlet
from bayeshmm.model.dynamics.base import Dynamics, DynamicsSpec
from bayeshmm.model.dynamics.markov import move_axes
from bayeshmm.model.parameters.parameter import Parameter, checked
from bayeshmm.model.parameters.transforms import Simplex
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import pytree

# The toy: the first step of a stay has a transition matrix of its own.


@pytree
class Ageing(Operator):
    """Moves between inner states (age, state). `rows` is (age, from_state, to_state)."""

    rows: jnp.ndarray

    def push(self, log_weights, total=log_sum):
        moves = total(log_weights.reshape(2, -1, 1) + self.rows, 0)
        stays = jnp.eye(len(moves), dtype=bool)
        return jnp.concatenate([total(jnp.where(stays, -jnp.inf, moves), 0), jnp.diag(moves)])

    def pull(self, log_weights):
        new, settled = log_weights.reshape(2, -1)
        stays = jnp.eye(len(new), dtype=bool)
        return log_sum(self.rows + jnp.where(stays, settled, new)).ravel()


@pytree
class RestlessDynamics(Dynamics):
    @property
    def space(self):
        return StateSpace(self.num_states, np.tile(np.arange(self.num_states), 2))

    def initial(self, params, inputs, is_stationary):
        return jnp.concatenate([params["initial"], jnp.zeros(self.num_states)])

    def transition(self, params, inputs):
        return Ageing(params["rows"])

    def statistics(self, params, inputs, states):
        return states.moves().rows


@dataclass(frozen=True)
class Restless(DynamicsSpec):
    names = ("rows",)

    def bind(self, states, table, values, priors):
        axes = (("age", ("new", "settled")), *move_axes(states))
        if "rows" in values:
            rows = checked("rows", values["rows"], axes, constraints.simplex)
            return RestlessDynamics((Parameter("rows", axes, rows),), None, "", len(states))
        ones = np.ones((2, len(states), len(states)))
        rows = Parameter("rows", axes, ones / len(states), Simplex.of(ones > 0))
        return RestlessDynamics((rows,), Dirichlet("rows", ones, np.array(True)), "", len(states))

    def describe(self, states):
        return "a matrix for new stays and one for settled ones"


# The table.

LOC, INITIAL = np.array([0.0, 2.0]), np.array([0.3, 0.7])
MATRIX, OTHER = np.array([[0.9, 0.1], [0.25, 0.75]]), np.array([[0.4, 0.6], [0.45, 0.55]])
ONE_WAY = np.array([[0.7, 0.3], [0.0, 1.0]])
COEF = np.array([[[0, 0], [-1.0, 1.5]], [[-0.5, -1.0], [0, 0]]])
STAYS = {"dwell_mean": np.array([4.0, 1.5]), "dwell_concentration": np.array([0.7, 6.0])}
TABLE = np.array([[0.2, 0.0, 0.5, 0.3], [0.6, 0.3, 0.1, 0.0]])
LOG_FACTORIALS = special.gammaln(np.arange(60) + 1)
PAST, STEPS = 5, 8
FRAME = pd.DataFrame({"y": [0.1, 2.2, np.nan, 1.1, -0.3, 1.9, 0.8, 2.5]})
FRAME = FRAME.assign(x=np.sin(np.arange(STEPS)), who="b")


class Kind(NamedTuple):
    """`step(values, earlier states, x)` gives the probabilities of the next state, in NumPy."""

    model: bh.HMM
    values: dict
    step: Callable
    log_prior: Callable | None = None
    columns: tuple = ()


def hmm(**options):
    return bh.HMM(2, {"y": bh.Gaussian(LOC, 1.0)}, **options)


def markov(name):
    return lambda values, path, x: values[name][path[-1]] if path else values["initial"]


def stationary(values, path, x):
    (_, up), (down, _) = matrix = values["transition"]
    return matrix[path[-1]] if path else np.array([down, up]) / (up + down)


def logit(values, path, x):
    return special.softmax(values["transition_coef"][path[-1]] @ [1, x]) if path else INITIAL


def pooled(values, path, x):
    return values["transition_by_group"]["b"][path[-1]] if path else values["initial"]


def restless(values, path, x):
    is_settled = len(path) > 1 and path[-1] == path[-2]
    return values["rows"][int(is_settled), path[-1]] if path else values["initial"]


def semi_markov(lengths, is_stationary=False):
    """`lengths(values, x)` gives P(a stay lasts 1, 2, ... steps) in each state."""

    def step(values, path, x):
        probs = lengths(values, x)
        survival = probs[:, ::-1].cumsum(1)[:, ::-1]
        if not path:
            return survival.sum(1) / survival.sum() if is_stationary else INITIAL
        state, age = path[-1], len(list(next(itertools.groupby(path[::-1]))[1]))
        if is_stationary and age == len(path):
            probs, survival = survival, survival[:, ::-1].cumsum(1)[:, ::-1]
        leave = probs[state, age - 1] / max(survival[state, age - 1], 1e-300)
        return np.where(np.arange(2) == state, 1 - leave, leave)

    return step


def negative_binomial(values, x):
    return _negative_binomial(*values["dwell_mean"], *values["dwell_concentration"])


@cache
def _negative_binomial(*values):
    mean, size = np.reshape(values, (2, 2, 1))
    return stats.nbinom.pmf(np.arange(600), size, size / (size + mean))


def poisson_in_x(values, x):
    rate = values["dwell_rate"] * np.exp(values["dwell_rate_coef"][:, 0] * x)
    return np.exp(special.xlogy(np.arange(60), rate[:, None]) - rate[:, None] - LOG_FACTORIALS)


def classes(values, path, x):
    weights = np.array(values["class_probs"])
    if not path:
        return weights @ values["initial"]
    weights = weights * values["initial"][:, path[0]]
    weights *= values["transition"][:, path[:-1], path[1:]].prod(1)
    return weights @ values["transition"][:, path[-1]] / weights.sum()


def dirichlet(count, *names):
    def log_prior(values):
        rows = np.concatenate([np.reshape(values[name], (-1, 2)) for name in names])
        return stats.beta.logpdf(rows[:, 0], count, count).sum()

    return log_prior


KINDS = {
    "markov": Kind(
        hmm(transitions=bh.Transitions(2.0), initial=INITIAL),
        {"initial": INITIAL, "transition": MATRIX},
        markov("transition"),
        dirichlet(2, "transition"),
    ),
    "masked": Kind(
        hmm(transitions=bh.Transitions(allowed=ONE_WAY > 0)),
        {"initial": INITIAL[::-1], "transition": ONE_WAY},
        markov("transition"),
    ),
    "stationary": Kind(
        hmm(initial="stationary"), {"transition": MATRIX}, stationary, dirichlet(1, "transition")
    ),
    "logit": Kind(
        hmm(transitions=bh.LogitTransitions(["x"]), initial=INITIAL),
        {"transition_coef": COEF},
        logit,
        columns=("x",),
    ),
    "pooled": Kind(
        hmm(transitions=bh.Transitions(pooled_by="who")),
        {"initial": INITIAL, "transition": MATRIX, "transition_spread": 0.5}
        | {"transition_by_group": {"a": MATRIX, "b": OTHER}},
        pooled,
        columns=("who",),
    ),
    "mixture": Kind(
        bh.Mixture(2, {"y": bh.Gaussian(LOC, 1.0)}),
        {"weights": INITIAL},
        lambda values, path, x: values["weights"],
        dirichlet(1, "weights"),
    ),
    "stays": Kind(
        hmm(transitions=bh.SemiMarkov(), initial=INITIAL),
        STAYS,
        semi_markov(negative_binomial),
        lambda values: (
            stats.lognorm.logpdf(values["dwell_mean"], 2, scale=np.exp(2)).sum()
            + stats.lognorm.logpdf(values["dwell_concentration"], 1.5, scale=np.e).sum()
        ),
    ),
    "stays in equilibrium": Kind(
        hmm(transitions=bh.SemiMarkov(), initial="stationary"),
        STAYS,
        semi_markov(negative_binomial, is_stationary=True),
    ),
    "table of stays": Kind(
        hmm(transitions=bh.SemiMarkov(bh.Categorical(4)), initial=INITIAL),
        {"dwell_probs": TABLE},
        semi_markov(lambda values, x: np.pad(TABLE, [(0, 0), (0, STEPS)])),
    ),
    "stays with terms": Kind(
        hmm(transitions=bh.SemiMarkov(bh.Poisson(bh.Linear("x"))), initial=INITIAL),
        {"dwell_rate": np.array([2.0, 1.0]), "dwell_rate_coef": np.array([[0.8], [-0.5]])},
        semi_markov(poisson_in_x),
        columns=("x",),
    ),
    "classes": Kind(
        hmm(transitions=bh.Classes(2)),
        {"class_probs": np.array([0.6, 0.4]), "initial": np.array([INITIAL, [0.9, 0.1]])}
        | {"transition": np.array([MATRIX, OTHER])},
        classes,
    ),
    "restless": Kind(
        hmm(transitions=Restless()),
        {"initial": INITIAL, "rows": np.array([OTHER, MATRIX])},
        restless,
        dirichlet(1, "initial", "rows"),
    ),
}
every_kind = pytest.mark.parametrize("name", KINDS)
PATHS = np.array(list(itertools.product((0, 1), repeat=STEPS)))
VISITS = np.eye(2)[PATHS]


@cache
def known(name):
    return KINDS[name].model.with_params(**KINDS[name].values)


def data(name):
    return FRAME[["y", *KINDS[name].columns]]


def path_probs(kind, values):
    """P(path), for each of `PATHS`."""
    x = FRAME["x"].to_numpy()
    return np.array(
        [
            np.prod([kind.step(values, path[:t], x[t])[path[t]] for t in range(STEPS)])
            for path in PATHS.tolist()
        ]
    )


@cache
def prior_of_paths(name):
    return path_probs(KINDS[name], KINDS[name].values)


def likelihoods(steps=STEPS):
    """p(the first `steps` observations | path)."""
    terms = stats.norm.pdf(FRAME["y"].to_numpy(), LOC[PATHS])
    return np.nan_to_num(terms, nan=1)[:, :steps].prod(1)


def given(name, steps):
    """P(path | the first `steps` observations)."""
    weights = prior_of_paths(name) * likelihoods(steps)
    return weights / weights.sum()


def states_given(name, steps):
    return np.einsum("p,ptk->tk", given(name, steps), VISITS)


def assert_follows(paths, probs):
    """A chi-square test of drawn paths, with the rare ones pooled."""
    counts = np.bincount(paths @ 2 ** np.arange(STEPS)[::-1], minlength=len(probs))
    assert not counts[probs == 0].any()
    cell = np.where(probs * len(paths) > 10, np.arange(len(probs)), probs.argmax())
    seen, expected = (np.bincount(cell, x)[np.unique(cell)] for x in (counts, probs * len(paths)))
    assert stats.chisquare(seen, expected).pvalue > 1e-4


@every_kind
def test_queries_agree_with_enumeration(name):
    fit, frame, posterior = known(name), data(name), given(name, STEPS)
    assert fit.score(frame) == pytest.approx(np.log(prior_of_paths(name) @ likelihoods()))
    assert_allclose(fit.filter(frame), [states_given(name, t + 1)[t] for t in range(STEPS)])
    assert_allclose(fit.predict(frame), [states_given(name, t)[t] for t in range(STEPS)])
    assert_allclose(fit.smooth(frame), states_given(name, STEPS))
    assert_array_equal(fit.decode(frame), PATHS[posterior.argmax()])
    switches = posterior @ (np.diff(PATHS, prepend=PATHS[:, :1]) != 0)
    assert_allclose(fit.switch_probability(frame), switches, atol=1e-12)
    assert_follows(fit.sample_states(frame, num_samples=4000).to_numpy(int).T, posterior)


def test_the_battery_tells_the_toy_from_a_plain_chain():
    assert (
        abs(known("markov").smooth(FRAME).to_numpy() - states_given("restless", STEPS)).max() > 0.1
    )


@every_kind
def test_a_stream_agrees_with_the_filter(name):
    fit, rows = known(name), data(name).to_dict("records")
    expected = fit.filter(data(name)).to_numpy()
    stream = fit.stream()
    assert_allclose([stream.update(row) for row in rows], expected, atol=1e-12)
    assert stream.log_likelihood == pytest.approx(fit.score(data(name)))
    stream = fit.stream(given=data(name)[:PAST])
    assert_allclose(stream.probs, expected[PAST - 1], atol=1e-12)
    assert_allclose([stream.update(row) for row in rows[PAST:]], expected[PAST:], atol=1e-12)


@every_kind
def test_a_forecast_agrees_with_predict_and_with_enumeration(name):
    fit, frame = known(name), data(name)
    covariates = frame[PAST:][["x"]] if "x" in frame else None
    forecast = fit.forecast(STEPS - PAST, covariates, given=frame[:PAST])
    blank = frame.assign(y=frame["y"].where(frame.index < PAST))
    assert_allclose(forecast.states, fit.predict(blank)[PAST:], atol=1e-12)
    assert_allclose(forecast.states, states_given(name, PAST)[PAST:], atol=1e-12)
    future = np.column_stack([np.zeros((len(forecast.paths), PAST), int), forecast.paths])
    codes = PATHS[:, PAST:] @ 2 ** np.arange(STEPS - PAST)[::-1]
    assert_follows(future, np.bincount(codes, given(name, PAST), len(PATHS)))


@every_kind
def test_simulated_paths_have_the_probabilities_that_score_them(name):
    count, columns = 3000, list(KINDS[name].columns)
    covariates = pd.concat([FRAME[columns]] * count, ignore_index=True) if columns else None
    simulated = known(name).simulate([STEPS] * count, covariates)
    assert_follows(simulated["state"].to_numpy(int).reshape(count, STEPS), prior_of_paths(name))
    noise = simulated["y"] - LOC[simulated["state"]]
    assert stats.kstest(noise, "norm").pvalue > 1e-4


@every_kind
def test_a_saved_fit_gives_the_same_score(name, tmp_path):
    known(name).save(tmp_path / "fit.nc")
    again = bh.load(tmp_path / "fit.nc", families=[Restless])
    assert again.score(data(name)) == known(name).score(data(name))


def numpyro_density(name, frame, sites):
    return float(double(log_density)(KINDS[name].model.numpyro_model(frame), (), {}, sites)[0])


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.log_prior])
def test_the_numpyro_model_has_the_density_of_the_paths_and_the_priors(name):
    kind = KINDS[name]
    expected = np.log(prior_of_paths(name) @ likelihoods()) + kind.log_prior(kind.values)
    assert numpyro_density(name, data(name), kind.values) == pytest.approx(expected)


def test_the_numpyro_model_of_forbidden_moves():
    sites = {"initial": INITIAL[::-1], "transition_0": ONE_WAY[0]}
    expected = np.log(prior_of_paths("masked") @ likelihoods())
    assert numpyro_density("masked", data("masked"), sites) == pytest.approx(expected)


def test_the_numpyro_model_of_covariates():
    x = FRAME["x"].to_numpy()[1:]
    slopes = COEF[[0, 1], [1, 0], 1] * x.std()
    sites = {"transition_at_mean": special.softmax(COEF @ [1, x.mean()], 1)}
    sites["transition_slopes_standardised"] = slopes
    expected = (
        np.log(prior_of_paths("logit") @ likelihoods()) + stats.norm.logpdf(slopes, 0, 2.5).sum()
    )
    assert numpyro_density("logit", data("logit"), sites) == pytest.approx(expected)


def test_the_numpyro_model_of_groups():
    log_odds = [np.log(x[[0, 1], [1, 0]] / np.diag(x)) for x in (MATRIX, OTHER)]
    effects = np.append([0, 0], (log_odds[1] - log_odds[0]) / 0.5)
    sites = {"initial": INITIAL, "transition": MATRIX, "transition_by_group_standardised": effects}
    sites["transition_spread_entries"] = np.full(2, 0.5)
    frame = pd.concat(
        [data("pooled"), pd.DataFrame({"y": [np.nan], "who": "a"})], ignore_index=True
    )
    expected = np.log(prior_of_paths("pooled") @ likelihoods())
    expected += stats.norm.logpdf(effects).sum() + 2 * stats.halfnorm.logpdf(0.5)
    found = numpyro_density("pooled", bh.Data(frame, sequence="who"), sites)
    assert found == pytest.approx(expected)


# The toy gets every estimator, and the queries that the battery has no need to repeat.


@cache
def long_series():
    return known("restless").simulate(700, seed=1)


def restless_likelihood(stays):
    """Of the long series, by a forward pass over (age, state), for chances (..., 2, 2)."""
    alpha, total = np.zeros(stays.shape), 0
    alpha[..., 0, :] = INITIAL
    for y in long_series()["y"]:
        alpha = alpha * stats.norm.pdf(y, LOC)
        total = total + np.log(alpha.sum((-2, -1)))
        alpha = alpha / alpha.sum((-2, -1), keepdims=True)
        alpha = np.stack([(alpha * (1 - stays)).sum(-2)[..., ::-1], (alpha * stays).sum(-2)], -2)
    return total


TOY = hmm(transitions=Restless(), initial=INITIAL)


def stays_of(rows):
    return np.diagonal(np.asarray(rows), 0, -2, -1)


@pytest.mark.parametrize("method, count", [("ml", 0), ("map", 1)])
def test_the_toy_has_the_optimum_of_scipy(method, count):
    def loss(stays):
        nudged = stays + 1e-6 * np.vstack([np.zeros(4), np.eye(4)])
        prior = count * np.log(nudged * (1 - nudged)).sum(1)
        values = -restless_likelihood(nudged.reshape(5, 2, 2)) - prior
        return values[0], (values[1:] - values[0]) / 1e-6

    best = optimize.minimize(loss, np.full(4, 0.6), jac=True, bounds=[(0.01, 0.99)] * 4)
    fit = getattr(TOY, f"fit_{method}")(long_series()[["y"]])
    assert_allclose(stays_of(fit.params["rows"]).ravel(), best.x, atol=1e-3)
    assert np.isfinite(fit.summary()["se"]).all()


@pytest.mark.parametrize("sampler", ["gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_the_toy_has_the_posterior_of_importance_sampling(sampler):
    posterior = TOY.fit_bayes(long_series()[["y"]], sampler=sampler)
    draws = stays_of(posterior.draws["rows"]).reshape(-1, 4)
    law = stats.multivariate_t(draws.mean(0), 1.5 * np.cov(draws.T), df=8, seed=0)
    tries = law.rvs(6000)
    tries = tries[((tries > 0) & (tries < 1)).all(1)]
    weights = special.softmax(restless_likelihood(tries.reshape(-1, 2, 2)) - law.logpdf(tries))
    sd = np.sqrt(np.diag(np.cov(tries.T, aweights=weights)))
    assert_allclose((draws.mean(0) - weights @ tries) / sd, 0, atol=0.2)
    assert_allclose(draws.std(0), sd, rtol=0.12)


def test_the_toy_has_a_variational_bound_that_is_exact_for_known_states():
    frame = long_series()
    path = frame["state"].to_numpy()
    counts = np.ones((2, 2, 2))
    np.add.at(counts, (np.append(0, np.diff(path[:-1]) == 0), path[:-1], path[1:]), 1)
    evidence = special.betaln(counts[..., 0], counts[..., 1]).sum() + np.log(INITIAL[path[0]])
    evidence += stats.norm.logpdf(frame["y"], LOC[path]).sum()
    assert TOY.fit_vi(bh.Data(frame, known_states="state")).elbo == pytest.approx(evidence)


@pytest.mark.slow
def test_the_toy_is_relabelled_compared_checked_and_drawn(tmp_path):
    frame = long_series()
    y = frame["y"] + 3 * frame["state"]
    comparison = bh.HMM(2, bh.Gaussian(), transitions=Restless()).compare_estimators(
        y, estimators=("ml", "map", "bayes", "vi")
    )
    for fit in comparison.fits.values():
        assert_allclose(fit.params["rows"], KINDS["restless"].values["rows"], atol=0.15)
    posterior = comparison.fits["bayes"]
    assert stats.kstest(posterior.residuals().iloc[:, 0], "norm").pvalue > 1e-3
    assert posterior.loo().elpd > posterior.score() - 10
    assert posterior.predictive_check().table["p_value"].between(0.005, 0.995).all()
    for plot in ("states", "transitions", "stationary", "graph", "emissions", "residuals"):
        assert getattr(posterior, f"plot_{plot}")() is not None
    posterior.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc", families=[Restless]).summary().equals(posterior.summary())


def test_what_the_toys_transitions_imply():
    fit, (new, settled) = known("restless"), stays_of(KINDS["restless"].values["rows"])
    dwell = 1 + new / (1 - settled)
    assert_allclose(fit.dwell_time(), dwell)
    assert_allclose(fit.stationary(), dwell / dwell.sum())
    assert_allclose(np.diag(fit.transition_matrix()), 1 - 1 / dwell)
    # From a random step of a stay, which is its first with the chance 1 / dwell.
    rest = (dwell + (dwell - 1) / (1 - settled)) / dwell
    returns = dwell.sum() / dwell
    assert_allclose(fit.first_passage_time(), [[returns[0], rest[0]], [rest[1], returns[1]]])
    path = fit.simulate([STEPS * 5] * 600)["state"].to_numpy().reshape(600, -1)[:, 10:]
    two_on = pd.crosstab(path[:, :-2].ravel(), path[:, 2:].ravel(), normalize="index")
    assert_allclose(fit.transition_matrix(steps=2), two_on, atol=0.02)
    with pytest.raises(ValueError, match="more memory"):
        fit.transition_rates()


def test_a_kind_refuses_a_stationary_start_by_default():
    with pytest.raises(ValueError, match="Restless cannot start in its stationary"):
        hmm(transitions=Restless(), initial="stationary")
