"""On a version of JAX that was not tested, the library is plain JAX, with the same results."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import bayeshmm as bh
from bayeshmm.kernels.xla import tuning

WORK = """
import json, sys
import jax, numpy as np, numpyro
if sys.argv[1] == "untested":
    jax.__version_info__ = (99, 0, 0)
    for name in ("experimental.layout", "experimental.xla_metadata", "extend.random"):
        sys.modules[f"jax.{name}"] = None
import bayeshmm as bh
from bayeshmm.kernels.xla import tuning

y = np.random.default_rng(0).normal(np.arange(2400) // 15 % 2 * 4.0)
model = bh.HMM(2, bh.Gaussian())
fit, posterior = model.fit_ml(y[:120]), model.fit_bayes(y[:120])
loop = jax.jit(bh.kernels.log_likelihood).lower(np.ones(2), np.eye(2), np.zeros((99, 2)))
print(json.dumps({
    "tuned": ["xla_cpu_small_call" in loop.as_text(), tuning.COMPILER_OPTIONS is not None],
    "exact": [*fit.centre, *fit.smooth(y)[1], *fit.decode(y[:120]).astype(float)],
    "mean": posterior.centre.tolist(),
    "sd": posterior.flat.std(0).tolist(),
}))
"""


def run(version):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", WORK, version]
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parent.parent, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
@pytest.mark.skipif(not tuning.IS_TESTED, reason="every other test runs plain JAX here")
def test_plain_jax_gives_the_same_results():
    plain, tuned = run("untested"), run("installed")
    assert plain["tuned"] == [False, False] and tuned["tuned"] == [True, True]
    assert_allclose(plain["exact"], tuned["exact"], atol=1e-9)
    # The generator differs, so these agree to four standard errors of 1,600 effective draws each.
    for ours, theirs, sd in zip(plain["mean"], tuned["mean"], tuned["sd"], strict=True):
        assert abs(ours - theirs) < 4 * sd * (2 / 1600) ** 0.5


def test_one_file_holds_all_that_jax_does_not_promise():
    unpromised = re.compile(r"jax\.(experimental|extend|interpreters|core|_src)\b|xla_")
    files = Path(bh.__file__).parent.rglob("*.py")
    assert [file.name for file in files if unpromised.search(file.read_text("utf-8"))] == [
        "tuning.py"
    ]
