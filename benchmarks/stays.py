"""Semi-Markov stays on a long series, beside R's mhsmm."""

import shutil
import subprocess
import time
from collections.abc import Iterator

import numpy as np

import bayeshmm as bh
from benchmarks.harness import Timed, race, require

_MHSMM = """
if (!suppressMessages(require(mhsmm))) quit()
y <- scan(file("stdin"), quiet = TRUE)
stays <- list(lambda = c(10, 20, 30), shift = c(1, 1, 1), type = "poisson")
normal <- list(mu = c(0, 2, 4), sigma = c(1, 1, 1))
start <- hsmmspec(rep(1, 3) / 3, (1 - diag(3)) / 2, normal, stays, dnorm.hsmm, mstep = mstep.norm)
data <- structure(list(x = y, N = length(y)), class = "hsmm.data")
spent <- system.time(fit <- hsmmfit(data, start, M = 100))
cat(sum(spent[1:2]), tail(fit$loglik, 1))
"""
_TRUTH = {"dwell_rate": [10, 20, 30], "next_state": (1 - np.eye(3)) / 2, "loc": [0, 2, 4]}


def stays() -> Iterator[dict[str, str]]:
    """ML from the true values, in seconds of the processor."""
    model = bh.HMM(3, bh.Gaussian(), transitions=bh.SemiMarkov(bh.Poisson()))
    truth = _TRUTH | {"scale": 1, "initial": np.ones(3) / 3}
    y, seconds = model.with_params(**truth).simulate(100_000)["y"].to_numpy(), []
    for _ in range(2):
        began = time.process_time()
        fit = model.fit_ml(y, init=truth, tol=1e-4)
        seconds.append(time.process_time() - began)
    peers, printed = {}, ""
    if shutil.which("Rscript"):
        rows = "\n".join(map(str, y))
        printed = subprocess.check_output(["Rscript", "-e", _MHSMM], input=rows, text=True)
    if printed:
        peers["mhsmm"], log_likelihood = map(float, printed.split())
        require(abs(fit.log_likelihood - log_likelihood) < 5, "semi-Markov stays")
    yield race("K=3, T=100,000", Timed(fit, *seconds), peers, 2)
