"""Frozen dataclasses that pass through `jax.jit`.

Arrays are leaves and structure is static, so new priors and data of the same shape never recompile.
Nor do new names, which `key` leaves out of the structure that `@compiled` functions go by.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, dataclass_transform

import jax

# A NumPy array on the host, and a JAX array or tracer under `jit`.
type Array = Any
type Values = dict[str, Array]


_REGISTERED: set[type] = set()


def static(*, key: Callable[[Any], Hashable] = lambda value: value, **options: Any) -> Any:
    """A field that is not an array. Its value must be hashable.

    `key` gives all that compiled code may use of the value, such as `len` for a tuple of names.
    """
    return dataclasses.field(metadata={"static": True, "key": key}, **options)


def unseen(value: Any) -> None:
    """The `key` of a field that only the code outside `jit` reads."""


def is_pytree(value: Any) -> bool:
    """Whether the value's class wears `@pytree`."""
    return type(value) in _REGISTERED


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and register it with JAX."""
    _REGISTERED.add(cls)
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
