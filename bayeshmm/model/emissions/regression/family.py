"""Switching regression and autoregression."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from bayeshmm.data import Table, grid
from bayeshmm.data.column import show_all
from bayeshmm.kernels.statistics import Drawn, Expected, States
from bayeshmm.model.batch import Lookup
from bayeshmm.model.conjugate.base import Conjugate
from bayeshmm.model.conjugate.normal_inverse_gamma import NormalInverseGamma
from bayeshmm.model.conjugate.normal_inverse_wishart import MeanAndCovariance, NormalInverseWishart
from bayeshmm.model.emissions.family import Columns, Family, Observed
from bayeshmm.model.emissions.multivariate import completed, conditional_spread, with_patterns
from bayeshmm.model.emissions.regression.priors import Sizes, in_basis, residuals
from bayeshmm.model.emissions.regression.responses import RESPONSES, VECTOR, Response
from bayeshmm.model.needs import Needs
from bayeshmm.model.parameters.parameter import Axes, Parameter, Slot
from bayeshmm.model.parameters.transforms import Real
from bayeshmm.model.terms.basis import Basis, Coefficients
from bayeshmm.model.terms.design import (
    Design,
    centres_and_units,
    covariate_names,
    declared_categories,
    sizes,
)
from bayeshmm.model.terms.lags import has_lags, lagged
from bayeshmm.support.pytree import Array, Values

MAX_TERMS = 300


class Regression(Family):
    """A response whose mean is linear in covariates and in its own earlier values.

    A row whose lags are missing, or precede its sequence, adds no term to the likelihood.

    Args:
        covariates: Column names. Text and categorical columns become indicators.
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
        self.predictors, self.lags = covariate_names(covariates), int(lags)
        self.categories = declared_categories(categories, self.predictors)
        self.intercept, self.response = bool(intercept), response
        self.design: Design | None = None
        self.terms: tuple[str, ...] = ()
        self.width = 1
        if not (self.predictors or lags or intercept):
            raise ValueError("Regression needs a term: covariates, lags or the intercept.")
        super().__init__(coef=coef, **({} if scale is None else {"scale": scale}))
        is_wishart = isinstance(prior, NormalInverseWishart)
        self.set_joint_prior(prior, NormalInverseWishart if is_wishart else NormalInverseGamma)

    @property
    def parameters(self) -> dict:  # type: ignore[override]
        return self._kind.parameters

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
        if both := [column for column in columns if column in self.predictors]:
            raise ValueError(f"{show_all(both)} cannot be its own covariate. Use lags= instead.")
        family, design = self.changed(width=len(columns)), self.design
        if design is None:
            needed = None if table is None else _rows(family._responses(table, columns)["seen"])
            design = Design.of(table, self.predictors, needed, self.intercept, self.categories)
        stems = [f"{column}." for column in columns] if len(columns) > 1 else [""]
        lags = (f"{stem}lag{lag}" for lag in range(1, self.lags + 1) for stem in stems)
        terms = (*["intercept"] * self.intercept, *design.terms, *lags)
        if len(terms) > MAX_TERMS:
            raise ValueError(f"The limit is {MAX_TERMS} terms, got {show_all(terms, 5)}.")
        if len(set(terms)) < len(terms):
            raise ValueError(f"Two of the terms {show_all(terms)} share a name. Rename the column.")
        family = family.changed(design=design, terms=terms)
        if table is not None and not table.from_file and "coef" not in values:
            family._require_distinct_terms(family.read(table, columns))
        return family

    def covariates(self) -> Columns:
        return self.predictors

    @property
    def needs(self) -> Needs:
        return Needs(self.predictors, earlier_rows=self.lags)

    def axes(self, name: str, columns: Columns) -> Axes:
        if name == "coef":
            return (("term", self.terms), *super().axes(name, columns))
        return self._kind.family.axes(name, columns)

    def num_columns(self, values: Values) -> int:
        if np.ndim(values.get("scale", 0)) > 1:
            return np.shape(values["scale"])[-1]
        return np.shape(values["coef"])[-1] if np.ndim(values["coef"]) > 2 else 1

    def read(self, table: Table, columns: Columns) -> Observed:
        """Adds the standard "terms" with their "basis", and what a simulation needs."""
        assert self.design is not None
        observed = self._responses(table, columns)
        used, held = _rows(observed["seen"]), _rows(observed["held"])
        # Steps after a sequence's last response are forecast, so a new label there is an error.
        so_far = np.cumsum(held)
        ahead = ~held & (so_far == np.repeat(so_far[table.lengths.cumsum() - 1], table.lengths))
        usable = used | self.design.known(table) | ahead & self.design.present(table)
        y = self._kind.as_lag(observed["y"].reshape(len(used), -1))
        terms = np.hstack([self.design.matrix(table, usable), lagged(y, self.lags)])
        centre, unit = sizes(terms[used] if used.any() else terms, self.intercept)
        unit = np.where(unit > 0, unit, 1)
        terms = (terms - centre) / unit
        if self.intercept:
            terms, centre, unit = np.insert(terms, 0, 1, 1), np.r_[0, centre], np.r_[1, unit]
        basis = {"centre": Lookup(centre), "unit": Lookup(unit)}
        continues = grid.positions(table.lengths) > 0
        return observed | basis | {"terms": terms, "usable": usable, "continues": continues}

    def write(self, y: np.ndarray) -> Any:
        return y if np.isnan(y).any() else super().write(y)

    # Densities and draws.

    def log_density(self, values: Values, observed: Observed) -> Array:
        return self._kind.log_density(self._predictor(values["coef"], observed), values, observed)

    def cdf_bounds(self, values: Values, observed: Observed) -> tuple[Array, Array]:
        own = self._kind.values(self._predictor(values["coef"], observed), values)
        return self._kind.family.cdf_bounds(own, observed)

    def sample(self, key: Array, values: Values, observed: Observed) -> Array:
        """With lags, observed responses are kept and the rest drawn given those before them.

        A draw is NaN where it would need a covariate that is missing.
        """
        basis, split = _basis(observed), len(self.terms) - self.lags * self.width
        coef = values["coef"].reshape(len(observed["y"]), len(self.terms), self.width)
        terms = (observed["terms"] * basis.unit + basis.centre)[:, :split, None]
        fixed_part, slopes = (terms * coef[:, :split]).sum(1), coef[:, split:]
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
        return self._sizes(observed).separate(_basis(observed), shape)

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
        if type(coef.transform) is not Real:
            return parameters
        own = basis, self._sizes(observed).width, self.width > 1
        return [
            replace(coef, transform=Coefficients(coef.start, coef.transform.unit, *own)),
            *others,
        ]

    def hides_more(self, observed: Observed) -> bool:
        return self._kind.family.hides_more(observed)

    def statistics(self, values: Values, observed: Observed, states: States) -> tuple[Array, ...]:
        used = _rows(observed["seen"])[:, None]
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
        shown = [repr(list(self.predictors))] if self.predictors else []
        defaults = {"lags": 0, "intercept": True, "response": "gaussian"}
        shown += [f"{k}={vars(self)[k]!r}" for k, v in defaults.items() if vars(self)[k] != v]
        shown += [f"categories={dict(self.categories)!r}"] if self.categories else []
        arguments = repr(Family.__new__(Family).changed(arguments=self.arguments))
        shown += [arguments.removeprefix("Family(")[:-1]] if self.arguments else []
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

    def _require_distinct_terms(self, observed: Observed) -> None:
        basis, used = _basis(observed), _rows(observed["seen"])
        own = slice(int(self.intercept), None)
        terms = (observed["terms"] * basis.unit + basis.centre)[:, own]
        if used.any():
            centres_and_units(terms, used, self.terms[own], self.intercept)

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


def _rows(mask: Array) -> Array:
    return mask.reshape(len(mask), -1).any(1)


def _basis(observed: Observed) -> Basis:
    return Basis(observed["centre"].table, observed["unit"].table)
