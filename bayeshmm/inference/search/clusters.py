"""Ways to cut the rows of a matrix of features into groups, for guesses of the states."""

import numpy as np

SAMPLE = 1000  # the rows from which groups are learned


def standardised(x: np.ndarray) -> np.ndarray:
    """Columns with mean 0 and standard deviation 1, and 0 where they were NaN."""
    count = np.maximum((~np.isnan(x)).sum(0), 1)
    x = np.nan_to_num(x - np.nansum(x, 0) / count)
    spread = np.sqrt((x**2).sum(0) / count)
    return x / np.where(spread > 0, spread, 1)


def moving_average(x: np.ndarray, window: int) -> np.ndarray:
    """Of each column, centred on each row."""
    if window < 2:
        return x
    padded = np.concatenate(
        [x[:1].repeat(window // 2 + 1, 0), x, x[-1:].repeat((window - 1) // 2, 0)]
    )
    totals = padded.cumsum(0, float)
    return ((totals[window:] - totals[:-window]) / window).astype(x.dtype)


def roughness(x: np.ndarray) -> np.ndarray:
    """The log distance from each row to the nearer of its neighbours in time, as one column.

    It is low in a persistent state that is tight, wherever that lies and however tight it is.
    """
    steps = np.sqrt((np.diff(x, axis=0) ** 2).sum(1))
    least = steps[steps > 0].min(initial=1) / 2
    nearer = np.minimum(
        np.append(steps, steps.max(initial=0)), np.append(steps.max(initial=0), steps)
    )
    return np.log(nearer + least)[:, None]


def main_axis(sample: np.ndarray) -> np.ndarray:
    """The direction in which the rows vary most."""
    centred = sample - sample.mean(0)
    axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    return axis * np.sign(axis[abs(axis).argmax()])


def nearest(x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (np.dot(x, 2 * centres.T) - (centres**2).sum(1)).argmax(1)


def k_means(x: np.ndarray, count: int, rng: np.random.Generator, steps: int) -> np.ndarray:
    """Centres by greedy k-means++ and a few of Lloyd's steps."""
    centres = x[rng.integers(len(x), size=count)]
    distance = ((x - centres[0]) ** 2).sum(1)
    for k in range(1, count):
        drawn = np.searchsorted(distance.cumsum(), rng.random(3) * distance.sum())
        tries = x[drawn.clip(max=len(x) - 1)]
        distances = np.minimum(distance, ((x - tries[:, None]) ** 2).sum(2))
        best = distances.sum(1).argmin()
        centres[k], distance = tries[best], distances[best]
    for _ in range(steps):
        members = (nearest(x, centres) == np.arange(count)[:, None]).astype(x.dtype)
        sizes = members.sum(1, keepdims=True)
        centres = np.where(sizes > 0, np.dot(members, x) / np.maximum(sizes, 1), centres)
    return centres


def halves(x: np.ndarray) -> np.ndarray:
    """Which rows lie above the cut along the main axis that leaves the least sum of squares."""
    position = x @ main_axis(x[:: 1 + len(x) // SAMPLE]) if x.shape[1] > 1 else x[:, 0]
    ordered = np.sort(position - position.mean())
    below = np.arange(1, len(x))
    explained = ordered.cumsum()[:-1] ** 2 / (below * below[::-1])
    return position - position.mean() > ordered[explained.argmax()]


def densest(values: np.ndarray, resolution: float) -> np.ndarray:
    """Which values lie in the band that is most crowded, against a normal law for them all."""
    ordered, total = np.sort(values), len(values)
    centre, sd = ordered.mean(), max(ordered.std(), resolution)
    best, band = -np.inf, (np.inf, np.inf)
    size = 6
    while size < 0.95 * total:
        low, high = ordered[: 1 - size], ordered[size - 1 :]
        # The log density of a normal law at the point of the band where that is highest.
        usual = -0.5 * ((np.clip(centre, low, high) - centre) / sd) ** 2 - np.log(2.5 * sd)
        gain = size * (np.log(size / total / (high - low + resolution)) - usual - 1)
        if gain.max() > best:
            best, band = gain.max(), (low[gain.argmax()], high[gain.argmax()])
        size = size * 3 // 2
    return (band[0] <= values) & (values <= band[1])
