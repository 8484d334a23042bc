"""The library as a guest in a process: Ctrl-C, threads, settings, terminals and pickles."""

import copy
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_array_equal
from series import gaussian_series
from test_saving import covariate_models, everything, unfitted

import bayeshmm as bh
from bayeshmm.support import devices, workers

MODEL = bh.HMM(2, bh.Gaussian())
Y, _ = gaussian_series()
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and terminals")


@pytest.fixture(scope="module")
def posterior():
    return MODEL.fit_bayes(Y)


def interrupt(call):
    """Press Ctrl-C during `call`, which would run for minutes; it and its threads must end."""
    before = set(threading.enumerate())
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    began = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
    assert time.monotonic() - began < 10


@posix
def test_ctrl_c_stops_a_fit(posterior):
    interrupt(lambda: MODEL.fit_bayes(Y, num_warmup=4_000_000))
    assert_array_equal(MODEL.fit_bayes(Y).packed, posterior.packed)


@posix
def test_ctrl_c_stops_a_query(posterior):
    smoothed = posterior.smooth()
    many = bh.Fit(MODEL, posterior.joint, np.tile(posterior.packed, (1, 500, 1)), posterior.table)
    interrupt(many.smooth)
    assert_array_equal(posterior.smooth(), smoothed)


def test_a_query_at_one_draw_is_the_same_on_another_thread(monkeypatch):
    fit = MODEL.fit_ml(Y)
    smoothed = fit.smooth()
    monkeypatch.setattr(workers, "_WORTH_A_THREAD", 0)
    assert_array_equal(fit.smooth(), smoothed)


def test_fits_from_two_threads_at_once():
    def work(seed):
        y = gaussian_series(seed=seed)[0]
        fits = MODEL.fit_ml(y), MODEL.fit_bayes(y, seed=seed)
        return [array for fit in fits for array in (fit.packed, fit.smooth())]

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(work, range(2)))
    for seed, results in enumerate(together):
        for found, alone in zip(results, work(seed), strict=True):
            assert_array_equal(found, alone)


@pytest.mark.parametrize("cores", [1, 7])
def test_results_do_not_depend_on_the_number_of_cores(posterior, cores, monkeypatch):
    smoothed = posterior.smooth()
    monkeypatch.setattr(workers, "num_cores", lambda: cores)
    again = MODEL.fit_bayes(Y)
    assert_array_equal(again.packed, posterior.packed)
    assert_array_equal(again.smooth(), smoothed)


def test_results_do_not_depend_on_x64():
    def work():
        model = bh.HMM(2, bh.Gaussian(loc=dist.Normal(0.1, 3.3), scale=dist.LogNormal(0.1, 0.7)))
        fits = MODEL.fit_bayes(Y), model.fit_map(Y)
        return [array for fit in fits for array in (fit.packed, fit.score())]

    with jax.enable_x64(False):
        single = work()
    with jax.enable_x64(True):
        for found, expected in zip(work(), single, strict=True):
            assert_array_equal(found, expected)


SESSION = """
import os, sys, warnings
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
# What other libraries do when they are first imported is not ours to answer for.
import arviz, h5netcdf, jax, matplotlib.pyplot as plt, numpy as np, numpyro, pandas as pd, xarray
import scipy.optimize, scipy.stats
plt.close(plt.figure())

def settings():
    return {
        "jax": dict(jax.config.values),
        "numpyro": numpyro.distributions.distribution._VALIDATION_ENABLED,
        "warnings": (list(warnings.filters), warnings.showwarning),
        "matplotlib": dict(plt.rcParams),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "environment": dict(os.environ),
    }

jax.devices()
xarray.decode_cf(xarray.Dataset())  # xarray adds a filter of its own whenever it opens a file
before = settings()
import bayeshmm as bh
from series import gaussian_series

fit = bh.HMM(2, bh.Gaussian()).fit_bayes(gaussian_series()[0])
repr(fit), fit.plot_transitions(), fit.to_arviz(), fit.save(sys.argv[1]), bh.load(sys.argv[1])
after = settings()
assert after == before, [name for name in after if after[name] != before[name]]
"""


@pytest.mark.slow
def test_a_new_process_on_one_core_keeps_its_settings_and_draws_alike(posterior, tmp_path):
    tests = Path(__file__).parent
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tests, tests.parent]))}
    command = [sys.executable, "-c", SESSION, tmp_path / "fit.nc"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_array_equal(bh.load(tmp_path / "fit.nc").packed, posterior.packed)


@posix
@pytest.mark.parametrize(
    "terminal, progress, shown", [(True, True, True), (True, False, False), (False, True, False)]
)
def test_the_bar_is_for_terminals(terminal, progress, shown, monkeypatch):
    import termios

    reading, writing = os.openpty() if terminal else os.pipe()
    if terminal:
        termios.tcsetwinsize(writing, (24, 80))
    monkeypatch.setattr(workers, "_QUIET_SECONDS", 0)

    def read():
        text = b""
        while not text.endswith(b"end"):
            text += os.read(reading, 4096)
        return text.decode()

    with open(writing, "w") as stream, ThreadPoolExecutor(1) as pool:
        written = pool.submit(read)
        monkeypatch.setattr(sys, "stderr", stream)
        try:
            MODEL.fit_bayes(Y, progress=progress)
        finally:
            print("end", end="", file=stream, flush=True)
    os.close(reading)
    text = written.result()
    assert "Sampling (Gibbs)" in text and "100%" in text if shown else text == "end"


def test_a_lone_task_on_the_callers_thread_moves_the_bar(monkeypatch):
    seen = []
    monkeypatch.setattr(workers, "_REDRAW_SECONDS", -1)
    monkeypatch.setattr(workers.Workers, "_show", lambda _, label, share: seen.append(share))

    def task(amounts, tick):
        for amount in amounts:
            tick(amount)
        return threading.current_thread()

    with workers.Workers(cells=1) as pool:
        assert pool.map(task, [[1, 3]], "", 4) == [threading.current_thread()]
    assert seen == [0.25, 1]


def test_work_within_a_task_draws_no_bar_of_its_own(monkeypatch):
    monkeypatch.setattr(workers, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(workers, "_is_watched", lambda _: True)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())

    def inner(item, tick):
        with workers.Workers() as pool:
            return pool.map(lambda x, _: x, [item], "Inner")

    with workers.Workers() as pool:
        assert pool.map(inner, [1, 2], "Outer") == [[1], [2]]
    assert "Outer" in screen.getvalue() and "Inner" not in screen.getvalue()


def closed_file():
    with io.StringIO() as file:
        return file


@pytest.mark.parametrize("stream", [None, SimpleNamespace(write=len), closed_file()])
def test_a_program_with_no_console(posterior, stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream)
    assert_array_equal(MODEL.fit_bayes(Y).packed, posterior.packed)


@pytest.mark.parametrize(
    "platforms, chosen", [(None, "cpu"), ("", "cpu"), ("cuda,cpu", "cpu"), ("cuda", None)]
)
def test_small_work_goes_to_the_cpu_only_if_jax_has_one(platforms, chosen, monkeypatch):
    config = SimpleNamespace(jax_default_device=None, jax_platforms=platforms)
    on_gpu = SimpleNamespace(
        config=config, default_backend=lambda: "gpu", default_device=jax.default_device
    )
    monkeypatch.setattr(devices, "jax", on_gpu)
    with devices.placed(100):
        assert jax.config.jax_default_device == chosen


COPIES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("copied", COPIES)
def test_fits_survive_copying(posterior, copied):
    known = MODEL.with_params(**posterior.params)
    for fit in (posterior, MODEL.fit_ml(Y), known):
        smoothed, again = fit.smooth(Y), copied(fit)
        assert type(again) is type(fit) and repr(again) == repr(fit)
        assert_array_equal(again.smooth(copied(bh.Data(Y))), smoothed)
    assert_array_equal(copied(MODEL).fit_bayes(Y).packed, posterior.packed)


@pytest.mark.parametrize("copied", COPIES)
def test_a_stream_goes_on_from_a_copy(posterior, copied):
    stream = posterior.stream(Y)
    for value in (0.3, 2.9):
        assert_array_equal(copied(stream).update(value), stream.update(value))


@pytest.mark.parametrize("copied", COPIES)
def test_every_kind_of_model_survives_copying(copied):
    emissions, frame = everything()
    data, models = covariate_models()
    for model, seen in [(bh.HMM(2, emissions), frame), *((model, data) for model in models)]:
        fit = unfitted(model, seen)
        again = copied(fit)
        assert repr(again.model) == repr(model) and again.priors == fit.priors
        # An equal structure means that the copy compiles nothing.
        assert jax.tree.structure(again.joint) == jax.tree.structure(fit.joint)
        for a, b in zip(jax.tree.leaves(again.joint), jax.tree.leaves(fit.joint), strict=True):
            assert_array_equal(a, b, strict=True)
