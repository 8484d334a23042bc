"""Frozen dataclasses that pass through `jax.jit`.

Arrays are leaves and structure is static, so new priors and data of the same shape never recompile.
"""

import dataclasses
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax

# A NumPy array on the host, and a JAX array or tracer under `jit`.
Array: TypeAlias = Any
Values: TypeAlias = dict[str, Array]

T = TypeVar("T")


def static(**options: Any) -> Any:
    """A field that is part of the compiled structure. Its value must be hashable."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and register it with JAX."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
