"""Families over a finite set of outcomes."""

import itertools
import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.data.column import label, take
from bayeshmm.kernels.arithmetic import entry, safe_log
from bayeshmm.kernels.statistics import Drawn, States
from bayeshmm.model.conjugate.dirichlet import Beta, Dirichlet
from bayeshmm.model.emissions.family import Columns, Family, Observed
from bayeshmm.model.parameters.labelled import OPEN, names_along, own_copy
from bayeshmm.model.parameters.parameter import Axes, checked, distinct_labels
from bayeshmm.model.parameters.slot import Slot, partly_given
from bayeshmm.support.masks import first_true
from bayeshmm.support.pytree import Array, Values

# Start values cluster on this many of the commonest symbols.
_FEATURES = 32
_FEW_SYMBOLS = 16  # choosing among this many is vectorised, and beats looking up
MAX_CELLS = 100_000  # in a joint table
_MAX_MATCHES = 50_000_000  # rows times cells, where some rows are only partly seen
_DECLARE = "Declare every symbol when you build the model: Categorical([...]); or pass unknown=."


class Categorical(Family):
    """Symbols with probabilities `probs`. The default prior is Dirichlet(1).

    Args:
        categories: The symbols, or their number for 0, 1, 2 and so on. By default the labels of
            a fixed `probs`, the declared categories of a categorical column, or those in the data.
        allowed: A boolean mask (state, category). Symbols outside it have probability exactly 0.
        concentration: The prior's pseudo-count for each symbol.
        unknown: A symbol that stands for every label that is not among the others.

    Keyed by a tuple of columns it is their joint table, and each category is a tuple of labels.
    """

    parameters: ClassVar = {"probs": constraints.simplex}
    support = constraints.nonnegative_integer
    multivariate = has_lags = False
    name_settings = ("categories", "allowed", "concentration", "unknown")

    def __init__(
        self,
        categories: Iterable[Hashable] | int | None = None,
        probs: Any = None,
        *,
        allowed: Any = None,
        concentration: Any = None,
        unknown: Hashable = None,
    ) -> None:
        super().__init__(probs=probs)
        self.categories = None if categories is None else distinct_labels("categories", categories)
        self.allowed, self.concentration = own_copy(allowed), own_copy(concentration)
        self.unknown = label(unknown)
        prior = self.baselines.get("probs")
        if concentration is not None and isinstance(
            getattr(prior, "prior", prior), dist.Distribution
        ):
            raise ValueError("Give either concentration or a prior for probs, not both.")

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        return {"probs": dist.Dirichlet(np.ones(len(self._labels)))}

    def distribution(self, probs: Array) -> dist.Distribution:
        return dist.Categorical(probs, validate_args=False)

    def cdf(self, y: Array, probs: Array) -> Array:
        return jnp.where(jnp.arange(probs.shape[-1]) <= y[..., None], probs, 0).sum(-1)

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> "Categorical":
        categories = self.categories or names_along(values.get("probs"), "category")
        if len(columns) > 1:
            if self.unknown is not None:
                raise ValueError("unknown= takes one column. Give each its own Categorical.")
            joint = JointCategorical().changed(**vars(self) | {"categories": categories})
            return joint.resolve(table, columns, values)
        size = np.shape(values["probs"])[-1] if "probs" in values else 0
        if categories is None and table is not None:
            found = table.categories.get(columns[0]) or table.levels(columns[0])
            categories = None if set(found) <= set(range(size)) else found
        if categories is None:
            categories = tuple(range(size - (self.unknown is not None)))
        if self.unknown is not None and self.unknown not in categories:
            categories = (*categories, self.unknown)
        return self.changed(categories=categories)

    def narrowed(self, slot: Slot, priors: bool) -> Slot:
        if self.concentration is not None and priors and slot.fixed is None:
            counts = checked("concentration", self.concentration, slot.axes, constraints.positive)
            slot = replace(slot, prior=dist.Dirichlet(counts))
        if self.allowed is None:
            return slot
        allowed = partly_given("allowed", self.allowed, slot.axes, 0.0)
        if not np.isin(allowed, (0, 1)).all() or not allowed.any(-1).all():
            raise ValueError(
                "allowed must be a boolean mask with a symbol for each state, "
                f"got {self.allowed!r}."
            )
        given = next((x for x in (slot.fixed, slot.partly) if x is not None), slot.full(OPEN))
        if ((allowed == 0) & (given > 0) & (given != OPEN)).any():
            raise ValueError(f"{slot.name} gives weight to a symbol that allowed= forbids.")
        return slot if slot.fixed is not None else replace(slot, partly=np.where(allowed, given, 0))

    def axes(self, name: str, columns: Columns) -> Axes:
        return (("category", self._labels),)

    def num_columns(self, values: Values) -> int:
        return 1

    def read(self, table: Table, columns: Columns) -> Observed:
        known, count = self._labels, len(self._labels)
        if self.unknown is None:
            codes = table.codes(columns[0], known, _DECLARE)
        else:
            new = set(table.levels(columns[0], known)) - set(known)
            codes = table.codes(columns[0], (*known, *new))
            codes = np.where(codes < count, codes, known.index(self.unknown))
        return {"y": np.maximum(codes, 0), "seen": codes >= 0}

    def write(self, y: np.ndarray) -> Any:
        symbols = pd.Index(self.symbols, tupleize_cols=False).to_numpy()
        return take(symbols, np.nan_to_num(y, nan=-1).astype(int).ravel()).reshape(y.shape)

    def log_density(self, values: Values, observed: Observed) -> Array:
        log_probs, y = safe_log(values["probs"]), observed["y"]
        if log_probs.ndim > 2:
            terms = jnp.take_along_axis(log_probs, y[:, None, None], -1)[..., 0]
        elif 1 < log_probs.shape[1] <= _FEW_SYMBOLS:
            terms = entry(log_probs.T, y[:, None])
        else:
            terms = log_probs.T.at[y].get(mode="promise_in_bounds")
        return self.over_seen(terms, observed)

    def possible_states(self, values: Values, observed: Observed) -> np.ndarray | None:
        if observed["y"].ndim > 1:
            return None
        return (np.asarray(values["probs"]) > 0).T[observed["y"]] | ~observed["seen"][:, None]

    def moments(self, values: Values) -> tuple[Array, Array]:
        position = jnp.arange(len(self._labels))
        mean = values["probs"] @ position
        return mean, jnp.sqrt((values["probs"] * (position - mean[..., None]) ** 2).sum(-1))

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Dirichlet | None:
        slot = slots["probs"]
        return slot.dirichlet("probs") if isinstance(slot.prior, dist.Dirichlet | None) else None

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
