"""The spreads that a normal-inverse-gamma prior should expect of a pilot fit's states."""

import numpy as np

FEWEST = 6  # steps; a state with fewer says too little of its spread to move a prior
COLLAPSED = 1e-7  # of the usual spread; a state this tight sits on one repeated value
# A prior may raise a variance by a quarter of its standard error: this times the root of n.
_BIAS = 0.35
_EVIDENCE = 12  # the log-likelihood by which a state must prefer its own spread to the usual one
_WIDEST = 5  # times the spread that a prior expects; wider states pay too much for their width


def suits(expected: np.ndarray, sd: np.ndarray, steps: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """Whether a prior that expects one spread leaves alone a state of `steps` with another, `sd`.

    The prior adds `pull` times its variance to the state's sum of squares.
    """
    is_clear = (steps >= FEWEST) & (sd > COLLAPSED * expected)
    steps = np.maximum(steps, FEWEST)
    room = np.maximum(np.sqrt((1 + _BIAS * np.sqrt(steps)) / pull), np.exp(_EVIDENCE / steps))
    return ~is_clear | ((sd / _WIDEST <= expected) & (expected <= sd * room))


def expected_spreads(
    usual: np.ndarray, width: np.ndarray, sd: np.ndarray, steps: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Spreads for the prior to expect, and a width for its means; None if the usual ones suit.

    Args:
        usual: The spread that the prior now expects in each column, (D,).
        width: The standard deviation that it then gives a mean, (D,).
        sd: Each state's spread, (states, D), from this many `steps`.
        offset: How far each state's mean is from the prior's.

    Returns:
        One row of spreads if that suits all states, and otherwise a row for each.
    """
    if suits(usual, sd, steps, 1 + (offset / width) ** 2).all():
        return None
    width = np.maximum(width, np.where(steps >= FEWEST, offset, 0).max(0))
    pull = 1 + (offset / width) ** 2
    # Halving and doubling, so that slightly different pilots give the very same prior.
    own = usual * 2 ** np.floor(np.log2(np.maximum(sd / usual, COLLAPSED)))
    expected = np.where(suits(usual, sd, steps, pull), usual, own)
    for common in (expected.min(0), expected.max(0)):
        if suits(common, sd, steps, pull).all():
            return common[None], width
    return expected, width
