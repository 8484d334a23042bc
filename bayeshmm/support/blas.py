"""One thread for linear algebra, while SciPy's optimisers run.

OpenBLAS shares even their tiny systems among threads, which then spin on the cores that the
likelihood needs. That makes a climb up to three times as slow.
"""

import threading
from functools import cache
from typing import Any

_LOCK = threading.Lock()
_climbs = 0
_limit: Any = None


def minimise(*arguments: Any, **options: Any) -> Any:
    """`scipy.optimize.minimize`. The user's setting returns once no thread is in it."""
    from scipy.optimize import minimize

    global _climbs, _limit
    with _LOCK:
        _climbs, _limit = _climbs + 1, _limit or _libraries().limit(limits=1, user_api="blas")
    try:
        return minimize(*arguments, **options)
    finally:
        with _LOCK:
            _climbs -= 1
            if not _climbs:
                _limit.restore_original_limits()
                _limit = None


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
