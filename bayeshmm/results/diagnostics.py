"""Whether a fit can be trusted, in plain words."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

import numpy as np
import pandas as pd

from bayeshmm.inference.convergence import MAX_R_HAT, MIN_ESS, Mixing
from bayeshmm.inference.estimators import Labelled
from bayeshmm.inference.nuts import MAX_TREE_DEPTH

# A state that holds fewer steps than this has nothing to learn its moves from.
_EMPTY = 1.5
_QUIET = ContextVar("quiet", default=False)


class FitWarning(UserWarning):
    """Statistical trouble: the fit exists, but some of it should not be trusted."""


class Diagnostics(str):
    """A report to print. `problems` lists what is wrong, and `ok` is true if nothing is."""

    problems: list[str]

    @classmethod
    def of(cls, facts: list[str], problems: list[str]) -> Self:
        verdict = [f"Problem: {problem}" for problem in problems] or ["No problems found."]
        report = cls("\n".join(facts + verdict))
        report.problems = problems
        return report

    @property
    def ok(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        return str(self)


@contextmanager
def quietly() -> Iterator[None]:
    """Fits made within, on this thread, keep their `problems` and do not warn of them."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def warn(problems: list[str], stacklevel: int) -> None:
    """One warning for all problems, reported `stacklevel` frames above the caller."""
    if problems and not _QUIET.get():
        warnings.warn("\n".join(problems), FitWarning, stacklevel=stacklevel + 1)


def state_problems(states: tuple, labelled: Labelled) -> list[str]:
    """Empty states, and named states whose names could as well be swapped."""
    problems = []
    empty = [state for state, n in zip(states, labelled.occupancy, strict=True) if n < _EMPTY]
    if empty and len(states) > 1:
        problems.append(
            f"States {empty} are empty: each holds one step or none, so the data say next to "
            "nothing about their parameters. Try fewer states."
        )
    for i, j in labelled.overlapping:
        problems.append(
            f"States {states[i]!r} and {states[j]!r} overlap on {labelled.ordered_by}, which "
            "decides who gets which name. Set order_by to a parameter that tells them apart."
        )
    return problems


def mixing_facts(names: pd.Index, mixing: Mixing) -> list[str]:
    if np.isnan(mixing.r_hat).all():
        return []
    worst = np.nanargmax(mixing.r_hat), np.nanargmin(mixing.ess_bulk), np.nanargmin(mixing.ess_tail)
    return [
        f"Largest R-hat: {mixing.r_hat[worst[0]]:.3f} for {names[worst[0]]} "
        f"(should be at most {MAX_R_HAT}).",
        f"Smallest effective sample size: {mixing.ess_bulk[worst[1]]:,.0f} in the bulk, for "
        f"{names[worst[1]]}, and {mixing.ess_tail[worst[2]]:,.0f} in the tails (should be at "
        f"least {MIN_ESS}).",
    ]


def mixing_problems(
    names: pd.Index, draws: np.ndarray, mixing: Mixing, stats: dict[str, np.ndarray], num_modes: int
) -> list[str]:
    """What is wrong with draws (chain, draw, entry)."""
    if np.isnan(mixing.r_hat).all():
        return ["There are too few draws to check convergence. Raise num_samples."]
    problems = []
    worst = int(np.nanargmax(mixing.r_hat))
    r_hat = f"R-hat is {mixing.r_hat[worst]:.3f} for {names[worst]}"
    is_split = mixing.r_hat[worst] > MAX_R_HAT and (num_modes > 1 or _apart(draws[..., worst]))
    if is_split:
        problems.append(
            f"The posterior is multimodal: chains stay in different modes ({r_hat}), and these "
            "are not the same fit under other labels. The draws are not weighted by each mode's "
            "mass, so look at each chain by itself. Another number of states, or priors that say "
            "which mode you mean, may resolve it."
        )
    elif mixing.r_hat[worst] > MAX_R_HAT:
        problems.append(
            f"The chains disagree: {r_hat}, above {MAX_R_HAT}. Raise num_samples, or use fewer "
            "states if some look alike."
        )
    ess = np.fmin(mixing.ess_bulk, mixing.ess_tail)
    if np.nanmin(ess) < MIN_ESS and not is_split:
        problems.append(
            f"The effective sample size (ESS) is {np.nanmin(ess):.0f} for "
            f"{names[np.nanargmin(ess)]}, below {MIN_ESS}, so means and intervals are imprecise. "
            "Raise num_samples."
        )
    if "diverging" in stats and stats["diverging"].any():
        problems.append(
            f"{int(stats['diverging'].sum())} draws had divergent trajectories, so NUTS may have "
            "missed part of the posterior. Use sampler='gibbs' where the model allows it, fewer "
            "states, or stronger priors."
        )
    if "n_steps" in stats and (stats["n_steps"] >= 2**MAX_TREE_DEPTH - 1).mean() > 0.05:
        problems.append(
            "NUTS often hit its largest tree depth: some parameters are barely identified."
        )
    return problems


def _apart(draws: np.ndarray) -> bool:
    """Whether the middle 80% of one chain lies wholly above that of another."""
    low, high = np.quantile(draws, [0.1, 0.9], axis=1)
    return bool(low.max() > high.min())
