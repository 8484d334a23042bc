"""A panel in continuous time, for which no Python library is a peer."""

from collections.abc import Iterator

from benchmarks.harness import duration, in_new_process

_FIT = """
import json, time, numpy as np, bayeshmm as bh
from scipy.linalg import expm
rng, shape = np.random.default_rng(0), (5000, 10)
gaps, x, state = rng.exponential(1, shape), rng.normal(size=shape), np.zeros(shape, int)
rates = np.array([[0, 0.3, 0.05], [0.2, 0, 0.25], [0.1, 0.15, 0]])
for t in range(1, 10):
    moves = rates * (np.exp(0.3 * x[:, t - 1]) * gaps[:, t])[:, None, None]
    probs = expm(moves - np.eye(3) * moves.sum(-1, keepdims=True))[range(5000), state[:, t - 1]]
    state[:, t] = (probs.cumsum(1)[:, :2] < rng.random((5000, 1))).sum(1)
y = rng.normal(2 * state) if {hidden} else state
roles = dict(sequence=np.repeat(range(5000), 10), time=gaps.cumsum(1).ravel())
own = dict(transitions=bh.Rates(["x"]), initial=[1, 0, 0])
model = bh.HMM(3, bh.Gaussian(), **own) if {hidden} else bh.MarkovChain(3, **own)
began = time.perf_counter(), time.process_time()
fit = model.{method}(bh.Data(dict(y=y.ravel(), x=x.ravel()), **roles))
print(json.dumps([time.perf_counter() - began[0], time.process_time() - began[1], fit.problems]))
"""


def rates() -> Iterator[dict[str, str]]:
    """5,000 subjects at 10 uneven visits, with a covariate on each of six rates."""
    for hidden in (False, True):
        (wall, processor, problems), _ = in_new_process(_FIT.format(hidden=hidden, method="fit_ml"))
        if problems:
            raise SystemExit(f"fit_ml had problems: {problems}")
        row = {"States": "hidden" if hidden else "observed", "Call": "`fit_ml`"}
        yield row | {"Wait": duration(wall), "CPU time": duration(processor)}
