"""The groups of a file that ArviZ reads, under names that netCDF can hold."""

import re
import zlib
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshmm.model.parameters.parameter import Axes
from bayeshmm.results.base import Fitted
from bayeshmm.results.checks.replicates import observed_values
from bayeshmm.results.export import sample_stats

if TYPE_CHECKING:
    import xarray as xr

# Arrays by name, each with its dimensions and their labels.
Variables = dict[Hashable, tuple[Any, np.ndarray]]

_UNWRITABLE = "\x00-\x1f\x7f\ud800-\udfff"
_LONGEST_NAME = 240  # in bytes; netCDF's own library cannot open a file with one of over 255


def public_groups(fit: Fitted) -> tuple[dict[str, "xr.Dataset"], dict[str, tuple[str, str]]]:
    """The groups, and the group and variable that hold each parameter."""
    # Many draws with no estimator behind them are from the prior; an estimate is a single draw.
    is_fitted = hasattr(fit, "sample_stats") or hasattr(fit, "method")
    main = "posterior" if is_fitted or len(fit.flat) == 1 else "prior"
    lead = (("chain", range(fit.packed.shape[0])), ("draw", range(fit.packed.shape[1])))
    contents: dict[str, Variables] = {main: {}, "constant_data": {}}
    draws = fit.joint.unpack(fit.packed)
    for p in fit.joint.parameters:
        values = draws[p.name]
        if fit.joint.num_free and not p.varies().any() and (values == values[0, 0]).all():
            contents["constant_data"][p.name] = p.axes, values[0, 0]
        else:
            contents[main][p.name] = (*lead, *p.axes), values
    contents["sample_stats"] = {name: (lead, x) for name, x in sample_stats(fit).items()}
    contents["observed_data"] = {} if fit.table is None else _observed(fit)

    groups, places = {}, dict[str, tuple[str, str]]()
    for group, variables in contents.items():
        if variables:
            groups[group], names = _dataset(variables)
            if group in (main, "constant_data"):
                places |= {str(key): (group, name) for key, name in names.items()}
    return groups, places


def _observed(fit: Fitted) -> Variables:
    observed = observed_values(fit.joint, fit.prepare(None))
    return {name: ((("step", range(len(y))),), y) for name, y in observed.items()}


def _dataset(variables: Variables) -> tuple["xr.Dataset", dict[Hashable, str]]:
    import xarray as xr

    axes: Axes = tuple(dict(axis for own, _ in variables.values() for axis in own).items())
    safe = _safe_names([*dict(axes), *variables])
    dims = dict(zip(dict(axes), safe, strict=False))
    names = dict(zip(variables, safe[len(axes) :], strict=True))
    arrays = {names[key]: ([dims[d] for d, _ in own], x) for key, (own, x) in variables.items()}
    return xr.Dataset(arrays, {dims[dim]: _labels(labels) for dim, labels in axes}), names


def _safe_names(names: Iterable[Hashable]) -> list[str]:
    safe: list[str] = []
    for name in names:
        text = _shortened(re.sub(rf"[/{_UNWRITABLE}]|^\W|\s$|^$", "_", str(name)))
        while text in safe:
            text += "_"
        safe.append(text)
    return safe


def _shortened(name: str) -> str:
    """A checksum replaces the middle of a long name. The end tells its parameters apart."""
    encoded = name.encode()
    if len(encoded) <= _LONGEST_NAME:
        return name
    return (b"%b_%08x_%b" % (encoded[:150], zlib.crc32(encoded), encoded[-50:])).decode(
        errors="ignore"
    )


def _labels(labels: Any) -> np.ndarray:
    """Numbers stay numbers, and all else becomes text. The description has the labels exactly."""
    if isinstance(labels, range):
        return np.arange(len(labels))
    if {type(label) for label in labels} <= {int, float} and np.array(labels).dtype != object:
        return np.array(labels)
    return np.array([re.sub(f"[{_UNWRITABLE}]", "?", str(label)) for label in labels])
