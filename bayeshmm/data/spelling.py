"""Labels that read the same, and would silently become two symbols, groups or sequences."""

import unicodedata
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from .column import Where


def refuse_lookalikes(
    values: Iterable, labels: Collection, where: Where, known: Collection = ()
) -> None:
    """Raise ValueError if one of the `labels` of `values` looks like another, or like one `known`.

    The known labels are distinct, however they are spelt.
    """
    familiar = set(known)
    new = [label for label in labels if label not in familiar]
    everything = [*known, *new]
    if not new or not any(isinstance(label, str) for label in everything):
        return
    # The characters of a text, in which case matters.
    if " " in everything and all(isinstance(x, str) and len(x) == 1 for x in everything):
        return
    numbers = {label for label in everything if isinstance(label, Real)}
    spellings: dict[Hashable, Any] = {}
    for label in everything:
        first = spellings.setdefault(_reading(label, numbers), label)
        if first is not label and label not in familiar:
            step = max(_first_step(values, x) for x in (first, label) if x not in familiar)
            raise ValueError(
                f"{where(step)}: the labels {first!a} and {label!a} "
                f"{_difference(first, label)}, or keep them apart with .astype('category')."
            )


def _first_step(values: Iterable, label: Any) -> int:
    kinds = str | Real | np.bool_
    return next(i for i, x in enumerate(values) if isinstance(x, kinds) and x == label)


def _reading(label: Any, numbers: set) -> Hashable:
    if not isinstance(label, str) or not label.strip():
        return label
    text = (_tidy(label) if len(label) > 1 else label).lower()
    with suppress(ValueError):
        number = float({"true": 1, "false": 0}.get(text, text))
        if number in numbers:
            return number
    return text


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip()


def _difference(first: Any, other: Any) -> str:
    if not (isinstance(first, str) and isinstance(other, str)):
        return "differ only in that one is text. Give them one type, as with pd.to_numeric"
    if _tidy(first) == _tidy(other):
        return (
            "differ only in spaces or in Unicode form. Merge them with "
            ".str.normalize('NFKC').str.strip()"
        )
    return "differ only in letter case. Merge them with .str.lower()"
