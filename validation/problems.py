"""Simulated problems that look like real data, in slices that are each uneven in one more way."""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bayeshmm as bh
from validation.states import EMITTERS, Layout, Random

_SCALAR = [name for name in EMITTERS if "," not in name]
_WITH_SPREADS = ["Gaussian", "LogNormal", "Regression", "StudentT", "Gamma", "Exponential"]
_WITH_SPREADS += ["Weibull", "Beta", "VonMises", "MultivariateGaussian, 2"]
_COLUMNS = [name for name in EMITTERS if "Gaussian, " in name]

# For each slice, its families and how many problems each has.
SLICES = {
    "rare states": ([*_SCALAR, "Categorical, 150"], 6),
    "unequal spreads": (_WITH_SPREADS, 7),
    "rare episodes": (["Gaussian", "Poisson", "LogNormal", "Binomial"], 10),
    "many columns": (_COLUMNS, 6),
    "rounded values": (["Gaussian", "StudentT", "Regression", "MultivariateGaussian, 2"], 10),
    "outliers": (["StudentT, heavy", "StudentT, heavy", "Gaussian", "Poisson"], 10),
    "short sequences": (["Gaussian", "Poisson", "Categorical", "Bernoulli", "Gamma"], 8),
    "a state too few": (["Gaussian", "Poisson", "Categorical", "Gamma"], 5),
    "a state too many": (["Gaussian", "Poisson", "Categorical", "Gamma"], 5),
}


class Problem(NamedTuple):
    """A model and data.

    Attributes:
        truth: Parameters for the model. If it has a state too few, those of the commonest states;
            if one too many, the commonest is there twice.
        is_true: Whether the data came from the model at those.
        noise: As in `Emitted`.
    """

    slice: str
    family: str
    model: bh.HMM
    data: Any
    path: np.ndarray
    truth: dict[str, np.ndarray]
    is_true: bool
    noise: np.ndarray | None


def problems(seed: int) -> Iterator[Problem]:
    """All of them, a family at a time so that they share compiled code."""
    plan = [
        (family, name, (turn, number))
        for name, (families, count) in SLICES.items()
        for turn, family in enumerate(families)
        for number in range(count)
    ]
    for family, name, numbers in sorted(plan):
        rng = np.random.default_rng([seed, zlib.crc32(f"{name} {family}".encode()), *numbers])
        yield _problem(rng, name, family, numbers[1])


def _problem(rng: Random, name: str, family: str, number: int) -> Problem:
    size = {"Gaussian": 2 + number % 4, "Poisson": 2 + number % 3}.get(family, 3)
    size = 2 if family.endswith(("20", "50")) else 3 if name == "rare episodes" else size
    true_size = size + (name == "a state too few") - (name == "a state too many")
    steps = int(rng.integers(1800, 2200) if size > 3 else rng.integers(400, 720))
    steps = 42_000 if name == "rare episodes" else steps
    first = np.arange(steps) == 0
    if name == "short sequences":
        first |= rng.random(steps) < 1 / rng.uniform(3, 12)
    initial, transition = _chain(rng, true_size)
    if name == "rare episodes":
        initial, transition = _with_episodes(rng, *_chain(rng, size - 1), steps)
    path = _path(rng, initial, transition, first)
    while name == "rare episodes" and not (path == size - 1).any():
        path = _path(rng, initial, transition, first)

    spread = rng.uniform(0.5, 1, true_size)
    if name == "unequal spreads":
        ratio = 10 ** rng.uniform(1, 4)
        spread = spread * ratio ** -rng.permutation([0, 1, *rng.choice([0, 0.5, 1], size - 2)])
    # A tight state may lie beside another, or within a wide one.
    reach = np.maximum(spread[1:], spread[:-1]) * rng.uniform(2.5, 6, true_size - 1)
    is_within = (abs(np.diff(np.log10(spread))) > 1) & (rng.random(true_size - 1) < 0.4)
    position = np.append(0, (reach * np.where(is_within, 0.2, 1)).cumsum())
    if name != "unequal spreads":
        position = rng.permutation(position)
    emissions, truth, data, noise = EMITTERS[family](rng, Layout(position, spread, path))
    truth = truth | {"initial": initial, "transition": transition}

    is_true = true_size == size
    if name == "rounded values":
        data, noise = _rounded(rng, data, truth), None
    elif name == "outliers" and "heavy" not in family:
        rows, is_true, noise = rng.choice(steps, rng.integers(1, 4)), False, None
        data[rows] = data.max() + np.ceil(rng.uniform(3, 15, len(rows)) * data.std())
    if true_size != size:
        truth = _resized(
            truth, np.resize(np.argsort(-np.bincount(path, minlength=true_size)), size)
        )
    data = bh.Data(data, sequence=first.cumsum()) if name == "short sequences" else data
    return Problem(name, family, bh.HMM(size, emissions), data, path, truth, is_true, noise)


def _chain(rng: Random, size: int) -> tuple[np.ndarray, np.ndarray]:
    """States that hold from 1% to 90% of the time, in stays of about 4 to 30 steps."""
    shares = np.ones(1)
    while len(shares) != size or (size > 1 and (shares.min() < 0.01 or shares.max() > 0.9)):
        shares = np.exp(rng.uniform(np.log(0.01), 0, size))
        shares /= shares.sum()
    # Flows that are the same both ways keep these shares.
    flows = np.triu(rng.uniform(0.04, 0.25, (size, size)) * np.minimum.outer(shares, shares), 1)
    transition = (flows + flows.T) / shares[:, None] / max(size - 1, 1) ** 0.5
    return shares, transition + np.diag(1 - transition.sum(1))


def _with_episodes(
    rng: Random, initial: np.ndarray, transition: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """One more state, which is entered about twice, for 50 to 300 steps."""
    enter, leave = 2 / steps, 1 / rng.uniform(50, 300)
    usual = np.column_stack([transition * (1 - enter), np.full(len(initial), enter)])
    return np.append(initial, 0), np.vstack([usual, np.append(leave * initial, 1 - leave)])


def _path(
    rng: Random, initial: np.ndarray, transition: np.ndarray, first: np.ndarray
) -> np.ndarray:
    rows, path = np.vstack([transition, initial]).cumsum(1)[:, :-1], [0]
    for begins, uniform in zip(first, rng.random(len(first)), strict=True):
        path.append(rows[-1 if begins else path[-1]].searchsorted(uniform))
    return np.array(path[1:])


def _rounded(rng: Random, data: Any, truth: dict[str, np.ndarray]) -> Any:
    """To a grid of a tenth to a half of the tightest state's spread."""
    if "covariance_matrix" in truth:
        tightest = np.sqrt(np.diagonal(truth["covariance_matrix"], 0, 1, 2)).min(0)
    else:
        tightest = truth["scale"].min()
    grid = tightest * rng.uniform(0.1, 0.5)
    if isinstance(data, pd.DataFrame):
        return data.assign(y=np.round(data["y"] / grid) * grid)
    return np.round(data / grid) * grid


def _resized(truth: dict[str, np.ndarray], states: np.ndarray) -> dict[str, np.ndarray]:
    truth = {name: value[states] for name, value in truth.items()}
    moves = truth["transition"][:, states] + 0.5 * np.eye(len(states)) + 0.01
    return truth | {
        "transition": moves / moves.sum(1, keepdims=True),
        "initial": truth["initial"] / truth["initial"].sum(),
    }
