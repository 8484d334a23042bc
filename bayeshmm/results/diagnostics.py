"""Whether a fit can be trusted, in plain words."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

import numpy as np
import pandas as pd

from bayeshmm.inference.labels.ordering import Labelled
from bayeshmm.inference.mcmc.convergence import MAX_R_HAT, MIN_ESS, Mixing
from bayeshmm.inference.mcmc.nuts import MAX_TREE_DEPTH
from bayeshmm.inference.modes.basins import Weighed

# A state that holds fewer steps than this has nothing to learn its moves from.
_EMPTY = 1.5
_SLIGHT_MASS, _ROUGH_MASS = 0.01, 0.03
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


def show_masses(weighed: Weighed) -> str:
    return ", ".join(f"{mass:.1%}" for mass in weighed.mass)


def mode_problems(weighed: Weighed) -> list[str]:
    """That there are several modes, unless all but one are faint, and any doubt of their masses."""
    is_rough = weighed.error.max() > _ROUGH_MASS
    if weighed.mass[0] > 1 - _SLIGHT_MASS and not is_rough:
        return []
    problems = [
        f"The posterior is multimodal: it has modes of mass {show_masses(weighed)}, which are not "
        "one fit under other labels. The draws follow those masses, and params and decode() use "
        "the heaviest. See .modes and .mode(i). More or fewer states often leave one mode."
    ]
    if is_rough:
        problems.append(
            f"The masses of the modes have a standard error of {weighed.error.max():.2f}, so "
            "summaries over all of them are rough. Look at each by itself."
        )
    return problems


def mixing_problems(names: pd.Index, mixing: Mixing, stats: dict[str, np.ndarray]) -> list[str]:
    """What is wrong with the chains."""
    if np.isnan(mixing.r_hat).all():
        return ["There are too few draws to check convergence. Raise num_samples."]
    problems = []
    worst = int(np.nanargmax(mixing.r_hat))
    if mixing.r_hat[worst] > MAX_R_HAT:
        problems.append(
            f"The chains disagree: R-hat is {mixing.r_hat[worst]:.3f} for {names[worst]}, above "
            f"{MAX_R_HAT}. Raise num_samples, or use fewer states if some look alike."
        )
    ess = np.fmin(mixing.ess_bulk, mixing.ess_tail)
    if np.nanmin(ess) < MIN_ESS:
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
