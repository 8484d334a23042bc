"""Models, families and priors as JSON: the name of a class and its arguments."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution, constraints, transforms

from bayeshmm.data import storage
from bayeshmm.model.emissions.family import Family
from bayeshmm.model.parameters.priors import Stored
from bayeshmm.results.storage.classes import USER, Name, allowed, is_record

# An array up to this size is written out in the JSON, since each netCDF variable is slow to make.
_INLINE = 100


class Writer:
    """Encodes values, adding long arrays to `arrays` and the user's own classes to `families`."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays
        self.families: dict[str, type] = {}
        self._names = {
            base: name
            for name, kind in allowed().items()
            for base in kind.__mro__
            if base.__name__ == kind.__name__
        }

    def encode(self, value: Any) -> Any:
        return storage.encode(value, self.arrays, self._take_apart)

    def name(self, kind: type) -> Name:
        if kind in self._names:
            return self._names[kind]
        if kind.__module__.startswith("bayeshmm."):
            raise ValueError(f"Cannot save a {kind.__name__}, which no file may hold.")
        if self.families.setdefault(kind.__name__, kind) is not kind:
            raise ValueError(f"Cannot save two classes named {kind.__name__}. Rename one of them.")
        return USER, kind.__name__

    def _take_apart(self, value: Any) -> tuple | None:
        if isinstance(value, Distribution | transforms.Transform | constraints.Constraint):
            value = Stored.of(value)
        if isinstance(value, Stored):
            return "object", *self.name(value.kind), value.arguments | dict(value.settings)
        if isinstance(value, Family):
            section, name = self.name(type(value))
            # A user's constructor may take anything, so only its attributes are known.
            call, rest = ({}, value.settings) if section == USER else _constructed(value)
            return "family", section, name, call, value.arguments, rest
        if is_record(type(value)):
            return "object", *self.name(type(value)), fields_of(value)
        if isinstance(value, list):
            return "list", *value
        if isinstance(value, jax.Array):
            value = np.asarray(value)
        elif not isinstance(value, np.ndarray) or value.size > _INLINE:
            return None
        return "array", value.dtype.str, value.shape, *value.ravel().tolist()


class Reader:
    """Decodes values, building only `classes`."""

    def __init__(self, arrays: Mapping[str, np.ndarray], classes: dict[Name, type]) -> None:
        self.arrays, self.classes = arrays, classes

    def decode(self, value: Any) -> Any:
        builders: dict = {
            "object": lambda section, name, arguments: _built(self.kind(section, name), arguments),
            "family": self._family,
            "list": lambda *items: list(items),
            "array": lambda dtype, shape, *items: np.array(items, dtype).reshape(shape),
        }
        return storage.decode(value, self.arrays, builders)

    def kind(self, section: str, name: str) -> type:
        if (section, name) in self.classes:
            return self.classes[section, name]
        if section == USER:
            raise ValueError(
                f"The fit uses a class of your own, {name!r}, and a file holds no code. Pass it "
                f"in: load(path, families=[{name}])."
            )
        raise ValueError(
            f"The file names the class {name!r}, which is not one that may be loaded. If a newer "
            "bayeshmm or NumPyro wrote it, upgrade."
        )

    def _family(self, section: str, name: str, call: dict, arguments: dict, rest: dict) -> Family:
        kind = self.kind(section, name)
        if not issubclass(kind, Family):
            raise ValueError(f"{name} must be a subclass of Family.")
        family = object.__new__(kind) if section == USER else kind(**call)
        return family.changed(**rest, arguments=arguments)


def _built(kind: type, arguments: dict) -> Any:
    """A record from its fields, of which one may stand for the constructor's `*arguments`."""
    takes = inspect.signature(kind).parameters.values() if is_record(kind) else ()
    spread = [arguments.pop(p.name) for p in takes if p.kind is p.VAR_POSITIONAL]
    return kind(*(spread[0] if spread else ()), **arguments)


def _constructed(family: Family) -> tuple[dict, dict]:
    """The constructor's arguments that give a family its settings, and the settings they do not."""
    takes = inspect.signature(type(family)).parameters
    known = {"covariates": getattr(family, "predictors", None)} | family.settings
    call = {name: value for name, value in known.items() if name in takes}
    made = type(family)(**call).settings
    return call, {k: v for k, v in family.settings.items() if repr(made.get(k, ...)) != repr(v)}


def fields_of(record: Any) -> dict[str, Any]:
    """The arguments that build a dataclass or a named tuple."""
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.init}
