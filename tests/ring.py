"""One awkward model that several test files share, so that it compiles once.

Three states in a ring with exact zeros; a Gaussian and a categorical column with names that
xarray dislikes; gaps, a few known states, and four sequences.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

import bayeshmm as bh

STATES = ["low", "mid", "high"]
SYMBOLS = ["a", "b", "c"]
TRANSITION = np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0.25, 0, 0.75]])
PROBS = np.array([[0.7, 0.3, 0], [0.1, 0.6, 0.3], [0.2, 0.2, 0.6]])
INITIAL, LOC = np.array([0.5, 0.3, 0.2]), np.array([0.0, 3.0, 6.0])
MODEL = bh.HMM(
    STATES,
    {"m/s": bh.Gaussian(), 7: bh.Categorical(SYMBOLS, probs=PROBS)},
    transitions=bh.Transitions(allowed=TRANSITION > 0),
)


@cache
def truth():
    values = {"m/s_loc": LOC, "m/s_scale": 1.0}
    return MODEL.with_params(initial=INITIAL, transition=TRANSITION, **values)


@cache
def frame():
    frame = truth().simulate([40, 35, 30, 25], seed=1)
    frame.loc[[3, 50, 51], "m/s"] = np.nan
    frame.loc[[3, 9, 129], 7] = None
    frame["state"] = frame["state"].where(frame.index % 6 == 2)
    return frame


def data(rows=None):
    return bh.Data(frame() if rows is None else rows, sequence="sequence", known_states="state")


@cache
def posterior():
    return MODEL.fit_bayes(data(), sampler="gibbs", num_samples=500)


def at_draw(fit, i):
    return replace(fit, packed=fit.flat[i][None, None])


def log_emission(rows: pd.DataFrame):
    """Of the true parameters, by SciPy."""
    total = np.nan_to_num(stats.norm.logpdf(rows["m/s"].to_numpy()[:, None], LOC))
    with np.errstate(divide="ignore"):
        for t, symbol in enumerate(rows[7]):
            total[t] += np.log(PROBS[:, SYMBOLS.index(symbol)]) if symbol in SYMBOLS else 0
    return total
