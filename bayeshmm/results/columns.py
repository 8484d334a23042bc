"""The roles of a fit's columns, for the queries that simulate or extend data."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from bayeshmm.model.emissions.categorical import Categorical
from bayeshmm.model.emissions.circular import VonMises
from bayeshmm.model.emissions.family import Family, seen_rows
from bayeshmm.model.joint import Joint
from bayeshmm.results.base import Fitted


def observed_columns(joint: Joint) -> dict[Hashable, Family]:
    """The family of each column that the model explains."""
    return {column: channel.family for channel in joint.channels for column in channel.columns}


def input_columns(joint: Joint) -> tuple:
    """The covariates and groups: the columns that the model reads and does not explain."""
    own = observed_columns(joint)
    return tuple(c for c in dict.fromkeys(joint.channels[0].others) if c not in own)


def symbols_of(family: Family) -> tuple | None:
    """The labels that a categorical family's codes stand for."""
    return family.symbols if isinstance(family, Categorical) else None


def codes_by_column(family: Family) -> list[np.ndarray]:
    """For each column of a categorical family, the codes that it can hold."""
    assert isinstance(family, Categorical)
    return family.codes_by_column


def is_angle(family: Family) -> bool:
    return isinstance(family, VonMises)


def by_column(joint: Joint, values: Iterable[np.ndarray], ndim: int = 1) -> dict[Hashable, Any]:
    """Each channel's array, with `ndim` axes before any of columns, as one array a column."""
    columns: dict = {}
    for channel, y in zip(joint.channels, values, strict=True):
        y = np.reshape(y, (*np.shape(y)[:ndim], -1))
        columns |= dict(zip(channel.columns, np.moveaxis(y, -1, 0), strict=True))
    return columns


def variable_names(labels: Iterable[Hashable], taken: Iterable[str] = ()) -> dict[Hashable, str]:
    """Distinct names that xarray accepts: text with no "/", and none of those `taken`."""
    labels, used = list(labels), set(taken)
    names = {x: x for x in labels if isinstance(x, str) and x and "/" not in x and x not in used}
    used |= set(names)
    for label in labels:
        if label not in names:
            name = str(label).replace("/", "_") or "_"
            while name in used:
                name += "_"
            used.add(name)
            names[label] = name  # type: ignore[index]
    return {label: names[label] for label in labels}  # type: ignore[index]


def silent_states(fit: Fitted) -> list[np.ndarray]:
    """For each channel, the exact states (K,), such as death, in which it was never observed.

    The data say nothing of their emissions, so those are neither predicted nor simulated.
    """
    joint = fit.joint
    is_exact = np.isin(np.arange(joint.num_states), joint.dynamics.exact)
    if fit.table is None or not is_exact.any():
        return [is_exact & False] * len(joint.channels)
    batch = fit.prepare(None).batch
    return [is_exact & ~batch.among[seen_rows(x["seen"])].any(0) for x in batch.observed]


def silent_entries(fit: Fitted) -> np.ndarray:
    """Which packed entries belong to the emissions of `silent_states`."""
    entries = {p.name: np.zeros(p.shape, bool) for p in fit.joint.parameters}
    for channel, is_silent in zip(fit.joint.channels, silent_states(fit), strict=True):
        for p in (p for p in channel.parameters if "state" in p.dims):
            np.moveaxis(entries[p.name], p.dims.index("state"), 0)[is_silent] = True
    return fit.joint.pack(entries)
