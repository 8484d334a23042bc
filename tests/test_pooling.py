"""Partial pooling, against closed forms, quadrature and the unpooled model of each group."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from enumeration import enumerate_paths
from numpyro.infer.util import log_density
from scipy import special, stats

import bayeshmm as bh
from bayeshmm.data import as_table

MATRIX = np.array([[0.9, 0.1], [0.2, 0.8]])
MODEL = bh.HMM(2, bh.Gaussian(loc=bh.Pooled("id")), transitions=bh.Transitions(pooled_by="id"))


def groups_of(count, steps, seed):
    """Data, and each group's chances of leaving and means, made without the library."""
    rng = np.random.default_rng(seed)
    leave = special.expit(special.logit([0.1, 0.2]) + 0.5 * rng.normal(size=(count, 2)))
    loc = [0, 4] + 0.4 * rng.normal(size=(count, 2))
    states, each = np.zeros((count, steps), int), np.arange(count)
    states[:, 0] = rng.integers(2, size=count)
    for t in range(1, steps):
        states[:, t] = states[:, t - 1] ^ (rng.random(count) < leave[each, states[:, t - 1]])
    y = rng.normal(loc[each[:, None], states])
    return pd.DataFrame({"id": each.repeat(steps), "y": y.ravel()}), leave, loc


@pytest.fixture(scope="module")
def short():
    frame, leave, loc = groups_of(24, 28, 0)
    # Each group owns two sequences.
    data = bh.Data(frame, sequence=np.arange(len(frame)) // 14)
    return MODEL.fit_bayes(data, num_chains=2), frame, leave, loc


@pytest.mark.slow
def test_thirty_groups_of_200_steps_sample_without_divergences():
    frame, leave, loc = groups_of(30, 200, 1)
    post = MODEL.fit_bayes(bh.Data(frame, sequence="id"))
    assert post.diagnostics().ok and not post.sample_stats["diverging"].any()
    assert post.sample_stats["n_steps"].mean() < 32
    draws = post.draws.stack(sample=["chain", "draw"])
    assert draws["transition_by_group"].dims[:3] == ("id", "from_state", "to_state")
    both = np.concatenate(
        [draws["transition_by_group"].values[:, [0, 1], [1, 0]], draws.loc_by_group]
    )
    low, high = np.quantile(both, [0.05, 0.95], axis=-1)
    truth = np.concatenate([leave, loc])
    assert 0.8 < ((low < truth) & (truth < high)).mean() < 0.98
    table = post.summary()
    truths = {"transition[0, 1]": 0.1, "transition_spread[1, 0]": 0.5, "loc_spread[0]": 0.4}
    for name, value in truths.items():
        assert abs(table["mean"][name] - value) < 3 * table["sd"][name]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeshmm.FitWarning")
def test_pooling_beats_separate_fits_on_short_groups(short):
    post, frame, leave, loc = short
    plain = bh.HMM(2, bh.Gaussian())
    fits = [plain.fit_map([y[:14], y[14:]]).params for y in frame["y"].to_numpy().reshape(24, 28)]
    pooled = post.params

    def errors(matrices, means):
        chances = np.asarray(matrices)[:, [0, 1], [1, 0]]
        return np.array([((chances - leave) ** 2).mean(), ((np.asarray(means) - loc) ** 2).mean()])

    separate = errors([fit["transition"] for fit in fits], [fit["loc"] for fit in fits])
    assert (errors(pooled["transition_by_group"], pooled["loc_by_group"]) < separate / 2).all()


def test_the_posterior_of_one_state_equals_quadrature():
    """The eight schools, with a group measured often enough to need centring."""
    counts = np.array([1, 1, 2, 2, 3, 5, 10, 100])
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(8).repeat(counts)})
    frame["y"] = rng.normal(0.7 * rng.normal(size=8)[frame["id"]])
    family = bh.Gaussian(loc=bh.Pooled("id", dist.Normal(0, 2), spread=1.5), scale=1.0)
    post = bh.HMM(1, family).fit_bayes(bh.Data(frame, sequence="id"))
    means = frame.groupby("id")["y"].mean().to_numpy()
    mu, tau = np.meshgrid(np.linspace(-4, 4, 401), np.arange(0.005, 7, 0.01))
    likelihood = stats.norm.pdf(means, mu[..., None], np.sqrt(tau[..., None] ** 2 + 1 / counts))
    weight = likelihood.prod(-1) * stats.norm.pdf(mu, 0, 2) * stats.norm.pdf(tau, 0, 1.5)
    first = (means[0] + mu / tau**2) / (1 + 1 / tau**2)
    table = post.summary()
    for name, grid in {"loc[0]": mu, "loc_spread[0]": tau, "loc_by_group[0, 0]": first}.items():
        row = table.loc[name]
        error = row["mean"] - np.average(grid, weights=weight)
        assert abs(error) < 4 * row["sd"] / np.sqrt(row["ess_bulk"])


def test_a_known_group_uses_its_own_parameters():
    own = {"a": MATRIX, "b": MATRIX[::-1]}
    means = {"a": [0, 2], "b": [1, 5]}
    known = bh.HMM(2, MODEL.emissions, transitions=MODEL.transitions, initial="stationary")
    known = known.with_params(
        transition=np.full((2, 2), 0.5),
        transition_spread=1,
        transition_by_group=own,
        loc=[0, 1],
        loc_spread=1,
        loc_by_group=means,
        scale=1,
    )
    y = np.random.default_rng(0).normal(2, 2, (3, 6))
    # A label in one row of a sequence is enough.
    labels = [[label] + [None] * 5 for label in "bab"]
    data = [pd.DataFrame({"y": a, "id": b}) for a, b in zip(y, labels, strict=True)]
    plain = bh.HMM(2, bh.Gaussian(), initial="stationary")
    fits = [plain.with_params(transition=own[g], loc=means[g], scale=1) for g in "bab"]
    assert known.score(data) == pytest.approx(sum(map(bh.Fit.score, fits, y, strict=True)))
    np.testing.assert_allclose(known.transition_matrix({"id": ["b", "a"]}), [own["b"], own["a"]])
    new = known.simulate([300, 300], {"id": ["b"] * 600})
    np.testing.assert_allclose(new.groupby("state")["y"].mean(), means["b"], atol=0.25)


def test_a_new_group_is_integrated_over_the_population():
    known = bh.HMM(1, bh.Gaussian(loc=bh.Pooled("id")), initial=[1]).with_params(
        transition=[[1]], loc=1, loc_spread=2, scale=1.5
    )
    y = np.array([3.0, 2.2, 4.1])
    same = stats.multivariate_normal.logpdf(y, np.ones(3), 4 + 1.5**2 * np.eye(3))
    apart = stats.norm.logpdf(y, 1, 2.5).sum()
    for labels, expected in [(["a"] * 3, same), (["a", "b", "c"], apart)]:
        data = bh.Data({"y": y, "id": labels}, sequence=np.arange(3))
        assert known.score(data) == pytest.approx(expected, abs=0.12)
    means = known.simulate([2] * 2000).groupby("id")["y"].mean()
    assert means.std() == pytest.approx(np.sqrt(4 + 1.5**2 / 2), rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("num_draws", [1, 400])
def test_many_new_groups_are_integrated_one_by_one(num_draws):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(1, 2, (30, 1)), 1.5, (30, 8))
    frame = pd.DataFrame({"y": y.ravel(), "id": np.arange(30).repeat(8)})
    model = bh.HMM(1, bh.Gaussian(bh.Pooled("id"), 1.5), initial=[1])
    trained = model.sample_prior(bh.Data(frame.assign(id=-1 - frame["id"]), sequence="id"))
    params = trained.joint.unpack(trained.flat[:num_draws])
    params["loc"] = rng.normal(1, 0.3, (num_draws, 1))
    params["loc_spread"] = rng.normal(2, 0.2, (num_draws, 1))
    fit = dataclasses.replace(trained, packed=trained.joint.pack(params)[None])
    each = [
        stats.multivariate_normal.logpdf(y, loc.repeat(8), spread**2 + 1.5**2 * np.eye(8)).sum()
        for loc, spread in zip(params["loc"], params["loc_spread"], strict=True)
    ]
    expected = special.logsumexp(each) - np.log(num_draws)
    # Each group's rows make two sequences, which share its effect.
    data = bh.Data(frame, sequence=np.arange(60).repeat(4))
    assert fit.score(data) == pytest.approx(expected, abs=0.5)
    assert bh.Hypotheses({"only": fit}).log_likelihoods(data)["only"] == fit.score(data)


def test_results_for_the_population_a_group_and_a_new_one(short):
    post, frame, _, _ = short
    draws = post.draws
    np.testing.assert_array_equal(post.transition_matrix(), draws["transition"])
    np.testing.assert_allclose(
        post.transition_matrix({"id": 3}), draws.transition_by_group.sel(id=3)
    )
    new = post.transition_matrix({"id": None})
    effect = special.logit(new[..., 0, 1].values) - special.logit(
        draws.transition[..., 0, 1].values
    )
    assert (
        stats.kstest((effect / draws.transition_spread[..., 0, 1].values).ravel(), "norm")[1] > 1e-3
    )
    with pytest.raises(ValueError, match="unknown label 99"):
        post.stationary({"id": 99})
    rows = frame[frame["id"] == 3]
    assert post.score(rows) > post.score(rows.assign(id=99)) > -np.inf
    # Decoding is at `params`, where a new group is the typical one.
    plain = bh.HMM(2, bh.Gaussian())
    typical = plain.with_params(**post.params[["initial", "transition", "loc", "scale"]])
    assert post.decode(rows.assign(id=99)).equals(typical.decode(rows["y"]))


def test_a_pooled_fit_is_saved_and_loaded(short, tmp_path):
    post, frame, _, _ = short
    rows = frame[frame["id"] == 3]
    post.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert loaded.draws.equals(post.draws) and loaded.score(rows) == post.score(rows)
    # Given probabilities are renormalised, which can change their last digits.
    xr.testing.assert_allclose(MODEL.with_params(**post.params).params, post.params, 1e-13, 0)


@pytest.fixture(scope="module")
def every_link():
    rng, pooled = np.random.default_rng(0), bh.Pooled("id")
    frame = pd.DataFrame(rng.normal(size=(30, 4)), columns=["u", "v", "x", "angle"]).assign(
        id=np.repeat(["a", "b", "c"], 10),
        count=rng.poisson(3, 30),
        flag=rng.integers(2, size=30),
        symbol=rng.integers(2, size=30),
    )
    emissions = {
        ("u", "v"): bh.MultivariateGaussian(covariance_matrix=pooled),
        "angle": bh.VonMises(loc=pooled, concentration=2.0),
        "count": bh.Poisson(bh.Pooled("id", bh.Shared())),
        "flag": bh.Bernoulli(pooled),
        "symbol": bh.Categorical(probs=pooled),
    }
    model = bh.HMM(2, emissions, transitions=bh.LogitTransitions(["x"], pooled_by="id"))
    return model, frame, bh.Data(frame, sequence="id")


def test_every_kind_of_parameter_can_be_pooled(every_link):
    model, frame, data = every_link
    with jax.enable_x64(True):
        joint = model.bind(as_table(data))

        @jax.jit
        def there_and_back(free):
            params = joint.constrain(free)[0]
            return joint.pack(params), joint.unconstrain(params)

        free = 0.3 * np.random.default_rng(0).normal(size=joint.num_free)
        packed, back = jax.device_get(there_and_back(free))
    np.testing.assert_allclose(back, free, atol=1e-9)
    fit = bh.Fit(model, joint, packed[None, None], as_table(data))
    total = 0
    for group, rows in frame.groupby("id"):
        p = {name: x.values for name, x in fit.params.sel(id=group).items()}
        logits = p["transition_intercept_by_group"] + np.multiply.outer(
            rows["x"].to_numpy(), p["transition_coef"][..., 1]
        )
        pairs = zip(p["u_v_loc"], p["u_v_covariance_matrix_by_group"], strict=True)
        emission = (
            np.transpose([stats.multivariate_normal.logpdf(rows[["u", "v"]], *x) for x in pairs])
            + stats.vonmises.logpdf(rows[["angle"]], 2.0, p["angle_loc_by_group"])
            + stats.poisson.logpmf(rows[["count"]], p["count_rate_by_group"])
            + stats.bernoulli.logpmf(rows[["flag"]], p["flag_probs_by_group"])
            + np.log(p["symbol_probs_by_group"]).T[rows["symbol"]]
        )
        moves = special.softmax(logits[1:], -1)
        total += enumerate_paths(p["initial"], moves, emission).log_likelihood
    assert fit.score() == pytest.approx(total)


def lines(shift, unit):
    """A pooled regression, bound to data whose covariate and responses are in these units."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["x", "y", "z"])
    frame = (unit * frame).assign(x=frame["x"] + shift, id=np.arange(30) // 10)
    model = bh.HMM(1, bh.Regression(["x"], coef=bh.Pooled("id")))
    table = as_table(bh.Data(frame, sequence="id"))
    with jax.enable_x64(True):
        return model.bind(table), table


def test_a_pooled_regression_is_the_same_from_any_origin_and_in_any_unit():
    @jax.jit
    def densities(joint, batch, step):
        params, log_jacobian = joint.constrain(joint.unconstrain(joint.start) + step)
        return joint.hidden(params, batch).log_likelihood(), joint.log_prior(params) + log_jacobian

    def change(joint, table):
        points = np.random.default_rng(1).normal(0, 0.3, (2, joint.num_free))
        first, second = (np.array(densities(joint, joint.read(table), x)) for x in points)
        return first - second

    with jax.enable_x64(True):
        plain, moved = lines(0.0, 1.0), lines(2000.0, 1e3)
        np.testing.assert_allclose(change(*moved), change(*plain), rtol=1e-6)


def test_each_group_has_its_own_line():
    family = bh.ZeroInflated(bh.Regression(["x"], response="poisson", coef=bh.Pooled("id")), 0.3)
    own = {"a": [[1.0, 0.5]], "b": [[0.0, -1.0]]}
    known = bh.HMM(1, family, initial=[1]).with_params(
        transition=[[1]], coef=0, coef_spread=1, coef_by_group=own
    )
    frame = pd.DataFrame({"id": ["a", "a", "b"], "x": [0.0, 2.0, 1.0], "y": [2, 5, 1]})
    expected = np.log(0.7 * stats.poisson.pmf(frame["y"], np.exp([1, 2, -1]))).sum()
    assert known.score(bh.Data(frame, sequence="id")) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [None, bh.Pooled("id", bh.Shared())])
@pytest.mark.parametrize("width", [1, 2])
def test_groups_follow_their_population_when_components_are_relabelled(scale, width):
    rng, pooled = np.random.default_rng(0), bh.Pooled("id")
    frame = pd.DataFrame(rng.normal(size=(30, width))).assign(id=np.arange(30) // 10)
    model = bh.HMM(2, bh.GaussianMixture(2, loc=pooled, scale=scale, probs=pooled))
    with jax.enable_x64(True):
        joint = model.bind(as_table(bh.Data(frame, sequence="id")))
    ordered, swapped = {}, {}
    for p in joint.parameters:
        ordered[p.name] = swapped[p.name] = rng.random(p.shape)
        # With two components, the spread of the log-odds is the same against either.
        if "component" in p.dims and p.name != "probs_spread":
            ordered[p.name] = np.sort(ordered[p.name], p.dims.index("component"))
            swapped[p.name] = np.flip(ordered[p.name], p.dims.index("component"))
    draws = np.array([joint.pack(ordered), joint.pack(swapped)] * 5)
    np.testing.assert_array_equal(joint.tidied(draws), draws[[0] * 10])


def test_the_numpyro_model_is_the_density_that_is_sampled():
    frame = groups_of(3, 10, 0)[0].assign(x=np.arange(30.0))
    data = bh.Data(frame, sequence="id")
    model = bh.HMM(2, bh.Gaussian(0.0, 1.0), transitions=bh.LogitTransitions("x", pooled_by="id"))
    with jax.enable_x64(True):
        joint = model.bind(as_table(data))

        @jax.jit
        def gap(free):
            params, log_jacobian = joint.constrain(free)
            coef, spread, effects, _ = jnp.split(free, [4, 6, 12])
            leave = jax.nn.sigmoid(coef[::2])
            sites = {
                "transition_at_mean": jnp.where(np.eye(2), 1 - leave[:, None], leave[:, None]),
                "transition_slopes_standardised": coef[1::2],
                "transition_intercept_spread_entries": jnp.exp(spread),
                "transition_intercept_by_group_standardised": effects,
                "initial": params["initial"],
            }
            theirs = log_density(joint.declare, (), {}, sites)[0] + spread.sum()
            theirs += jnp.log(sites["transition_at_mean"]).sum() + jnp.log(sites["initial"]).sum()
            back = abs(joint.unconstrain(params) - free).max()
            return joint.log_prior(params) + log_jacobian - theirs, back

        gaps = np.array([gap(free) for free in np.random.default_rng(0).normal(size=(3, 13))])
    assert np.ptp(gaps[:, 0]) < 1e-9 and gaps[:, 1].max() < 1e-9


def test_bad_input_names_its_cause():
    frame = groups_of(3, 10, 0)[0]
    data = bh.Data(frame, sequence="id")
    unlabelled = frame.assign(id=frame["id"].mask(frame["id"] == 1))
    cases = {
        "row 10: the group is missing, between": lambda: MODEL.fit_bayes(unlabelled),
        "no column 'id'": lambda: MODEL.fit_bayes(frame["y"]),
        "column 'id' has 1": lambda: MODEL.fit_bayes(frame.assign(id=0)),
        "missing in all rows": lambda: MODEL.fit_bayes(bh.Data(unlabelled, sequence=frame["id"])),
        "Gibbs needs conjugate": lambda: MODEL.fit_bayes(data, sampler="gibbs"),
        "name of the column": lambda: bh.Pooled(frame["id"]),
        "transition_spread.*loc_spread": lambda: MODEL.with_params(transition=MATRIX),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()
