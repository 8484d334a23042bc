"""How the functions that pass over all the data are compiled, and where their memory comes from."""

from functools import partial

import jax
import numpy as np

_OPTIONS = {
    # On a CPU this pass hands sums to a library, which stores every broadcast that feeds them. That
    # makes the gradient of a likelihood up to five times as slow. XLA ignores an unknown pass.
    "xla_disable_hlo_passes": "dot-library-rewriter",
    # XLA otherwise uses only half of an AVX-512 register.
    "xla_cpu_prefer_vector_width": 512,
}
# Only the outermost jit may have options, so these functions cannot call one another.
compiled = partial(jax.jit, compiler_options=_OPTIONS)

# Each call allocates its working memory anew. glibc gives a large block back to the system, and
# faulting it in again costs more than the arithmetic, until it has seen a larger one freed.
np.empty(31 * 2**20, np.uint8)
