"""What users wait for, beside version 0.3.0, which is taken from the repository's history."""

import io
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import REFERENCE, ROOT, duration, in_new_process, installed, verdict

_RELEASE = "0037955"
_START = f"""
import json, time, numpy as np
from benchmarks import problems
reference = {str(REFERENCE)!r}
"""
_QUAKES = """
import pandas as pd, bayeshmm as bh
y = pd.read_csv(reference + "/earthquakes/data.csv").iloc[:, -1]
model = bh.HMM(3, bh.Poisson())
"""
_ANALYSIS = """
fit = model.fit_bayes(y)
fit.summary(), fit.smooth(), fit.decode(), fit.forecast(10), fit.residuals(), fit.loo()
model.compare_estimators(y)
"""
_SHORT = "y = problems.gaussians(3, 500).y\n"
_OUR_ML = "import bayeshmm as bh; bh.HMM(3, bh.Gaussian()).fit_ml(y)"
_THEIR_ML = "from hmmlearn.hmm import GaussianHMM; GaussianHMM(3, n_iter=200).fit(y[:, None])"

_TIMED = """
import pandas as pd, bayeshmm as bh
rng = np.random.default_rng(0)
def timed(call, *arguments):
    began = time.perf_counter()
    return call(*arguments), time.perf_counter() - began
def ess(fit):
    return fit.summary()["ess_bulk"].filter(regex="^(?!initial)").min()
"""
_MUSKOX = """
frame = pd.read_csv(reference + "/muskox/data.csv")
frame["sin"], frame["cos"] = (f(2 * np.pi * frame["hour"] / 24) for f in (np.sin, np.cos))
model = bh.HMM(3, {"step": bh.Gamma()}, transitions=bh.LogitTransitions(["sin", "cos"]))
fit, seconds = timed(model.fit_bayes, frame)
result = [[seconds, ess(fit)], [timed(fit.residuals)[1], None]]
"""
_POOLED = """
steps = []
for stay in 1 / (1 + np.exp(rng.normal(-2, 0.4, 24))):
    means = rng.lognormal(np.log([1, 6]), 0.25)[problems.sticky_path(rng, 2, 250, stay)]
    steps.append(rng.gamma(2, means / 2))
data = bh.Data({"step": np.ravel(steps), "id": np.arange(6000) // 250}, sequence="id")
moves = bh.Transitions(pooled_by="id")
model = bh.HMM(2, {"step": bh.Gamma(mean=bh.Pooled("id"))}, transitions=moves)
fit, seconds = timed(model.fit_bayes, data)
result = [[seconds, ess(fit)]]
"""
_OVERLAPPING = """
fit, seconds = timed(bh.HMM(3, bh.Gaussian()).fit_bayes, problems.gaussians(3, {}, 1.3, 0.9).y)
result = [[seconds, ess(fit)]]
"""
_FAMILIES = """
path = problems.sticky_path(rng, 3, 20_000, 0.95)
mean, result = np.array([1.0, 4, 15])[path], []
for family, y in [
    (bh.Gamma(), rng.gamma(4, mean / 4)),
    (bh.Weibull(), mean * rng.weibull(2, len(path))),
    (bh.VonMises(), rng.vonmises(2.0 * path - 2, 4)),
    (bh.NegativeBinomial(), rng.negative_binomial(5, 5 / (5 + 2 * mean))),
]:
    result.append([min(timed(bh.HMM(3, family).fit_ml, y)[1] for _ in range(2)), None])
"""
_NAMES = ("Gamma", "Weibull", "VonMises", "NegativeBinomial")
# Code, and for each of its results the work and the target.
_WORK = [
    (_FAMILIES, [(f"A later `fit_ml`, `{name}`, K=3, T=20,000", 4) for name in _NAMES]),
    (_OVERLAPPING.format(50_000), [("`fit_bayes`, K=3, T=50,000, 1.3 sd apart", 5)]),
    (_POOLED, [("`fit_bayes`, 24 animals of 250 steps, pooled gamma means and moves", 3)]),
    (_MUSKOX, [("`fit_bayes`, muskox, time of day on moves", 5), ("`residuals` of that", 10)]),
]


@contextmanager
def _released() -> Iterator[Path]:
    archive = subprocess.check_output(["git", "archive", _RELEASE], cwd=ROOT)
    with TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder)
        yield Path(folder)


def waits() -> Iterator[dict[str, str]]:
    """Whole processes: the first on a machine, and a later one."""

    def seconds(code: str, **options: Path) -> float:
        return in_new_process(f"{_START}{code}\nprint(0)", **options)[1]

    def rows(work: str, code: str, peer: str, theirs: float, *targets: float | None) -> Iterator:
        with TemporaryDirectory() as cache:
            for when, target in zip(("first", "later"), targets, strict=True):
                ours = seconds(code, cache=Path(cache))
                row = {"Work": work, "Process": when, "Wait": duration(ours)}
                yield row | {"Peer": f"{peer} {duration(theirs)}"} | verdict(theirs / ours, target)

    on_quakes = [
        ("A whole analysis of the earthquakes", _ANALYSIS, 1.5, 3),
        ("`select_states` on them", "bh.select_states(model, y)", 2, 5),
    ]
    with _released() as tree:
        for work, code, *targets in on_quakes if REFERENCE.is_dir() else ():
            yield from rows(
                work, _QUAKES + code, "0.3.0", seconds(_QUAKES + code, tree=tree), *targets
            )
    if installed("hmmlearn"):
        theirs = seconds(_SHORT + _THEIR_ML)
        yield from rows("`fit_ml`, K=3, T=500", _SHORT + _OUR_ML, "hmmlearn", theirs, None, 1)


def work() -> Iterator[dict[str, str]]:
    """Single calls. A posterior is judged by its effective draws a second."""

    def shown(seconds: float, ess: float | None) -> str:
        return duration(seconds) + (f", ESS {ess:,.0f}" if ess else "")

    with _released() as released:
        for code, cases in _WORK:
            if code is _MUSKOX and not REFERENCE.is_dir():
                continue
            program = f"{_START}{_TIMED}{code}\nprint(json.dumps(result))"
            both = [in_new_process(program, tree)[0] for tree in (ROOT, released)]
            for (name, target), ours, theirs in zip(cases, *both, strict=True):
                rates = [(ess or 1) / seconds for seconds, ess in (ours, theirs)]
                row = {"Work": name, "Now": shown(*ours), "0.3.0": shown(*theirs)}
                yield row | verdict(rates[0] / rates[1], target)
