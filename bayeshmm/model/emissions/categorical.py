"""Families over a finite set of outcomes."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.kernels.trellis import safe_log
from bayeshmm.model.conjugate import Beta, Dirichlet
from bayeshmm.model.emissions.family import Columns, Family, Observed, require_one_column
from bayeshmm.model.initial import dirichlet_for
from bayeshmm.model.parameter import Axes, Slot, distinct_labels
from bayeshmm.model.pytree import Array, Values
from bayeshmm.model.states import States

# Start values cluster on this many of the commonest symbols.
_FEATURES = 32


class Categorical(Family):
    """Symbols with probabilities `probs`. The default prior is Dirichlet(1).

    Args:
        categories: The symbols, or their number for 0, 1, 2 and so on. By default those in the
            training data, or the declared categories of a categorical column.
    """

    parameters: ClassVar = {"probs": constraints.simplex}
    support = constraints.nonnegative_integer

    def __init__(self, categories: Iterable[Hashable] | int | None = None, probs: Any = None):
        super().__init__(probs=probs)
        self.categories = None if categories is None else distinct_labels("categories", categories)

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        return {"probs": dist.Dirichlet(np.ones(len(self._labels)))}

    def distribution(self, probs: Array) -> dist.Distribution:
        return dist.Categorical(probs, validate_args=False)

    def cdf(self, y: Array, probs: Array) -> Array:
        return jnp.where(jnp.arange(probs.shape[-1]) <= y[..., None], probs, 0).sum(-1)

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> Self:
        require_one_column(self, columns)
        if self.categories is not None:
            return self
        if "probs" in values and table is None:
            return self.changed(categories=tuple(range(np.shape(values["probs"])[-1])))
        assert table is not None
        found = table.categories.get(columns[0]) or table.levels(columns[0])
        size = np.shape(values["probs"])[-1] if "probs" in values else 0
        return self.changed(
            categories=tuple(range(size)) if set(found) <= set(range(size)) else found
        )

    def axes(self, name: str, columns: Columns) -> Axes:
        return (("category", self._labels),)

    def num_columns(self, values: Values) -> int:
        return 1

    def read(self, table: Table, columns: Columns) -> Observed:
        advice = "Declare every symbol when you build the model: Categorical([...])."
        codes = table.codes(columns[0], self._labels, advice)
        return {"y": np.maximum(codes, 0), "seen": codes >= 0}

    def write(self, y: np.ndarray) -> Any:
        return pd.Index(self._labels, tupleize_cols=False).to_numpy()[y.astype(int)]

    def log_density(self, values: Values, observed: Observed) -> Array:
        log_probs, y = safe_log(values["probs"]), observed["y"]
        if log_probs.ndim == 2:
            return self.over_seen(log_probs.T.at[y].get(mode="promise_in_bounds"), observed)
        return self.over_seen(
            jnp.take_along_axis(log_probs, y[:, None, None], -1)[..., 0], observed
        )

    def moments(self, values: Values) -> tuple[Array, Array]:
        position = jnp.arange(len(self._labels))
        mean = values["probs"] @ position
        return mean, jnp.sqrt((values["probs"] * (position - mean[..., None]) ** 2).sum(-1))

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Dirichlet | None:
        slot = slots["probs"]
        return (
            dirichlet_for(slot, "probs") if isinstance(slot.prior, dist.Dirichlet | None) else None
        )

    def statistics(self, values: Values, observed: Observed, states: States) -> Array:
        return states.count(jnp.where(observed["seen"], observed["y"], -1), len(self._labels))

    def features(self, observed: Observed) -> np.ndarray:
        y, seen = observed["y"], observed["seen"]
        commonest = np.argsort(-np.bincount(y[seen], minlength=1), kind="stable")[:_FEATURES]
        return np.where(seen[:, None], y[:, None] == commonest, np.nan)

    @property
    def _labels(self) -> tuple:
        assert self.categories is not None
        return self.categories


class Bernoulli(Family):
    """0 or 1, where 1 has probability `probs`. The default prior is Beta(1, 1)."""

    parameters: ClassVar = {"probs": constraints.unit_interval}
    support = constraints.boolean

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        return {"probs": dist.Beta(1.0, 1.0)}

    def distribution(self, probs: Array) -> dist.Distribution:
        return dist.Bernoulli(probs)

    def log_prob(self, y: Array, probs: Array) -> Array:
        return jnp.where(y == 1, safe_log(probs), safe_log(1 - probs))

    def cdf(self, y: Array, probs: Array) -> Array:
        return jnp.where(y < 0, 0, jnp.where(y < 1, 1 - probs, 1))

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Beta | None:
        return beta_for(slots["probs"], "probs")

    def statistics(self, values: Values, observed: Observed, states: States) -> tuple[Array, ...]:
        y, seen = observed["y"][:, None], observed["seen"][:, None]
        return states.total((y * seen, (1 - y) * seen))


def beta_for(slot: Slot, name: str) -> Beta | None:
    """The slot's prior if it is a beta distribution; by default Beta(1, 1)."""
    if slot.prior is None:
        return Beta.of(name, slot.full(1), slot.full(1), True)
    if not isinstance(slot.prior, dist.Beta):
        return None
    counts = slot.full(slot.prior.concentration1), slot.full(slot.prior.concentration0)
    return Beta.of(name, *counts, False)
