"""From stated terms to the parameters that carry their effects."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpyro.distributions import constraints

from bayeshmm.data.column import label
from bayeshmm.model.parameters.labelled import LabelledArray, aligned, with_labels
from bayeshmm.model.parameters.parameter import (
    STATE_DIMS,
    Axes,
    Parameter,
    broadcasts,
    checked,
    shape_of,
    show_axes,
)
from bayeshmm.model.parameters.priors import Stored, show
from bayeshmm.model.parameters.supports import support_of
from bayeshmm.model.parameters.transforms import Masked, MaskedPositive, Simplex
from bayeshmm.model.terms import splines
from bayeshmm.model.terms.basis import Basis
from bayeshmm.model.terms.design import Design, Factor, require_distinct_names, require_numbers
from bayeshmm.model.terms.deviations import Deviations
from bayeshmm.model.terms.groups import training_groups
from bayeshmm.model.terms.pooling import GroupEffects, GroupValues
from bayeshmm.model.terms.random import Spread
from bayeshmm.model.terms.slopes import Slopes, Standardised
from bayeshmm.model.terms.stated import Lags, Offset, Pooled, Smooth, Term, is_mean_adjusted
from bayeshmm.model.terms.target import Target
from bayeshmm.support.limits import MAX_CURVE_KNOTS, require_at_most


def bind_terms(target: Target, terms: Sequence[Term]) -> list[Parameter]:
    """The parameters of all these terms, each after those that it depends on."""
    parameters: list[Parameter] = []
    for kind in ("coef", "lags", "offset"):
        if own := [term for term in terms if kind_of(term) == kind]:
            if any(map(is_mean_adjusted, own)):
                slopes = bind_slopes(replace(target, is_centred=True), own, kind)
                parameters.append(Deviations(**vars(slopes) | {"centre": 0 * slopes.centre}))
                continue
            slopes = bind_slopes(target, own, kind)
            centre = Parameter(_centre_name(slopes.name), slopes.axes[-1:], slopes.centre)
            parameters += [slopes, centre] if target.is_centred else [slopes]
    for term in (term for term in terms if term.random):
        has_values = any(isinstance(p, GroupValues) for p in parameters)
        if isinstance(term, Pooled) and term.is_plain and target.odds is None and not has_values:
            parameters += bind_group_values(target, term)
        else:
            parameters += _bind_random(target, term)
    return parameters


def kind_of(term: Term) -> str | None:
    """Which of a target's `Slopes` holds a term's coefficients. None if they are random."""
    if term.random:
        return None
    return "lags" if isinstance(term, Lags) else "offset" if isinstance(term, Offset) else "coef"


def bind_slopes(
    target: Target, terms: Sequence[Term], kind: str, intercept: np.ndarray | None = None
) -> Slopes:
    """The coefficients of these terms, after an `intercept` that starts there, if one is given."""
    products = [product for term in terms for product in term.products]
    declared = tuple(pair for term in terms for pair in term.declared)
    design = Design.of(target.table, products, target.needed, categories=declared)
    of_product = [term for term in terms for _ in term.products]
    stated = [t for t, width in zip(of_product, design.widths, strict=True) for _ in range(width)]
    lower = {
        j: [i for i in simpler if _are_alike(target, stated[i], stated[j])]
        for j, simpler in design.lower_orders.items()
    }
    labels, name = design.terms, f"{target.name}_{kind}"
    if intercept is not None:
        labels, stated = ("intercept", *labels), [Term(), *stated]
    require_distinct_names(labels)
    dim = f"{target.name}_{'term' if kind == 'coef' else kind.removesuffix('s') + '_term'}"
    axes, owners = (*target.axes, (dim, labels)), _side_by_side([*map(target.owners, stated)], -1)
    start, centre, transform = np.zeros(shape_of(axes)), np.zeros(len(design.terms)), None

    if kind == "offset":
        for column, levels in zip(design.columns, design.levels, strict=True):
            require_numbers(column, levels, "an offset")
        start = 1.0 * (owners >= 0)
    elif target.table is None:
        start = _given_slopes(target, name, axes, owners)
    if target.table is None:
        given = target.values.get(_centre_name(name), 0)
        centre = checked(_centre_name(name), given, ((dim, design.terms),), constraints.real)
    else:
        assert target.needed is not None
        rows = design.matrix(target.table, target.needed)[target.needed]
        if kind != "offset":
            basis = Basis.checked(
                rows, target.is_centred or intercept is not None, lower, design.terms
            )
            if intercept is None:
                basis = replace(basis, centre=0 * basis.centre)
            else:
                basis, start[..., 0] = basis.with_intercept(), intercept
            transform = Standardised.over(owners, basis) if (owners >= 0).any() else None
        centre = rows.mean(0) * (target.is_centred and intercept is None)

    with_priors = [term for term in terms if getattr(term, "prior", None) is not None]
    odds = target.odds
    return Slopes(
        *(name, axes, start, transform, None, target.baseline.name, target.link, design, odds),
        centre=centre,
        slope_scale=np.array(target.slope_scale, float)[..., None],
        priors=tuple(_slope_prior(target, term) for term in with_priors),
        prior_of=tuple(with_priors.index(t) if t in with_priors else None for t in stated),
        is_relative=tuple(term.is_plain for term in stated),
        correlated=_correlated(target),
        is_on_lags=kind == "lags",
    )


def bind_group_values(target: Target, term: Pooled) -> list[Parameter]:
    """`name`_spread and `name`_by_group. Groups share a value over states if the baseline does."""
    name, link = f"{target.name}_by_group", target.link
    if target.odds is None:
        target = replace(target, axes=target.baseline.axes)
    owners = target.owners(term)
    spread = _bind_spread(target, term, f"{target.name}_spread", owners, 1.0)
    about = _groups(target, term.by, name, owners, target.constraint)
    about |= _common(target, spread, about["start"], Design(), None) | {"odds": None}
    values = GroupValues(**about)
    if target.table is not None:
        values = replace(values, start=values.start + link.unshifted(target.baseline.start))
    return [spread, values]


def _bind_random(target: Target, term: Term) -> list[Parameter]:
    """A smooth or the effects of groups, once for each term that multiplies it."""
    random, owners, parameters = term.random, target.owners(term), []
    assert random is not None
    column = random.column if isinstance(random, Smooth) else random.by
    own = [(Factor(column),)] if isinstance(random, Smooth) else []
    # Each label has a curve or a spread of its own, the first too.
    design = Design.of(target.table, [*own, *term.products], target.needed, False, term.declared)
    if own:
        require_numbers(column, design.levels[0], "a smooth")
    if isinstance(random, Smooth) and term.products:
        curves, remedy = len(design.terms) - 1, "Use a smaller size, or fewer labels."
        require_at_most(MAX_CURVE_KNOTS, "curves x knots", curves * random.size, remedy)
    rows = None
    if target.table is not None and target.needed is not None:
        rows = design.matrix(target.table, target.needed)[target.needed]
    for times in range(len(own), len(design.terms)) if term.products else [None]:
        stem = "_".join(
            [target.name, *([] if times is None else [design.terms[times]]), f"{column}"]
        )
        weights = (
            None if rows is None else np.ones(len(rows)) if times is None else rows[:, times] ** 2
        )
        unit = 1.0 if weights is None else np.sqrt(weights[weights > 0].mean())
        spread = _bind_spread(target, term, f"{stem}_spread", owners, unit)
        if isinstance(random, Pooled):
            about = _groups(target, column, f"{stem}_effect", owners, constraints.real)
            common = _common(target, spread, about["start"], design, times)
            parameters += [spread, GroupEffects(**about, **common)]
            continue
        axes = ((f"{stem}_knot", tuple(range(random.size))), *target.axes)
        start, root, transform = np.zeros(shape_of(axes)), None, None
        if rows is None or weights is None:
            start = checked(
                f"{stem}_smooth", target.given(f"{stem}_smooth"), axes, constraints.real
            )
            given = target.given(f"{stem}_knots")
            knots = checked(f"{stem}_knots", given, axes[:1], constraints.ordered_vector)
        else:
            knots = splines.knots_for(rows[weights > 0, 0], column, random.size, random.period)
            basis = splines.spline_basis(rows[:, 0], knots, random.period)
            root = splines.prior_root(basis, weights, knots, random.period)
            each = [owners] * (random.size - 1) + [np.full_like(owners, -1)]
            transform = Masked.over(_side_by_side(each, 0)) if (owners >= 0).any() else None
        common = _common(target, spread, start, design, times)
        period = None if random.period is None else float(random.period)
        curve = splines.Curve(
            f"{stem}_smooth",
            axes,
            start,
            transform,
            **common,
            knots=knots,
            period=period,
            root=root,
        )
        parameters += [Parameter(f"{stem}_knots", axes[:1], knots), spread, curve]
    return parameters


def _bind_spread(target: Target, term: Term, name: str, owners: np.ndarray, unit: float) -> Spread:
    random, acts = term.random, owners >= 0
    assert random is not None
    scale = np.broadcast_to(random.spread or target.scale / unit, target.shape).astype(float)
    prior = random.prior if isinstance(random, Smooth) else None
    if prior is not None and (prior.shape() or np.all(support_of(prior).high <= 0)):
        raise ValueError(f"The prior of {term!r} must be that of one positive number.")
    if target.is_initial:
        # Only differences between the states' effects show, so they have one spread.
        owners = np.where(acts, owners[acts].min(initial=len(acts)), -1)
    start, transform = acts * scale / 3, MaskedPositive.over(owners) if acts.any() else None
    if target.table is None:
        given = target.values.get(name, 0) if isinstance(random, Smooth) else target.given(name)
        start, transform = acts * checked(name, given, target.axes, constraints.nonnegative), None
    odds = target.odds if term.is_plain and not target.is_initial else None
    return Spread(
        name, target.axes, start, transform, None, scale, odds, prior and Stored.of(prior)
    )


def _common(
    target: Target, spread: Spread, start: np.ndarray, design: Design, times: int | None
) -> dict[str, Any]:
    """The fields that all random effects have."""
    return {
        "baseline": target.baseline.name,
        "link": target.link,
        "design": design,
        "odds": spread.odds,
        "spread": spread.name,
        "scale": spread.scale,
        "anchor": np.zeros((2, *start.shape)),
        "times": times,
    }


def _groups(
    target: Target, by: Hashable, name: str, owners: np.ndarray, constraint: constraints.Constraint
) -> dict[str, Any]:
    """The fields that depend on the groups: those of the training data, or those given."""
    taken = {
        "chain",
        "draw",
        "at",
        "step",
        *STATE_DIMS,
        *target.baseline.dims,
        target.baseline.name,
    }
    dim, transform = f"{by}_group" if by in taken else str(by), None
    if target.table is None:
        given = _by_group(name, target.values.get(name, {}), dim)
        groups = tuple(given)
        start = np.array([checked(name, x, target.axes, constraint) for x in given.values()])
    else:
        groups = training_groups(target.table, by)
        start = np.zeros((len(groups), *target.shape))
        if (owners >= 0).any():
            transform = Masked.over(_side_by_side([owners] * len(groups), 0))
    equals = np.where(owners.ravel() < 0, np.arange(owners.size), owners.ravel())
    return {
        "name": name,
        "axes": ((dim, groups), *target.axes),
        "start": start.reshape(len(groups), *target.shape),
        "transform": transform,
        "by": by,
        "owners": tuple(equals.tolist()),
    }


def _by_group(name: str, given: Any, dim: str) -> Mapping:
    if not isinstance(given, Mapping) and isinstance(table := with_labels(given), LabelledArray):
        table = table.unstacked() if table.dims[0] != dim else table
        groups, rows = table.split(table.dims.index(dim) if dim in table.dims else 0)
        given = None if groups is None else dict(zip(groups, rows, strict=True))
    elif isinstance(given, np.ndarray) and not given.size:
        given = {}
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{name} must name its groups: give a dict of groups and values, or a frame or "
            "DataArray with the groups along its first dimension."
        )
    return {label(group): value for group, value in given.items()}


def _side_by_side(each: list[np.ndarray], axis: int) -> np.ndarray:
    """The owners of an array that stacks arrays with these owners, on its first or last axis."""
    owners, count = np.stack(each, axis), len(each)
    if axis == 0:
        moved = (owners.T + each[0].size * np.arange(count)).T
    else:
        moved = owners * count + np.arange(count)
    return np.where(owners < 0, -1, moved)


def _centre_name(name: str) -> str:
    return f"{name.removesuffix('_coef')}_centre"


def _are_alike(target: Target, term: Term, other: Term) -> bool:
    """Whether two terms' coefficients may be mixed: free in the same way, under default priors."""
    has_prior = any(getattr(each, "prior", None) is not None for each in (term, other))
    return not has_prior and np.array_equal(target.owners(term), target.owners(other))


def _correlated(target: Target) -> np.ndarray | None:
    """`Slopes.correlated`: wherever the reference is an arbitrary one."""
    if target.odds is not None:
        return target.odds.leaving > 2
    return np.ones((*target.shape[:-1], 1), bool) if isinstance(target.link, Simplex) else None


def _slope_prior(target: Target, term: Any) -> Stored:
    prior = term.prior
    if prior.event_dim or not broadcasts(prior.shape(), target.shape):
        raise ValueError(
            f"The prior of {term!r} has shape {prior.shape()}. It must be that of one number, or "
            f"have {show_axes(target.axes)}."
        )
    if prior.support.is_discrete or not support_of(prior).is_unbounded:
        raise ValueError(
            f"The prior of {term!r} must allow any real number, as a Normal or a Laplace does."
        )
    return Stored.of(prior)


def _given_slopes(target: Target, name: str, axes: Axes, owners: np.ndarray) -> np.ndarray:
    """The checked coefficients of `with_params`."""
    given, shape = target.given(name), shape_of(axes)
    hint = "If a covariate holds labels, declare them with categories={covariate: labels}."
    try:
        given = aligned(name, given, axes)
    except ValueError as error:
        raise ValueError(f"{error} {hint}") from None
    if shape[-1] == 1 and np.shape(given) in ((), shape[:-1]):
        given = np.broadcast_to(np.expand_dims(given, -1), shape)
    if np.shape(given) != shape:
        raise ValueError(
            f"{name} must have {show_axes(axes)}, with the terms {list(axes[-1][1])}; got "
            f"{np.shape(given)}. {hint}"
        )
    coef = checked(name, given, axes, constraints.real)
    for entry in np.argwhere((coef != 0) & (owners < 0))[:1]:
        place = ", ".join(str(labels[i]) for (_, labels), i in zip(axes, entry, strict=True))
        raise ValueError(
            f"{name}[{place}] must be 0, got {show(coef[*entry])}. That entry is the reference of "
            "its row, is forbidden by allowed=, or lies outside the term's only=."
        )
    return coef
