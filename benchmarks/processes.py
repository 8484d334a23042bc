"""What needs a process of its own: start-up time, and how time and memory grow."""

from collections.abc import Iterator

from benchmarks.harness import duration, in_new_process, verdict

_DATA = """
import numpy as np
rng = np.random.default_rng(0)
y = rng.normal(2.5 * (np.cumsum((rng.random(500) > 0.95) * rng.integers(1, 3, 500)) % 3))
"""
_OURS = """
import bayeshmm as bh
print(bh.HMM(3, bh.Gaussian()).fit_bayes(y).summary())
print(0)
"""
_NUMPYRO = """
import numpyro
numpyro.set_host_device_count(4)
numpyro.enable_x64()
import jax
from benchmarks.peers import numpyro_gaussians
start = numpyro.infer.init_to_value(values={"loc": np.array([0, 2.5, 5])})
kernel = numpyro.infer.NUTS(numpyro_gaussians(y, 3), init_strategy=start)
sizes = {"num_warmup": 500, "num_samples": 1000, "num_chains": 4}
mcmc = numpyro.infer.MCMC(kernel, **sizes, progress_bar=False)
mcmc.run(jax.random.key(0))
mcmc.print_summary()
print(0)
"""
_MEASURE = """
import json, resource, sys
import numpy as np
import bayeshmm as bh
from benchmarks import problems
from benchmarks.harness import once
{setup}
result, seconds = min((once(call) for _ in range({calls})), key=lambda both: both[1])
unit = 1 if sys.platform == "darwin" else 1024
peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(json.dumps([seconds, peak / 1e9, getattr(result, "iterations", "")]))
"""
_ML = """
y = problems.gaussians(4, {steps}).y
data = y if {length} is None else list(y.reshape(-1, {length}))
call = lambda: bh.HMM(4, bh.Gaussian()).fit_ml(data)
"""
_SMOOTH = """
y = problems.gaussians(3, 100_000).y
posterior = bh.HMM(3, bh.Gaussian()).fit_bayes(y[:2000])
call = lambda: posterior.smooth(y)
"""


def startup() -> Iterator[dict]:
    ours, theirs = (
        min(in_new_process(_DATA + code)[1] for _ in range(2)) for code in (_OURS, _NUMPYRO)
    )
    row = {"Work": "K=3, T=500", "bayeshmm": duration(ours), "NumPyro": duration(theirs)}
    yield row | verdict(theirs / ours, 1)


def scale() -> Iterator[dict]:
    def measure(work: str, setup: str, calls: int) -> tuple[dict, float]:
        (seconds, peak, count), _ = in_new_process(_MEASURE.format(setup=setup, calls=calls))
        row = {"Work": work, "Time": duration(seconds), "Iterations": str(count)}
        return row | {"Peak memory": f"{peak:.2f} GB"}, seconds

    for sizes, length in [((10**5, 10**6, 10**7), None), ((10**5, 10**6), 100)]:
        before = None
        for steps in sizes:
            shape = (
                f"T={steps:,}" if length is None else f"{steps // length:,} sequences of {length}"
            )
            setup = _ML.format(steps=steps, length=length)
            row, seconds = measure(f"Default `fit_ml`, K=4, {shape}", setup, 2)
            yield row | {"Growth": f"{seconds / before:.1f}x" if before else ""}
            before = seconds
    yield measure("`smooth` over 4,000 draws, K=3, T=100,000", _SMOOTH, 1)[0]
