"""A fit as the groups of a file, and back."""

import dataclasses
import json
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpyro.distributions import Distribution

from bayeshmm.data import Table
from bayeshmm.inference.mcmc.convergence import Mixing
from bayeshmm.model.component import Component
from bayeshmm.model.dynamics.logit_coefficients import MoveCoefficients
from bayeshmm.model.joint import Joint
from bayeshmm.model.parameters.labelled import LabelledArray
from bayeshmm.model.parameters.parameter import Parameter
from bayeshmm.model.parameters.priors import Stored
from bayeshmm.model.terms.basis import Coefficients
from bayeshmm.results.base import Fitted
from bayeshmm.results.storage import container, earlier
from bayeshmm.results.storage.classes import Name, allowed
from bayeshmm.results.storage.groups import public_groups
from bayeshmm.results.storage.values import Reader, Writer, fields_of
from bayeshmm.support.precision import double

if TYPE_CHECKING:
    import xarray as xr

OWN_GROUP = "bayeshmm"


@double
def save(fit: Fitted, path: str | os.PathLike) -> None:
    """Write the model, priors, training data and draws to one netCDF file, for `bayeshmm.load`.

    ArviZ opens the file too. A file already at `path` is replaced, but only by a whole one.
    """
    groups, places = public_groups(fit)
    arrays, data = ({}, None) if fit.table is None else fit.table.to_arrays()
    writer = Writer(arrays)
    described = {
        "class": writer.name(type(fit)),
        "model": fit.model,
        "parameters": {
            p.name: {"place": places[p.name], "axes": dict(p.axes), "priors": _priors(p)}
            for p in fit.joint.parameters
        },
        "conjugate_priors": {
            _key(component): component.conjugate for component in fit.joint.components
        },
        "record": _record(fit),
        "has_bounds": True,
    }
    groups[OWN_GROUP] = _own_group(writer.encode(described) | {"data": data}, arrays)
    # What could not be loaded is refused now, while the user still has the fit.
    restore(groups, allowed(writer.families.values()))
    container.write(path, groups)


@double
def restore(groups: dict[str, "xr.Dataset"], classes: dict[Name, type]) -> Any:
    """The fit that `groups` hold, built from `classes` alone."""
    arrays = {str(name): array.values for name, array in groups[OWN_GROUP].items()}
    description = json.loads(arrays.pop("description").tobytes())
    arrays |= description.pop("text")
    data = description.pop("data")
    table = None if data is None else Table.from_arrays(arrays, data)
    reader = Reader(arrays, classes)
    saved = earlier.with_short_names(reader.decode(description))
    model, parameters, record = saved["model"], saved["parameters"], saved["record"]
    draws = {name: groups[p["place"][0]][p["place"][1]].values for name, p in parameters.items()}

    if table is not None and len(table.columns) == 1 < len(model.families) and not table.named:
        table = earlier.one_column_for_all(table, list(model.families))
    known = _known(draws, parameters) if table is None else None
    is_ml = record.get("method") == "ml"
    stated = earlier.unbounded(model) if is_ml and "has_bounds" not in saved else model
    joint = stated.bind(table, known, priors=not is_ml)
    if {p.name: dict(p.axes) for p in joint.parameters} != {
        name: parameter["axes"] for name, parameter in parameters.items()
    }:
        raise ValueError(
            f"The saved parameters {list(parameters)} differ in names or shapes from those that "
            f"the model now has, {list(joint.start)}. Has one of its families been changed?"
        )
    joint = _with_priors(joint, saved)
    size = np.broadcast_shapes(
        *(draws[p.name].shape[: -len(p.shape) or None] for p in joint.parameters)
    )
    packed = joint.pack(
        {p.name: np.broadcast_to(draws[p.name], size + p.shape) for p in joint.parameters}
    )
    if record.get("mixing") is not None:
        by_name = record["mixing"].items()
        record["mixing"] = Mixing(**{key: joint.pack(x)[joint.varies] for key, x in by_name})
    return reader.kind(*saved["class"])(model, joint, packed, table, **record)


def _known(draws: dict[str, np.ndarray], parameters: dict[str, Any]) -> dict[str, Any]:
    """The one draw as `with_params` takes it, with its labels."""
    axes = {name: parameter["axes"] for name, parameter in parameters.items()}
    return {
        name: LabelledArray(array[0, 0], tuple(axes[name].values()), tuple(axes[name]))
        for name, array in draws.items()
    }


def _record(fit: Fitted) -> dict[str, Any]:
    """What the estimator reported besides the draws."""
    common = {field.name for field in dataclasses.fields(Fitted)}
    record = {name: value for name, value in fields_of(fit).items() if name not in common}
    if record.get("mixing") is not None:
        packed = np.zeros((len(Mixing._fields), fit.packed.shape[2]))
        packed[:, fit.joint.varies] = record["mixing"]
        record["mixing"] = dict(zip(Mixing._fields, map(fit.joint.unpack, packed), strict=True))
    return record


def _key(component: Component) -> str:
    return min((parameter.name for parameter in component.parameters), default="")


def _priors(parameter: Parameter) -> dict[str, Any]:
    """A parameter's NumPyro priors, and the hyperparameters of one that has its own density."""
    fields = fields_of(parameter)
    del fields["start"]
    if isinstance(link := fields.get("link"), Coefficients):
        fields["origin"] = link.basis.centre
    return {key: x for key, x in fields.items() if isinstance(x, Stored | np.ndarray | float)}


def _with_priors(joint: Joint, saved: dict[str, Any]) -> Joint:
    """`joint` with the priors that the fit used, in place of this release's defaults."""

    def parameter(p: Parameter) -> Parameter:
        changes: dict = {"prior": None}
        for key, x in saved["parameters"][p.name]["priors"].items():
            changes[key] = Stored.of(x) if isinstance(x, Distribution) else x
        if isinstance(link := getattr(p, "link", None), Coefficients):
            # Format 1 has no origin, and its effects act where all terms are zero.
            origin = changes.pop("origin", np.zeros_like(link.basis.centre))
            changes["link"] = link.for_effects(origin)
        if isinstance(p, MoveCoefficients) and "correlated" not in changes:
            changes["correlated"] = np.zeros_like(p.correlated)  # as in formats 1 and 2
        return replace(p, **changes)

    components: list = [
        replace(
            component,
            parameters=tuple(map(parameter, component.parameters)),
            conjugate=saved["conjugate_priors"][_key(component)],
        )
        for component in joint.components
    ]
    return joint.with_components(components)


def _own_group(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> "xr.Dataset":
    import xarray as xr

    # JSON holds any text, where netCDF's strings do not.
    text = {key: array.tolist() for key, array in arrays.items() if array.dtype.kind == "U"}
    encoded = json.dumps(description | {"text": text}, allow_nan=False).encode()
    numbers = {key: array for key, array in arrays.items() if key not in text}
    numbers["description"] = np.frombuffer(encoded, np.uint8)
    return xr.Dataset(
        {key: ([f"{key}_{i}" for i in range(x.ndim)], x) for key, x in numbers.items()}
    )
