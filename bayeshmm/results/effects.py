"""A parameter with terms, at chosen values of its covariates and groups."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayeshmm.data.column import show_all
from bayeshmm.inference.programs.compiling import compiled
from bayeshmm.model.component import Component
from bayeshmm.model.dynamics.class_labels import CLASS
from bayeshmm.model.dynamics.rate_matrix import RATE
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.parameter import entry_name
from bayeshmm.model.terms.deviations import Deviations
from bayeshmm.model.terms.predictor import Effect
from bayeshmm.results import blocks
from bayeshmm.results.at import At
from bayeshmm.results.base import Fitted
from bayeshmm.results.checks.separation import largest_errors
from bayeshmm.results.dynamics.implied import transition_matrix
from bayeshmm.results.labels import interval_names
from bayeshmm.support.precision import double
from bayeshmm.support.pytree import Array
from bayeshmm.support.seeds import key_of, seed_key_data

if TYPE_CHECKING:
    import xarray as xr


@double
def parameter(fit: Fitted, name: str, at: Any = None) -> "xr.DataArray":
    """A parameter in its own units. Any dimensions chain, draw and `at` come before its own.

    Args:
        at: A dict or data frame of covariates and groups. A column that is left out is held at its
            training mean, a cycle at its average, and groups at their population.
    """
    if name == "transition":
        return transition_matrix(fit, at)
    number, component = _owner(fit.joint, name)
    (own,) = (p for p in component.parameters if p.name == name)
    at, axes = At.of(at, columns_of(fit, name), f"{name} depends"), own.axes
    if effects_on(fit, name) and not {"state", "from_state", CLASS} & set(own.dims):
        axes = (("state", fit.states), *axes)
    shape = (len(fit.flat), at.count, *(len(labels) for _, labels in axes))
    sizes = {"draws": shape[0], "values of at=": at.count, "entries": int(np.prod(shape[2:]))}
    blocks.require_room(name, "Ask for fewer at a time.", **sizes)
    if inputs := component.read_at(at.table, fit.table, name) if effects_on(fit, name) else None:
        values = np.asarray(_values(fit.joint, number, fit.flat, inputs, seed_key_data(0)))
    else:
        values = fit.joint.unpack(fit.flat)[name][:, None]
    values = values if values.ndim == len(shape) else values[:, :, None]
    values = np.broadcast_to(values, shape).reshape(*fit.packed.shape[:2], *shape[1:])
    return at.labelled(values, axes, name)


def hazard_ratios(fit: Any, prob: float = 0.9) -> pd.DataFrame:
    """Under `Rates`, the factor on each rate for one unit of each term, with its interval.

    A posterior gives its median and quantiles. An estimate gives Wald's interval, and its note.
    """
    name, (levels, ends) = f"{RATE}_coef", interval_names(prob)
    if name not in fit.joint.start:
        raise ValueError("Hazard ratios need covariates on rates: transitions=Rates([...]).")
    (coef,) = (p for p in fit.joint.parameters if p.name == name)
    acts, draws = coef.varies() | (coef.start != 0), fit.joint.unpack(fit.flat)[name]
    entries = [
        tuple(x[i] for (_, x), i in zip(coef.axes, e, strict=True)) for e in np.argwhere(acts)
    ]
    index = pd.MultiIndex.from_tuples(entries, names=["from_state", "to_state", "term"])
    logs, notes = np.quantile(draws[:, acts], [0.5, *levels], axis=0), {}
    if hasattr(fit, "with_uncertainty"):
        own = fit.summary().loc[[entry_name(name, entry) for entry in entries]]
        errors = own["se"].to_numpy()
        is_open = errors > fit.joint.unpack(largest_errors(fit))[name][acts]
        logs[1:] += ndtri(levels)[:, None] * np.where(is_open, np.inf, errors)
        notes = {"note": np.where(is_open, "not identified", own["note"].to_numpy())}
    with np.errstate(over="ignore"):
        return pd.DataFrame(dict(zip(["ratio", *ends], np.exp(logs), strict=True)) | notes, index)


def effects_on(fit: Fitted, name: str) -> list[Effect]:
    """Those that make a parameter vary."""
    if name == "transition":
        return fit.joint.dynamics.effects
    own = (effect for effect in _owner(fit.joint, name)[1].effects if effect.baseline == name)
    return [effect for effect in own if not isinstance(effect, Deviations)]


def columns_of(fit: Fitted, name: str) -> tuple:
    """What `at=` may name for a parameter: its covariates, its groups and its lags."""
    each = ((*effect.columns, *effect.design.columns) for effect in effects_on(fit, name))
    return tuple(dict.fromkeys(column for columns in each for column in columns))


def training_values(fit: Fitted, name: str, column: Any) -> np.ndarray | None:
    """A numeric column at the steps where it acted on a parameter; None with no training data."""
    if fit.table is None:
        return None
    component = fit.joint.dynamics if name == "transition" else _owner(fit.joint, name)[1]
    table, needed = component.for_terms(fit.table)
    return table.numbers(column)[needed]


def _owner(joint: Joint, name: str) -> tuple[int, Component]:
    for number, component in enumerate(joint.components):
        if any(p.name == name for p in component.parameters):
            return number, component
    raise ValueError(f"There is no parameter {name!r}. The model has {show_all(joint.start, 50)}.")


@partial(compiled, static_argnums=1)
def _values(joint: Joint, number: int, packed: Array, inputs: Any, key_data: Array) -> Array:
    """At each draw, the one parameter of a component that has inputs."""
    each = tuple(inputs if i == number else None for i in range(len(joint.components)))
    (predictor,) = joint.components[number].predictors(inputs).values()

    def at_draw(packed: Array, draw: Array) -> Array:
        params = joint.with_new_groups(key_of(key_data, draw), joint.unpack(packed), each)
        return predictor.value(params)

    return jax.vmap(at_draw)(packed, jnp.arange(len(packed)))
