import jax
import jax.numpy as jnp
import numpy as np
import pytest
from enumeration import enumerate_paths
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from bayeshmm import kernels


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def problem(kind, steps=6, states=3):
    rng = np.random.default_rng(0)
    initial = rng.dirichlet(np.ones(states))
    shape = (steps - 1, states) if "varying" in kind else (states,)
    transition = rng.dirichlet(np.ones(states), shape)
    log_emission = rng.normal(size=(steps, states))
    if "forbidden" in kind:
        initial = np.eye(states)[0]
        transition = np.triu(transition) / np.triu(transition).sum(-1, keepdims=True)
    if "extreme" in kind:
        log_emission = 900 * log_emission + 500
    return initial, transition, log_emission


PROBLEMS = {
    kind: problem(kind)
    for kind in [
        "plain",
        "varying",
        "forbidden",
        "extreme",
        "forbidden extreme",
        "varying forbidden extreme",
    ]
} | {"one step": problem("", steps=1), "many states": problem("", steps=3, states=10)}
each_problem = pytest.mark.parametrize("arrays", PROBLEMS.values(), ids=PROBLEMS)


@each_problem
def test_recursions_equal_enumeration(arrays):
    initial, transition, log_emission = arrays
    truth = enumerate_paths(*arrays)
    result = kernels.forward_backward(*arrays)
    assert_allclose(kernels.log_likelihood(*arrays), truth.log_likelihood, rtol=1e-12)
    assert_allclose(result.smoothed_probs, truth.smoothed, atol=1e-11)
    moves = truth.moves if transition.ndim == 3 else truth.moves.sum(0)
    assert_allclose(result.transition_counts, moves, atol=1e-11)
    assert_array_equal(kernels.viterbi(*arrays), truth.paths[truth.probs.argmax()])
    filtered = kernels.forward(*arrays)
    for t in range(len(log_emission)):
        for probs, seen in [(filtered.filtered_probs, t + 1), (filtered.predicted_probs, t)]:
            hidden = np.where(np.arange(len(log_emission))[:, None] < seen, log_emission, 0)
            expected = enumerate_paths(initial, transition, hidden).smoothed[t]
            assert_allclose(probs[t], expected, atol=1e-11)


@each_problem
def test_gradient_equals_finite_differences_and_is_zero_at_zeros(arrays):
    gradients = jax.grad(kernels.log_likelihood, (0, 1, 2))(*arrays)
    for which, gradient in enumerate(map(np.asarray, gradients)):
        for index in np.ndindex(gradient.shape):
            if arrays[which][index] == 0:
                assert gradient[index] == 0
                continue
            step = 1e-5 * (arrays[which][index] if which < 2 else 1)
            values = []
            for sign in (1, -1):
                moved = [array.copy() for array in arrays]
                moved[which][index] += sign * step
                values.append(enumerate_paths(*moved).log_likelihood)
            slope = (values[0] - values[1]) / (2 * step)
            assert_allclose(gradient[index], slope, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", ["plain", "varying", "forbidden"])
@pytest.mark.parametrize("in_logs", [False, True])
def test_sampled_paths_follow_the_posterior(kind, in_logs):
    initial, transition, log_emission = problem(kind, steps=4)
    if in_logs:
        # The likeliest state of step 1 cannot be reached, so the scaled pass underflows there.
        transition[..., 2] = 0
        log_emission[1, 2] = 5000
    arrays = (initial, transition, log_emission)
    truth = enumerate_paths(*arrays)
    keys = jax.random.split(jax.random.key(0), 40_000)
    drawn = jax.vmap(kernels.sample_path, (0, None, None, None))(keys, *arrays)
    counts = np.bincount(np.asarray(drawn) @ 3 ** np.arange(3, -1, -1), minlength=81)
    assert counts[truth.probs == 0].sum() == 0
    possible = truth.probs > 0
    assert stats.chisquare(counts[possible], len(keys) * truth.probs[possible]).pvalue > 1e-3


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_left_to_right_model_whose_early_data_point_the_wrong_way(dtype):
    tolerance = 600 * np.spacing(dtype(1600)) / 2  # each step rounds a log-odds of up to 1600
    log_emission = np.repeat([[-8.0, 0], [0, -8]], [200, 400], axis=0)
    arrays = [np.array(a, dtype) for a in ([1, 0], [[0.99, 0.01], [0, 1]], log_emission)]
    # A path is fixed by the number of steps that it spends in the first state.
    stay = np.arange(1, 601)
    log_joint = np.array([log_emission[:n, 0].sum() + log_emission[n:, 1].sum() for n in stay])
    log_joint += (stay - 1) * np.log(0.99) + np.where(stay < 600, np.log(0.01), 0)
    value, gradients = jax.value_and_grad(kernels.log_likelihood, (0, 1, 2))(*arrays)
    assert value.dtype == dtype
    assert float(value) == pytest.approx(-1606.0201, abs=max(float(tolerance), 1e-4))
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    in_first = np.exp(log_joint - logsumexp(log_joint))[::-1].cumsum()[::-1]
    assert_allclose(
        kernels.forward_backward(*arrays).smoothed_probs[:, 0], in_first, atol=tolerance
    )
    assert_array_equal(kernels.sample_path(jax.random.key(0), *arrays)[:595], 0)


def test_a_state_lost_in_both_directions_is_still_counted():
    log_emission = np.repeat([[0.0, -8], [-8, 0], [0, -8]], [100, 300, 100], axis=0)
    expected = logsumexp(log_emission.sum(0)) + np.log(0.5)
    assert_allclose(kernels.log_likelihood(np.full(2, 0.5), np.eye(2), log_emission), expected)


def test_impossible_data():
    arrays = (np.array([1.0, 0]), np.eye(2), np.array([[0, 0], [-np.inf, 0], [0, 0]]))
    assert kernels.log_likelihood(*arrays) == -np.inf
    assert_array_equal(kernels.viterbi(*arrays), -1)
    assert_array_equal(kernels.sample_path(jax.random.key(0), *arrays), -1)
    assert_array_equal(kernels.forward_backward(*arrays).smoothed_probs, 0)


def test_vmap_mixes_safe_and_underflowing_members():
    members = [PROBLEMS[kind] for kind in ("plain", "forbidden extreme", "forbidden")]
    stacked = [np.stack(arrays) for arrays in zip(*members, strict=True)]
    values, gradients = jax.vmap(jax.value_and_grad(kernels.log_likelihood, 2))(*stacked)
    paths = jax.vmap(kernels.viterbi)(*stacked)
    for arrays, value, gradient, path in zip(members, values, gradients, paths, strict=True):
        truth = enumerate_paths(*arrays)
        assert_allclose(value, truth.log_likelihood)
        assert_allclose(gradient, truth.smoothed, atol=1e-11)
        assert_array_equal(path, truth.paths[truth.probs.argmax()])


@pytest.mark.parametrize("kind", ["plain", "forbidden"])
def test_second_derivatives_are_posterior_covariances(kind):
    initial, transition, log_emission = PROBLEMS[kind]
    truth = enumerate_paths(initial, transition, log_emission)
    visits = np.eye(3)[truth.paths] - truth.smoothed
    covariance = np.einsum("p,psi,ptj->sitj", truth.probs, visits, visits)
    hessian = jax.hessian(kernels.log_likelihood, 2)(initial, transition, log_emission)
    assert_allclose(hessian, covariance, atol=1e-11)
    slope = jax.grad(lambda x: kernels.forward(initial, transition, x).filtered_probs[-1, 1])
    assert_allclose(slope(log_emission), covariance[-1, 1], atol=1e-11)


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"\(4, 2, 2\)"):
        kernels.log_likelihood(jnp.ones(2), jnp.ones((5, 2, 2)), jnp.ones((5, 2)))


@pytest.mark.parametrize("copies, states", [(3000, 2), (0, 48), (0, 100)])
def test_wide_loops_compile_and_agree_with_numpy(copies, states):
    initial, transition, log_emission = problem("forbidden", steps=20, states=states)
    alpha = initial * np.exp(log_emission[0])
    for terms in log_emission[1:]:
        alpha = alpha @ transition * np.exp(terms)

    def everything(log_emission):
        arrays = (initial, transition, log_emission)
        paths = kernels.viterbi(*arrays), kernels.sample_path(jax.random.key(0), *arrays)
        return kernels.forward_backward(*arrays), paths

    if copies:
        result, paths = jax.jit(jax.vmap(everything))(np.tile(log_emission, (copies, 1, 1)))
    else:
        result, paths = jax.jit(everything)(log_emission)
    assert_allclose(result.log_likelihood, np.log(alpha.sum()))
    assert (np.diff(paths) >= 0).all()
