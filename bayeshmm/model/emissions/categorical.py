"""Families over a finite set of outcomes."""

import itertools
import math
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.kernels.arithmetic import entry, safe_log
from bayeshmm.kernels.statistics import Drawn, States
from bayeshmm.model.conjugate.dirichlet import Beta, Dirichlet
from bayeshmm.model.dynamics.initial import dirichlet_for
from bayeshmm.model.emissions.family import Columns, Family, Observed
from bayeshmm.model.parameters.labelled import names_along
from bayeshmm.model.parameters.parameter import Axes, Slot, distinct_labels
from bayeshmm.support.masks import first_true
from bayeshmm.support.pytree import Array, Values

# Start values cluster on this many of the commonest symbols.
_FEATURES = 32
_FEW_SYMBOLS = 16  # choosing among this many is vectorised, and beats looking up
MAX_CELLS = 100_000  # in a joint table
_MAX_MATCHES = 50_000_000  # rows times cells, where some rows are only partly seen
_DECLARE = "Declare every symbol when you build the model: Categorical([...])."


class Categorical(Family):
    """Symbols with probabilities `probs`. The default prior is Dirichlet(1).

    Args:
        categories: The symbols, or their number for 0, 1, 2 and so on. By default the labels of
            a fixed `probs`, the declared categories of a categorical column, or those in the data.

    Keyed by a tuple of columns it is their joint table, and each category is a tuple of labels.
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

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> "Categorical":
        categories = self.categories or names_along(values.get("probs"), "category")
        if len(columns) > 1:
            joint = JointCategorical(categories).changed(arguments=self.arguments)
            return joint.resolve(table, columns, values)
        if categories is not None:
            return self.changed(categories=categories)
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
        codes = table.codes(columns[0], self._labels, _DECLARE)
        return {"y": np.maximum(codes, 0), "seen": codes >= 0}

    def write(self, y: np.ndarray) -> Any:
        return pd.Index(self.symbols, tupleize_cols=False).to_numpy()[y.astype(int)]

    def log_density(self, values: Values, observed: Observed) -> Array:
        log_probs, y = safe_log(values["probs"]), observed["y"]
        if log_probs.ndim > 2:
            terms = jnp.take_along_axis(log_probs, y[:, None, None], -1)[..., 0]
        elif 1 < log_probs.shape[1] <= _FEW_SYMBOLS:
            terms = entry(log_probs.T, y[:, None])
        else:
            terms = log_probs.T.at[y].get(mode="promise_in_bounds")
        return self.over_seen(terms, observed)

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
    def symbols(self) -> tuple:
        """The labels that the codes in "y" stand for."""
        return self._labels

    @property
    def codes_by_column(self) -> list[np.ndarray]:
        return [np.arange(len(self._labels))]

    @property
    def _labels(self) -> tuple:
        assert self.categories is not None
        return self.categories


class JointCategorical(Categorical):
    """What `Categorical` becomes on several columns: a probability for each tuple of labels.

    "y" holds each column's code among `symbols`. Unless some row is only partly seen, "cell" holds
    each row's position among the categories.
    """

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> Self:
        if self.categories is not None or table is None:
            cells = self.categories or [None]
            if all(isinstance(cell, tuple) and len(cell) == len(columns) for cell in cells):
                return self
            raise ValueError(
                f"On the columns {list(columns)}, categories must list tuples of one label a "
                "column, as from itertools.product."
            )
        levels = [table.categories.get(column) or table.levels(column) for column in columns]
        if (size := math.prod(map(len, levels))) > MAX_CELLS:
            raise ValueError(
                f"The joint table of {list(columns)} has {size:,} cells, and the limit is "
                f"{MAX_CELLS:,}. Give some columns channels of their own."
            )
        return self.changed(categories=tuple(itertools.product(*levels)))

    def read(self, table: Table, columns: Columns) -> Observed:
        cells, codes = self._cells, []
        for column, used in zip(columns, self.codes_by_column, strict=True):
            own = table.codes(column, [self.symbols[i] for i in used], _DECLARE)
            codes.append(np.where(own < 0, -1, used[own]))
        y = np.stack(codes, -1)
        seen, index = y >= 0, pd.MultiIndex.from_arrays(cells.T)
        cell = index.get_indexer(pd.MultiIndex.from_arrays(codes))
        if (step := first_true(seen.all(1) & (cell < 0))) is not None:
            labels = tuple(self.symbols[code] for code in y[step])
            raise ValueError(f"{table.where(step)}: unknown combination {labels}. {_DECLARE}")
        observed = {"y": np.maximum(y, 0).astype(np.int32), "seen": seen}
        if (seen.any(1) == seen.all(1)).all():
            return observed | {"cell": np.maximum(cell, 0).astype(np.int32)}
        if len(y) * len(cells) > _MAX_MATCHES:
            raise ValueError(
                f"Some rows have only part of {list(columns)}. Rows times cells may then be at "
                f"most {_MAX_MATCHES:,}, got {len(y) * len(cells):,}. Drop those rows."
            )
        return observed

    def log_density(self, values: Values, observed: Observed) -> Array:
        whole = {"y": observed.get("cell"), "seen": observed["seen"].any(-1)}
        if "cell" in observed:
            return super().log_density(values, whole)
        return self.over_seen(safe_log(self._matches(observed) @ values["probs"].T), whole)

    def cdf_bounds(self, values: Values, observed: Observed) -> tuple[Array, Array]:
        """Of each column by itself."""
        y, probs = observed["y"][:, None], values["probs"]
        return probs @ (1.0 * (self._cells < y)), probs @ (1.0 * (self._cells <= y))

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        return jnp.asarray(self._cells)[super().sample(key, values, observed)]

    def hides_more(self, observed: Observed) -> bool:
        return "cell" not in observed

    def statistics(self, values: Values, observed: Observed, states: States) -> Array:
        whole = {"y": observed.get("cell"), "seen": observed["seen"].any(-1)}
        if "cell" in observed:
            return super().statistics(values, whole, states)
        weights = states.of(values["probs"]) * self._matches(observed)[:, None]
        if isinstance(states, Drawn):
            cell = jax.random.categorical(states.key, safe_log(weights[:, 0])).astype(jnp.int32)
            return super().statistics(values, whole | {"y": cell}, states)
        total = weights.sum(-1, keepdims=True)
        return states.total(
            jnp.where(whole["seen"][:, None, None] & (total > 0), weights / total, 0)
        )

    def features(self, observed: Observed) -> np.ndarray:
        columns = zip(observed["y"].T, observed["seen"].T, strict=True)
        return np.hstack([Categorical.features(self, {"y": y, "seen": x}) for y, x in columns])

    @property
    def symbols(self) -> tuple:
        return tuple(dict.fromkeys(itertools.chain(*zip(*self._labels, strict=True))))

    @property
    def codes_by_column(self) -> list[np.ndarray]:
        return [np.array(list(dict.fromkeys(codes))) for codes in self._cells.T]

    @property
    def _cells(self) -> np.ndarray:
        """Each category's codes, (cells, D)."""
        code = {symbol: i for i, symbol in enumerate(self.symbols)}
        return np.array([[code[label] for label in cell] for cell in self._labels], np.int32)

    def _matches(self, observed: Observed) -> Array:
        """1 where a cell agrees with all that was seen of a row, (T, cells)."""
        agrees = (observed["y"][:, None] == self._cells) | ~observed["seen"][:, None]
        return 1.0 * agrees.all(-1)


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
