"""Covariate columns as a matrix of terms."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayeshmm.data import Table
from bayeshmm.data.column import label, show, show_all
from bayeshmm.model.parameters.parameter import distinct_labels
from bayeshmm.support.limits import MAX_TERMS, require_room
from bayeshmm.support.masks import first_true

# Pairs of a covariate and its labels.
Categories = tuple[tuple[Hashable, tuple], ...]

MAX_LEVELS = 200


@dataclass(frozen=True)
class Factor:
    """A column's indicators, or its powers up to `degree`; with a `period`, that many harmonics."""

    column: Hashable
    degree: int = 1
    period: float | None = None


# Each term of a product multiplies one column of each of its factors.
Product = tuple[Factor, ...]


@dataclass(frozen=True)
class Design:
    """How columns become terms.

    Attributes:
        columns: The covariates' names.
        levels: For each column None if it holds numbers, and otherwise its labels. The first
            label is the baseline and has no indicator.
        full: A column of labels whose first has an indicator too, in place of an intercept.
        stated: The products, unless each column is one by itself.
    """

    columns: tuple[Hashable, ...] = ()
    levels: tuple[tuple[Hashable, ...] | None, ...] = ()
    full: Hashable = None
    stated: tuple[Product, ...] = ()

    @classmethod
    def of(
        cls,
        table: Table | None,
        products: Sequence[Product],
        needed: np.ndarray | None = None,
        intercept: bool = True,
        categories: Categories = (),
    ) -> "Design":
        """Levels are those in the `needed` steps of `table`, or without one those declared."""
        declared, factors = dict(categories), [factor for each in products for factor in each]
        levels = {
            c: declared.get(c) if table is None else _levels(table, c, needed, declared.get(c))
            for c in dict.fromkeys(factor.column for factor in factors)
        }
        for factor in factors:
            if factor != Factor(factor.column):
                require_numbers(factor.column, levels[factor.column], "a curve")
        alone = (own[0].column for own in products if len(own) == 1 and levels[own[0].column])
        full = None if intercept else next(alone, None)
        design = cls(tuple(levels), tuple(levels.values()), full, tuple(products))
        if sum(design.widths) > MAX_TERMS:
            raise ValueError(f"The limit is {MAX_TERMS} terms, got {sum(design.widths):,}.")
        return design

    @property
    def products(self) -> tuple[Product, ...]:
        return self.stated or tuple((Factor(column),) for column in self.columns)

    @property
    def widths(self) -> list[int]:
        """The number of terms in each product."""
        return [int(np.prod(list(map(len, self._labels(each))))) for each in self.products]

    @property
    def terms(self) -> tuple[str, ...]:
        """The label of each column of `matrix`, such as "price", "price^2" or "season[winter]"."""
        choices = (itertools.product(*self._labels(each)) for each in self.products)
        return tuple(":".join(choice) for each in choices for choice in each)

    @cached_property
    def lower_orders(self) -> dict[int, list[int]]:
        """For each power or interaction, lowest first, the simpler terms in the same columns."""
        about = []
        for product in self.products:
            degrees = [
                [1] * len(labels) if f.period or f.degree == 1 else range(1, f.degree + 1)
                for f, labels in zip(product, self._labels(product), strict=True)
            ]
            columns = {factor.column for factor in product}
            about += [(sum(choice), columns) for choice in itertools.product(*degrees)]
        return {
            j: [i for i, other in enumerate(about) if other[0] < degree and other[1] <= columns]
            for j, (degree, columns) in sorted(enumerate(about), key=lambda pair: pair[1][0])
            if degree > 1
        }

    def levels_of(self, column: Hashable) -> tuple | None:
        return self.levels[self.columns.index(column)]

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
        matrix = self._multiplied(lambda factor: self._block(factor, table, needed), len(needed))
        matrix[~needed] = matrix[needed.argmax()] if needed.any() else 0
        return matrix

    def matrix_at(self, at: Table, training: Table | None, needed: np.ndarray | None) -> np.ndarray:
        """The terms for the values of `at=`.

        A column that it leaves out is held: a number at its mean over the `needed` steps of the
        training data, labels at their shares there, and a cycle at its average.
        """

        def block(factor: Factor) -> np.ndarray:
            if factor.column in at.columns:
                return self._block(factor, at, np.ones(at.num_steps, bool))
            if factor.period:
                return np.zeros((1, 2 * factor.degree))
            if training is None:
                raise ValueError(
                    f"The model depends on {factor.column!r}, and these parameters have no "
                    "training data to take its mean from. Give a value: "
                    f"at={{{factor.column!r}: ...}}."
                )
            assert needed is not None
            mean = self._block(Factor(factor.column), training, needed)[needed].mean(0)[None]
            return mean ** np.arange(1, factor.degree + 1)

        return self._multiplied(block, at.num_steps)

    def _multiplied(self, block: Callable[[Factor], np.ndarray], steps: int) -> np.ndarray:
        def times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return (left[:, :, None] * right[:, None]).reshape(steps, -1)

        require_room("The terms", "Use fewer terms or steps.", steps=steps, terms=sum(self.widths))
        blocks = [np.zeros((steps, 0))]
        for product in self.products:
            own = (block(factor)[:, self._skipped(product, factor) :] for factor in product)
            blocks.append(reduce(times, own, np.ones((steps, 1))))
        return np.hstack(blocks)

    def _block(self, factor: Factor, table: Table, needed: np.ndarray) -> np.ndarray:
        """A factor's columns, with an indicator for every label."""
        column, orders = factor.column, np.arange(1, factor.degree + 1)
        if (levels := self.levels_of(column)) is None:
            x = table.numbers(column)[:, None]
            is_power = factor.degree > 1 and factor.period is None
            with np.errstate(over="ignore"):  # `Basis.checked` names the term.
                block, missing = x**orders if is_power else x, np.isnan(x[:, 0])
        else:
            codes = _codes(table, column, levels, needed)
            block, missing = codes[:, None] == np.arange(len(levels)), codes < 0
        if (step := first_true(missing & needed)) is not None:
            remedy = "Fill it in, for example by interpolation"
            if step not in table.steps and not table.past.any():
                remedy = "Add a row with its value for each skipped time, as with .asfreq()"
            raise ValueError(
                f"{table.where(step, column)}: the covariate is missing, and the model "
                f"needs it here. {remedy}, or leave the column out of the covariates."
            )
        if factor.period is None:
            return block
        angles = 2 * np.pi * (x / factor.period % 1) * orders
        # Rounding leaves a trace where a sine is 0 at every value, which would pass for a term.
        return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(len(x), -1).round(13)

    def _skipped(self, product: Product, factor: Factor) -> int:
        """1 if a factor's first label is the baseline."""
        is_full = product == (Factor(self.full),)
        return int(self.levels_of(factor.column) is not None and not is_full)

    def _labels(self, product: Product) -> list[list[str]]:
        labels = []
        for factor in product:
            column, orders = factor.column, range(1, factor.degree + 1)
            if (levels := self.levels_of(column)) is not None:
                own = [f"{column}[{level}]" for level in levels[self._skipped(product, factor) :]]
            elif factor.period is None:
                own = [f"{column}^{n}" if n > 1 else str(column) for n in orders]
            else:
                turns = [f"{f'{n} ' * (n > 1)}{column}/{factor.period:g}" for n in orders]
                own = [f"{wave}({turn})" for turn in turns for wave in ("sin", "cos")]
            labels.append(own)
        return labels


def usable_steps(
    designs: Iterable[Design], table: Table, used: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """Where a channel needs its covariates, or has them and so can be simulated.

    Args:
        used: The steps that add a term to the likelihood.
        held: Those with a response. Later ones are forecast, so a new label there is an error.
    """
    so_far = np.cumsum(held)
    ahead = ~held & (so_far == np.repeat(so_far[table.lengths.cumsum() - 1], table.lengths))
    usable = np.ones_like(used)
    for design in designs:
        usable &= design.known(table) | ahead & design.present(table)
    return used | usable


def require_numbers(column: Hashable, levels: tuple | None, what: str) -> None:
    if levels is not None:
        raise ValueError(
            f"The column {show(column)} holds labels ({show_all(levels, 5)}), and {what} needs "
            "numbers. Convert it with pd.to_numeric, or use Linear or Pooled for labels."
        )


def require_distinct_names(terms: Sequence[str]) -> None:
    if len(set(terms)) < len(terms):
        repeated = next(term for term in terms if terms.count(term) > 1)
        raise ValueError(
            f"Two of the terms {show_all(terms)} share a name, {show(repeated)}. Leave one out, or "
            "rename its column."
        )


def declared_categories(categories: Any, covariates: tuple) -> Categories:
    """A user's `categories` argument, checked and hashable."""
    try:
        given = {} if categories is None else dict(categories)
    except TypeError, ValueError:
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
