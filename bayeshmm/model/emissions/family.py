"""The base class of emission families."""

import copy
import inspect
import keyword
from collections.abc import Hashable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from bayeshmm.data import Table
from bayeshmm.kernels.statistics import EachStep, States
from bayeshmm.model.conjugate.base import Conjugate
from bayeshmm.model.emissions.scaling import Scale, scale_of
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.labelled import LabelledArray, has_open, own_copy, with_labels
from bayeshmm.model.parameters.parameter import Axes, Parameter
from bayeshmm.model.parameters.priors import Stored, show
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.parameters.supports import bounds
from bayeshmm.model.terms.stated import Pooled, Term, baseline_of, terms_of
from bayeshmm.support.masks import first_true
from bayeshmm.support.pytree import Array, Values

Columns = tuple[Hashable, ...]
# Arrays with a row for each step: "y", with gaps filled by a valid value; "seen", false in the
# gaps; and whatever else the family computes once. Rows added as padding are not seen.
Observed = dict[str, Array]


class Family:
    """The distribution of an observation given its state.

    A subclass declares `parameters`, `support`, `default_priors` and `distribution`, and gets ML,
    MAP, NUTS and every query. The other methods have defaults that suit one number a step.

    Each parameter is an argument: omitted for the default prior, a NumPyro distribution for that
    prior, a number or array to fix it (None for entries that stay free), `Shared()` for one value
    in all states, or terms. Any other attribute that a subclass sets is a setting, and must be
    plain data.

    A `support` of vectors makes it a family of whole rows. Each parameter then has as many axes of
    columns as its constraint has dimensions.

    >>> import numpyro.distributions as dist
    >>> from bayeshmm import Shared
    >>> class Laplace(Family):
    ...     parameters = {"loc": constraints.real, "scale": constraints.positive}
    ...     def default_priors(self, y):
    ...         sd = y.std()
    ...         return {"loc": dist.Normal(y.mean(), 2 * sd), "scale": dist.Gamma(2, 2 / sd)}
    ...     def distribution(self, loc, scale):
    ...         return dist.Laplace(loc, scale)
    >>> Laplace(scale=Shared())
    Laplace(scale=Shared())
    """

    parameters: ClassVar[dict[str, constraints.Constraint]]
    support: ClassVar[constraints.Constraint] = constraints.real
    # The parameter in the data's units that makes the likelihood unbounded as it goes to zero.
    spread: ClassVar[str | None] = "scale"
    # Positive parameters and covariances whose default priors widen if a state lies in their tail.
    sizes: ClassVar[tuple[str, ...]] = ()
    # Whether the family takes several columns without being keyed by a tuple of them.
    multivariate: ClassVar[bool] = True
    # Whether an earlier value means something as a number, which a label or an angle does not.
    has_lags: ClassVar[bool] = True
    # Settings that hold names, of which compiled code uses at most the number. A subclass might use
    # more, so it does not inherit this.
    name_settings: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *values: Any, **arguments: Any) -> Self:
        """Python's own error for `Gaussian(mean=0)` would not say what the names are."""
        taken = inspect.signature(cls.__init__).parameters if arguments else {}
        is_open = any(p.kind is p.VAR_KEYWORD for p in taken.values())
        if set(arguments) - set(names := list(taken)[1:]) and not is_open:
            raise ValueError(f"{cls.__name__} takes {', '.join(names)}; got {list(arguments)}.")
        return super().__new__(cls)

    def __init__(self, *values: Any, **arguments: Any) -> None:
        given = dict(zip(self.parameters, values, strict=False))
        if len(values) > len(given) or set(arguments) - (set(self.parameters) - set(given)):
            raise ValueError(
                f"{type(self).__name__} takes each of {', '.join(self.parameters)} at most once, "
                f"got {len(values)} by position and {list(arguments)} by name."
            )
        given |= arguments
        self.arguments = {k: _own(v) for k, v in given.items() if v is not None}

    def __init_subclass__(cls, **options: Any) -> None:
        """Let `help` and editors show the parameters of a family that has no `__init__`."""
        super().__init_subclass__(**options)
        names, signature = getattr(cls, "parameters", None), None
        if cls.__init__ is Family.__init__ and isinstance(names, dict):
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            if all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
                listed = [inspect.Parameter(name, kind, default=None) for name in names]
                signature = inspect.Signature(listed)
        cls.__signature__ = signature  # type: ignore[attr-defined]

    def set_joint_prior(self, prior: Any, kind: type) -> None:
        """Keep a `prior=` argument, which must be of the class `kind`."""
        if prior is None:
            return
        if not isinstance(prior, kind):
            raise ValueError(f"prior must be a bayeshmm.{kind.__name__}, got {prior!r}.")
        own = {name: with_labels(value) for name, value in vars(prior).items()}
        self.arguments["prior"] = copy.deepcopy(type(prior)(**own))

    def default_priors(self, y: np.ndarray) -> dict[str, Distribution]:
        """A weak prior for each parameter, scaled to the observed `y`: one column, or vectors."""
        raise NotImplementedError(f"{type(self).__name__} must define default_priors.")

    def distribution(self, *args: Any, **values: Any) -> Distribution:
        """The NumPyro distribution of an observation. Parameters arrive by name, and broadcast."""
        raise NotImplementedError(f"{type(self).__name__} must define distribution.")

    def log_prob(self, y: Array, *args: Any, **values: Any) -> Array:
        """The log-likelihood of `y`, if it is not the density of `distribution`."""
        return self.distribution(**values).log_prob(y)

    def cdf(self, y: Array, *args: Any, **values: Any) -> Array:
        """P(Y <= y), if `distribution` lacks it. Only residuals need it."""
        return self.distribution(**values).cdf(y)

    # Shapes and data.

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> Self:
        """The family with any settings filled in from the data, or else from fixed `values`."""
        return self

    def narrowed(self, slot: Slot, priors: bool) -> Slot:
        """What was asked of a parameter, with any limits or prior that the settings add."""
        return slot

    def covariates(self) -> Columns:
        """The columns that the family reads besides its own."""
        return ()

    @property
    def needs(self) -> Needs:
        return Needs(self.covariates())

    def axes(self, name: str, columns: Columns) -> Axes:
        """The dimensions of a parameter after its states."""
        if self.support.event_dim:
            both = ("column", columns), ("other_column", columns)
            return both[: self.parameters[name].event_dim]
        return (("column", columns),) if len(columns) > 1 else ()

    def num_columns(self, values: Values) -> int:
        """The number of columns that fixed `values` imply, where there are no data to say."""
        return max([np.shape(value)[1] for value in values.values() if np.ndim(value) > 1] + [1])

    def read(self, table: Table, columns: Columns) -> Observed:
        """The checked observations, shaped (T,) for one column and (T, D) for several."""
        if self.support.event_dim:
            return self._read_vectors(table, columns)
        read = [self._read_column(table, column) for column in columns]
        y, seen = read[0] if len(read) == 1 else (np.stack(x, -1) for x in zip(*read, strict=True))
        return {"y": y, "seen": seen}

    def write(self, y: np.ndarray) -> Any:
        """Simulated values of one column, as a user would hold them."""
        return y.astype(int) if self.support.is_discrete and not np.isnan(y).any() else y

    def as_lag(self, y: Array) -> Array:
        """An earlier value as a term. On a log link, one that grew like y itself would explode."""
        module = np if isinstance(y, np.ndarray) else jnp
        if self.support is constraints.nonnegative_integer:
            return module.log1p(y)
        return module.log(y) if self.support is constraints.positive else 1.0 * y

    def require_lags(self, columns: Columns) -> None:
        """Raise ValueError unless the family's earlier values can be terms."""
        if len(columns) > 1 or self.needs.earlier_rows or not self.has_lags:
            raise ValueError(
                "Lags needs one column of plain numbers, with no lags of its own. For vectors use "
                "Regression(lags=...); or give the earlier values a column, and use Linear."
            )

    def require_level(self, name: str) -> None:
        """Raise ValueError unless the parameter is a level, whose link is that of `as_lag`."""
        levels = [
            (constraints.real, ("loc",)),
            (constraints.positive, ("loc", "mean")),
            (constraints.nonnegative_integer, ("mean", "rate")),
        ]
        if not any(self.support is support and name in own for support, own in levels):
            raise ValueError(
                "Mean-adjusted lags act on the level that the values vary about, which "
                f"{type(self).__name__}'s {name} is not. Write, for example, "
                "Gaussian(loc=Linear('x') + Lags(4, mean_adjusted=True))."
            )

    # Densities and draws. `values` are shaped (K, ...), or (T, K, ...) where they vary by step.

    def log_density(self, values: Values, observed: Observed) -> Array:
        """log p(y_t | state k), (T, K); 0 where nothing is seen."""
        terms = self.log_prob(observed["y"][:, None], **values)
        if self.support.event_dim:
            return jnp.where(observed["seen"][:, :1], terms, 0)
        return self.over_seen(terms, observed)

    def cdf_bounds(self, values: Values, observed: Observed) -> tuple[Array, Array]:
        """P(Y < y_t | state k) and P(Y <= y_t | state k), (T, K) or (T, K, D), for residuals.

        They differ where y has mass of its own. Entries that were not seen mean nothing.
        """
        y = observed["y"][:, None]
        upto = self.cdf(y, **values)
        return (self.cdf(y - 1, **values) if self.support.is_discrete else upto), upto

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        """One observation a step, given `values` (T, ...) along a path."""
        return self.distribution(**values).sample(key)

    def moments(self, values: Values) -> tuple[Array, Array]:
        """Each state's mean and standard deviation, by which states are ordered."""
        distribution = self.distribution(**values)
        return distribution.mean, jnp.sqrt(distribution.variance)

    def marginal(self, values: Values, observed: Observed) -> "tuple[Family, Values]":
        """A family whose `cdf` and `mean_and_sd` need nothing else of a step, and its values."""
        return self, values

    def mean_and_sd(self, values: Values) -> tuple[Array, Array]:
        """Those of each column, where `moments` only stands in for them."""
        return self.moments(values)

    def can_predict(self, observed: Observed) -> Array:
        """Whether each step has what its distribution depends on, earlier values aside."""
        return True

    def typical_moments(self, values: Values, parameters: tuple[Parameter, ...]) -> tuple:
        """`moments` at typical covariates, which the bound `parameters` may know."""
        return self.moments(values)

    # Fitting.

    def with_transforms(self, parameters: list[Parameter], observed: Observed) -> list[Parameter]:
        """The parameters, in coordinates of the family's own if those suit it better."""
        return parameters

    def priors_for(self, observed: Observed) -> dict[str, Distribution]:
        """`default_priors`, with those of several columns side by side."""
        if self.support.event_dim:
            return self.default_priors(observed["y"][observed["seen"][:, 0]])
        if observed["y"].ndim == 1:
            return self.default_priors(seen_values(observed)[0])
        priors = [self.default_priors(y) for y in seen_values(observed)]
        stored = [{name: Stored.of(prior) for name, prior in each.items()} for each in priors]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves, -1), *stored)
        return {name: prior.build() for name, prior in stacked.items()}

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Conjugate | None:
        """The conjugate prior that honours what the user asked of each parameter, if any does."""
        return None

    def statistics(self, values: Values, observed: Observed, states: States) -> Any:
        """The sufficient statistics for that prior's `update`."""
        raise NotImplementedError

    def averaged(self, q: Any, values: Values, observed: Observed) -> tuple[Values, Array]:
        """E[log density] under a conjugate `q`: values to take the density at, and what to add.

        `values` supplies the fixed parameters. What is added is (T or 1, K or 1). Whatever is
        unseen within a state is summed out after the averaging, the best that a variational bound
        can do.
        """
        values = with_effective(values, q)
        each_step = EachStep(len(next(iter(values.values()))))
        terms = q.correction(self.statistics(values, observed, each_step))
        return values, terms.sum(tuple(range(2, terms.ndim)))

    def obstacle_to_averaging(self, observed: Observed) -> str | None:
        """Words for any data that `averaged` cannot take."""
        return None

    def possible_states(self, values: Values, observed: Observed) -> np.ndarray | None:
        """Which states (T, K) can emit each row, if typical `values` rule some out."""
        return None

    def hides_more(self, observed: Observed) -> bool:
        """Whether `statistics` must infer more than the states, such as a mixture's component."""
        return False

    def features(self, observed: Observed) -> np.ndarray:
        """Numbers (T, F) that are alike within a state, NaN where unseen, for start values."""
        return np.where(observed["seen"], observed["y"], np.nan).reshape(len(observed["y"]), -1)

    def matched(self, y: np.ndarray) -> Values:
        """Rough estimates from one state's values in one column, which shorten a gradient climb."""
        return {}

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        """Each state's spread over a typical one, (K,) or (K, D), by which a collapse is seen.

        `values` holds the free parameters alone.
        """
        if self.spread not in values:
            return None
        spread = values[self.spread]
        if self.support.event_dim and self.parameters[self.spread].event_dim != 1:
            return None
        return spread / scales_of(observed).within

    def tidy(self, draws: Values, dims: dict[str, tuple[str, ...]]) -> Values:
        """Draws (N, ...) with the family's own labels, such as components, made consistent.

        They also hold the parameters of any terms, which must move too. `dims` has those of each.
        """
        return draws

    def alike_labels(self, dims: dict[str, tuple[str, ...]], num_states: int) -> list[int]:
        """The size of each set of labels that `tidy` puts in order."""
        return []

    @staticmethod
    def over_seen(terms: Array, observed: Observed) -> Array:
        """Add up (T, K) or (T, K, D) log-densities over the entries that were seen."""
        terms = jnp.where(observed["seen"][:, None], terms, 0)
        return terms if terms.ndim == 2 else terms.sum(-1)

    # Identity: families with equal outlines share compiled code.

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "arguments"}

    def outline(self) -> Hashable:
        """All that compiled code may use of the family."""

        def seen(name: str, value: Any) -> Hashable:
            if name in vars(type(self)).get("name_settings", ()):
                return len(value) if isinstance(value, tuple) else value is None
            return value.outline() if isinstance(value, Family) else repr(value)

        return type(self), *((name, seen(name, value)) for name, value in self.settings.items())

    @property
    def fixed(self) -> Values:
        """The arguments that fix a parameter."""
        values = {name: value for name, value in self.baselines.items() if _is_value(value)}
        return {name: value for name, value in values.items() if not has_open(value)}

    @property
    def free_names(self) -> list[str]:
        """The parameters that `with_params` needs, those of terms aside."""
        pooled = [n for n, x in self.arguments.items() if isinstance(x, Pooled) and x.is_plain]
        free = [name for name in self.parameters if name not in self.fixed]
        return free + [f"{name}_spread" for name in pooled]

    @property
    def baselines(self) -> dict[str, Any]:
        """The arguments without their terms."""
        baselines = {name: baseline_of(argument) for name, argument in self.arguments.items()}
        return {name: baseline for name, baseline in baselines.items() if baseline is not None}

    @property
    def stated_terms(self) -> dict[str, tuple[Term, ...]]:
        """The terms of each parameter that has any."""
        return {name: terms_of(x) for name, x in self.arguments.items() if terms_of(x)}

    def changed(self, **attributes: Any) -> Self:
        """A copy with other settings or `arguments`."""
        family = copy.copy(self)
        vars(family).update(attributes)
        return family

    def __eq__(self, other: Any) -> bool:
        same = type(self) is type(other) and repr(self.settings) == repr(other.settings)
        return same and (self is other or not (self.arguments or other.arguments))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in self.settings.items() if value is not None]
        shown += [f"{name}={_show_argument(value)}" for name, value in self.arguments.items()]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _read_column(self, table: Table, column: Hashable) -> tuple[np.ndarray, np.ndarray]:
        y = table.numbers(column)
        seen = ~np.isnan(y)
        if not seen.all():
            # Gaps get a valid value: masking a NaN afterwards would still poison the gradient.
            y = np.where(
                seen, y, y[seen.argmax()] if seen.any() else 1 if self.support.is_discrete else 0.5
            )
        if self.support is constraints.real:
            return y, seen
        if (step := first_true(seen & ~self.allows(y))) is not None:
            raise ValueError(
                f"{table.where(step, column)}: {type(self).__name__} needs "
                f"{self.requirement()}, got {y[step]:g}. {self.advice(y[step])}"
            )
        return y, seen

    def _read_vectors(self, table: Table, columns: Columns) -> Observed:
        y = np.column_stack([table.numbers(column) for column in columns])
        seen = ~np.isnan(y)
        whole = seen.all(1)
        if (step := first_true(whole != seen.any(1))) is not None:
            raise ValueError(
                f"{table.where(step, columns[seen[step].argmin()])}: {type(self).__name__} needs "
                "all the values of a row or none. Use NaN in every column."
            )
        if (step := first_true(whole & ~np.asarray(self.support(y)))) is not None:
            raise ValueError(
                f"{table.where(step)}: {type(self).__name__} needs rows in its support, "
                f"{self.support}, got {show(y[step])}."
            )
        valid = (
            y[whole.argmax()] if whole.any() else self.support.feasible_like(np.ones(len(columns)))
        )
        return {"y": np.where(seen, y, valid), "seen": seen}

    def allows(self, y: np.ndarray) -> np.ndarray:
        """Which values are valid observations."""
        if self.support is constraints.nonnegative_integer:
            return (y >= 0) & (np.floor(y) == y)  # NumPyro's remainder is ten times as slow
        return np.asarray(self.support(y))

    def requirement(self) -> str:
        """The support in words, for an error message."""
        return _show_support(self.support)

    def advice(self, value: float) -> str:
        """What to do about a value outside the support."""
        return "Use NaN for a missing value."


def with_effective(values: Values, q: Conjugate) -> Values:
    """`values` by state, with those that `q` covers at its effective ones."""
    effective = q.effective()
    return values | {name: jnp.broadcast_to(x, values[name].shape) for name, x in effective.items()}


def seen_rows(seen: Array) -> Array:
    """Whether anything was seen at each step."""
    return seen.reshape(len(seen), -1).any(1)


def seen_values(observed: Observed) -> list[np.ndarray]:
    """The values that were seen in each column."""
    y, seen = (np.reshape(observed[key], (len(observed[key]), -1)).T for key in ("y", "seen"))
    return [values if mask.all() else values[mask] for values, mask in zip(y, seen, strict=True)]


def scales_of(observed: Observed) -> Scale:
    """The sizes of the data: numbers for one column, and arrays for several."""
    return Scale(*np.array([scale_of(y) for y in seen_values(observed)]).T.squeeze())


def _show_support(support: constraints.Constraint) -> str:
    low, high = bounds(support)
    kind = "whole numbers" if support.is_discrete else "numbers"
    if support is constraints.boolean:
        return "0 or 1"
    if np.isinf(low):
        return kind if np.isinf(high) else f"{kind} {'<=' if support(high) else '<'} {high:g}"
    closed = bool(support(low))
    if np.isfinite(high):
        return f"{kind} {'' if closed else 'strictly '}between {low:g} and {high:g}"
    return f"{kind} {'>=' if closed else '>'} {low:g}"


def _show_argument(value: Any) -> str:
    if isinstance(value, Distribution):
        return str(Stored.of(value))
    is_plain = _is_value(value) and not isinstance(value, LabelledArray) and not has_open(value)
    return show(np.asarray(value)) if is_plain else repr(value)


def _own(argument: Any) -> Any:
    """An argument that later changes to the user's object cannot reach."""
    return own_copy(argument) if has_open(argument) else copy.copy(with_labels(argument))


def _is_value(argument: Any) -> bool:
    return isinstance(argument, int | float | list | tuple) or hasattr(argument, "ndim")
