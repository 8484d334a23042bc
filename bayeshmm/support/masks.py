"""Finding the entry that an error message should name."""

import numpy as np


def first_true(mask: np.ndarray) -> int | None:
    """The position of the first true entry of a vector, or None if it has none."""
    return int(mask.argmax()) if mask.any() else None
