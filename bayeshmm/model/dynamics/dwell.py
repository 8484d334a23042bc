"""A family of counts as the distribution of a stay's length, which is 1 + the count."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayeshmm.data import Table, as_untimed
from bayeshmm.data.column import show_all
from bayeshmm.model.emissions.binding import bind_channel
from bayeshmm.model.emissions.categorical import Categorical
from bayeshmm.model.emissions.channel import Channel
from bayeshmm.model.emissions.counts import Binomial, Multinomial
from bayeshmm.model.emissions.family import Family
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.terms.stated import Term, needs_of, refuse_lags
from bayeshmm.support.limits import MAX_AGES
from bayeshmm.support.pytree import Array, Values

DWELL, PREFIX = "dwell", "dwell_"
_MEANS = ("mean", "rate")
# Nine times in ten, a mean stay lies between 1.3 and 200 steps.
_LOG_MEAN, _LOG_SD = 2.0, 2.0


def terms_in(family: Family) -> tuple[Term, ...]:
    return sum(family.stated_terms.values(), ())


def check_dwell(family: Any) -> None:
    """Raise ValueError unless it is a family of single counts, which reads no other column."""
    is_counts = isinstance(family, Family) and family.support.is_discrete
    if not is_counts or isinstance(family, Multinomial) or family.needs.columns:
        raise ValueError(
            "dwell must be a family of counts, such as NegativeBinomial(), Poisson() or "
            f"Categorical(30), got {family!r}. Covariates go in its parameters, as in "
            "Poisson(rate=Linear('temp'))."
        )
    refuse_lags(terms_in(family), "the stays")
    if family.needs.earlier_rows or DWELL in needs_of(terms_in(family)).columns:
        raise ValueError(f"The stays can read neither lags nor a column named {DWELL!r}.")


def bind_dwell(
    family: Family, states: tuple, table: Table | None, values: Values, priors: bool
) -> Channel:
    """The family's parameters and priors. No stay is observed, so a typical one stands in."""
    if isinstance(family, Categorical):
        family = _as_table(family, values)
    if table is not None:
        possible = _possible(family, np.arange(MAX_AGES))
        typical = possible[np.argmin(abs(possible - np.exp(_LOG_MEAN)))]
        column = np.where(table.is_first & (table.lengths.max() > 1), np.nan, typical)
        table = replace(table, columns=table.columns | {DWELL: column})
    defaults = dict.fromkeys(_MEANS, dist.LogNormal(_LOG_MEAN, _LOG_SD))
    return bind_channel(family, DWELL, (), states, table, values, priors, defaults)


def longest_count(family: Family) -> int | None:
    """That of a free table. Other families go on for ever."""
    return max(family.symbols) if isinstance(family, Categorical) else None


def log_probs(family: Family, values: Values, size: int) -> tuple[Array, Array]:
    """For values (R, K, ...), the log probabilities of the first counts (R, K, size), and the mean.

    A table has no counts beyond those, so its mean is not needed and is given as 0.
    """
    counts = np.arange(size)
    counts = np.where(np.isin(counts, _possible(family, counts)), counts, np.nan)
    with jax.ensure_compile_time_eval():
        observed = family.read(as_untimed({DWELL: counts}), (DWELL,))

    def of_row(values: Values) -> tuple[Array, Array]:
        logs = jnp.where(np.isnan(counts), -jnp.inf, family.log_density(values, observed).T)
        return logs, family.moments(values)[0] * (longest_count(family) is None)

    return jax.vmap(of_row)(values)


def like_geometric(family: Family, parameters: tuple[Parameter, ...], stay: np.ndarray) -> Values:
    """Start values for a chain that stays with these probabilities, (K,)."""
    stay = stay.clip(1e-9, 1 - 1e-9)
    by_state = dict.fromkeys(_MEANS, stay / (1 - stay)) | {"concentration": np.ones(len(stay))}
    if isinstance(family, Categorical):
        shares = stay[:, None] ** np.array(family.symbols) + 1e-4
        by_state = {"probs": shares / shares.sum(1, keepdims=True)}
    starts = {}
    for p, name in zip(parameters, family.parameters, strict=False):
        if name in by_state and p.size and p.varies().all():
            starts[p.name] = by_state[name] if "state" in p.dims else by_state[name].mean(0)
    return starts


def _possible(family: Family, counts: np.ndarray) -> np.ndarray:
    if isinstance(family, Categorical):
        return counts[np.isin(counts, family.symbols)]
    most = family.total_count if isinstance(family, Binomial) else np.inf
    return counts[family.allows(counts) & (counts <= most)]


def _as_table(family: Categorical, values: Values) -> Categorical:
    probs: Any = values.get(f"{PREFIX}probs", family.fixed.get("probs"))
    if family.categories is None and probs is None:
        raise ValueError(
            "A free table of stays needs its size: dwell=Categorical(30) allows 1 to 30 steps."
        )
    counts = family.categories or tuple(range(np.shape(probs)[-1]))
    if not all(type(count) is int and 0 <= count < MAX_AGES for count in counts):
        raise ValueError(
            f"The categories of dwell are counts from 0 to {MAX_AGES - 1:,}, and a stay lasts one "
            f"step more; got {show_all(counts)}."
        )
    return family.changed(categories=counts)
