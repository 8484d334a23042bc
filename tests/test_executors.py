"""Chains, starts and `select_states` in other processes give what they give on threads."""

import multiprocessing
from concurrent.futures import Executor, ProcessPoolExecutor

import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from series import gaussian_series

import bayeshmm as bh

pytestmark = pytest.mark.slow

MODEL = bh.HMM(2, bh.Gaussian())
Y, _ = gaussian_series()


class Counted(Executor):
    def __init__(self, executor):
        self.executor, self.tasks = executor, 0

    def submit(self, *arguments):
        self.tasks += 1
        return self.executor.submit(*arguments)


@pytest.fixture(scope="module")
def dask():
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client.get_executor()


@pytest.mark.parametrize("sampler", ["gibbs", "nuts"])
def test_chains_on_dask(dask, sampler):
    executor = Counted(dask)
    there = MODEL.fit_bayes(Y, sampler=sampler, seed=3, executor=executor)
    assert executor.tasks > 8
    assert_array_equal(there.packed, MODEL.fit_bayes(Y, sampler=sampler, seed=3).packed)


def test_restarts_on_dask(dask):
    there = MODEL.fit_ml(Y, restarts=5, executor=dask)
    assert_array_equal(there.packed, MODEL.fit_ml(Y, restarts=5).packed)


def test_selection_on_dask(dask):
    executor = Counted(dask)
    there, here = (
        bh.select_states(MODEL, Y, [1, 2], estimator="map", holdout=None, executor=where)
        for where in (executor, None)
    )
    assert there.best == 2 and executor.tasks > 8
    pd.testing.assert_frame_equal(there.table, here.table, check_exact=True)


def test_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for fit in (MODEL.fit_map, MODEL.fit_bayes):
            assert_array_equal(fit(Y, executor=pool).packed, fit(Y).packed)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_pool_that_would_hang_is_refused():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(ValueError, match=r"get_context\('spawn'\)"),
    ):
        MODEL.fit_bayes(Y, executor=pool)


@pytest.mark.parametrize("executor", [4, "dask", ProcessPoolExecutor])
def test_what_is_not_an_executor(executor):
    with pytest.raises(ValueError, match="executor must be"):
        MODEL.fit_ml(Y, executor=executor)
