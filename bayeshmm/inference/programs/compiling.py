"""How a model's functions are compiled, how many are kept, and where their memory comes from."""

import functools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayeshmm.inference.programs.kept import kept
from bayeshmm.inference.programs.outline import Outline
from bayeshmm.kernels.xla.tuning import COMPILER_OPTIONS
from bayeshmm.support.devices import current_device
from bayeshmm.support.pytree import Array

# Each takes about 10 MB and 50 memory maps, of which Linux allows a process 65,530.
MAX_PROGRAMS = 128

# Threads that ask for a new program at the same moment must get the same one.
_LOCK = threading.Lock()


def compiled(function: Callable, static_argnums: int | tuple[int, ...] = ()) -> Callable:
    """`jax.jit` for functions of a model, whose code is shared by models that differ in names.

    The code is freed once `MAX_PROGRAMS` others have been used since. Arguments go by position,
    and results hold arrays, never a part of the model. Only the outermost jit may have compiler
    options, so these functions cannot call one another. A later process finds the code on disk.
    """
    positions = (static_argnums,) if isinstance(static_argnums, int) else static_argnums
    # A structure's hash leaves out its names, so a short search beats a dict.
    recent: deque[Outline] = deque(maxlen=16)

    def outline_of(structure: Any) -> Outline:
        for outline in tuple(recent):
            if outline.structure == structure:
                return outline
        recent.appendleft(outline := Outline(structure))
        return outline

    @functools.wraps(function)
    def call(*given: Any) -> Any:
        arguments, static = list(given), tuple([(i, given[i]) for i in positions])
        for i in positions:
            arguments[i] = None
        leaves, structure = jax.tree_util.tree_flatten(arguments)
        outline = outline_of(structure)
        leaves = [leaves[i] for i in outline.order]
        types: Any = tuple([(x.shape, x.dtype) if hasattr(x, "shape") else type(x) for x in leaves])
        setting = jax.config.jax_default_device, jax.config.jax_enable_x64
        with _LOCK:
            program = _program(function, static, outline, types, setting)
        return outline.with_names(program(leaves))

    return call


@functools.lru_cache(MAX_PROGRAMS)
def _program(
    function: Callable, static: tuple, outline: Outline, types: tuple, setting: tuple
) -> Callable[[list[Array]], Any]:
    """`function` of the leaves of its arguments, made ready when it is first called."""
    lock, ready = threading.Lock(), None

    def traced(*leaves: Array) -> Any:
        arguments = outline.build(leaves)
        for i, value in static:
            arguments[i] = value
        return outline.without_names(function(*arguments))

    traced.__name__ = function.__name__

    def run(leaves: list[Array]) -> Any:
        nonlocal ready
        with lock:
            if ready is None:
                jitted = jax.jit(traced, compiler_options=COMPILER_OPTIONS)
                structure = function, static, outline.key, types
                ready = kept(structure, current_device(), lambda: jitted.lower(*leaves).compile())
        return ready(*leaves)

    return run


# Each call allocates its working memory anew. glibc gives a large block back to the system, and
# faulting it in again costs more than the arithmetic, until it has seen a larger one freed.
np.empty(31 * 2**20, np.uint8)
