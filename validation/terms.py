"""Channels with each kind of term. None has missing values, so every row sets the terms' means."""

from typing import Any

import numpy as np
from scipy import stats
from scipy.interpolate import CubicSpline

import bayeshmm as bh
from validation import laws
from validation.channels import Channel
from validation.laws import Values, gamma, log_normal, normal

SLOPE, LOC, SCALE, RATE = normal(0, 0.3), normal(0, 1.5), log_normal(-0.3, 0.3), gamma(4, 1)
PERIOD, KNOTS, SPREAD = 3, 5, 0.6


class Whole(Channel):
    """One column, whose `law` at each step and state, (T, N, K), depends on covariates alone."""

    def law(self, values: Values, steps: Values) -> Any:
        raise NotImplementedError

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        y = self.law({name: x[None] for name, x in truth.items()}, steps).rvs(random_state=rng)
        return y[np.arange(len(y)), :, steps["state"]]

    def log_density(self, values: Values, y: np.ndarray, steps: Values) -> np.ndarray:
        return laws.log_density(self.law(values, steps), y[..., None])


class Curved(Whole):
    """A smooth and groups on a mean, and a cycle on a spread."""

    name = "curved"
    family = bh.Gaussian(
        loc=LOC.stated + bh.Smooth("x", KNOTS, spread=SPREAD) + bh.Pooled("group", spread=SPREAD),
        scale=SCALE.stated + bh.Cyclic("x", PERIOD, prior=SLOPE.stated),
    )

    def truth(self, rng: np.random.Generator, states: int, groups: int) -> Values:
        loc, (of_groups, of_curve) = LOC.draw(rng, states), abs(rng.normal(0, SPREAD, (2, states)))
        return {
            "loc": loc,
            "loc_spread": of_groups,
            "loc_by_group": rng.normal(loc, of_groups, (groups, states)),
            "loc_x_spread": of_curve,
            "scale": SCALE.draw(rng, states),
            "scale_coef": SLOPE.draw(rng, states, 2),
        }

    def given_design(self, rng: np.random.Generator, truth: Values, steps: Values) -> Values:
        """A curve from the prior that docs/terms.md states, with its penalty by quadrature."""
        x = steps["x"]
        spline = _splines(x)
        bends = spline(np.linspace(x.min(), x.max(), 20_000), 2)
        average = spline(x).mean(0)
        centred = np.linalg.svd(average[None])[2][1:].T
        penalties, shapes = np.linalg.eigh(centred.T @ bends.T @ bends @ centred)
        penalties[0] = penalties[1] / 10
        root = centred @ shapes / np.sqrt(penalties)
        root /= np.sqrt(((spline(x) @ root) ** 2).sum(1).mean())
        effects = rng.normal(0, truth["loc_x_spread"], (KNOTS - 1, steps["num_states"]))
        return truth | {"loc_x_smooth": root @ effects}

    def law(self, values: Values, steps: Values) -> Any:
        curve = np.einsum("tj,njk->tnk", _splines(steps["x"])(steps["x"]), values["loc_x_smooth"])
        loc = values["loc_by_group"].swapaxes(0, 1)[steps["group"]] + curve
        return stats.norm(
            loc, values["scale"] * np.exp(_effect(values["scale_coef"], _waves(steps)))
        )


class Exposed(Whole):
    """Counts with an offset, and an interaction that the states share."""

    name = "exposed"
    family = bh.Poisson(
        RATE.stated
        + bh.Offset("x")
        + bh.Linear("x", shared=True, prior=SLOPE.stated) * bh.Cyclic("x", PERIOD)
    )

    def truth(self, rng: np.random.Generator, states: int, groups: int) -> Values:
        coef = np.tile(SLOPE.draw(rng, 2), (states, 1))
        return {"rate": RATE.draw(rng, states), "rate_coef": coef}

    def law(self, values: Values, steps: Values) -> Any:
        x = steps["x"][:, None]
        effect = _effect(values["rate_coef"], x * _waves(steps)) + (x - x.mean())[..., None]
        return stats.poisson(values["rate"] * np.exp(effect))


class Lagged(Channel):
    """An autoregression about a fixed baseline, so that no mean of the data enters its prior."""

    name = "lagged"
    family = bh.Gaussian(loc=0.5 + bh.Lags(1, prior=SLOPE.stated), scale=1)

    def truth(self, rng: np.random.Generator, states: int, groups: int) -> Values:
        return {"loc_lags": SLOPE.draw(rng, states, 1)}

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        y = rng.normal(0.5, 1, (len(steps["state"]), 1))
        for t in np.flatnonzero(~steps["first"]):
            y[t] += truth["loc_lags"][steps["state"][t]] * y[t - 1]
        return y

    def log_density(self, values: Values, y: np.ndarray, steps: Values) -> np.ndarray:
        loc = 0.5 + values["loc_lags"][..., 0] * np.roll(y, 1)[..., None]
        return stats.norm.logpdf(y[..., None], loc) * ~steps["first"][:, None, None]


class MeanAdjusted(Channel):
    """Hamilton's autoregression of order 1, whose density depends on the earlier state too."""

    name = "adjusted"
    family = bh.Gaussian(loc=LOC.stated + bh.Lags(1, True, prior=SLOPE.stated), scale=1)

    def truth(self, rng: np.random.Generator, states: int, groups: int) -> Values:
        return {"loc": LOC.draw(rng, states), "loc_lags": SLOPE.draw(rng, states, 1)}

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        state = steps["state"]
        y = rng.normal(size=(len(state), 1))
        for t in np.flatnonzero(~steps["first"]):
            y[t] += truth["loc"][state[t]]
            y[t] += truth["loc_lags"][state[t]] * (y[t - 1] - truth["loc"][state[t - 1]])
        return y

    def log_density(self, values: Values, y: np.ndarray, steps: Values) -> np.ndarray:
        y, loc = y[..., None, None], values["loc"]
        pull = values["loc_lags"][:, None, :, 0] * (np.roll(y, 1) - loc[..., None])
        return stats.norm.logpdf(y, loc[:, None] + pull) * ~steps["first"][:, None, None, None]


def _splines(x: np.ndarray) -> CubicSpline:
    return CubicSpline(np.quantile(x, np.linspace(0, 1, KNOTS)), np.eye(KNOTS), bc_type="natural")


def _waves(steps: Values) -> np.ndarray:
    angle = 2 * np.pi * steps["x"] / PERIOD
    return np.column_stack([np.sin(angle), np.cos(angle)])


def _effect(coef: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Of coefficients (N, K, P) on terms (T, P) that are measured from their means."""
    return np.einsum("nkp,tp->tnk", coef, terms - terms.mean(0))
