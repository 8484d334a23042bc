"""Priors whose support is not that of their parameter, against closed forms and SciPy."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints, transforms
from numpyro.infer.util import initialize_model
from scipy import optimize, stats

import bayeshmm as bh

STATES = np.arange(120) // 15 % 2
NOISE = np.random.default_rng(0).normal(size=120)
Y = 4.0 * STATES + NOISE
CHAIN = {"initial": [0.5, 0.5]}


def flat_ordered(size, support=constraints.ordered_vector):
    return dist.ImproperUniform(support, (), (size,))


def ordered_normal(size):
    return dist.TransformedDistribution(
        dist.Normal(0, 5).expand([size]), transforms.OrderedTransform()
    )


def known(y):
    return bh.Data(y, known_states=STATES)


def test_ordered_means_have_the_mode_of_their_density():
    def log_density(loc):
        gap = loc[1] - loc[0]
        prior = stats.norm.logpdf(loc[0], 0, 5) + stats.lognorm.logpdf(gap, 5)
        return prior + stats.norm.logpdf(Y, loc[STATES]).sum()

    fit = bh.HMM(2, bh.Gaussian(ordered_normal(2), 1), **CHAIN).fit_map(known(Y))
    assert_allclose(
        fit.params["loc"], optimize.minimize(lambda x: -log_density(x), [0, 4]).x, atol=1e-4
    )


def test_an_order_that_binds_gives_a_truncated_normal_posterior():
    y = NOISE - 0.1 * STATES
    post = bh.HMM(2, bh.Gaussian(flat_ordered(2), 1), **CHAIN).fit_bayes(known(y))
    gaps = np.diff(post.draws["loc"].values).ravel()
    mean, sd = y[STATES == 1].mean() - y[STATES == 0].mean(), (2 / 60) ** 0.5
    exact = stats.truncnorm(-mean / sd, np.inf, mean, sd)
    assert gaps.min() > 0
    # Four standard errors of 1,000 effective draws.
    assert gaps.mean() == pytest.approx(exact.mean(), abs=4 * exact.std() / 1000**0.5)


@pytest.mark.parametrize("prior", [flat_ordered, ordered_normal])
def test_ordered_means_find_hidden_states(prior):
    truth = np.array([100.0, 104, 110, 113])
    states = np.array([2, 0, 3, 1])[np.arange(120) // 10 % 4]
    centre = 0 if prior is flat_ordered else 100
    y = truth[states] - centre + NOISE / 2
    fit = bh.HMM(4, bh.Gaussian(prior(4))).fit_map(y)
    assert_array_equal(fit.decode().astype(int), states)


def test_ordered_scales_stay_positive_and_label_the_states():
    y = np.where(STATES, 0.3 * NOISE + 1, 3 * NOISE)
    fit = bh.HMM(2, bh.Gaussian(scale=flat_ordered(2))).fit_map(y)
    assert_allclose(fit.params["scale"], [y[STATES == 1].std(), y[STATES == 0].std()], rtol=0.1)


def test_means_that_sum_to_zero():
    fit = bh.HMM(2, bh.Gaussian(dist.ZeroSumNormal(3.0, (2,)), 1), **CHAIN).fit_map(known(Y))
    # With means (-m, m), the prior on m is normal with variance 9 / 2.
    half = ((2 * STATES - 1) * Y).sum() / (120 + 2 / 9)
    assert_allclose(fit.params["loc"], [-half, half], atol=1e-5)
    assert fit.num_params == 3


def test_an_lkj_prior_makes_the_covariance_a_correlation_matrix():
    x = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 120)

    def log_density(r):
        normal = stats.multivariate_normal([0, 0], [[1, r], [r, 1]])
        return normal.logpdf(x).sum() + np.log1p(-r * r)

    best = optimize.minimize_scalar(lambda r: -log_density(r), bounds=(-0.99, 0.99)).x
    family = bh.MultivariateGaussian([0, 0], dist.LKJ(2, 2.0))
    fit = bh.HMM(1, family).fit_map(x)
    assert_allclose(fit.params["covariance_matrix"][0], [[1, best], [best, 1]], atol=1e-4)
    assert fit.num_params == 1 and len(fit.summary().filter(like="covariance", axis=0)) == 2


def shifted_gamma(scale):
    return dist.TransformedDistribution(dist.Gamma(2, 1), transforms.AffineTransform(1, scale))


def mixture(*components, **options):
    return dist.MixtureGeneral(dist.Categorical(np.array([0.3, 0.7])), list(components), **options)


SCALARS = {
    "shifted": (shifted_gamma(2), lambda x: stats.gamma.pdf(x, 2, 1, 2)),
    "flipped": (shifted_gamma(-2), lambda x: stats.gamma.pdf(1 - x, 2, 0, 2)),
    "flat": (dist.ImproperUniform(constraints.positive, (), ()), lambda x: 1.0 * (x > 0)),
    "mixture": (
        mixture(dist.Normal(1, 0.5), dist.Laplace(3, 1)),
        lambda x: 0.3 * stats.norm.pdf(x, 1, 0.5) + 0.7 * stats.laplace.pdf(x, 3),
    ),
    "bounded mixture": (
        mixture(dist.Uniform(0, 1), dist.Uniform(0, 5)),
        lambda x: 0.3 * stats.uniform.pdf(x) + 0.7 * stats.uniform.pdf(x, 0, 5),
    ),
}


@pytest.mark.parametrize("name", SCALARS)
def test_a_composite_prior_has_its_mode_and_is_saved(name, tmp_path):
    prior, density = SCALARS[name]
    fit = bh.HMM(1, bh.Gaussian(prior, 2)).fit_map(Y)
    grid = np.linspace(-1, 4, 50_001)
    posterior = density(grid) * stats.norm.pdf(grid, Y.mean(), 2 / 120**0.5)
    assert fit.params["loc"].item() == pytest.approx(grid[posterior.argmax()], abs=2e-4)
    fit.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert loaded.priors == fit.priors
    assert_array_equal(loaded.model.fit_map(Y).packed, fit.packed)


@pytest.mark.parametrize(
    "prior", [ordered_normal(2), flat_ordered(2), dist.ZeroSumNormal(3.0, (2,))]
)
def test_a_prior_over_vectors_is_saved(prior, tmp_path):
    fit = bh.HMM(2, bh.Gaussian(prior, 1), **CHAIN).fit_map(known(Y))
    fit.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").summary().equals(fit.summary())


def test_a_mixture_prior_does_not_tell_states_apart():
    prior = mixture(dist.Normal(0, 2), dist.Normal(4, 2)).expand([2])
    model = bh.HMM(2, bh.Gaussian(prior), order_by="scale")
    assert (np.diff(model.fit_map(Y * (1 + STATES) - 12 * STATES).params["scale"]) > 0).all()


def test_draws_of_a_cut_prior_keep_whole_vectors():
    prior = dist.MultivariateNormal(np.zeros(2), np.array([[1, 0.99], [0.99, 1]]))
    model = bh.HMM(2, bh.Gaussian(ordered_normal(2), prior))
    draws = model.sample_prior(Y).draws
    assert (np.diff(draws["loc"]) > 0).all() and (draws["scale"] > 0).all()
    assert np.corrcoef(draws["scale"][0].T)[0, 1] > 0.95


@pytest.mark.slow
def test_numpyro_keeps_to_an_order_within_bounds():
    model = bh.HMM(2, bh.Gaussian(scale=ordered_normal(2))).numpyro_model(Y)
    made = initialize_model(jax.random.key(0), model)
    scale = made.postprocess_fn(made.param_info.z | {"scale": np.array([-3.0, -3])})["scale"]
    assert 0 < scale[0] < scale[1]


@pytest.mark.parametrize(
    "family, words",
    [
        (bh.Gaussian(scale=dist.ZeroSumNormal(1.0, (2,))), "scale.*cannot take"),
        (bh.MultivariateGaussian(covariance_matrix=dist.LKJCholesky(2)), "InverseWishart"),
        (bh.Gaussian(flat_ordered(2, constraints.sphere)), "no coordinates"),
        (
            bh.Gaussian(
                dist.TransformedDistribution(
                    dist.HalfNormal().expand([2]), transforms.OrderedTransform()
                )
            ),
            "OrderedTransform acts on a constrained",
        ),
    ],
)
def test_a_support_that_cannot_be_kept_is_refused(family, words):
    with pytest.raises(ValueError, match=words):
        bh.HMM(2, family).fit_map(np.c_[Y, NOISE])


def test_a_flat_prior_has_no_draws_and_a_start_must_be_in_order():
    model = bh.HMM(2, bh.Gaussian(flat_ordered(2)))
    with pytest.raises(ValueError, match="ImproperUniform"):
        model.sample_prior(Y)
    with pytest.raises(ValueError, match="increasing"):
        model.fit_map(Y, init={"loc": [4, 0]})
