"""Compiled code on disk: it is found again, is never stale, and is safe to load."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from test_compiling import compilations

import bayeshmm as bh
from bayeshmm.inference.programs import compiling, fingerprint
from bayeshmm.support import cache

KNOWN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]], "rate": [1.0, 6]}
PROGRAM = """
import json, jax, numpy as np, bayeshmm as bh
compiled, settings = [], dict(jax.config.values)
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **about: event.endswith("backend_compile_duration") and compiled.append(1)
)
y = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([[0], [5]], 30, 0)
fit = bh.HMM(2, bh.MultivariateGaussian()).fit_ml(y, restarts=1)
print(json.dumps([len(compiled), fit.score(), settings == jax.config.values]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(cache.OFF, raising=False)
    return tmp_path / "bayeshmm"


def afresh(family=None, y=(0, 2, 7, 5)):
    """A score as a new process would get it, and whether that compiled."""
    compiling._program.cache_clear()
    known = bh.HMM(2, family or bh.Poisson()).with_params(**KNOWN)
    with compilations(on_disk=True) as names:
        return known.score(np.array(y)), bool(names)


@pytest.mark.slow
def test_a_later_process_compiles_nothing_and_gets_the_same_answer(folder, tmp_path):
    def run(**variables):
        command = [sys.executable, "-c", PROGRAM]
        return json.loads(subprocess.check_output(command, env=os.environ | variables))

    off = run(BAYESHMM_NO_CACHE="1")
    assert off[0] > 0 and off[2] and run(JAX_COMPILATION_CACHE_DIR=str(tmp_path / "jax")) == off
    assert not folder.exists()
    assert run() == off and run() == [0, *off[1:]]


def test_the_folder_is_private_and_holds_no_data(folder):
    y = np.array([123456789.0, 987654321])
    score, _ = afresh(y=y)
    assert afresh(y=y) == (score, False)
    assert folder.stat().st_mode & 0o777 == 0o700
    for path in folder.iterdir():
        assert path.stat().st_mode & 0o777 == 0o600
        assert y[:1].tobytes() not in path.read_bytes()


@pytest.mark.parametrize("trouble", ["cut short", "changed", "open folder", "open file", "off"])
def test_what_cannot_be_trusted_is_compiled_again(trouble, folder, monkeypatch):
    score, _ = afresh()
    for path in folder.iterdir():
        content = path.read_bytes()
        damaged = {"cut short": content[:-9], "changed": content[:-9] + bytes(9)}
        path.write_bytes(damaged.get(trouble, content))
        path.chmod(0o666 if trouble == "open file" else 0o600)
    folder.chmod(0o777 if trouble == "open folder" else 0o700)
    if trouble == "off":
        monkeypatch.setenv(cache.OFF, "1")
    assert afresh() == (score, True)


def test_a_folder_that_cannot_be_made_changes_nothing(folder):
    folder.write_text("a file is in the way")
    assert afresh() == afresh()
    assert folder.read_text() == "a file is in the way"


def test_a_users_code_is_never_kept(folder, monkeypatch):
    def family(extra):
        class Own(bh.Poisson):
            def log_density(self, values, observed):
                return super().log_density(values, observed) + extra * observed["seen"][:, None]

        return Own()

    plain, _ = afresh()
    assert [afresh(family(x))[0] - plain for x in (1, 2)] == pytest.approx([4, 8])
    usual = bh.Poisson.log_density
    monkeypatch.setattr(
        bh.Poisson, "log_density", lambda *xs: usual(*xs) + xs[2]["seen"][:, None] * 3
    )
    assert afresh()[0] - plain == pytest.approx(12)
    compiling._program.cache_clear()


@pytest.mark.parametrize(
    "owner, name, value",
    [
        (fingerprint, "_IMPORTED", "other source"),
        (fingerprint, "_processor", lambda: ["another processor"]),
        (fingerprint.jaxlib, "__version__", "99"),
        (fingerprint.numpyro, "__version__", "99"),
    ],
)
def test_anything_new_gives_a_new_name(owner, name, value, monkeypatch):
    def named():
        return fingerprint.name_of((bh.Poisson, 3), jax.devices()[0])

    before = named()
    assert before is not None and named() == before
    with jax.threefry_partitionable(False):
        assert named() != before
    monkeypatch.setattr(owner, name, value)
    assert named() not in (None, before)


def test_the_files_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, name in enumerate("abc"):
        cache.write(name, bytes(1000))
        os.utime(folder / name, (age, age))
    cache.read("a")
    cache.write("d", bytes(1000))
    assert sorted(path.name for path in folder.iterdir()) == ["a", "c", "d"]


def test_a_reader_never_sees_a_part_of_a_file(folder):
    def rewrite(number):
        cache.write("one", bytes([number]) * 100_000)
        return cache.read("one")

    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(rewrite, range(100)))
    assert all(content == content[:1] * 100_000 for content in found)
    assert [path.name for path in folder.iterdir()] == ["one"]
