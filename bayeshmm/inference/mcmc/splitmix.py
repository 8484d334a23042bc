"""Steele, Lea and Flood's SplitMix64 as a JAX generator, for the samplers' inner loops.

A Gibbs sweep needs a uniform for each step. On a CPU, JAX's own generators take as long to make
one as the forward recursion takes to use it, and they double the time to compile a sampler.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from bayeshmm.kernels.xla.tuning import generator
from bayeshmm.support.pytree import Array

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def _mix(z: Array) -> Array:
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def _stream(words: Array, shape: tuple[int, ...]) -> Array:
    counter = lax.iota(np.uint64, math.prod(shape)) + 1
    return _mix(lax.bitcast_convert_type(words, np.uint64) + _INCREMENT * counter).reshape(shape)


def _words(state: Array) -> Array:
    return lax.bitcast_convert_type(state, np.uint32)


SPLITMIX = generator(
    seed=lambda seed: _words(jnp.asarray(seed, np.uint64)),
    split=lambda words, shape: _words(_stream(words, shape)),
    random_bits=lambda words, width, shape: _stream(words, shape).astype(f"uint{width}"),
    fold_in=lambda words, index: _words(_mix(_stream(words, ()) + jnp.asarray(index, np.uint64))),
    name="splitmix64",
    tag="smx",
)
