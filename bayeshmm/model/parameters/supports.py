"""Where a NumPyro prior puts its weight, and a typical value there.

NumPyro declares the support of a transformed distribution by its last transform alone, and that of
a mixture by its first component. So those are worked out from their parts.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints, transforms

from bayeshmm.support.pytree import Array


class Support(NamedTuple):
    """Bounds on each entry, and any constraint that ties the entries of a vector or matrix."""

    low: np.ndarray
    high: np.ndarray
    tie: constraints.Constraint | None = None

    @classmethod
    def of(cls, constraint: constraints.Constraint) -> "Support":
        base = base_of(constraint)
        if is_kind(base, constraints.positive_ordered_vector):
            return cls(np.array(0.0), np.array(np.inf), constraints.ordered_vector)
        return cls(*bounds(base), base if base.event_dim else None)

    @property
    def is_unbounded(self) -> bool:
        return bool(np.isinf(self.low).all() and np.isinf(self.high).all())


def is_kind(constraint: constraints.Constraint | None, *kinds: constraints.Constraint) -> bool:
    """Whether `constraint` is of the class of one of these."""
    return isinstance(constraint, tuple(map(type, kinds)))


def base_of(constraint: constraints.Constraint) -> constraints.Constraint:
    """The constraint before any `independent`."""
    return getattr(constraint, "base_constraint", constraint)


def bounds(constraint: constraints.Constraint) -> tuple[Array, Array]:
    """The lower and upper bound of a constraint on single numbers."""
    constraint = base_of(constraint)
    low, high = (
        getattr(constraint, "lower_bound", -np.inf),
        getattr(constraint, "upper_bound", np.inf),
    )
    return np.asarray(low, float), np.asarray(high, float)


def unwrapped_prior(prior: Distribution) -> Distribution:
    """The prior before any `expand` and `to_event`."""
    while isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        prior = prior.base_dist
    return prior


def support_of(prior: Distribution) -> Support:
    """The prior's support. ValueError if it has no simple form."""
    prior = unwrapped_prior(prior)
    if type(prior) is dist.TransformedDistribution:
        return reduce(_image, prior.transforms, support_of(prior.base_dist))
    declared = Support.of(prior.support)
    if isinstance(prior, dist.MixtureSameFamily) and (declared.low.ndim or declared.high.ndim):
        raise ValueError("its components have bounds of their own, which takes a MixtureGeneral")
    if not isinstance(prior, dist.MixtureGeneral):
        return declared
    lows, highs, ties = zip(*map(support_of, prior.component_distributions), strict=True)
    if len(set(map(type, ties))) > 1:
        raise ValueError("its components constrain their entries in different ways")
    low, high = reduce(np.minimum, lows), reduce(np.maximum, highs)
    return Support(np.maximum(low, declared.low), np.minimum(high, declared.high), ties[0])


def narrows(prior: Distribution, constraint: constraints.Constraint) -> bool:
    """Whether a prior rules out some of the values that meet `constraint`."""
    try:
        support, own = support_of(prior), Support.of(constraint)
    except ValueError:
        return False
    is_tied = support.tie is not None and type(support.tie) is not type(own.tie)
    is_cut = own.tie is None and ((support.low > own.low) | (support.high < own.high)).any()
    return bool(is_tied or is_cut) and not isinstance(prior, dist.VonMises)


def _image(support: Support, transform: transforms.Transform) -> Support:
    """Where `transform` takes the values of `support`."""
    if isinstance(transform, transforms.ComposeTransform):
        return reduce(_image, transform.parts, support)
    if isinstance(transform, transforms.IndependentTransform):
        return _image(support, transform.base_transform)
    if transform.domain.event_dim:
        domain = Support.of(transform.domain)
        is_same = all(np.all(a == b) for a, b in zip(support[:2], domain[:2], strict=True))
        if is_same and type(support.tie) is type(domain.tie):
            return Support.of(transform.codomain)
    else:
        # A transform of single numbers is monotone. Some stop short of infinity and of 0 and 1.
        low, high = bounds(transform.codomain)
        with np.errstate(all="ignore"):
            start, end = (np.asarray(transform(x), float) for x in support[:2])
        keeps_order = np.all(start < end) and is_kind(support.tie, constraints.ordered_vector)
        is_uniform = all(np.ndim(x) == 0 for x in (start, end))
        if not np.isnan([*start.flat, *end.flat]).any() and (
            support.tie is None or (keeps_order and is_uniform)
        ):
            low, high = np.fmax(np.minimum(start, end), low), np.fmin(np.maximum(start, end), high)
            return Support(low, high, support.tie)
    raise ValueError(
        f"its {type(transform).__name__} acts on a constrained distribution, and leaves a support "
        "that a fit cannot keep to. Transform one that is unconstrained, such as a Normal"
    )


def typical(prior: Distribution) -> np.ndarray:
    """A value that has weight under the prior, or NaN where it names none."""
    prior = unwrapped_prior(prior)
    if type(prior) is dist.TransformedDistribution:
        base = np.broadcast_to(typical(prior.base_dist), prior.base_dist.shape())
        return np.asarray(transforms.ComposeTransform(prior.transforms)(base), float)
    if isinstance(prior, dist.MixtureGeneral):
        values = np.broadcast_arrays(*map(typical, prior.component_distributions))
        heaviest = np.argmax(prior.mixing_distribution.probs, -1)
        return np.choose(heaviest.reshape(heaviest.shape + (1,) * prior.event_dim), values)
    mean = _moment(prior, "mean")
    if np.isfinite(mean).all() or prior.event_dim or isinstance(prior, dist.ImproperUniform):
        return mean
    is_location = np.isinf(bounds(prior.support)[0]).all()
    return np.asarray(getattr(prior, "loc" if is_location else "scale", 1.0), float)


def typical_spread(prior: Distribution) -> np.ndarray:
    """The prior's standard deviation, or else its scale."""
    spread = np.sqrt(_moment(prior, "variance"))
    return spread if np.isfinite(spread).all() else np.asarray(getattr(prior, "scale", 1.0), float)


def _moment(prior: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(getattr(prior, name), float)
    except NotImplementedError:
        return np.array(np.nan)
