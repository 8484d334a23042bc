"""Double precision for the library's own calls, whatever the user's global setting."""

import functools
from collections.abc import Callable

import jax


def double[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` in float64. The setting belongs to a thread, so each worker needs it too."""

    @functools.wraps(function)
    def in_double(*args: P.args, **kwargs: P.kwargs) -> R:
        # A global precision for matrix products, such as dynamax sets on import, gains nothing in
        # float64 and makes a recursion over many states four times as slow.
        with jax.enable_x64(True), jax.default_matmul_precision(None):
            return function(*args, **kwargs)

    return in_double
