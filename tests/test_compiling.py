"""Compiled code is shared by models that differ only in names, and old code is freed."""

import functools
import gc
import os
from contextlib import contextmanager

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from enumeration import enumerate_paths
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayeshmm as bh
from bayeshmm.inference.programs import compiling

Y = np.random.default_rng(0).normal(np.arange(120) // 15 % 2 * 4.0)
X = np.random.default_rng(1).normal(size=120)
CHAIN = {"initial": np.array([0.6, 0.4]), "transition": np.array([[0.9, 0.1], [0.2, 0.8]])}


@contextmanager
def compilations(on_disk=False):
    """The names of the functions that are compiled meanwhile, by default with none from disk."""
    names = []

    def listen(event, seconds, **about):
        if event.endswith("backend_compile_duration"):
            names.append(about["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        with pytest.MonkeyPatch.context() as patch:
            if not on_disk:
                patch.setenv("BAYESHMM_NO_CACHE", "1")
            yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def assert_names_are_free(work):
    """`work(name)` gives arrays. The two names sort either side of the model's own."""
    first = work("a")
    with compilations() as compiled:
        second = work("z")
    assert compiled == []
    for found, expected in zip(second, first, strict=True):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("keyed", [False, True])
def test_new_names_of_a_column_and_the_states(keyed):
    def work(name):
        states = [f"{name} low", f"{name} high"]
        model = bh.HMM(states, {name: bh.Gaussian()} if keyed else bh.Gaussian())
        fit = model.fit_bayes(pd.DataFrame({name: Y}))
        assert list(fit.smooth().columns) == states
        assert (f"{name}_loc" if keyed else "loc") in fit.params
        return fit.packed, fit.smooth(), fit.stream().update(1.0)

    assert_names_are_free(work)


def test_new_names_of_covariates_and_groups():
    def work(name):
        moves = bh.LogitTransitions([f"{name} x"], pooled_by=f"{name} site")
        emissions = {name: bh.Gaussian(loc=bh.Pooled(f"{name} site"))}
        values = {"loc": [0, 4], "scale": 1, "loc_spread": 1, "loc_by_group": {name: [1, 3]}}
        known = bh.HMM(2, emissions, transitions=moves).with_params(
            initial=CHAIN["initial"],
            transition_coef=[[[0, 0], [-1, 2]], [[-1, 1], [0, 0]]],
            transition_intercept_spread=1,
            transition_intercept_by_group={name: [[0, -2], [-1, 0]]},
            **{f"{name}_{key}": value for key, value in values.items()},
        )
        frame = pd.DataFrame({name: Y, f"{name} x": X, f"{name} site": name})
        return known.score(frame), known.transition_matrix({f"{name} x": 1.0})

    assert_names_are_free(work)


def test_new_names_in_a_stationary_start_a_mean_field_and_a_plot():
    def work(name):
        frame, emissions = pd.DataFrame({name: Y}), {name: bh.Gaussian()}
        known = bh.HMM(2, emissions, initial="stationary").with_params(
            transition=CHAIN["transition"], **{f"{name}_loc": [0, 4], f"{name}_scale": 1}
        )
        fit = bh.HMM(2, emissions).fit_vi(frame, factorization="mean_field", restarts=1)
        curves = [line.get_ydata() for line in np.ravel(fit.plot_emissions())[0].lines]
        return known.packed, fit.packed, *curves

    assert_names_are_free(work)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeshmm.FitWarning")
def test_new_names_in_a_pooled_fit():
    def work(name):
        frame = pd.DataFrame({name: Y, f"{name} site": np.arange(120) // 30})
        model = bh.HMM(1, {name: bh.Gaussian(loc=bh.Pooled(f"{name} site"))})
        data = bh.Data(frame, sequence=f"{name} site")
        return (model.fit_bayes(data, num_chains=1, num_samples=20, num_warmup=20).packed,)

    assert_names_are_free(work)


def test_channels_keep_their_own_values_in_shared_code():
    @compiling.compiled
    def shifted(joint, params):
        first = joint.channels[0]
        return params | first.prefixed({"loc": first.own(params)["loc"] + 10})

    frame = pd.DataFrame({"a": Y[:5], "z": X[:5]})
    for one, other in ("az", "za"):
        values = {f"{one}_loc": [0, 4], f"{other}_loc": [1, 2]}
        model = bh.HMM(2, {one: bh.Gaussian(scale=1), other: bh.Gaussian(scale=3)})
        known = model.with_params(**CHAIN, **values)
        logs = stats.norm.logpdf(frame[[one]], [0, 4]) + stats.norm.logpdf(
            frame[[other]], [1, 2], 3
        )
        assert known.score(frame) == pytest.approx(
            enumerate_paths(*CHAIN.values(), logs).log_likelihood
        )
        result = shifted(known.joint, known.joint.start)
        assert_allclose([result[f"{one}_loc"], result[f"{other}_loc"]], [[10, 14], [1, 2]])


def test_a_setting_of_a_users_family_is_part_of_the_code():
    class Scaled(bh.Gaussian):
        def log_prob(self, y, loc, scale):
            return dist.Normal(loc, scale * self.factor).log_prob(y)

    for factor in (1, 2):
        model = bh.HMM(1, Scaled(0, 1).changed(factor=factor), initial=[1])
        score = model.with_params(transition=[[1]]).score(Y)
        assert score == pytest.approx(stats.norm.logpdf(Y, 0, factor).sum())


def megabytes():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads Linux's accounts")
def test_fits_of_500_columns_compile_once_and_hold_their_memory():
    def fit(number):
        name = f"column {number}"
        bh.HMM(2, {name: bh.Gaussian()}).fit_ml(pd.DataFrame({name: Y}), restarts=1).smooth()

    fit(0)
    before = megabytes()
    with compilations() as compiled:
        for number in range(1, 500):
            fit(number)
    assert compiled == []
    assert megabytes() - before < 60


def test_the_code_used_longest_ago_is_freed(monkeypatch):
    few = functools.lru_cache(2)(compiling._program.__wrapped__)
    monkeypatch.setattr(compiling, "_program", few)
    total = compiling.compiled(lambda x: x.sum())

    def alive():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    before = alive()
    assert [float(total(np.ones(size))) for size in range(1, 7)] == list(range(1, 7))
    assert alive() - before == 2
