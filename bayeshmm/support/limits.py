"""Limits on size, so that a request that would exhaust memory is refused before it begins."""

import math
from typing import Any

import numpy as np

MAX_CELLS = 250_000_000  # in one working array: 2 GB of floats
MAX_ENTRIES = 10_000_000  # in one emission parameter
MAX_FREE = 15_000  # free parameters, where a matrix of their curvature is needed
MAX_RUNS = 10_000  # chains, or starts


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


def require_runs(name: str, count: int) -> None:
    """Room for this many chains or starts."""
    if count > MAX_RUNS:
        raise ValueError(f"The limit is {MAX_RUNS:,} for {name}, got {count:,}.")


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
