"""Uneven true states for each family, simulated in NumPy with no help from the library.

Each function takes where the states lie, in units of about their own spread, and how tight each is.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import bayeshmm as bh

Random = np.random.Generator


class Layout(NamedTuple):
    """The position of each state, its spread as a share of the widest's, and the true path."""

    position: np.ndarray
    spread: np.ndarray
    path: np.ndarray


class Emitted(NamedTuple):
    """A family, its true parameters, and data.

    Attributes:
        noise: Each step's departure from its state's mean, if the family reports its spread.
    """

    family: Any
    truth: dict[str, np.ndarray]
    data: Any
    noise: np.ndarray | None = None


def gaussian(rng: Random, layout: Layout) -> Emitted:
    loc, scale, z = layout
    y = rng.normal(loc[z], scale[z])
    return Emitted(bh.Gaussian(), {"loc": loc, "scale": scale}, y, y)


def log_normal(rng: Random, layout: Layout) -> Emitted:
    loc, scale, z = layout.position / 2, layout.spread / 2, layout.path
    logs = rng.normal(loc[z], scale[z])
    return Emitted(bh.LogNormal(), {"loc": loc, "scale": scale}, np.exp(logs), logs)


def student(rng: Random, layout: Layout, least: float = 4, most: float = 30) -> Emitted:
    (loc, scale, z), size = layout, len(layout.position)
    df = np.exp(rng.uniform(np.log(least), np.log(most), size))
    y = loc[z] + scale[z] * rng.standard_t(df[z])
    return Emitted(bh.StudentT(), {"df": df, "loc": loc, "scale": scale}, y)


def mixture(rng: Random, layout: Layout) -> Emitted:
    z, size = layout.path, len(layout.position)
    loc = 3 * layout.position[:, None] + layout.spread[:, None] * rng.uniform(2, 3, (size, 1)) * [
        -1,
        1,
    ]
    scale, probs = (
        layout.spread[:, None] * rng.uniform(0.6, 1, (size, 2)),
        rng.dirichlet([4, 4], size),
    )
    part = 1 * (rng.random(len(z)) < probs[z, 1])
    truth = {"loc": loc, "scale": scale, "probs": probs}
    return Emitted(bh.GaussianMixture(2), truth, rng.normal(loc[z, part], scale[z, part]))


def regression(rng: Random, layout: Layout) -> Emitted:
    (position, scale, z), x = layout, rng.normal(1, 1, len(layout.path))
    slope = rng.normal(0, 1, len(position))
    noise = rng.normal(0, scale[z])
    frame = pd.DataFrame({"y": position[z] + slope[z] * (x - 1) + noise, "x": x})
    truth = {"coef": np.stack([position - slope, slope], 1), "scale": scale}
    return Emitted(bh.Regression(["x"]), truth, frame, noise)


def vectors(rng: Random, layout: Layout, width: int, is_full: bool = True) -> Emitted:
    """Columns in units of their own, with factors that the states may or may not share."""
    (position, spread, z), units = layout, np.exp(rng.normal(0, 2, width))
    loadings = rng.normal(0, 0.6, (len(position) if rng.random() < 0.4 else 1, width, 2)) * is_full
    covariance = (loadings @ loadings.mT + np.eye(width)) * spread[:, None, None] ** 2
    direction = (
        rng.normal(size=width) * (rng.random(width) < rng.uniform(0.2, 1)) + np.eye(width)[0]
    )
    loc = 1.3 * position[:, None] * direction / np.linalg.norm(direction) * units
    covariance = covariance * np.outer(units, units)
    y = loc[z] + (np.linalg.cholesky(covariance)[z] @ rng.normal(size=(len(z), width, 1)))[..., 0]
    if is_full:
        return Emitted(
            bh.MultivariateGaussian(), {"loc": loc, "covariance_matrix": covariance}, y, y
        )
    return Emitted(bh.Gaussian(), {"loc": loc, "scale": spread[:, None] * units}, y, y)


def exponential(rng: Random, layout: Layout) -> Emitted:
    rate = np.exp(-0.7 * layout.position) / layout.spread
    y = rng.exponential(1 / rate[layout.path])
    return Emitted(bh.Exponential(), {"rate": rate}, y)


def gamma(rng: Random, layout: Layout) -> Emitted:
    mean, z = np.exp(layout.position / 2), layout.path
    sd = mean * layout.spread / 2
    y = rng.gamma((mean / sd)[z] ** 2, (sd**2 / mean)[z])
    return Emitted(bh.Gamma(), {"mean": mean, "sd": sd}, y, y)


def weibull(rng: Random, layout: Layout) -> Emitted:
    scale, concentration, z = np.exp(layout.position / 2), 2.5 / layout.spread, layout.path
    y = scale[z] * rng.weibull(concentration[z])
    return Emitted(bh.Weibull(), {"scale": scale, "concentration": concentration}, y)


def beta(rng: Random, layout: Layout) -> Emitted:
    log_odds, z = 0.4 * (layout.position - layout.position.mean()), layout.path
    ones, zeros = (6 * (1 + np.exp(sign * log_odds)) / layout.spread**2 for sign in (1, -1))
    truth = {"concentration1": ones, "concentration0": zeros}
    return Emitted(bh.Beta(), truth, rng.beta(ones[z], zeros[z]))


def von_mises(rng: Random, layout: Layout) -> Emitted:
    loc = np.angle(np.exp(1j * (0.4 * layout.position + rng.uniform(0, 7))))
    concentration, z = 6 / layout.spread**2, layout.path
    y = rng.vonmises(loc[z], concentration[z])
    return Emitted(bh.VonMises(), {"loc": loc, "concentration": concentration}, y)


def _rates(rng: Random, layout: Layout) -> np.ndarray:
    # The root of a count has a standard deviation of a half.
    return (rng.uniform(0.5, 3) + layout.position / 2) ** 2


def poisson(rng: Random, layout: Layout) -> Emitted:
    rate = _rates(rng, layout)
    return Emitted(bh.Poisson(), {"rate": rate}, rng.poisson(rate[layout.path]))


def inflated(rng: Random, layout: Layout) -> Emitted:
    rate, gate, z = 2 + _rates(rng, layout), rng.beta(2, 6, len(layout.position)), layout.path
    y = rng.poisson(rate[z]) * (rng.random(len(z)) > gate[z])
    return Emitted(bh.ZeroInflated(bh.Poisson()), {"rate": rate, "gate": gate}, y)


def negative_binomial(rng: Random, layout: Layout) -> Emitted:
    mean, z = rng.uniform(1, 10) * np.exp(0.6 * layout.position), layout.path
    size = np.exp(rng.uniform(0.5, 3, len(mean)))
    y = rng.negative_binomial(size[z], (size / (size + mean))[z])
    return Emitted(bh.NegativeBinomial(), {"mean": mean, "concentration": size}, y)


def binomial(rng: Random, layout: Layout) -> Emitted:
    probs = special.expit(0.4 * (layout.position - layout.position.mean()) + rng.normal(0, 0.5))
    return Emitted(bh.Binomial(30), {"probs": probs}, rng.binomial(30, probs[layout.path]))


def bernoulli(rng: Random, layout: Layout) -> Emitted:
    probs = rng.beta(0.7, 0.7, (len(layout.position), 8))
    y = 1 * (rng.random((len(layout.path), 8)) < probs[layout.path])
    frame = pd.DataFrame(y, columns=list("abcdefgh"))
    return Emitted({tuple(frame): bh.Bernoulli()}, {"a_b_c_d_e_f_g_h_probs": probs}, frame)


def categorical(rng: Random, layout: Layout, symbols: int = 8) -> Emitted:
    probs = rng.dirichlet(np.full(symbols, 0.6 if symbols < 20 else 0.1), len(layout.position))
    y = (rng.random(len(layout.path))[:, None] > probs.cumsum(1)[layout.path, :-1]).sum(1)
    return Emitted(bh.Categorical(symbols), {"probs": probs}, y)


def multinomial(rng: Random, layout: Layout) -> Emitted:
    probs = rng.dirichlet(np.full(4, 1.5), len(layout.position))
    return Emitted(bh.Multinomial(), {"probs": probs}, rng.multinomial(15, probs[layout.path]))


EMITTERS: dict[str, Callable[[Random, Layout], Emitted]] = {
    "Gaussian": gaussian,
    "LogNormal": log_normal,
    "StudentT": student,
    "StudentT, heavy": partial(student, least=1.5, most=4),
    "GaussianMixture": mixture,
    "Regression": regression,
    "Exponential": exponential,
    "Gamma": gamma,
    "Weibull": weibull,
    "Beta": beta,
    "VonMises": von_mises,
    "Poisson": poisson,
    "ZeroInflated": inflated,
    "NegativeBinomial": negative_binomial,
    "Binomial": binomial,
    "Bernoulli": bernoulli,
    "Categorical": categorical,
    "Categorical, 150": partial(categorical, symbols=150),
    "Multinomial": multinomial,
    **{f"MultivariateGaussian, {d}": partial(vectors, width=d) for d in (2, 5, 10, 20, 50)},
    **{f"Gaussian, {d}": partial(vectors, width=d, is_full=False) for d in (10, 50)},
}
