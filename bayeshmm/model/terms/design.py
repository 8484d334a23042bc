"""Covariate columns as a matrix of terms, for regressions and for transitions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeshmm.data import Table
from bayeshmm.data.column import label, show, show_all
from bayeshmm.model.parameters.parameter import distinct_labels
from bayeshmm.support.masks import first_true

# Pairs of a covariate and its labels.
Categories = tuple[tuple[Hashable, tuple], ...]

MAX_LEVELS = 200
# A term whose unexplained share of spread is below this is a combination of the others.
_COLLINEAR = 1e-7


@dataclass(frozen=True)
class Design:
    """How columns become terms: a number as it is, and labels as indicators.

    Attributes:
        columns: The covariates' names.
        levels: For each column None if it holds numbers, and otherwise its labels. The first
            label is the baseline and has no indicator.
        full: A column of labels whose first has an indicator too, in place of an intercept.
    """

    columns: tuple[Hashable, ...]
    levels: tuple[tuple[Hashable, ...] | None, ...]
    full: Hashable = None

    @classmethod
    def of(
        cls,
        table: Table | None,
        columns: Sequence[Hashable],
        needed: np.ndarray | None = None,
        intercept: bool = True,
        categories: Categories = (),
    ) -> "Design":
        """Levels are those in the `needed` steps of `table`, or without one those declared."""
        declared = dict(categories)
        levels = tuple(
            declared.get(c) if table is None else _levels(table, c, needed, declared.get(c))
            for c in columns
        )
        labelled = (column for column, own in zip(columns, levels, strict=True) if own is not None)
        return cls(tuple(columns), levels, None if intercept else next(labelled, None))

    @property
    def terms(self) -> tuple[str, ...]:
        """The label of each column of `matrix`, such as "price" or "season[winter]"."""
        terms = []
        for column, levels in zip(self.columns, self.levels, strict=True):
            if levels is None:
                terms.append(str(column))
            else:
                terms += [f"{column}[{level}]" for level in levels[column != self.full :]]
        return tuple(terms)

    def present(self, table: Table) -> np.ndarray:
        """Whether no covariate is missing, at each step."""
        present = np.ones(table.num_steps, bool)
        for column, levels in zip(self.columns, self.levels, strict=True):
            if levels is None:
                present &= ~np.isnan(table.numbers(column))
            else:
                present &= ~table.is_missing(column)
        return present

    def known(self, table: Table) -> np.ndarray:
        """Whether no covariate is missing or has a new label, at each step."""
        known = self.present(table)
        for column, levels in zip(self.columns, self.levels, strict=True):
            if levels is not None:
                known &= _codes(table, column, levels, np.zeros_like(known)) < len(levels)
        return known

    def matrix(self, table: Table, needed: np.ndarray) -> np.ndarray:
        """The terms (T, P). Steps that are not `needed` repeat one that is, or else hold 0."""
        blocks = [np.zeros((table.num_steps, 0))]
        for column, levels in zip(self.columns, self.levels, strict=True):
            if levels is None:
                block = table.numbers(column)[:, None]
                missing = np.isnan(block[:, 0])
            else:
                codes = _codes(table, column, levels, needed)
                block, missing = codes[:, None] == np.arange(len(levels)), codes < 0
                block = block[:, int(column != self.full) :]
            if (step := first_true(missing & needed)) is not None:
                raise ValueError(
                    f"{table.where(step, column)}: the covariate is missing, and the model "
                    "needs it here. Fill it in, for example by interpolation, or leave the column "
                    "out of the covariates."
                )
            blocks.append(block)
        matrix = np.concatenate(blocks, axis=1, dtype=float)
        matrix[~needed] = matrix[needed.argmax()] if needed.any() else 0
        return matrix


def covariate_names(covariates: Any) -> tuple[Hashable, ...]:
    """A user's `covariates` argument as distinct column names. One name may stand alone."""
    if isinstance(covariates, str | int):
        return (covariates,)
    is_list = np.iterable(covariates) and not isinstance(covariates, set | dict)
    names = tuple(map(label, covariates)) if is_list and np.ndim(covariates) == 1 else None
    if names is None or not all(isinstance(name, str | int) for name in names):
        raise ValueError(
            f"covariates must be a list of column names, got a {type(covariates).__name__}. "
            "Put the values in the data frame, and name their columns here."
        )
    if len(set(names)) < len(names):
        raise ValueError(f"covariates must be distinct column names, got {show_all(names)}.")
    return names


def declared_categories(categories: Any, covariates: tuple) -> Categories:
    """A user's `categories` argument, checked and hashable."""
    try:
        given = {} if categories is None else dict(categories)
    except (TypeError, ValueError):
        raise ValueError(
            f"categories must be a dict of covariates and their labels, got {categories!r}."
        ) from None
    pairs = []
    for column, labels in given.items():
        if column not in covariates:
            raise ValueError(
                f"categories names {show(column)}, but the covariates are "
                f"{show_all(covariates) or 'none'}."
            )
        what = f"The categories of {show(column)}"
        labels = tuple(map(label, distinct_labels(what, labels)))
        if not 2 <= len(labels) <= MAX_LEVELS:
            raise ValueError(f"{what} must number from 2 to {MAX_LEVELS}, got {len(labels):,}.")
        pairs.append((label(column), labels))
    return tuple(pairs)


def centres_and_units(
    matrix: np.ndarray, needed: np.ndarray, terms: Sequence[str], intercept: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Each term's mean and standard deviation over the `needed` steps.

    With no intercept to absorb a shift, the centres are 0 and the units are root mean squares.
    Terms whose effects could not be told apart are refused by name.
    """
    rows = matrix[needed]
    if not len(terms):
        return np.zeros(0), np.ones(0)
    if len(rows) < len(terms) + intercept:
        raise ValueError(
            f"The terms {show_all(terms)} need at least {len(terms) + intercept} usable rows, "
            f"but the data have {len(rows)}. Use fewer terms or more data."
        )
    centre, unit = sizes(rows, intercept)
    # Rounding alone leaves a spread of a few parts in 1e16.
    if (j := first_true(unit <= 1e-14 * abs(centre))) is not None:
        raise ValueError(
            f"The term {show(terms[j])} is constant ({rows[0, j]:g}) in the rows that the model "
            "uses, so its effect cannot be estimated. Leave it out."
        )
    triangle = np.linalg.qr((rows - centre) / (unit * np.sqrt(len(rows))), mode="r")
    if (j := first_true(abs(np.diag(triangle)) < _COLLINEAR)) is not None:
        weights = np.linalg.solve(triangle[:j, :j], triangle[:j, j])
        others = [terms[i] for i in np.flatnonzero(abs(weights) > 1e-5).tolist()]
        raise ValueError(
            f"The term {show(terms[j])} is collinear with {show_all(others)}, so their effects "
            "cannot be told apart. Leave one of them out."
        )
    return centre, unit


def sizes(rows: np.ndarray, intercept: bool) -> tuple[np.ndarray, np.ndarray]:
    """`centres_and_units` of these rows, unchecked."""
    centre = rows.mean(0) * intercept
    return centre, np.sqrt(((rows - centre) ** 2).mean(0))


def _levels(
    table: Table, column: Hashable, needed: np.ndarray | None, declared: tuple | None
) -> tuple | None:
    if declared is None and table.is_numeric(column):
        return None
    levels = declared or table.levels(column)
    if needed is not None:
        used = set(np.unique(table.codes(column, levels)[needed]))
        levels = tuple(level for code, level in enumerate(levels) if code in used)
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"The covariate {show(column)} has {len(levels):,} different labels, and the limit is "
            f"{MAX_LEVELS}. If they are numbers held as text, convert them with pd.to_numeric."
        )
    if len(levels) < 2:
        raise ValueError(
            f"The covariate {show(column)} is constant ({show_all(levels) or 'always missing'}) "
            "in the rows that the model uses, so its effect cannot be estimated. Leave it out."
        )
    return levels


def _codes(table: Table, column: Hashable, levels: tuple, needed: np.ndarray) -> np.ndarray:
    """Positions in `levels`, -1 where missing. Other labels are refused only where `needed`."""
    new = tuple(level for level in table.levels(column, levels) if level not in levels)
    codes = table.codes(column, (*levels, *new))
    if (step := first_true(needed & (codes >= len(levels)))) is not None:
        raise ValueError(
            f"{table.where(step, column)}: the label {show(new[codes[step] - len(levels)])} "
            f"is new, so the model has no effect for it. It knows {show_all(levels)}."
        )
    return codes
