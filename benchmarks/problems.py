"""Simulated data, in plain NumPy."""

from typing import NamedTuple

import numpy as np


class Gaussians(NamedTuple):
    """A series from evenly spaced Gaussian states with unit variance, and its parameters."""

    y: np.ndarray
    path: np.ndarray
    params: dict[str, np.ndarray]


def sticky(num_states: int, stay: float) -> np.ndarray:
    leave = (1 - stay) / (num_states - 1)
    return np.full((num_states, num_states), leave) + (stay - leave) * np.eye(num_states)


def sticky_path(rng: np.random.Generator, num_states: int, steps: int, stay: float) -> np.ndarray:
    jumps = (rng.random(steps) > stay) * rng.integers(1, num_states, steps)
    return (rng.integers(num_states) + jumps.cumsum()) % num_states


def gaussians(num_states: int, steps: int, gap: float = 2.5, stay: float = 0.95) -> Gaussians:
    rng = np.random.default_rng([num_states, steps])
    path = sticky_path(rng, num_states, steps, stay)
    params = {
        "initial": np.full(num_states, 1 / num_states),
        "transition": sticky(num_states, stay),
        "loc": gap * np.arange(num_states),
        "scale": np.ones(num_states),
    }
    return Gaussians(rng.normal(gap * path), path, params)


def symbols(num_states: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Symbols of which each state favours two, and their probabilities."""
    rng = np.random.default_rng([num_states, steps])
    path = sticky_path(rng, num_states, steps, 0.95)
    probs = 0.2 / (2 * num_states) + 0.4 * np.eye(num_states).repeat(2, 1)
    return (rng.random(steps)[:, None] > probs.cumsum(1)[path, :-1]).sum(1), probs
