"""The sizes in a column of data to which default priors are scaled."""

from typing import NamedTuple

import numpy as np

from bayeshmm.support.pytree import Array

# The median of |x| for a standard normal x.
_MEDIAN_DEVIATION = 0.6745
_SAMPLE = 20_000


class Scale(NamedTuple):
    """Where the data lie, how widely, and roughly how widely within one state."""

    centre: Array
    spread: Array
    within: Array


def scale_of(y: np.ndarray) -> Scale:
    """Sizes that move with the data under any change of origin and unit.

    States can be far tighter than the data as a whole, and a prior scaled to the whole would then
    inflate them. So `within` is taken from the typical change over one step, which suits states
    that persist, or from the spread within narrow bands of the sorted values if that is far less,
    which suits tight states that alternate.
    """
    stride = 1 + len(y) // _SAMPLE
    sample, changes = np.sort(y[::stride]), abs(y[1::stride] - y[:-1:stride])
    twentieths = _quantiles(sample, np.arange(21) / 20)
    centre = float(twentieths[10])
    if y.min() == y.max():
        return Scale(centre, abs(centre) or 1.0, abs(centre) or 1.0)
    spread = float(np.std(y))
    guesses = [spread]
    if changes.any():
        change = np.median(changes[changes > 0], overwrite_input=True)
        guesses.append(change / (_MEDIAN_DEVIATION * np.sqrt(2)))
    if band := _quantiles(np.sort(np.diff(twentieths)), 0.5):
        # For one normal distribution the median band is about a fifth of its standard deviation.
        guesses.append(10 * band)
    return Scale(centre, spread, float(min(guesses)))


def _quantiles(ordered: np.ndarray, shares: Array) -> Array:
    """`np.quantile` of sorted values, in a tenth of its time."""
    return np.interp(shares * (len(ordered) - 1), np.arange(len(ordered)), ordered)
