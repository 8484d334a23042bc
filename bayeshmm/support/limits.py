"""Limits on size, so that a request that would exhaust memory is refused before it begins."""

import math
from typing import Any

import numpy as np

MAX_CELLS = 250_000_000  # in one working array: 2 GB of floats
MAX_ENTRIES = 10_000_000  # in one emission parameter
MAX_FREE = 15_000  # free parameters, where a matrix of their curvature is needed
MAX_RUNS = 10_000  # chains, starts or refits

MAX_STATES = 1000  # also of classes times states
MAX_HISTORIES = 4096  # runs of states, under mean-adjusted lags
MAX_ADJUSTED_LAGS = 11  # the most that two states have room for
MAX_AGES = 2**16  # of a stay
MAX_AGE_STEPS = 5_000_000_000  # steps x states x ages, some seconds a pass
MAX_LAGS = 200
MAX_DEGREE = 20  # powers of a column; not far beyond it, rounding makes them collinear
MAX_HARMONICS = 50
MAX_KNOTS = 100
MAX_CURVE_KNOTS = 1000  # in all the curves of a smooth times another term
MAX_TERMS = 300  # on one parameter
MAX_GROUPS = 2000


def require_room(what: str, remedy: str, limit: int = MAX_CELLS, /, **sizes: int) -> None:
    """Raise ValueError if an array of these named sizes is above the limit."""
    total = math.prod(map(int, sizes.values()))
    if total > limit:
        factors = " x ".join(f"{size:,} {name}" for name, size in sizes.items() if size > 1)
        raise ValueError(
            f"{what} would hold {total:,} values ({factors}), and the limit is {limit:,}. {remedy}"
        )


def require_steps(steps: int, states: int, varying: bool = False) -> None:
    """Room for each step's state probabilities, and its transition matrix if that is `varying`."""
    remedy = "Use fewer states or steps; queries can take long data in parts, with given=."
    require_room("The state probabilities", remedy, steps=steps, states=states)
    if varying:
        sizes = {"steps": steps, "states": states, "next states": states}
        require_room("With covariates or pooling, the transition matrices", remedy, **sizes)


def require_at_most(most: int, name: str, count: int, remedy: str = "") -> None:
    if count > most:
        raise ValueError(f"The limit is {most:,} for {name}, got {count:,}. {remedy}".rstrip())


def require_runs(name: str, count: int) -> None:
    """Room for this many chains or starts."""
    require_at_most(MAX_RUNS, name, count)


def require_draws(chains: int, draws: int, parameters: int) -> None:
    """Room for the draws of a posterior or a prior."""
    require_runs("num_chains", chains)
    remedy = "Ask for fewer chains or draws, or use fewer states."
    require_room("The draws", remedy, chains=chains, draws=draws, parameters=parameters)


def require_entries(name: str, shape: list[int]) -> None:
    """Room for one emission parameter."""
    if math.prod(shape) > MAX_ENTRIES:
        raise ValueError(
            f"{name} would have shape {tuple(shape)}, and the limit is {MAX_ENTRIES:,} entries. "
            "Check that the data have one row a step, or use fewer columns, labels or states."
        )


def require_count(name: str, value: Any, least: int = 1) -> int:
    """`value`, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, got {value!r}.")
    return int(value)
