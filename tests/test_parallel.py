"""The accelerator's algorithms, run on whatever device there is, against the sequential ones."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_kernels import problem

from bayeshmm.kernels import exact, statistics
from bayeshmm.kernels.dense import parallel, paths
from bayeshmm.kernels.trellis import Trellis


def both_ways(monkeypatch, function, *arguments):
    for flag in (False, True):
        for module in (parallel, statistics):
            monkeypatch.setattr(module, "on_accelerator", lambda flag=flag: flag)
        with jax.enable_x64(True):
            # A new function each time, since the choice is made while tracing.
            yield jax.device_get(jax.jit(lambda *xs: function(*xs))(*arguments))


def trellis_of(kind):
    initial, transition, log_emission = problem(kind, steps=21)
    transition = (
        transition if transition.ndim == 2 else np.concatenate([transition[:1], transition])
    )
    return initial, transition, log_emission, np.isin(np.arange(21), [0, 1, 8])


@pytest.mark.parametrize("kind", ["plain", "varying forbidden extreme"])
def test_parallel_in_time_equals_the_steps_in_order(monkeypatch, kind):
    def everything(*arrays):
        trellis = Trellis.build(*arrays)
        result = exact.smooth_states(trellis)
        moves = trellis.transition * result.transition_gradient
        drawn = exact.sample_states(jax.random.key(0), trellis)[0]
        return (*result[:3], moves), (paths.viterbi(trellis)[0], drawn)

    (values, chosen), (others, also) = both_ways(monkeypatch, everything, *trellis_of(kind))
    for ours, theirs in zip(values, others, strict=True):
        assert_allclose(ours, theirs, rtol=1e-11, atol=1e-11)
    assert_array_equal(chosen, also)


def test_an_impossible_sequence_leaves_the_later_ones_alone(monkeypatch):
    arrays = trellis_of("plain")
    arrays[2][3] = -np.inf
    for result in both_ways(
        monkeypatch, lambda *xs: exact.filter_states(Trellis.build(*xs)), *arrays
    ):
        assert_array_equal(np.isinf(result.log_increments), np.isin(np.arange(21), range(3, 8)))


def test_totals_by_state(monkeypatch):
    rng = np.random.default_rng(0)
    path, codes, x = rng.integers(3, size=30), rng.integers(-1, 60, 30), rng.normal(size=(30, 1, 2))
    weights = np.eye(3)[path]

    def totals(path, weights, codes, x):
        kinds = statistics.Drawn(path, None, 3, None), statistics.Expected(weights, None, 3)
        return [(kind.total(x), kind.count(codes, 60)) for kind in kinds]

    for results in both_ways(monkeypatch, totals, path, weights, codes, x):
        for total, counts in results:
            assert_allclose(total, weights.T @ x[:, 0])
            assert_allclose(counts, weights.T @ (codes[:, None] == np.arange(60)))
