"""How often the default fits work, over simulated problems from easy to hopeless."""

import itertools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import bayeshmm as bh
from validation.report import record

FAMILIES = {"Gaussian": bh.Gaussian, "Poisson": bh.Poisson, "Categorical": bh.Categorical}
STATES = range(2, 7)
STEPS = (50, 130, 350, 1000, 5000)
GAPS = (1.5, 2.5, 4.0)  # between neighbouring states, in standard deviations or the like


class Problem(NamedTuple):
    family: str
    gap: float
    y: np.ndarray
    path: np.ndarray
    truth: dict[str, np.ndarray]

    def model(self, num_states: int) -> bh.HMM:
        symbols = [self.truth["probs"].shape[1]] if "probs" in self.truth else []
        return bh.HMM(num_states, FAMILIES[self.family](*symbols))


def problems(seed: int = 0) -> Iterator[Problem]:
    for number, (family, size, steps, gap) in enumerate(
        itertools.product(FAMILIES, STATES, STEPS, GAPS)
    ):
        rng = np.random.default_rng([seed, number])
        stay = rng.uniform(0.7, 0.98, size)
        transition = np.diag(stay)
        transition[~np.eye(size, dtype=bool)] = (
            (1 - stay)[:, None] * rng.dirichlet(np.ones(size - 1), size)
        ).ravel()
        path = [rng.integers(size)]
        for uniform in rng.random(steps - 1):
            path.append(transition[path[-1]].cumsum()[:-1].searchsorted(uniform))
        position = gap * np.cumsum(rng.uniform(0.8, 1.2, size))
        if family == "Gaussian":
            truth = {"loc": position, "scale": rng.uniform(0.7, 1.3, size)}
            y = rng.normal(position[path], truth["scale"][path])
        elif family == "Poisson":
            # The root of a count has a standard deviation of a half.
            truth = {"rate": (0.5 + position / 2) ** 2}
            y = rng.poisson(truth["rate"][path])
        else:
            weights = np.exp(gap * np.eye(size, size + 2) + rng.normal(0, 0.3, (size, size + 2)))
            truth = {"probs": weights / weights.sum(1, keepdims=True)}
            y = (rng.random(steps)[:, None] > truth["probs"].cumsum(1)[path, :-1]).sum(1)
        truth |= {"transition": transition, "initial": np.full(size, 1 / size)}
        yield Problem(family, gap, y, np.array(path), truth)


def ml(problem: Problem, num_states: int, **options: object) -> bh.Estimate | None:
    try:
        return problem.model(num_states).fit_ml(problem.y, **options)
    except bh.NoEstimateError:
        return None


def assess_ml(problem: Problem) -> dict:
    size = len(problem.truth["initial"])
    default, informed, smaller = (
        ml(problem, size),
        ml(problem, size, init=problem.truth),
        ml(problem, size - 1),
    )
    scores = [-np.inf if fit is None else fit.log_likelihood for fit in (default, informed)]
    best = min((fit.bic for fit in (default, informed) if fit is not None), default=np.inf)
    return {
        "family": problem.family,
        "states": size,
        "steps": len(problem.y),
        "gap": problem.gap,
        "identifiable": smaller is not None and best < smaller.bic,
        "shortfall": 0.0 if informed is None else scores[1] - scores[0],
    }


def assess_bayes(problem: Problem) -> dict:
    size = len(problem.truth["initial"])
    posterior = problem.model(size).fit_bayes(problem.y)
    summary = posterior.summary()
    overlap = np.eye(size)[problem.path].T @ posterior.smooth().to_numpy()
    order = linear_sum_assignment(overlap, maximize=True)[1]
    draws = posterior.draws["transition"].values[:, :, order[:, None], order]
    low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    truth = problem.truth["transition"]
    return {
        "converged": summary["r_hat"].max() <= 1.01 and summary["ess_bulk"].min() >= 400,
        "warned": bool(posterior.problems),
        "covered": ((low <= truth) & (truth <= high)).mean(),
        "few switches": np.count_nonzero(np.diff(problem.path)) < 3 * size,
    }


def share(values: pd.Series) -> str:
    return f"{values.mean():.1%} of {len(values)}" if len(values) else "none to count"


def rows(results: pd.DataFrame) -> list[dict]:
    known, few = results["identifiable"], results["few switches"]
    measures = [
        ("`fit_bayes` converges, identifiable states", results["converged"][known], "95%"),
        ("`fit_bayes` converges, the other problems", results["converged"][~known], ""),
        ("A warning where it does not converge", results["warned"][~results["converged"]], "100%"),
        ("90% intervals cover the transitions, all problems", results["covered"], "85 to 95%"),
        ("The same, identifiable states", results["covered"][known], ""),
        ("The same, chains with few switches", results["covered"][few], ""),
        ("The same, the other chains", results["covered"][~few], ""),
        ("`fit_ml` reaches a fit started at the truth", results["shortfall"] < 0.01, "98%"),
    ]
    return [
        {"Measure": name, "Result": share(values), "Target": target}
        for name, values, target in measures
    ]


def main() -> None:
    warnings.simplefilter("ignore", bh.FitWarning)
    results = []
    for problem in problems():
        results.append(assess_ml(problem) | assess_bayes(problem))
        print(results[-1], flush=True)
    record("defaults", rows(pd.DataFrame(results)))
