"""The hidden chain under an explicit prior, with a simulator and a forward pass of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist
from scipy import linalg, special

import bayeshmm as bh
from validation.laws import Values, choose

STAY, MOVE, START = 4.0, 1.5, 2.0  # Dirichlet concentrations
SLOPE_SCALE = 0.7
RATE_SHAPE, RATE_RATE = 2.0, 5.0


@dataclass(frozen=True)
class Chain:
    """How states follow each other.

    Attributes:
        cyclic: Whether a mask allows only staying and moving on to the next state.
        on_x: Whether the log-odds of moves are linear in the covariate x.
        pooled: Whether each group has its own log-odds.
        starts_on_x: Whether the log-odds of two first states are linear in x.
    """

    states: int = 2
    cyclic: bool = False
    stationary: bool = False
    on_x: bool = False
    pooled: bool = False
    starts_on_x: bool = False

    is_timed = False

    @property
    def moves(self) -> np.ndarray:
        """The allowed moves, less staying."""
        stay = np.eye(self.states, dtype=bool)
        return np.roll(stay, 1, 1) if self.cyclic else ~stay

    def arguments(self) -> dict[str, Any]:
        """Those of `HMM`."""
        given = {
            "concentration": MOVE,
            "stickiness": STAY - MOVE,
            "allowed": self._counts > 0 if self.cyclic else None,
            "pooled_by": "group" if self.pooled else None,
        }
        initial = dist.Dirichlet(np.full(self.states, START))
        initial = initial + bh.Linear("x") if self.starts_on_x else initial
        return {
            "initial": "stationary" if self.stationary else initial,
            "transitions": bh.LogitTransitions(["x"], slope_scale=SLOPE_SCALE, **given)
            if self.on_x
            else bh.Transitions(**given),
        }

    def truth(self, rng: np.random.Generator, steps: Values) -> Values:
        """One draw from the prior, without the axis of draws."""
        truth = {} if self.stationary else {"initial": rng.dirichlet([START] * self.states)}
        matrix = np.array([rng.dirichlet(row) for row in self._counts])
        log_odds = np.log(np.where(self.moves, matrix / matrix.diagonal()[:, None], 1))
        if self.starts_on_x:
            slope = rng.normal(0, 2.5 / steps["x"][steps["first"]].std())
            truth["initial_coef"] = np.array([[0], [slope]])
        if self.on_x:
            x = steps["x"][~steps["first"]]
            slope = self.moves * rng.normal(0, SLOPE_SCALE / x.std(), matrix.shape)
            log_odds = log_odds - slope * x.mean()
            truth["transition_coef"] = np.stack([log_odds, slope], -1)
        else:
            truth["transition"] = matrix
        if self.pooled:
            name = "transition_intercept" if self.on_x else "transition"
            spread = self.moves * abs(rng.normal(size=matrix.shape))
            own = log_odds + spread * rng.normal(size=(steps["group"].max() + 1, *matrix.shape))
            truth[f"{name}_spread"] = spread
            truth[f"{name}_by_group"] = own if self.on_x else self._softmax(own)
        return truth

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        """A path of states."""
        initial, matrix = self._laws({name: x[None] for name, x in truth.items()}, steps)
        path, following = choose(rng, initial[:, 0]), choose(rng, matrix[:, 0])
        for t in np.flatnonzero(~steps["first"]):
            path[t] = following[t, path[t - 1]]
        return path

    def log_likelihood(self, values: Values, log_emission: np.ndarray, steps: Values) -> np.ndarray:
        """For each draw, from log emission densities (T, N, K), or (T, N, earlier state, K)."""
        initial, matrix = self._laws(values, steps)
        with np.errstate(divide="ignore"):
            initial, matrix = np.log(initial), np.log(matrix)
        total, forward = 0.0, np.zeros((1, 1))
        for t, first in enumerate(steps["first"]):
            emitted = log_emission[t].reshape(len(initial[t]), -1, initial.shape[-1])
            if first:
                total, forward = (
                    total + np.logaddexp.reduce(forward, -1),
                    initial[t] + emitted[:, 0],
                )
            else:
                forward = np.logaddexp.reduce(forward[..., None] + matrix[t] + emitted, -2)
        return total + np.logaddexp.reduce(forward, -1)

    @property
    def _counts(self) -> np.ndarray:
        return STAY * np.eye(self.states) + MOVE * self.moves

    def _softmax(self, log_odds: np.ndarray) -> np.ndarray:
        return special.softmax(np.where(self._counts > 0, log_odds, -np.inf), -1)

    def _laws(self, values: Values, steps: Values) -> tuple[np.ndarray, np.ndarray]:
        """For each step, the start (T, N, K) if it is a first, and the move into it."""

        def by_step(name: str, population: np.ndarray) -> np.ndarray:
            if self.pooled:
                return values[f"{name}_by_group"].swapaxes(0, 1)[steps["group"]]
            return np.broadcast_to(population, (len(steps["x"]), *population.shape))

        if self.on_x:
            intercept, slope = np.moveaxis(values["transition_coef"], -1, 0)
            effect = slope * steps["x"][:, None, None, None]
            matrix = self._softmax(by_step("transition_intercept", intercept) + effect)
        else:
            matrix = by_step("transition", values["transition"])
        if self.stationary:
            # p (I - P + 1) = 1 holds for the stationary distribution p alone.
            return np.linalg.inv(np.eye(self.states) - matrix + 1).sum(-2), matrix
        if self.starts_on_x:
            x = steps["x"] - steps["x"][steps["first"]].mean()
            effect = values["initial_coef"][..., 0] * x[:, None, None]
            return special.softmax(np.log(values["initial"]) + effect, -1), matrix
        return np.broadcast_to(values["initial"], matrix.shape[:-1]), matrix


class Continuous(Chain):
    """Rates that are log-linear in the x of the earlier row, seen at uneven times."""

    is_timed = True

    def arguments(self) -> dict[str, Any]:
        rates = bh.Rates(["x"], prior=dist.Gamma(RATE_SHAPE, RATE_RATE))
        return super().arguments() | {"transitions": rates}

    def truth(self, rng: np.random.Generator, steps: Values) -> Values:
        x, shape = steps["x"][~np.roll(steps["first"], -1)], self.moves.shape
        return {
            "initial": rng.dirichlet([START] * self.states),
            "transition_rate": self.moves * rng.gamma(RATE_SHAPE, 1 / RATE_RATE, shape),
            "transition_rate_coef": (self.moves * rng.normal(0, 1 / x.std(), shape))[..., None],
        }

    def _laws(self, values: Values, steps: Values) -> tuple[np.ndarray, np.ndarray]:
        x = np.roll(steps["x"], 1) - steps["x"][~np.roll(steps["first"], -1)].mean()
        effect = values["transition_rate_coef"][..., 0] * x[:, None, None, None]
        gaps = np.diff(steps["time"], prepend=0)[:, None, None, None]
        moves = values["transition_rate"] * np.exp(effect) * gaps
        matrix = linalg.expm(moves - np.eye(self.states) * moves.sum(-1, keepdims=True))
        return np.broadcast_to(values["initial"], matrix.shape[:-1]), matrix.clip(0)
