"""Families of counts besides the Poisson."""

from collections.abc import Hashable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayeshmm.data import Table
from bayeshmm.kernels.arithmetic import safe_log, sum_states
from bayeshmm.kernels.statistics import States
from bayeshmm.kernels.xla.logarithm import log, log1p
from bayeshmm.model.conjugate.dirichlet import Beta, Dirichlet
from bayeshmm.model.emissions.categorical import beta_for
from bayeshmm.model.emissions.family import Columns, Family, Observed, seen_rows
from bayeshmm.model.emissions.large import betainc, poisson
from bayeshmm.model.emissions.log_gamma import log_rising
from bayeshmm.model.emissions.special import binomial_cdf, log_factorial
from bayeshmm.model.parameters.parameter import Axes
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.support.masks import first_true
from bayeshmm.support.pytree import Array, Values


class NegativeBinomial(Family):
    """Overdispersed counts with a `mean`, and variance mean + mean ** 2 / `concentration`."""

    parameters: ClassVar = {"mean": constraints.positive, "concentration": constraints.positive}
    sizes = ("mean", "concentration")
    support = constraints.nonnegative_integer

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        mean = dist.Gamma(1.0, 1 / max(y.max(), 1))
        return {"mean": mean, "concentration": dist.LogNormal(1.0, 1.5)}

    def distribution(self, mean: Array, concentration: Array) -> dist.Distribution:
        return dist.NegativeBinomial2(mean, concentration)

    def read(self, table: Table, columns: Columns) -> Observed:
        observed = super().read(table, columns)
        return observed | {"log_factorial": log_factorial(observed["y"])}

    def log_density(self, values: Values, observed: Observed) -> Array:
        y, mean, size = observed["y"][:, None], values["mean"], values["concentration"]
        terms = log_rising(size, y) + y * log(mean) - (size + y) * log1p(mean / size)
        return self.over_seen(terms - observed["log_factorial"][:, None], observed)

    def cdf(self, y: Array, mean: Array, concentration: Array) -> Array:
        count, total = jnp.floor(jnp.maximum(y, 0)) + 1, concentration + mean
        below = betainc(concentration, count, concentration / total, mean / total)
        return jnp.where(y < 0, 0, below)

    def matched(self, y: np.ndarray) -> Values:
        excess = max(y.var() - y.mean(), y.mean() / 20)
        return {"mean": y.mean(), "concentration": y.mean() ** 2 / excess}

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        (rate_key, key), size = jax.random.split(key), values["concentration"]
        rate = dist.Gamma(size, size / values["mean"]).sample(rate_key)
        return poisson(key, rate).astype(int)

    def features(self, observed: Observed) -> np.ndarray:
        return np.log1p(super().features(observed))


class Trials(Family):
    """Counts out of `total_count` trials: a number, or the name of a column."""

    support = constraints.nonnegative_integer

    def __init__(self, total_count: Any, probs: Any) -> None:
        super().__init__(probs=probs)
        if isinstance(total_count, int | float | np.number):
            if not (total_count >= 1 and float(total_count).is_integer()):
                raise ValueError(f"total_count must be a whole number >= 1, got {total_count!r}.")
            total_count = int(total_count)
        elif not isinstance(total_count, str | None):
            raise ValueError(
                "total_count must be a number or the name of a column, got "
                f"{type(total_count).__name__}. Put totals that vary in a column of the data."
            )
        self.total_count: int | str | None = total_count

    def covariates(self) -> Columns:
        return (self.total_count,) if isinstance(self.total_count, str) else ()

    def totals(self, table: Table, seen: np.ndarray) -> np.ndarray:
        """The checked `total_count` of each step. It may be missing, as 0, where none is `seen`."""
        if not isinstance(self.total_count, str):
            return np.full(table.num_steps, self.total_count, float)
        total = table.numbers(self.total_count)
        total = np.where(np.isnan(total) & ~seen, 0, total)
        if (step := first_true(~((total >= 0) & (total % 1 == 0)))) is not None:
            raise ValueError(
                f"{table.where(step, self.total_count)}: total_count must be a whole number "
                f">= 0, got {total[step]:g}. Where it is unknown, make the count NaN too."
            )
        return total

    def moments(self, values: Values) -> tuple[Array, Array]:
        """Of one trial, if the total varies."""
        usual = self.total_count if isinstance(self.total_count, int) else 1
        total, probs = values.get("total", usual), values["probs"]
        return total * probs, jnp.sqrt(total * probs * (1 - probs))

    def cdf(self, y: Array, probs: Array, total: Array = None) -> Array:
        """Of each column by itself."""
        if total is None and not isinstance(self.total_count, int):
            raise NotImplementedError("The total varies by step; use cdf_bounds.")
        return binomial_cdf(jnp.floor(y), self.total_count if total is None else total, probs)

    def marginal(self, values: Values, observed: Observed) -> tuple[Family, Values]:
        return self, values | {"total": observed["total"][:, None]}

    def can_predict(self, observed: Observed) -> Array:
        return seen_rows(observed["seen"] | (observed["total"] > 0))

    def cdf_bounds(self, values: Values, observed: Observed) -> tuple[Array, Array]:
        y, total, probs = observed["y"][:, None], observed["total"][:, None], values["probs"]
        return binomial_cdf(y - 1, total, probs), binomial_cdf(y, total, probs)

    def features(self, observed: Observed) -> np.ndarray:
        total = observed["total"].reshape(len(observed["y"]), -1)
        return np.arcsin(np.sqrt((super().features(observed) + 0.375) / (total + 0.75)))


class Binomial(Trials):
    """Successes in `total_count` trials of probability `probs`. The default prior is Beta(1, 1).

    Args:
        total_count: The number of trials, or the name of the column that holds it.
    """

    parameters: ClassVar = {"probs": constraints.unit_interval}

    def __init__(self, total_count: int | str | None = None, probs: Any = None) -> None:
        if total_count is None:
            raise ValueError("Binomial needs total_count: a number of trials, or a column's name.")
        super().__init__(total_count, probs)

    def default_priors(self, y: np.ndarray) -> dict[str, dist.Distribution]:
        return {"probs": dist.Beta(1.0, 1.0)}

    def read(self, table: Table, columns: Columns) -> Observed:
        observed = super().read(table, columns)
        seen = observed["seen"]
        y = observed["y"] * seen
        total = (self.totals(table, seen.reshape(len(y), -1).any(1)) * np.ones_like(y).T).T
        if (wrong := y > total).any():
            place = np.argwhere(wrong)[0]
            column: Hashable = columns[place[-1] if y.ndim > 1 else 0]
            raise ValueError(
                f"{table.where(int(place[0]), column)}: Binomial needs counts of at most "
                f"total_count, which is {total[*place]:g}, got {y[*place]:g}."
            )
        ways = log_factorial(total) - log_factorial(y) - log_factorial(total - y)
        return {"y": y, "seen": seen, "total": total, "log_ways": ways}

    def log_density(self, values: Values, observed: Observed) -> Array:
        y, total, probs = observed["y"][:, None], observed["total"][:, None], values["probs"]
        terms = _log_power(probs, y) + _log_power(1 - probs, total - y)
        return self.over_seen(terms + observed["log_ways"][:, None], observed)

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        return jax.random.binomial(key, observed["total"], values["probs"])

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Beta | None:
        return beta_for(slots["probs"], "probs")

    def statistics(self, values: Values, observed: Observed, states: States) -> tuple[Array, ...]:
        y, total, seen = (observed[name][:, None] for name in ("y", "total", "seen"))
        return states.total((y * seen, (total - y) * seen))


class Multinomial(Trials):
    """Counts over several columns, with shares `probs`. The default prior is Dirichlet(1).

    Args:
        total_count: What each row adds up to: a number, or the name of a column. By default each
            row has its own total, and only `simulate` needs one.
    """

    parameters: ClassVar = {"probs": constraints.simplex}

    def __init__(self, total_count: int | str | None = None, probs: Any = None) -> None:
        super().__init__(total_count, probs)

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> Self:
        if len(columns) < 2:
            raise ValueError(
                f"Multinomial takes a column of counts for each outcome, got {list(columns)}. "
                "For one column of labels use Categorical, and for one of counts Binomial."
            )
        return self

    def axes(self, name: str, columns: Columns) -> Axes:
        return (("column", columns),)

    def num_columns(self, values: Values) -> int:
        return np.atleast_1d(values["probs"]).shape[-1]

    def read(self, table: Table, columns: Columns) -> Observed:
        observed = super().read(table, columns)
        seen, whole, ones = observed["seen"], observed["seen"][:, 0], np.ones(len(columns))
        if (step := first_true((whole != seen.T).any(0))) is not None:
            column = seen[step].argmin()
            raise ValueError(
                f"{table.where(step, columns[column])}: Multinomial needs all the counts of "
                "a row or none. Use 0 for an outcome that did not occur, or NaN in every column."
            )
        y = observed["y"] * seen
        sums = y @ ones
        if self.total_count is None:
            # Simulated rows that have no total of their own get the usual one.
            total = np.where(whole, sums, np.ceil(np.median(sums[whole])) if whole.any() else -1)
        else:
            total = self.totals(table, whole)
        if (step := first_true(whole & (sums != total))) is not None:
            raise ValueError(
                f"{table.where(step)}: Multinomial needs {list(columns)} to add up to "
                f"total_count, which is {total[step]:g}, got {sums[step]:g}."
            )
        ways = log_factorial(sums) - log_factorial(y) @ ones
        return {"y": y, "seen": seen, "total": total[:, None], "log_ways": ways}

    def write(self, y: np.ndarray) -> Any:
        if (y < 0).any():
            raise ValueError(
                "To simulate, give the number of trials: Multinomial(total_count=...)."
            )
        return super().write(y)

    def log_density(self, values: Values, observed: Observed) -> Array:
        terms = sum_states(_log_power(values["probs"], observed["y"][:, None]))
        return jnp.where(observed["seen"][:, :1], terms + observed["log_ways"][:, None], 0)

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        total = observed["total"]
        counts = jax.random.multinomial(key, jnp.maximum(total[:, 0], 0), values["probs"])
        return jnp.where(total < 0, -1, counts)

    def priors_for(self, observed: Observed) -> dict[str, dist.Distribution]:
        return {"probs": dist.Dirichlet(np.ones(observed["y"].shape[1]))}

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Dirichlet | None:
        slot = slots["probs"]
        is_conjugate = isinstance(slot.prior, dist.Dirichlet | None)
        return slot.dirichlet("probs") if is_conjugate else None

    def statistics(self, values: Values, observed: Observed, states: States) -> Array:
        return states.total((observed["y"] * observed["seen"])[:, None])


def _log_power(probs: Array, count: Array) -> Array:
    """log(probs ** count), with the logarithm outside the loop over steps."""
    return jnp.where(count == 0, 0, count * safe_log(probs))
