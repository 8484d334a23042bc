"""From a family as the user stated it to a channel, with settled columns, shapes and priors."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from numpyro.distributions import Distribution, constraints

from bayeshmm.data import Table
from bayeshmm.model.emissions.channel import (
    SEVERAL_SEQUENCES,
    Channel,
    columns_of,
    prefix_of,
    spare_columns,
)
from bayeshmm.model.emissions.family import Columns, Family, Observed, seen_values
from bayeshmm.model.parameters.labelled import has_open, names_along, with_labels
from bayeshmm.model.parameters.parameter import Parameter, Shared
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.parameters.supports import base_of, is_kind, narrows
from bayeshmm.model.parameters.transforms import Bounded, Real, Simplex, Transform, transform_for
from bayeshmm.model.terms.basis import Coefficients
from bayeshmm.model.terms.binding import bind_terms
from bayeshmm.model.terms.stated import Sum, is_mean_adjusted, needs_of
from bayeshmm.model.terms.target import SLOPE_SCALE, Target
from bayeshmm.support.limits import require_entries
from bayeshmm.support.pytree import Array, Values


def bind_channel(
    family: Family,
    key: Hashable,
    others: Columns,
    states: tuple,
    table: Table | None,
    values: Values,
    priors: bool,
    defaults: dict[str, Distribution] | None = None,
) -> Channel:
    """Settle a family's columns, shapes and priors. `key` is None if it takes all spare columns.

    Args:
        defaults: Priors in place of the family's own. Each parameter then has one to itself.
    """
    prefix, asked, terms = prefix_of(key), family.baselines, family.stated_terms
    given = {n: with_labels(values[prefix + n]) for n in family.parameters if prefix + n in values}
    for name in (name for name, value in given.items() if value is None or has_open(value)):
        raise ValueError(f"{prefix + name} needs a value for every label and entry, and not None.")
    arguments = (asked if priors else without_priors(family, keep_bounds=True)) | given
    fixed = family.changed(arguments=arguments).fixed
    channel = _place(family, key, others, states, table, fixed)
    found = channel.columns if table is None else channel.find(table)
    resolved = family.changed(arguments=arguments).resolve(table, found, fixed)
    if lags := needs_of(sum(terms.values(), ())).earlier_rows:
        resolved.require_lags(found)
    for name in (name for name, own in terms.items() if any(map(is_mean_adjusted, own))):
        resolved.require_level(name)
    channel = replace(channel, family=resolved.changed(arguments={}), lags=lags)

    slots = {}
    for name, constraint in resolved.parameters.items():
        own = tuple((prefix + dim, labels) for dim, labels in resolved.axes(name, channel.columns))
        shared = asked.get(name)
        is_shared = name in fixed and isinstance(shared, Shared) and shared.groups is None
        axes = own if is_shared else (("state", states), *own)
        require_entries(prefix + name, [len(labels) for _, labels in axes])
        slot = Slot.of(prefix + name, axes, base_of(constraint), arguments.get(name))
        slots[name] = resolved.narrowed(slot, priors)

    usual, conjugate = {}, None
    if table is None or (not terms and all(slot.fixed is not None for slot in slots.values())):
        parameters = [slot.independent(None) for slot in slots.values()]
    else:
        observed = _read_to_learn(channel, table)
        if not (terms or defaults or any(slot.is_constrained for slot in slots.values())):
            conjugate = resolved.conjugate_prior(slots, observed)
        if conjugate is not None:
            typical = conjugate.typical()
            parameters = [slot.under_conjugate(*typical[name]) for name, slot in slots.items()]
            parameters = resolved.with_transforms(parameters, observed)
        else:
            parameters = _independent(resolved, slots, observed, defaults)
        if terms:
            plain = {name: Slot(s.name, s.axes, s.constraint) for name, s in slots.items()}
            usual = {p.name: p.transform for p in _independent(resolved, plain, observed)}

    rows, needed = channel.for_terms(table) if terms and table is not None else (None, None)
    for (name, slot), baseline in zip(slots.items(), list(parameters), strict=True):
        if name in terms:
            axes = (("state", states), *slot.axes) if slot.shared else slot.axes
            link = _link_for(slot, baseline, usual.get(slot.name))
            scale, slope_scale = _scales(link, usual.get(slot.name))
            is_centred = _is_centred(family.arguments[name], asked.get(name))
            target = Target(
                slot.name,
                baseline,
                axes,
                link,
                scale,
                slope_scale,
                rows,
                needed,
                values,
                is_centred,
            )
            parameters += bind_terms(replace(target, constraint=slot.constraint), terms[name])
    return replace(channel, parameters=tuple(parameters), conjugate=conjugate)


def without_priors(family: Family, keep_bounds: bool) -> dict[str, Any]:
    """What maximum likelihood keeps of the baselines: fixed values, sharing and bounds.

    A prior that bounds its parameter stays for the sake of that. ML ignores its density.
    """
    kept = {}
    for name, argument in family.baselines.items():
        prior = argument.prior if isinstance(argument, Shared) else argument
        is_prior = isinstance(prior, Distribution)
        if is_prior and not (keep_bounds and narrows(prior, family.parameters[name])):
            argument = replace(argument, prior=None) if isinstance(argument, Shared) else None
        if name != "prior" and argument is not None:
            kept[name] = argument
    return kept


def _read_to_learn(channel: Channel, table: Table) -> Observed:
    observed = channel.read(table)
    for column, seen in zip(channel.find(table), seen_values(observed), strict=False):
        if not len(seen):
            raise ValueError(
                f"Column {column!r} has no observed values, so nothing can be learned."
            )
    return observed


def _independent(
    family: Family, slots: dict[str, Slot], observed: Observed, defaults: dict | None = None
) -> list[Parameter]:
    if "prior" in family.arguments:
        raise ValueError(
            f"{family!r}: a joint prior= cannot go with a prior on a single parameter, with a "
            "shared mean, with constraints or with terms such as pooling. Give one or the other."
        )
    defaults = family.priors_for(observed) | (defaults or {})
    parameters = [slot.independent(defaults[name]) for name, slot in slots.items()]
    return family.with_transforms(parameters, observed)


def _is_centred(argument: Any, baseline: Any) -> bool:
    """A baseline that is fixed or tied holds where the terms are 0, and others at their means."""
    is_free = isinstance(baseline, Distribution | None)
    return is_free or (isinstance(argument, Sum) and argument.is_centred)


def _link_for(slot: Slot, baseline: Parameter, usual: Transform | None) -> Transform:
    """The scale of a parameter's effects. `usual` is its transform under a default prior."""
    if isinstance(usual, Coefficients):
        return usual.for_effects(usual.basis.centre)
    if isinstance(baseline.transform, Simplex):
        return replace(baseline.transform, prefers_diagonal=False)
    if is_kind(slot.constraint, constraints.simplex):
        return Simplex.of(baseline.start > 0, False)
    return transform_for(slot.constraint, slot.shape, np.zeros(slot.shape), np.ones(slot.shape))


def _scales(link: Transform, usual: Transform | None) -> tuple[Array, Array]:
    """`Target.scale` and `slope_scale`. A mean's default prior is 2.5 sd of the data wide."""
    if isinstance(usual, Real):
        width = usual.steps if isinstance(usual, Coefficients) else usual.unit
        return 0.4 * width, width
    is_odds = isinstance(link, Simplex) or (isinstance(link, Bounded) and link.high is not None)
    return 1.0, SLOPE_SCALE if is_odds else 1.0


def _place(
    family: Family,
    key: Hashable,
    others: Columns,
    states: tuple,
    table: Table | None,
    fixed: Values,
) -> Channel:
    """A channel that knows its columns and nothing else yet."""
    if key is not None:
        return Channel((), None, prefix_of(key), family, columns_of(key), True, True, others)
    spare = _named_by(family, states, fixed) if table is None else spare_columns(table, others)
    count = len(spare) or (family.num_columns(fixed) if table is None else 0)
    if table is not None and (count == 0 or (count > 1 and not family.multivariate)):
        raise ValueError(
            f"{type(family).__name__} takes one column, but the data have {count}: "
            f"{list(spare)[:12]}. Pass one column, or name the channels: "
            f"{{column: {type(family).__name__}()}}. {SEVERAL_SEQUENCES}"
        )
    unnamed = _unnamed(count)
    named = set(spare) not in (set(), set(unnamed)) if table is None else table.named
    return Channel((), None, "", family, spare if named else unnamed, False, named, others)


def _unnamed(count: int) -> Columns:
    return ("y",) if count == 1 else tuple(f"y{d}" for d in range(count))


def _named_by(family: Family, states: tuple, fixed: Values) -> Columns:
    """The columns that labelled values name, where there are no data to do so."""
    unnamed = _unnamed(family.num_columns(fixed))
    for name, value in fixed.items():
        # A lone axis may as well be that of the states.
        is_clear = np.ndim(value) > 1 or "column" in getattr(value, "dims", ())
        names = names_along(value, "column", states) if family.multivariate and is_clear else None
        if names and "column" in dict(family.axes(name, unnamed)):
            return names
    return ()
