"""Compiled programs on disk, so that a later process need neither trace nor compile them.

JAX's own cache would not do: it is a setting of the whole process, and it traces every time. A
user who has turned it on gets that one alone.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.stages import Compiled

from bayeshmm.inference.programs import fingerprint
from bayeshmm.kernels.xla.tuning import program_as_bytes, program_from_bytes
from bayeshmm.support import cache as files


def kept(structure: Any, device: Any, compile_anew: Callable[[], Compiled]) -> Compiled:
    """The program that `structure` determines: from disk, or else compiled and put there."""
    # A program that came from JAX's cache would be written without its machine code.
    is_on = files.is_on() and not jax.config.jax_compilation_cache_dir
    name = fingerprint.name_of(structure, device) if is_on else None
    if name is None:
        return compile_anew()
    # JAX calls these functions experimental, so a failure must cost no more than compiling.
    if (content := files.read(name)) is not None:
        with suppress(Exception):
            if b"lapack_" in content:
                _load_lapack()
            return program_from_bytes(content, device)
    program = compile_anew()
    if fingerprint.source_is_unchanged():
        with suppress(Exception):
            files.write(name, program_as_bytes(program))
    return program


@cache
def _load_lapack() -> None:
    """JAX finds LAPACK when it first lowers a call to it. A program run before that would crash."""
    jax.jit(jnp.linalg.cholesky).trace(jax.ShapeDtypeStruct((2, 2), "float32")).lower(
        lowering_platforms=("cpu",)
    )
