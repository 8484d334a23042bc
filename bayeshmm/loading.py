"""Reading a saved fit."""

import os
from collections.abc import Iterable
from typing import Any

from bayeshmm.results.storage import container
from bayeshmm.results.storage.classes import allowed
from bayeshmm.results.storage.contents import restore


def load(path: str | os.PathLike, families: Iterable[type] = ()) -> Any:
    """The fit that `fit.save(path)` wrote, with its model, priors, data and draws.

    A file holds no code. Loading builds only this package's classes, NumPyro's distributions and
    `families`. A truncated, damaged, foreign or newer file raises ValueError.

    Args:
        families: The classes of any user-defined families that the fit uses.
    """
    given = list(families) if isinstance(families, Iterable) else [families]
    if not all(isinstance(family, type) for family in given):
        raise ValueError(f"families must be a list of classes, with no brackets; got {families!r}.")
    name = os.fspath(path)
    try:
        return restore(container.read(path), allowed(given))
    except ValueError as error:
        raise ValueError(f"Cannot load {name}. {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot load {name}. It does not describe a fit: {error!r}.") from error
