"""The statistics that predictive checks compare. Each is NaN where the data do not define it."""

from collections.abc import Callable

import numpy as np

from bayeshmm.model.emissions.family import Family
from bayeshmm.results.columns import is_angle, symbols_of
from bayeshmm.results.states.paths import runs

LAGS = (1, 2, 5, 10)
_SYMBOLS = 12  # the commonest, whose shares are checked

Statistics = Callable[[np.ndarray], dict[str, float]]


def for_column(family: Family, observed: np.ndarray, position: np.ndarray) -> Statistics:
    """The statistics that suit a column. `position` is each step's place in its sequence.

    Pairs and runs never cross a gap or the end of a sequence.
    """
    seen = ~np.isnan(observed)
    pairs = {lag: np.flatnonzero(seen & np.roll(seen, lag) & (position >= lag)) for lag in LAGS}
    symbols, median = symbols_of(family), np.median(observed[seen])
    if symbols is not None:
        counts = np.bincount(observed[seen].astype(int), minlength=len(symbols))
        commonest = np.sort(np.argsort(-counts, kind="stable")[:_SYMBOLS])
    # Where the median is also the largest value, nothing would lie above it.
    cut = median if (observed > median).any() else np.nextafter(median, -np.inf)

    def autocorrelation(y: np.ndarray, lag: int) -> float:
        y = y - y[seen].mean()
        return _mean((y[pairs[lag]] * y[pairs[lag] - lag].conj()).real) / _mean(abs(y[seen]) ** 2)

    def of_symbols(y: np.ndarray) -> dict[str, float]:
        assert symbols is not None
        shares = np.bincount(y[seen].astype(int), minlength=len(symbols)) / seen.sum()
        chance = (shares**2).sum()
        found = {f"share of {symbols[code]}": shares[code] for code in commonest}
        for lag, later in pairs.items():
            # Cohen's kappa, which for two symbols is the usual autocorrelation.
            repeats = _mean(y[later] == y[later - lag])
            found[f"autocorrelation {lag}"] = (repeats - chance) / (1 - chance)
        begins, lengths = runs(y, position == 0)
        return found | {"dwell mean": _mean(lengths[seen[begins]])}

    def of_angles(y: np.ndarray) -> dict[str, float]:
        points = np.exp(1j * y)
        centre = points[seen].mean()
        found = {"mean cosine": centre.real, "mean sine": centre.imag}
        return found | {f"autocorrelation {lag}": autocorrelation(points, lag) for lag in LAGS}

    def of_numbers(y: np.ndarray) -> dict[str, float]:
        x = y[seen]
        found = {"mean": x.mean(), "sd": x.std(), "min": x.min(), "max": x.max()}
        found["skewness"] = (((x - x.mean()) / x.std()) ** 3).mean()
        if family.support.is_discrete or (observed == 0).sum() > 1:
            found["share of 0"] = (x == 0).mean()
        found |= {f"autocorrelation {lag}": autocorrelation(y, lag) for lag in LAGS}
        found["autocorrelation of size"] = autocorrelation(abs(y - x.mean()), 1)
        side = np.where(seen, y > cut, -1)
        begins, lengths = runs(side, position == 0)
        found["dwell above median"] = _mean(lengths[side[begins] == 1])
        found["dwell below median"] = _mean(lengths[side[begins] == 0])
        return found

    return of_symbols if symbols is not None else of_angles if is_angle(family) else of_numbers


def for_paths(states: tuple, position: np.ndarray) -> Statistics:
    """The mean and spread of the stays in each state. A Markov chain ties one to the other."""

    def of_path(path: np.ndarray) -> dict[str, float]:
        begins, lengths = runs(path, position == 0)
        found = {}
        for k, state in enumerate(states):
            stays = lengths[path[begins] == k]
            found[f"dwell mean in {state}"] = _mean(stays)
            found[f"dwell sd in {state}"] = stays.std() if len(stays) > 1 else np.nan
        return found

    return of_path


def _mean(x: np.ndarray) -> float:
    return x.mean() if len(x) else np.nan
