"""Smooths on transitions, for which no Python library is a peer."""

from collections.abc import Iterator

from benchmarks.harness import REFERENCE, duration, in_new_process

_FIT = """
import json, time, pandas as pd, bayeshmm as bh
moves = bh.LogitTransitions(bh.Smooth("hour", period=24))
model, frame = bh.HMM(3, {{"step": bh.Gamma()}}, transitions=moves), pd.read_csv({path!r})
began = time.perf_counter(), time.process_time()
fit = model.{method}(frame)
print(json.dumps([time.perf_counter() - began[0], time.process_time() - began[1], fit.problems]))
"""


def smooths() -> Iterator[dict[str, str]]:
    """Six cyclic smooths on a muskox's moves, if `BAYESHMM_REFERENCE` holds its steps."""
    path = REFERENCE / "muskox" / "data.csv"
    for method in ("fit_ml", "fit_bayes") if path.exists() else ():
        (wall, processor, problems), _ = in_new_process(_FIT.format(path=str(path), method=method))
        if problems:
            raise SystemExit(f"{method} had problems: {problems}")
        yield {"Call": f"`{method}`", "Wait": duration(wall), "CPU time": duration(processor)}
