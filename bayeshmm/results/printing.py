"""Reports for a terminal and for a notebook, from the same sections."""

import html
from abc import ABC, abstractmethod

import numpy as np
import pandas as pd

# A line of text or a table.
type Section = str | pd.DataFrame

MAX_ROWS = 60
_FIXED = {"r_hat": ".3f", "ess_bulk": ".0f", "ess_tail": ".0f"}
_SPREADS = ("sd", "se")


class Printed(ABC):
    """A result that prints as text, and as HTML in a notebook."""

    @abstractmethod
    def _sections(self) -> list[Section]:
        """What to show, in order."""

    def __repr__(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            sections = self._sections()
            return "\n".join(x if isinstance(x, str) else _cells(x).to_string() for x in sections)

    def _repr_html_(self) -> str:
        pieces = [
            f'<div style="white-space: pre-wrap">{html.escape(x)}</div>'
            if isinstance(x, str)
            else _cells(x).to_html(escape=True, border=0)
            for x in self._sections()
        ]
        # The classes keep MathJax away from dollar signs in labels.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(pieces)}</div>'


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    """The table as text, without its middle rows if it is long."""
    hidden, half = len(table) - MAX_ROWS, MAX_ROWS // 2
    shown = pd.concat([table.iloc[:half], table.iloc[-half:]]) if hidden > 0 else table
    # Under two levels of headings, each group of columns has its own units.
    groups = (
        shown.columns.get_level_values(0) if shown.columns.nlevels > 1 else [None] * shown.shape[1]
    )
    digits = {g: _digits(shown if g is None else shown[g]) for g in set(groups)}
    cells = [
        [_cell(x, name, n) for x, n in zip(column, digits[group], strict=True)]
        for group, (name, column) in zip(groups, shown.items(), strict=True)
    ]
    depth = shown.index.nlevels
    # As text, dates keep their short form beside the note of hidden rows.
    levels = [shown.index.get_level_values(i).astype(str).tolist() for i in range(depth)]
    if hidden > 0:
        for column in cells:
            column.insert(half, "...")
        for i, level in enumerate(levels):
            level.insert(half, "" if i else f"({hidden:,} more rows)")
    index = pd.MultiIndex.from_arrays(levels, names=shown.index.names) if depth > 1 else levels[0]
    return pd.DataFrame(zip(*cells, strict=True), index, shown.columns)


def _digits(table: pd.DataFrame) -> np.ndarray:
    """Significant digits for each row: four, or as many as show two of its spread."""
    numbers = table.select_dtypes(float)
    values = numbers.drop(columns=[*_FIXED, *_SPREADS], errors="ignore")
    spreads = numbers.filter(_SPREADS)
    spread = spreads.max(axis=1) if spreads.shape[1] else values.max(axis=1) - values.min(axis=1)
    size = values.abs().max(axis=1).to_numpy(float)
    with np.errstate(all="ignore"):
        digits = np.floor(np.log10(size)) - np.floor(np.log10(spread.to_numpy(float))) + 2
        # With no spread to go by, a large value keeps its whole part and two decimals.
        plain = np.where((size >= 1000) & (size < 1e13), np.floor(np.log10(size)) + 3, 4)
    return np.clip(np.where(np.isfinite(digits), digits, plain), 4, 15).astype(int)


def _cell(value: object, column: object, digits: int) -> str:
    if not isinstance(value, float):
        return str(value)
    return format(value, _FIXED.get(str(column), ".4g" if column in _SPREADS else f".{digits}g"))
