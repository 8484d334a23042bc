"""The table of every class that a saved file may name.

The names on the left are part of the file format. The places on the right may change freely.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from pkgutil import resolve_name
from typing import Any

from numpyro.distributions import Distribution, constraints, transforms

# The section of the table that a class is in, and its name there.
Name = tuple[str, str]

USER = "user"

_PUBLIC = (
    *("HMM", "MarkovChain", "Mixture", "Transitions", "LogitTransitions", "Pooled", "Shared"),
    *("Fit", "Estimate", "Posterior", "NormalInverseGamma", "NormalInverseWishart"),
    *("Bernoulli", "Beta", "Binomial", "Categorical", "Exponential", "Gamma", "Gaussian"),
    *("GaussianMixture", "LogNormal", "Multinomial", "MultivariateGaussian", "NegativeBinomial"),
    *("Poisson", "Regression", "StudentT", "VonMises", "Weibull", "ZeroInflated"),
    *("MultivariateStudentT", "Linear", "Cyclic", "Smooth", "Offset", "Lags", "Rates"),
    *("SemiMarkov", "Classes"),
)
_OWN = {
    **{("bayeshmm", name): f"bayeshmm:{name}" for name in _PUBLIC},
    ("bayeshmm", "Approximation"): "bayeshmm.results.estimate:Approximation",
    ("bayeshmm", "Basis"): "bayeshmm.model.terms.basis:Basis",
    ("bayeshmm", "Design"): "bayeshmm.model.terms.design:Design",
    ("bayeshmm", "Factor"): "bayeshmm.model.terms.design:Factor",
    ("bayeshmm", "Interaction"): "bayeshmm.model.terms.stated:Interaction",
    ("bayeshmm", "Sum"): "bayeshmm.model.terms.stated:Sum",
    ("bayeshmm", "JointCategorical"): "bayeshmm.model.emissions.categorical:JointCategorical",
    ("bayeshmm", "Labelled"): "bayeshmm.inference.labels.ordering:Labelled",
    ("bayeshmm", "LabelledArray"): "bayeshmm.model.parameters.labelled:LabelledArray",
    ("bayeshmm", "Variational"): "bayeshmm.results.variational:Variational",
    ("bayeshmm", "Weighed"): "bayeshmm.inference.modes.basins:Weighed",
    ("conjugate", "Beta"): "bayeshmm.model.conjugate.dirichlet:Beta",
    ("conjugate", "Blend"): "bayeshmm.model.conjugate.blend:Blend",
    ("conjugate", "Dirichlet"): "bayeshmm.model.conjugate.dirichlet:Dirichlet",
    ("conjugate", "Gamma"): "bayeshmm.model.conjugate.gamma:Gamma",
    (
        "conjugate",
        "MeanAndCovariance",
    ): "bayeshmm.model.conjugate.normal_inverse_wishart:MeanAndCovariance",
    (
        "conjugate",
        "MeanAndVariance",
    ): "bayeshmm.model.conjugate.normal_inverse_gamma:MeanAndVariance",
    ("conjugate", "Product"): "bayeshmm.model.conjugate.product:Product",
    ("distribution", "Spanning"): "bayeshmm.model.parameters.spanning:Spanning",
    ("distribution", "VonMises"): "bayeshmm.model.parameters.priors:VonMises",
}
_NUMPYRO = {
    "distribution": Distribution,
    "transform": transforms.Transform,
    "constraint": constraints.Constraint,
}


def allowed(users: Iterable[type] = ()) -> dict[Name, type]:
    """NumPyro's classes, those of this package that are in the table, and the user's own."""
    classes = {
        (section, kind.__name__.lstrip("_")): kind
        for section, base in _NUMPYRO.items()
        for kind in _subclasses(base)
        if kind.__module__.startswith("numpyro.distributions.")
    }
    classes |= {name: resolve_name(place) for name, place in _OWN.items()}
    return classes | {(USER, kind.__name__): kind for kind in users}


def is_record(kind: type) -> bool:
    """Whether the class is a dataclass or a named tuple."""
    return dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _subclasses(base: Any) -> Iterator[type]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)
