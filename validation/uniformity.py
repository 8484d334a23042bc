"""Exact tests that ranks are uniform, against the three ways in which a posterior goes wrong."""

import numpy as np
import pandas as pd

from validation.experiment import RANKED

_RANKS = np.arange(RANKED + 1)
# A whole-number score for each rank. A test looks at the sum of scores over the data sets.
SCORES = {
    "shift": _RANKS,
    "width": abs(2 * _RANKS - RANKED) // 2,
    "tails": 1 * ((_RANKS == 0) | (_RANKS == RANKED)),
}


def p_values(ranks: pd.DataFrame) -> pd.Series:
    """Two-sided, for each quantity and test, from ranks with a row for each data set."""
    found = {}
    for test, scores in SCORES.items():
        once, null = np.bincount(scores) / len(scores), np.ones(1)
        for _ in range(len(ranks)):
            null = np.convolve(null, once)
        for quantity, total in zip(ranks, scores[ranks.values].sum(0), strict=True):
            found[quantity, test] = min(1, 2 * null[: total + 1].sum(), 2 * null[total:].sum())
    return pd.Series(found)


def adjusted(ranks: pd.DataFrame) -> pd.Series:
    """The p-values with Bonferroni's correction for their number, smallest first."""
    found = p_values(ranks).sort_values()
    return (found * len(found)).clip(upper=1)
