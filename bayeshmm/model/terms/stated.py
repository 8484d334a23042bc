"""Terms as the user states them. They are plain data, so a saved fit holds no code."""

import itertools
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import reduce
from typing import Any

import numpy as np
from numpyro.distributions import Distribution, constraints

from bayeshmm.data.column import label, show, show_all
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.labelled import own_copy
from bayeshmm.model.parameters.parameter import Shared, checked
from bayeshmm.model.parameters.priors import Stored
from bayeshmm.model.terms.design import Categories, Factor, Product, declared_categories
from bayeshmm.support import limits

_BENDS = "For a curve with many bends, use Smooth."


class Stated:
    """A term or a sum of them, which `+` and `*` combine."""

    __array_ufunc__ = None  # so that an array plus a term is a baseline, not an array of sums

    def __add__(self, other: Any) -> "Sum":
        return Sum(terms_of(self) + terms_of(other), _one_baseline(self, other))

    def __radd__(self, other: Any) -> "Sum":
        return Sum(terms_of(self), _one_baseline(other, self))

    def __mul__(self, other: Any) -> "Stated":
        if not isinstance(other, Stated) or baseline_of(self + other) is not None:
            raise ValueError(
                f"An interaction is a product of terms with no baseline, got {self!r} * {other!r}. "
                "For a column, write Linear(column)."
            )
        pairs = itertools.product(terms_of(self), terms_of(other))
        products: list[Stated] = [Interaction.of(*pair) for pair in pairs]
        return reduce(Stated.__add__, products)


@dataclass(frozen=True, eq=False, repr=False)
class Term(Stated):
    """Something that is added to a parameter on the scale of its link.

    Args:
        shared: Whether all the states or moves that it acts on have one and the same effect.
        only: The states, or the (from, to) pairs, that it acts on. By default all.
    """

    _: KW_ONLY
    shared: bool = False
    only: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.shared, bool | np.bool_):
            raise ValueError(f"shared must be True or False, got {self.shared!r}.")
        if self.only is not None:
            # A bare tuple would not show whether it is two states or one move.
            is_several = np.iterable(self.only) and not isinstance(self.only, str | tuple)
            object.__setattr__(self, "only", list(self.only) if is_several else [self.only])

    @property
    def products(self) -> tuple[Product, ...]:
        """What the term's fixed coefficients multiply, or else its random ones."""
        return ()

    @property
    def declared(self) -> Categories:
        """The labels that it declares for its columns."""
        return ()

    @property
    def random(self) -> "Smooth | Pooled | None":
        """The part whose coefficients are random effects, if it has one."""
        return None

    @property
    def needs(self) -> Needs:
        return Needs(tuple(dict.fromkeys(f.column for each in self.products for f in each)))

    @property
    def is_plain(self) -> bool:
        """Whether each state or move has an effect of its own."""
        return not self.shared and self.only is None

    def __repr__(self) -> str:
        def shown(value: Any) -> str:
            return str(Stored.of(value)) if isinstance(value, Distribution) else repr(value)

        in_order = sorted(fields(self), key=lambda f: bool(f.kw_only))
        values = {f: getattr(self, f.name) for f in in_order}
        first, *others = values
        parts = [show_all(values[first]) if first.name == "columns" else show(values[first])]
        parts += [f"{f.name}={shown(values[f])}" for f in others if values[f] != f.default]
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Linear(Term):
    """A slope for each column, or a polynomial. Text and categorical columns become indicators.

    Args:
        degree: The highest power of a column of numbers.
        categories: `{column: its labels}`, the baseline first. By default those in the data.
        prior: A NumPyro prior on each coefficient, in the data's units.

    >>> Linear("temp", degree=2) + Cyclic("hour", 24, shared=True)
    Linear('temp', degree=2) + Cyclic('hour', period=24, shared=True)
    """

    columns: tuple
    degree: int = 1
    categories: Categories = ()
    prior: Distribution | None = None

    def __init__(
        self,
        *columns: Hashable,
        degree: int = 1,
        categories: Any = None,
        shared: bool = False,
        only: Any = None,
        prior: Distribution | None = None,
    ) -> None:
        if not columns:
            raise ValueError("Linear needs the name of a column.")
        columns = tuple(column_name("Linear's columns", column) for column in columns)
        vars(self).update(columns=columns, shared=shared, only=only, prior=_prior(prior))
        vars(self).update(degree=_count("degree", degree, 1, limits.MAX_DEGREE, _BENDS))
        vars(self).update(categories=declared_categories(categories, columns))
        self.__post_init__()

    @property
    def products(self) -> tuple[Product, ...]:
        return tuple((Factor(column, self.degree),) for column in self.columns)

    @property
    def declared(self) -> Categories:
        return self.categories


@dataclass(frozen=True, eq=False, repr=False)
class Cyclic(Term):
    """A sine and a cosine of `column`, which repeat every `period`.

    Args:
        order: The number of such pairs, each one cycle a period faster than the last.
        prior: A NumPyro prior on each coefficient.
    """

    column: Hashable
    period: float
    order: int = 1
    prior: Distribution | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        column_name("Cyclic's column", self.column)
        checked("period", self.period, (), constraints.positive)
        _count("order", self.order, 1, limits.MAX_HARMONICS, _BENDS)
        _prior(self.prior)

    @property
    def products(self) -> tuple[Product, ...]:
        return ((Factor(self.column, int(self.order), float(self.period)),),)


@dataclass(frozen=True, eq=False, repr=False)
class Offset(Term):
    """A column that is added as it is. For a rate, that is the logarithm of the exposure."""

    column: Hashable

    def __post_init__(self) -> None:
        super().__post_init__()
        column_name("Offset's column", self.column)

    @property
    def products(self) -> tuple[Product, ...]:
        return ((Factor(self.column),),)


@dataclass(frozen=True, eq=False, repr=False)
class Lags(Term):
    """Slopes on the channel's own last `order` values. A row that lacks them adds no term.

    Positive numbers enter as log y, counts as log(1 + y), and all else as it is.

    Args:
        mean_adjusted: Whether each enters as its deviation from the level of its own step's state.
            That is Hamilton's form, in which the level jumps as soon as the state changes.
        prior: A NumPyro prior on each coefficient.
    """

    order: int
    mean_adjusted: bool = False
    prior: Distribution | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        _count("order", self.order, 1, limits.MAX_LAGS)
        if not isinstance(self.mean_adjusted, bool | np.bool_):
            raise ValueError(f"mean_adjusted must be True or False, got {self.mean_adjusted!r}.")
        if self.mean_adjusted:
            most, remedy = limits.MAX_ADJUSTED_LAGS, "Use fewer, or plain Lags."
            limits.require_at_most(most, "mean-adjusted lags", self.order, remedy)
        _prior(self.prior)

    @property
    def products(self) -> tuple[Product, ...]:
        return tuple((Factor(name),) for name in lag_names(self.order))

    @property
    def needs(self) -> Needs:
        return Needs(earlier_rows=self.order)


@dataclass(frozen=True, eq=False, repr=False)
class Smooth(Term):
    """A curve whose smoothness is learned: a penalised cubic spline, linear beyond the data.

    Args:
        size: The number of knots, which bounds how much it can bend.
        period: If it repeats, after how long.
        spread: The scale of the half-normal prior on the curve's size, as in `Pooled`.
        prior: A NumPyro prior on that size, in place of the half-normal.
    """

    column: Hashable
    size: int = 10
    period: float | None = None
    _: KW_ONLY
    spread: float | None = None
    prior: Distribution | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        column_name("Smooth's column", self.column)
        _count("size", self.size, 3, limits.MAX_KNOTS)
        _prior(self.prior)
        for name in (name for name in ("period", "spread") if getattr(self, name) is not None):
            checked(f"Smooth's {name}", getattr(self, name), (), constraints.positive)

    @property
    def random(self) -> "Smooth":
        return self

    @property
    def needs(self) -> Needs:
        return Needs((self.column,))


@dataclass(frozen=True, eq=False, repr=False)
class Pooled(Term):
    """An effect for each group, drawn from a population whose spread is learned.

    Args:
        by: The column that names the group of each row.
        prior: A NumPyro prior on the population's value, or `Shared()` for one value in all states.
        spread: The scale of the half-normal prior on the standard deviation between groups. By
            default 1 on a log or logit scale, and otherwise scaled to the data.
    """

    by: Hashable
    prior: Any = None
    spread: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        column_name("Pooled's by", self.by)
        if not isinstance(self.prior, Distribution | Shared | None):
            raise ValueError(
                f"Pooled takes a NumPyro distribution or Shared() as its prior, got {self.prior!r}."
            )
        if self.spread is not None:
            checked("Pooled's spread", self.spread, (), constraints.positive)

    @property
    def random(self) -> "Pooled":
        return self

    @property
    def needs(self) -> Needs:
        return Needs(groups=(self.by,))


@dataclass(frozen=True, eq=False, repr=False)
class Interaction(Term):
    """The product of terms, without their own effects. At most one is `Smooth` or `Pooled`."""

    parts: tuple[Term, ...]
    prior: Distribution | None = None

    @classmethod
    def of(cls, *pair: Term) -> "Interaction":
        parts = tuple(x for t in pair for x in (t.parts if isinstance(t, Interaction) else (t,)))
        randoms = [part for part in parts if part.random]
        if len(randoms) > 1 or any(isinstance(part, Offset | Lags) for part in parts):
            raise ValueError(
                f"{' * '.join(map(repr, parts))} is no interaction. One takes Linear and Cyclic "
                "terms, and at most one Smooth or Pooled."
            )
        only = [part.only for part in parts if part.only is not None]
        priors = [prior for part in parts if (prior := getattr(part, "prior", None)) is not None]
        if len(only) > 1 or len(priors) > 1:
            raise ValueError("In an interaction, give only= and prior= to one of the terms.")
        shared = any(part.shared for part in parts)
        return cls(parts, next(iter(priors), None), shared=shared, only=next(iter(only), None))

    @property
    def products(self) -> tuple[Product, ...]:
        fixed = (part.products for part in self.parts if not part.random)
        return tuple(sum(choice, ()) for choice in itertools.product(*fixed))

    @property
    def declared(self) -> Categories:
        return tuple(pair for part in self.parts for pair in part.declared)

    @property
    def random(self) -> "Smooth | Pooled | None":
        return next((part.random for part in self.parts if part.random), None)

    @property
    def needs(self) -> Needs:
        return needs_of(self.parts)

    def __repr__(self) -> str:
        return " * ".join(map(repr, self.parts))


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Stated):
    """Terms, and what is asked of the baseline: None, a prior, `Shared` or a fixed value.

    Attributes:
        is_centred: Whether the terms are measured from their averages even if that is fixed.
    """

    terms: tuple[Term, ...]
    baseline: Any = None
    is_centred: bool = False

    def __repr__(self) -> str:
        baseline = self.baseline
        baseline = Stored.of(baseline) if isinstance(baseline, Distribution) else baseline
        return " + ".join(map(str, self.terms if baseline is None else (baseline, *self.terms)))


def terms_of(argument: Any) -> tuple[Term, ...]:
    """The terms in what the user gave for a parameter."""
    if isinstance(argument, Sum):
        return argument.terms
    return (argument,) if isinstance(argument, Term) else ()


def baseline_of(argument: Any) -> Any:
    """What is left of that without its terms."""
    if isinstance(argument, Sum):
        return argument.baseline
    if isinstance(argument, Pooled):
        return argument.prior
    return None if isinstance(argument, Term) else argument


def needs_of(terms: tuple[Term, ...]) -> Needs:
    return reduce(Needs.__or__, (term.needs for term in terms), Needs())


def is_mean_adjusted(term: Term) -> bool:
    return isinstance(term, Lags) and bool(term.mean_adjusted)


def refuse_lags(terms: tuple[Term, ...], what: str) -> None:
    if needs_of(terms).earlier_rows:
        raise ValueError(
            f"Lags are a channel's own earlier values, so {what} cannot have them. Give the "
            "earlier values a column, as with .shift(), and use Linear."
        )


def lag_names(order: int) -> list[str]:
    return [f"lag{lag}" for lag in range(1, order + 1)]


def covariate_list(covariates: Any) -> tuple:
    """A user's `covariates` argument as column names and terms. One may stand alone."""
    if isinstance(covariates, str | int | Stated):
        covariates = [covariates]
    is_list = np.iterable(covariates) and not isinstance(covariates, set | dict)
    given = list(map(label, covariates)) if is_list and np.ndim(covariates) == 1 else [None]
    if not all(isinstance(item, str | int | Stated) for item in given):
        raise ValueError(
            f"covariates must be a list of column names and terms, got a "
            f"{type(covariates).__name__}. Put the values in the data frame, and name their "
            "columns here."
        )
    if len(set(given)) < len(given):
        raise ValueError(f"covariates must be distinct column names, got {show_all(given)}.")
    for item in (x for x in given if isinstance(x, Stated) and baseline_of(x) is not None):
        raise ValueError(f"A list of covariates has no baseline to set, got {item!r}.")
    return tuple(x for item in given for x in terms_of(item) or (item,))


def as_terms(covariates: tuple, categories: Categories) -> tuple[Term, ...]:
    """A `covariate_list` with each name as a `Linear` term."""
    return tuple(
        x if isinstance(x, Term) else Linear(x, categories=[p for p in categories if p[0] == x])
        for x in covariates
    )


def column_name(argument: str, column: Any) -> Hashable:
    """`column`, if it can be the name of one."""
    if isinstance(column, bool) or not isinstance(column, str | int | np.integer):
        raise ValueError(
            f"{argument} must be the name of the column, got a {type(column).__name__}. Put the "
            "values in the data frame, and name their column here."
        )
    return label(column)


def _one_baseline(*sides: Any) -> Any:
    given = [x for x in map(baseline_of, sides) if x is not None]
    if len(given) > 1:
        raise ValueError(f"A sum of terms has one baseline, got {given[0]!r} and {given[1]!r}.")
    if any(isinstance(x, str) for x in given):
        raise ValueError(f"To add the column {given[0]!r}, write Linear({given[0]!r}).")
    return own_copy(given[0]) if given else None


def _count(name: str, value: Any, least: int, most: int, remedy: str = "") -> int:
    limits.require_at_most(most, name, limits.require_count(name, value, least), remedy)
    return int(value)


def _prior(prior: Any) -> Distribution | None:
    if not isinstance(prior, Distribution | None):
        raise ValueError(f"A term's prior must be a NumPyro distribution, got {prior!r}.")
    return prior
