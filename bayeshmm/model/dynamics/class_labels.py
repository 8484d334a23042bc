"""Which class is which."""

from collections.abc import Sequence

import numpy as np

from bayeshmm.model.component import Component
from bayeshmm.model.parameters.matching import like_orders
from bayeshmm.model.terms.random import Spread
from bayeshmm.support.pytree import Values

CLASS, SHARES = "class", "class_probs"


def alike_classes(components: Sequence[Component]) -> list[np.ndarray]:
    """The sets of classes that priors, masks and fixed values do not tell apart."""
    arrays = [
        np.moveaxis(array, p.dims.index(CLASS), 0)
        for component in components
        for p, array in component.constants()
        if CLASS in p.dims and not (p.transform is None and p.varies().any())
    ]
    kinds = np.hstack([x.reshape(len(x), -1) for x in arrays])
    kind = np.unique(kinds, axis=0, return_inverse=True)[1].ravel()
    return [np.flatnonzero(kind == k) for k in np.unique(kind)]


def class_orders(
    components: Sequence[Component], draws: Values, pivot: Values | None = None
) -> np.ndarray:
    """The orders (N, classes) that label draws alike: as in `pivot`, or else the largest first."""
    from scipy.optimize import linear_sum_assignment

    profile = _profile(draws)
    orders = np.tile(np.arange(profile.shape[1]), (len(profile), 1))
    for block in alike_classes(components):
        if pivot is None:
            orders[:, block] = block[like_orders(profile[:, block])]
            continue
        target = _profile({name: x[None] for name, x in pivot.items()})[0, block]
        cost = ((target[:, None] - profile[:, block].mean(0)) ** 2).sum(-1)
        orders[:, block] = block[linear_sum_assignment(cost)[1]]
    return orders


def with_classes_in(components: Sequence[Component], draws: Values, orders: np.ndarray) -> Values:
    """Draws (N, ...), each with its classes in its own order."""
    draws = dict(draws)
    for p in (p for component in components for p in component.parameters if CLASS in p.dims):
        axis = 1 + p.dims.index(CLASS)
        index = np.expand_dims(orders, [i for i in range(1, 1 + len(p.dims)) if i != axis])
        moved = np.take_along_axis(draws[p.name], index, axis)
        draws[p.name] = moved if isinstance(p, Spread) else p.rebased(moved)
    return draws


def _profile(draws: Values) -> np.ndarray:
    each = [-np.sqrt(draws[SHARES]), np.sqrt(draws["transition"]), np.sqrt(draws["initial"])]
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in each], -1)
