"""The allow-list: every class that a saved file may name."""

import dataclasses
import pkgutil
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

from numpyro.distributions import Distribution, constraints, transforms

from bayeshmm import model
from bayeshmm.inference.basins import Weighed
from bayeshmm.inference.estimators import Labelled
from bayeshmm.model.conjugate import Conjugate
from bayeshmm.model.emissions.family import Family
from bayeshmm.model.parameter import Parameter
from bayeshmm.model.part import Part
from bayeshmm.model.spaces import Space
from bayeshmm.model.spanning import Spanning
from bayeshmm.model.specification import Specification
from bayeshmm.model.states import States
from bayeshmm.results.base import Fitted

# The section of the list that a class is in, and its name there.
Name = tuple[str, str]

USER = "user"
_NUMPYRO = {
    "distribution": Distribution,
    "transform": transforms.Transform,
    "constraint": constraints.Constraint,
}
# What binding a model to data makes. A file never holds these, so they are free to change.
_BOUND = (Part, Parameter, Space, States)


def allowed(families: Iterable[type] = ()) -> dict[Name, type]:
    """This package's specifications, families, priors and fits, NumPyro's, and `families`."""
    modules = pkgutil.walk_packages(model.__path__, f"{model.__name__}.")
    defined = [x for module in modules for x in vars(import_module(module.name)).values()]
    records = [x for x in defined if isinstance(x, type) and is_record(x)]
    own = [x for x in records if not issubclass(x, _BOUND)] + [Labelled, Weighed]
    own += [kind for base in (Specification, Family, Fitted) for kind in _subclasses(base)]
    classes = {
        ("conjugate" if issubclass(kind, Conjugate) else "bayeshmm", kind.__name__): kind
        for kind in own
        if kind.__module__.startswith("bayeshmm.")
    }
    for section, base in _NUMPYRO.items():
        classes |= {
            (section, kind.__name__.lstrip("_")): kind
            for kind in _subclasses(base)
            if kind.__module__.startswith("numpyro.distributions.")
        }
    # Our own variant of a NumPyro distribution goes under NumPyro's name.
    for kind in _subclasses(Distribution):
        if kind.__module__.startswith("bayeshmm.") and ("distribution", kind.__name__) in classes:
            classes["distribution", kind.__name__] = kind
    classes["distribution", "Spanning"] = Spanning
    return classes | {(USER, kind.__name__): kind for kind in families}


def is_record(kind: type) -> bool:
    """Whether the class is a dataclass or a named tuple."""
    return dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _subclasses(base: Any) -> Iterator[type]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)
