"""Switching regression and autoregression."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, Normal, constraints

from bayeshmm.data import Table
from bayeshmm.data.column import show_all
from bayeshmm.kernels.statistics import Drawn, Expected, States
from bayeshmm.model.batch import Lookup
from bayeshmm.model.conjugate.base import Conjugate
from bayeshmm.model.conjugate.normal_inverse_gamma import NormalInverseGamma
from bayeshmm.model.conjugate.normal_inverse_wishart import MeanAndCovariance, NormalInverseWishart
from bayeshmm.model.emissions.family import Columns, Family, Observed, seen_rows
from bayeshmm.model.emissions.multivariate import completed, conditional_spread, with_patterns
from bayeshmm.model.emissions.regression.priors import Sizes, in_basis, residuals
from bayeshmm.model.emissions.regression.responses import RESPONSES, VECTOR, Response
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.parameter import Axes, Parameter
from bayeshmm.model.parameters.slot import Slot
from bayeshmm.model.parameters.transforms import Real
from bayeshmm.model.terms.basis import Basis, Coefficients
from bayeshmm.model.terms.binding import kind_of
from bayeshmm.model.terms.design import (
    Design,
    declared_categories,
    require_distinct_names,
    usable_steps,
)
from bayeshmm.model.terms.lags import has_lags, lagged
from bayeshmm.model.terms.stated import (
    Sum,
    Term,
    as_terms,
    covariate_list,
    is_mean_adjusted,
    lag_names,
    needs_of,
)
from bayeshmm.support.limits import MAX_TERMS
from bayeshmm.support.pytree import Array, Values


class Regression(Family):
    """A response whose mean is linear in covariates and in its own earlier values.

    A row whose lags are missing, or precede its sequence, adds no term to the likelihood.

    Args:
        covariates: Column names and terms. Text and categorical columns become indicators.
            Smooths, groups, offsets and terms with options act on a further parameter, `shift`.
        lags: How many earlier values of the response are terms. Counts enter as log(1 + y).
        categories: `{covariate: its labels}`, the baseline first. By default those in the data.
        coef: (state, term), or (state, term, column) for several responses, in the data's units.
            The terms are the intercept, then the covariates, then the lags.
        scale: A Gaussian response's standard deviation, or the covariance matrix of several.
        prior: A `NormalInverseGamma` over both, or a `NormalInverseWishart` for several responses.
            Its `count` is a number, one for each term, or a precision matrix over the terms.
        response: "gaussian", "poisson" (log link) or "logistic" (for 0 and 1).

    >>> from bayeshmm import HMM
    >>> walk = HMM(1, Regression(lags=1, coef=[0, 1], scale=1), initial=[1])
    >>> round(walk.with_params(transition=[[1]]).score([5.0, 6.0]), 4)  # log Normal(6 | 5, 1)
    -1.4189
    """

    sizes = ("scale",)
    name_settings = ("predictors", "categories", "design", "terms")

    def __init__(
        self,
        covariates: Any = (),
        lags: int = 0,
        intercept: bool = True,
        *,
        categories: Any = None,
        coef: Any = None,
        scale: Any = None,
        prior: NormalInverseGamma | NormalInverseWishart | None = None,
        response: str = "gaussian",
    ) -> None:
        if not isinstance(response, str) or response not in RESPONSES:
            raise ValueError(f"response must be one of {show_all(RESPONSES)}, got {response!r}.")
        if type(lags) is bool or not isinstance(lags, int | np.integer) or not 0 <= lags <= 200:
            raise ValueError(f"lags must be a whole number from 0 to 200, got {lags!r}.")
        if not isinstance(intercept, bool | np.bool_):
            raise ValueError(f"intercept must be True or False, got {intercept!r}.")
        if response != "gaussian" and not (scale is None and prior is None):
            raise ValueError(f"A {response} response has no scale or joint prior, only coef.")
        listed = covariate_list(covariates)
        lags = max([lags, *(term.order for term in listed if _place_of(term) == "lags")])
        self.predictors = tuple(term for term in listed if _place_of(term) == "coef")
        shift = tuple(term for term in listed if not _place_of(term))
        self.lags, self.has_shift = int(lags), bool(shift)
        names = tuple(name for name in listed if not isinstance(name, Term))
        self.categories = declared_categories(categories, names)
        self.intercept, self.response = bool(intercept), response
        self.design: Design | None = None
        self.terms: tuple[str, ...] = ()
        self.width = 1
        if not (self.predictors or lags or intercept):
            raise ValueError("Regression needs a term: covariates, lags or the intercept.")
        super().__init__(coef=coef, **({} if scale is None else {"scale": scale}))
        if shift:
            self.arguments["shift"] = Sum(shift, 0.0, self.intercept)
        is_wishart = isinstance(prior, NormalInverseWishart)
        self.set_joint_prior(prior, NormalInverseWishart if is_wishart else NormalInverseGamma)

    @property
    def parameters(self) -> dict:  # type: ignore[override]
        return self._kind.parameters | ({"shift": constraints.real} if self.has_shift else {})

    @property
    def support(self) -> Any:  # type: ignore[override]
        return self._kind.family.support

    @property
    def multivariate(self) -> bool:  # type: ignore[override]
        return self.response == "gaussian"

    # Shapes and data.

    def resolve(self, table: Table | None, columns: Columns, values: Values) -> Self:
        if len(columns) > 1 and not self.multivariate:
            raise ValueError(f"A {self.response} response is one column, got {show_all(columns)}.")
        if both := [column for column in columns if column in self.covariates()]:
            raise ValueError(f"{show_all(both)} cannot be its own covariate. Use lags= instead.")
        family, design = self.changed(width=len(columns)), self.design
        if design is None:
            needed = None if table is None else seen_rows(family._responses(table, columns)["seen"])
            stated = as_terms(self.predictors, self.categories)
            products = [product for term in stated for product in term.products]
            declared = tuple(pair for term in stated for pair in term.declared)
            design = Design.of(table, products, needed, self.intercept, declared)
        stems = [f"{column}." for column in columns] if len(columns) > 1 else [""]
        lags = (stem + name for name in lag_names(self.lags) for stem in stems)
        terms = (*["intercept"] * self.intercept, *design.terms, *lags)
        if len(terms) > MAX_TERMS:
            raise ValueError(f"The limit is {MAX_TERMS} terms, got {show_all(terms, 5)}.")
        require_distinct_names(terms)
        family = family.changed(design=design, terms=terms)
        if table is not None and not table.from_file and "coef" not in values:
            family._require_distinct_terms(table, columns)
        return family

    def covariates(self) -> Columns:
        return needs_of(as_terms(self.predictors, ())).covariates

    @property
    def needs(self) -> Needs:
        return Needs(self.covariates(), earlier_rows=self.lags)

    def axes(self, name: str, columns: Columns) -> Axes:
        if name in ("coef", "shift"):
            return (*[("term", self.terms)] * (name == "coef"), *super().axes(name, columns))
        return self._kind.family.axes(name, columns)

    def num_columns(self, values: Values) -> int:
        if np.ndim(values.get("scale", 0)) > 1:
            return np.shape(values["scale"])[-1]
        return np.shape(values["coef"])[-1] if np.ndim(values["coef"]) > 2 else 1

    def read(self, table: Table, columns: Columns) -> Observed:
        """Adds the standard "terms" with their "basis", and what a simulation needs."""
        assert self.design is not None
        observed = self._responses(table, columns)
        used, held = seen_rows(observed["seen"]), seen_rows(observed["held"])
        usable = usable_steps([self.design], table, used, held)
        terms = self._raw_terms(table, observed, usable)
        basis = Basis.of(
            terms[used] if used.any() else terms, self.intercept, self.design.lower_orders
        )
        basis = replace(basis, unit=np.where(basis.unit > 0, basis.unit, 1))
        terms = basis.terms(terms)
        if self.intercept:
            terms, basis = np.insert(terms, 0, 1, 1), basis.with_intercept()
        own = {"terms": terms, "basis": Lookup(basis), "usable": usable}
        return observed | own | {"continues": ~table.is_first}

    # Densities and draws.

    def log_density(self, values: Values, observed: Observed) -> Array:
        return self._kind.log_density(self._mean(values, observed), values, observed)

    def cdf_bounds(self, values: Values, observed: Observed) -> tuple[Array, Array]:
        family, own = self.marginal(values, observed)
        return family.cdf_bounds(own, observed)

    def marginal(self, values: Values, observed: Observed) -> tuple[Family, Values]:
        return self._kind.family, self._kind.values(self._mean(values, observed), values)

    def can_predict(self, observed: Observed) -> Array:
        return observed["usable"]

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        """With lags, observed responses are kept and the rest drawn given those before them.

        A draw is NaN where it would need a covariate that is missing.
        """
        basis, split = _basis(observed), len(self.terms) - self.lags * self.width
        coef = values["coef"].reshape(len(observed["y"]), len(self.terms), self.width)
        terms = basis.raw(observed["terms"])[:, :split, None]
        fixed_part, slopes = (terms * coef[:, :split]).sum(1), coef[:, split:]
        if self.has_shift:
            fixed_part += values["shift"].reshape(fixed_part.shape)
        drawn = self._kind.sample(key, values, observed, fixed_part, slopes)
        return drawn.reshape(observed["y"].shape)

    def moments(self, values: Values) -> tuple[Array, Array]:
        """Where every term but the first is 0."""
        return self._kind.family.moments(self._kind.values(values["coef"][:, 0], values))

    def typical_moments(self, values: Values, parameters: tuple[Parameter, ...]) -> tuple:
        """At the means of the terms in the training data."""
        transform = parameters[0].transform
        coef = (
            transform.embed(values["coef"])
            if isinstance(transform, Coefficients)
            else values["coef"]
        )
        return self.moments(values | {"coef": coef})

    # Fitting.

    def priors_for(self, observed: Observed) -> dict[str, Distribution]:
        shape = (len(self.terms), self.width)[: 1 + (self.width > 1)]
        sizes = self._sizes(observed)
        # The shift is fixed at 0, but its terms take their scale from this.
        return sizes.separate(_basis(observed), shape) | {"shift": Normal(0, sizes.width.squeeze())}

    def conjugate_prior(self, slots: dict[str, Slot], observed: Observed) -> Conjugate | None:
        coef, basis = slots["coef"], _basis(observed)
        has_own_prior = any(slot.prior is not None for slot in slots.values())
        if "scale" not in slots or coef.shared or has_own_prior:
            return None
        if "prior" in self.arguments:
            prior = in_basis(self.arguments["prior"], slots, basis)
        else:
            prior = self._sizes(observed).conjugate(slots["scale"], coef.shape[1:])
        return MeanAndCovariance.of(("coef", "scale"), slots, prior, basis)

    def with_transforms(self, parameters: list[Parameter], observed: Observed) -> list[Parameter]:
        """The coefficients move in the standard terms, which optimisers and NUTS find round."""
        (coef, *others), basis = parameters, _basis(observed)
        if type(coef.transform) is not Real or not coef.varies().all():
            return parameters
        own = basis, self._sizes(observed).width, self.width > 1
        return [
            replace(coef, transform=Coefficients(coef.start, coef.transform.unit, *own)),
            *others,
        ]

    def hides_more(self, observed: Observed) -> bool:
        return self._kind.family.hides_more(observed)

    def statistics(self, values: Values, observed: Observed, states: States) -> tuple[Array, ...]:
        used = seen_rows(observed["seen"])[:, None]
        residual = observed["y"][:, None] - self._predictor(values["coef"], observed, states)
        if self.width > 1:
            residual, unseen = completed(residual, values["scale"], observed, states)
        else:
            residual, unseen = jnp.where(used, residual, 0)[..., None], 0.0
        terms = jnp.where(used, observed["terms"], 0)[:, None]
        if isinstance(states, Drawn) and len(self.terms) > 6:
            # Matrix products, since a path's own totals would hold every step's outer product.
            weights = jax.nn.one_hot(states.path, states.num_states)
            states = Expected(weights, None, states.num_states)
        pairs = (terms, terms), (terms, residual), (residual, residual)
        among, cross, squares = (states.products(*pair) for pair in pairs)
        return states.total(1.0 * used), among, cross, squares + unseen

    def features(self, observed: Observed) -> np.ndarray:
        """Residuals from one line through all the data, and their pull on each slope."""
        terms, y, seen = self._linked(observed)
        used = seen.all(1) if seen.all(1).any() else seen.any(1)
        left = np.zeros_like(y)
        left[used] = residuals(terms[used], y[used] - y[used].mean(0) * self.intercept)
        pulls = (left[:, :3, None] * terms[:, None, int(self.intercept) :][..., :4]).mT
        features = np.hstack([left, y, pulls.reshape(len(y), -1)])
        return np.where(used[:, None], features, np.nan)

    def relative_spread(self, values: Values, observed: Observed) -> np.ndarray | None:
        if "scale" not in values:
            return None
        within = self._sizes(observed).within
        is_vector = self.width > 1
        return (
            conditional_spread(values["scale"], within) if is_vector else values["scale"] / within
        )

    def __repr__(self) -> str:
        listed = [*self.predictors, *self.stated_terms.get("shift", ())]
        shown = [repr(listed)] if listed else []
        defaults = {"lags": 0, "intercept": True, "response": "gaussian"}
        shown += [f"{k}={vars(self)[k]!r}" for k, v in defaults.items() if vars(self)[k] != v]
        shown += [f"categories={dict(self.categories)!r}"] if self.categories else []
        others = {name: argument for name, argument in self.arguments.items() if name != "shift"}
        arguments = repr(Family.__new__(Family).changed(arguments=others))
        shown += [arguments.removeprefix("Family(")[:-1]] if others else []
        return f"Regression({', '.join(shown)})"

    @property
    def _kind(self) -> Response:
        return VECTOR if self.width > 1 else RESPONSES[self.response]

    def _responses(self, table: Table, columns: Columns) -> Observed:
        """The responses, "held" where the data have them and "seen" where their lags are too."""
        observed = RESPONSES[self.response].family.read(table, columns)
        held = observed["seen"]
        whole = held.reshape(len(held), -1).all(1)
        observed |= {"held": held, "seen": (held.T & has_lags(table, whole, self.lags)).T}
        if self.width == 1:
            return observed
        partly = held.any(1) & ~whole
        return with_patterns(observed) | ({"partly_held": partly} if partly.any() else {})

    def _raw_terms(self, table: Table, responses: Observed, usable: np.ndarray) -> np.ndarray:
        """Without the intercept."""
        assert self.design is not None
        y = self._kind.as_lag(responses["y"].reshape(len(usable), -1))
        return np.hstack([self.design.matrix(table, usable), lagged(y, self.lags)])

    def _require_distinct_terms(self, table: Table, columns: Columns) -> None:
        assert self.design is not None
        responses = self._responses(table, columns)
        if (used := seen_rows(responses["seen"])).any():
            rows, names = (
                self._raw_terms(table, responses, used)[used],
                self.terms[self.intercept :],
            )
            Basis.checked(rows, self.intercept, self.design.lower_orders, names)

    def _mean(self, values: Values, observed: Observed) -> Array:
        """The linear predictor with its shift."""
        predictor = self._predictor(values["coef"], observed)
        return predictor + values["shift"] if self.has_shift else predictor

    def _predictor(self, coef: Array, observed: Observed, states: States | None = None) -> Array:
        """(T, K) or (T, K, D), with 1 for K along the path of `states`."""
        coef = _basis(observed).matrix @ (coef if self.width > 1 else coef[..., None])
        coef, terms = coef if states is None else states.of(coef), observed["terms"][:, None]
        if len(self.terms) > 6:
            predictor: Array = jnp.einsum("...p,...pd->...d", terms, coef)
        else:
            # Written out, a short product fuses with its neighbours.
            predictor = sum(terms[..., p, None] * coef[..., p, :] for p in range(len(self.terms)))
        return predictor if self.width > 1 else predictor[..., 0]

    def _linked(self, observed: Observed) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y, seen = (np.reshape(observed[key], (-1, self.width)) for key in ("y", "seen"))
        return observed["terms"], self._kind.link(y), seen

    def _sizes(self, observed: Observed) -> Sizes:
        terms, y, seen = self._linked(observed)
        if self.response == "gaussian":
            return Sizes.of(terms, y, seen, self.intercept)
        loc = np.zeros((len(self.terms), 1))
        loc[0] = self._kind.link(observed["y"][seen[:, 0]].mean()) * self.intercept
        return Sizes(loc, np.array([2.5]), np.ones(1))


def _place_of(term: Any) -> str | None:
    """Either "coef" or "lags" for a covariate with coefficients in `coef`, or else None."""
    if not isinstance(term, Term):
        return "coef"
    is_usual = term.is_plain and getattr(term, "prior", None) is None
    is_usual &= not is_mean_adjusted(term)
    return kind_of(term) if is_usual and kind_of(term) != "offset" else None


def _basis(observed: Observed) -> Basis:
    return observed["basis"].table
