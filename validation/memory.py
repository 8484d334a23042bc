"""Chains that remember more than their last state, each with a simulator and a likelihood."""

from typing import Any

import numpy as np
from scipy import special, stats

import bayeshmm as bh
from validation.chain import MOVE, START, STAY, Chain
from validation.laws import Values, gamma, log_normal

MEAN, SHAPE = gamma(4, 1), log_normal(0.7, 0.5)


class Stays(Chain):
    """Two states that take turns, for 1 + a negative binomial number of steps."""

    def arguments(self) -> dict[str, Any]:
        stays = bh.SemiMarkov(bh.NegativeBinomial(MEAN.stated, SHAPE.stated))
        return super().arguments() | {"transitions": stays}

    def truth(self, rng: np.random.Generator, steps: Values) -> Values:
        stays = {"dwell_mean": MEAN.draw(rng, 2), "dwell_concentration": SHAPE.draw(rng, 2)}
        return {"initial": rng.dirichlet([START] * 2)} | stays

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        path, state, left = [], 0, 0
        for first in steps["first"]:
            if first or not left:
                state = rng.choice(2, p=truth["initial"]) if first else 1 - state
                left = 1 + _lengths(truth).rvs(random_state=rng)[state]
            path.append(state)
            left -= 1
        return np.array(path)

    def log_likelihood(self, values: Values, log_emission: np.ndarray, steps: Values) -> np.ndarray:
        """By a sum over the start of each stay, with no cut-off."""
        total = 0.0
        for own in np.split(log_emission, np.flatnonzero(steps["first"])[1:]):
            counts = np.arange(len(own))[:, None, None]
            ended, lasted = _lengths(values).logpmf(counts), _lengths(values).logsf(counts - 1)
            so_far = np.concatenate([0 * own[:1], own.cumsum(0)])
            begun = [np.log(values["initial"])]
            for t in range(1, len(own) + 1):
                lengths = (lasted if t == len(own) else ended)[:t][::-1]
                ends = special.logsumexp(begun + so_far[t] - so_far[:t] + lengths, 0)
                begun.append(ends[:, ::-1])
            total += special.logsumexp(begun[-1], 1)
        return total


class TwoClasses(Chain):
    """Each sequence follows one of two plain chains."""

    def arguments(self) -> dict[str, Any]:
        classes = bh.Classes(2, concentration=MOVE, stickiness=STAY - MOVE)
        return super().arguments() | {"transitions": classes}

    def truth(self, rng: np.random.Generator, steps: Values) -> Values:
        each = [Chain.truth(self, rng, steps) for _ in range(2)]
        chains = {name: np.array([own[name] for own in each]) for name in each[0]}
        return chains | {"class_probs": rng.dirichlet([1, 1])}

    def simulate(self, rng: np.random.Generator, truth: Values, steps: Values) -> np.ndarray:
        chains = [{name: x[c] for name, x in truth.items()} for c in range(2)]
        paths = [Chain.simulate(self, rng, chain, steps) for chain in chains]
        classes = rng.choice(2, steps["sequence"].max() + 1, p=truth["class_probs"])
        return np.choose(classes[steps["sequence"]], paths)

    def log_likelihood(self, values: Values, log_emission: np.ndarray, steps: Values) -> np.ndarray:
        chains, total = [{name: x[:, c] for name, x in values.items()} for c in range(2)], 0.0
        for rows in np.split(np.arange(len(log_emission)), np.flatnonzero(steps["first"])[1:]):
            own = log_emission[rows], {name: steps[name][rows] for name in ("first", "x")}
            each = [np.log(x["class_probs"]) + Chain.log_likelihood(self, x, *own) for x in chains]
            total += np.logaddexp(*each)
        return total


def _lengths(values: Values) -> Any:
    size = values["dwell_concentration"]
    return stats.nbinom(size, size / (size + values["dwell_mean"]))
