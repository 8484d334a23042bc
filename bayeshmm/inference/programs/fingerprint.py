"""A name for compiled code that changes whenever the code could.

A program depends on the structure of its arguments, on the source that traces it, on the libraries
and their settings, and on the processor. A name covers them all without tracing anything. The
source of a user's class can read any value of the process, their data too, so it gets no name.
"""

import hashlib
import inspect
import os
import sys
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jaxlib
import numpy as np
import numpyro
import scipy

_PACKAGE = Path(__file__).parents[2]
_KNOWN = {"bayeshmm", "jax", "jaxlib", "numpy", "numpyro", *sys.stdlib_module_names}
_PLAIN = (bool, int, float, str, bytes, type(None), np.dtype, np.generic)
_PROCESSOR = ("vendor_id", "cpu family", "model", "flags", "CPU", "Features")


class _UnknownCodeError(Exception):
    """The program depends on something that no name can stand for."""


def name_of(structure: Any, device: Any) -> str | None:
    """For the program that nested tuples of plain values, classes and functions determine."""
    try:
        place = device.id, device.device_kind, device.client.platform_version, _processor()
        settings = sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS")
        versions = [sys.version, *(x.__version__ for x in (jax, jaxlib, np, numpyro, scipy))]
        text = repr((_spelled(structure), _IMPORTED, versions, settings, place))
    except _UnknownCodeError, OSError:
        return None
    return hashlib.sha256(text.encode()).hexdigest()


def source_is_unchanged() -> bool:
    """False once the package has been edited, after which a reloaded module may be newer."""
    return _source() == _IMPORTED


def _source() -> str:
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


_IMPORTED = _source()


@cache
def _processor() -> list[str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return sorted({line for line in lines if line.startswith(_PROCESSOR)})


def _spelled(x: Any) -> Any:
    """`x` in a form whose `repr` is the same in every process."""
    if isinstance(x, _PLAIN):
        return x
    if isinstance(x, tuple | list):
        return _spelled(type(x)), *map(_spelled, x)
    if isinstance(x, jax.tree_util.PyTreeDef):
        return _spelled((x.node_data(), x.children()))
    if isinstance(x, type):
        for owner in x.__mro__:
            _require_known(owner.__module__)
            # One of our own classes may have been given a method of the user's.
            for method in filter(inspect.isfunction, vars(owner).values()):
                if method.__name__ != "__new__":  # A named tuple makes its own, in no module.
                    _require_known(method.__globals__["__name__"])
        return x.__module__, x.__qualname__
    if isinstance(x, FunctionType):
        _require_known(x.__globals__["__name__"])
        captured = x.__defaults__, [cell.cell_contents for cell in x.__closure__ or ()]
        return x.__module__, x.__qualname__, x.__code__.co_firstlineno, _spelled(captured)
    raise _UnknownCodeError


def _require_known(module: str) -> None:
    if module.partition(".")[0] not in _KNOWN:
        raise _UnknownCodeError
