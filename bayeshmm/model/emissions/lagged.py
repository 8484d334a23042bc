"""A channel whose parameters have `Lags` terms: reading its earlier values, and rolling them on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeshmm.data import Table
from bayeshmm.model.batch import Lookup, map_rows
from bayeshmm.model.emissions.family import Columns, Family, Observed
from bayeshmm.model.terms.lags import has_lags, lagged
from bayeshmm.model.terms.predictor import Effect
from bayeshmm.model.terms.slopes import Slopes
from bayeshmm.model.terms.stated import lag_names
from bayeshmm.support.pytree import Array


def with_lags(family: Family, table: Table, columns: Columns, order: int) -> tuple[Table, Observed]:
    """The table with a column for each lag, and without the responses that lack theirs.

    With it comes the "history" that a simulation needs: each response, and whether it is "held".
    """
    if not order:
        return table, {}
    if taken := [name for name in lag_names(order) if name in table.columns]:
        raise ValueError(
            f"Lags names its terms lag1, lag2 and so on. Rename the column {taken[0]!r}."
        )
    observed = family.read(table, columns)
    y, held = observed["y"], observed["seen"]
    is_whole = has_lags(table, held, order)
    lags = np.where(is_whole[:, None], lagged(family.as_lag(y)[:, None], order), np.nan)
    own = {columns[0]: np.where(held & is_whole, y, np.nan)}
    own |= dict(zip(lag_names(order), lags.T, strict=True))
    history = {"y": y, "held": held, "continues": ~table.is_first}
    return replace(table, columns=table.columns | own), {"history": history}


def rolled(
    draw: Callable[[Array, Observed, Array], Array],
    family: Family,
    effects: list[Effect],
    key: Array,
    observed: Observed,
    path: Array,
) -> Array:
    """Responses (T,): those held, and the rest from `draw`, each given those before it.

    A sequence that begins with no response begins at the lags' centres.
    """
    lags = {i: e for i, e in enumerate(effects) if isinstance(e, Slopes) and e.is_on_lags}
    centre = max((effect.centre for effect in lags.values()), key=len)
    leaves, structure = jax.tree.flatten(observed, lambda x: isinstance(x, Lookup))
    rows = [None if isinstance(leaf, Lookup) else leaf for leaf in leaves]

    def step(earlier: Array, x: tuple) -> tuple[Array, Array]:
        key, state, own = x
        filled: Any = (leaf if row is None else row for leaf, row in zip(leaves, own, strict=True))
        row = jax.tree.unflatten(structure, filled)
        y, held, continues = (row["history"][name] for name in ("y", "held", "continues"))
        earlier = jnp.where(continues, earlier, jnp.where(held, family.as_lag(y), centre))
        is_valid = jnp.isfinite(earlier).all()
        for i, effect in lags.items():
            row["effects"][i] = jnp.where(
                is_valid, earlier[: len(effect.centre)] - effect.centre, 0
            )
        drawn = draw(key, map_rows(lambda x: x[None], row), state[None])[0]
        y = jnp.where(held, y, jnp.where(is_valid, drawn, jnp.nan))
        return jnp.concatenate([family.as_lag(y)[None], earlier[:-1]]), y

    return jax.lax.scan(step, centre, (jax.random.split(key, len(path)), path, rows))[1]
