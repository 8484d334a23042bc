"""The recursions of a hidden Markov model, as pure JAX functions of one sequence.

Each takes `initial` (K,), `transition` (K, K) or (T-1, K, K), and `log_emission` (T, K).
`transition[i, j]` is P(next = j | now = i), and `transition[t]` leads from step t to step t + 1.
They work under `jit`, `vmap` and `grad`, in the caller's precision, and stay exact with forbidden
moves and extreme emissions. The gradient with respect to an exact zero probability is 0.

>>> import numpy as np
>>> emission = np.array([[0.1, 0.6], [0.4, 0.3]])
>>> value = log_likelihood([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], np.log(emission))
>>> round(float(np.exp(value)), 4)
0.1038
"""

from bayeshmm.kernels.api import (
    FilterResult,
    SmootherResult,
    forward,
    forward_backward,
    log_likelihood,
    sample_path,
    viterbi,
)

__all__ = [
    "FilterResult",
    "SmootherResult",
    "forward",
    "forward_backward",
    "log_likelihood",
    "sample_path",
    "viterbi",
]
