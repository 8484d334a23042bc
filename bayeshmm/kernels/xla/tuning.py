"""Every use of what JAX and XLA do not promise to keep: options, marks, layouts and extensions.

They only add speed. They apply on the versions of JAX that they were tested with, and any other
version runs plain JAX. Only the keeping of programs is tried on all, since it may safely fail.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jax.stages import Compiled

TESTED_VERSIONS = ((0, 12),)
IS_TESTED = jax.__version_info__[:2] in TESTED_VERSIONS

_OPTIONS = {
    # On a CPU this pass hands sums to a library, which stores every broadcast that feeds them. That
    # makes the gradient of a likelihood up to five times as slow. XLA ignores an unknown pass.
    "xla_disable_hlo_passes": "dot-library-rewriter",
    # XLA otherwise uses only half of an AVX-512 register.
    "xla_cpu_prefer_vector_width": 512,
}
COMPILER_OPTIONS = _OPTIONS if IS_TESTED else None


def row_major(x: Array) -> Array:
    """`x`, stored with its last axis adjacent."""
    if not IS_TESTED:
        return x
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


def generator(**definition: Any) -> Any:
    """A random generator for keys of two words: the one defined, or else JAX's own."""
    return define_prng_impl(key_shape=(2,), **definition) if IS_TESTED else "threefry2x32"


def separate_call(function: Callable[..., Any], *arguments: Any, small: bool = False) -> Any:
    """`function(*arguments)` as a call that XLA does not inline. Only if `IS_TESTED`."""
    return jax.tree.map(partial(_mark.bind, small=small), jax.jit(function)(*arguments))


def native_call(function: Callable[[], Any]) -> Any:
    """`function()` as one piece of native code on a CPU. Only if `IS_TESTED`."""
    # XLA 0.10 copies constants into a call, and then aborts on the arguments left unused. So all
    # that the function reads, through closures too, passes a barrier that hides what is constant.
    traced, like = jax.make_jaxpr(function, return_shape=True)()
    inputs = lax.optimization_barrier(traced.consts)
    outputs = separate_call(lambda x: jax.core.eval_jaxpr(traced.jaxpr, x), inputs, small=True)
    return jax.tree.unflatten(jax.tree.structure(like), outputs)


def program_as_bytes(program: Compiled) -> bytes:
    from jax.experimental.serialize_executable import serialize

    return pickle.dumps(serialize(program))


def program_from_bytes(content: bytes, device: Any) -> Compiled:
    """The inverse. It runs whatever code the bytes hold."""
    from jax.experimental.serialize_executable import deserialize_and_load

    code, inputs, outputs = pickle.loads(content)
    return deserialize_and_load(code, inputs, outputs, device.client, [device])


def _marked(x: Array, small: bool) -> Array:
    return set_xla_metadata(
        x, inlineable="false", **({"xla_cpu_small_call": "true"} if small else {})
    )


if IS_TESTED:
    from jax.experimental.layout import Layout, with_layout_constraint
    from jax.experimental.xla_metadata import set_xla_metadata
    from jax.extend.core import Primitive
    from jax.extend.random import define_prng_impl
    from jax.interpreters import ad, batching, mlir

    # The identity, which marks the call that made its argument. `vmap` and differentiation enlarge
    # a loop's body, so they drop the mark.
    _mark = Primitive("mark_call")
    _mark.def_impl(lambda x, small: x)
    _mark.def_abstract_eval(lambda x, small: x)
    mlir.register_lowering(_mark, lambda context, x, small: [x])
    mlir.register_lowering(_mark, mlir.lower_fun(_marked, False), platform="cpu", cacheable=False)
    ad.primitive_jvps[_mark] = lambda primals, tangents, small: (primals[0], tangents[0])
    batching.fancy_primitive_batchers[_mark] = lambda axis, xs, dims, small: (xs[0], dims[0])
