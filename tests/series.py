"""Series simulated in plain NumPy, so that no test checks the library against its own simulator."""

import numpy as np


def sticky(num_states, stay):
    leave = (1 - stay) / max(num_states - 1, 1)
    return np.full((num_states, num_states), leave) + (stay - leave) * np.eye(num_states)


def markov_path(rng, transition, steps, start=None):
    cumulative = np.cumsum(transition, axis=1)
    path = [rng.integers(len(cumulative)) if start is None else start]
    for uniform in rng.random(steps - 1):
        path.append(np.searchsorted(cumulative[path[-1]], uniform))
    return np.array(path)


def gaussian_series(steps=300, loc=(0.0, 3.0), scale=1.0, stay=0.9, seed=0):
    """Observations and their states."""
    rng = np.random.default_rng(seed)
    path = markov_path(rng, sticky(len(loc), stay), steps)
    return rng.normal(np.array(loc)[path], np.broadcast_to(scale, len(loc))[path]), path
