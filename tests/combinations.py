"""Random small models, each with data and the probability of every path, in NumPy and SciPy.

A model's parts are drawn one by one. Each part knows what the user writes for it, and what that
means given the parameters under their documented names.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from families import CASES, Case, Mixed, Oracle
from scipy import interpolate, linalg, special, stats

import bayeshmm as bh

LENGTHS = (6, 5, 1, 6, 4)
LONGEST_STAY = 3000


def pick(rng: np.random.Generator, options: Any) -> Any:
    options = list(options)
    return options[rng.integers(len(options))]


# Terms. An effect is (rows, ...), on the scale of the link.


def slopes(kind: str, columns: Callable[[pd.DataFrame], dict]) -> Callable:
    def effect(params: xr.Dataset, name: str, rows: pd.DataFrame) -> np.ndarray:
        coef, total = params[f"{name}_{kind}"], 0.0
        centres = params.get(f"{name}_centre" if kind == "coef" else f"{name}_{kind}_centre")
        for label, x in columns(rows).items():
            centre = 0 if centres is None else centres.loc[label].item()
            total += np.multiply.outer(x.to_numpy(float) - centre, coef.loc[..., label].values)
        return total

    return effect


def waves(rows: pd.DataFrame) -> dict:
    angle = 2 * np.pi * rows["hour"] / 24
    return {"sin(hour/24)": np.sin(angle), "cos(hour/24)": np.cos(angle)}


def spline(column: str, period: float | None = None) -> Callable:
    def effect(params: xr.Dataset, name: str, rows: pd.DataFrame) -> np.ndarray:
        knots, values = (params[f"{name}_{column}_{end}"].values for end in ("knots", "smooth"))
        x = rows[column].to_numpy(float)
        if period:
            closed = np.append(knots, period), np.concatenate([values, values[:1]])
            return interpolate.make_interp_spline(*closed, bc_type="periodic")(x % period)
        curve = interpolate.make_interp_spline(knots, values, bc_type="natural")
        inside = x.clip(knots[0], knots[-1])
        return curve(inside) + (curve(inside, 1).T * (x - inside)).T

    return effect


def group_slopes(params: xr.Dataset, name: str, rows: pd.DataFrame) -> np.ndarray:
    return (of_groups(params[f"{name}_w_who_effect"], rows["who"]).T * rows["w"].to_numpy()).T


def of_groups(values: xr.DataArray, groups: pd.Series) -> np.ndarray:
    return values.loc[groups.tolist()].values


class Kind(NamedTuple):
    """A term. `is_constant` if its covariates stay the same throughout each sequence."""

    write: Callable
    effect: Callable | None
    is_constant: bool = False


# fmt: off
TERMS = {
    "line": Kind(lambda **o: bh.Linear("x", **o), slopes("coef", lambda r: {"x": r["x"]})),
    "parabola": Kind(lambda **o: bh.Linear("w", degree=2, **o),
                     slopes("coef", lambda r: {"w": r["w"], "w^2": r["w"] ** 2})),
    "labels": Kind(lambda **o: bh.Linear("sex", **o),
                   slopes("coef", lambda r: {"sex[m]": r["sex"] == "m"}), True),
    "product": Kind(lambda **o: bh.Linear("x", **o) * bh.Linear("w"),
                    slopes("coef", lambda r: {"x:w": r["x"] * r["w"]})),
    "cycle": Kind(lambda **o: bh.Cyclic("hour", 24, **o), slopes("coef", waves)),
    "offset": Kind(lambda **o: bh.Offset("effort", **o),
                   slopes("offset", lambda r: {"effort": r["effort"]})),
    "smooth": Kind(lambda **o: bh.Smooth("depth", 4, **o), spline("depth")),
    "cyclic smooth": Kind(lambda **o: bh.Smooth("day", 4, 7, **o), spline("day", 7)),
    "groups": Kind(lambda **o: bh.Pooled("who", **o), None, True),
    "group slopes": Kind(lambda **o: bh.Pooled("who", **o) * bh.Linear("w"), group_slopes),
}
# fmt: on


class Link(NamedTuple):
    forward: Callable
    inverse: Callable


def safe_log(x: np.ndarray) -> np.ndarray:
    return special.xlogy(1, x)


IDENTITY, LOG = Link(np.asarray, np.asarray), Link(safe_log, np.exp)
LOGIT = Link(special.logit, special.expit)
SOFTMAX = Link(safe_log, lambda x: special.softmax(x, -1))


@dataclass(frozen=True)
class Terms:
    """Those on one parameter: the options of each, under its key in `TERMS`."""

    chosen: dict[str, dict] = field(default_factory=dict)

    @classmethod
    def random(cls, rng: np.random.Generator, most: int, options: tuple = ()) -> "Terms":
        names = rng.choice(list(TERMS), rng.integers(1, most + 1), replace=False).tolist()
        return cls({name: pick(rng, [{}, {}, *options]) for name in names})

    @property
    def written(self) -> list:
        return [TERMS[name].write(**options) for name, options in self.chosen.items()]

    @property
    def is_constant(self) -> bool:
        return all(TERMS[name].is_constant for name in self.chosen)

    def added_to(self, baseline: Any) -> Any:
        for term in self.written:
            baseline = term if baseline is None else term + baseline
        return baseline

    def linked(
        self, params: xr.Dataset, name: str, rows: pd.DataFrame, link: Link, baseline: Any = None
    ) -> np.ndarray:
        """The parameter at each row on the scale of its link, (rows, ...)."""
        total = link.forward(params[name].values) if baseline is None else baseline
        if "groups" in self.chosen and f"{name}_by_group" in params:
            own = of_groups(params[f"{name}_by_group"], rows["who"])
            effects = [link.forward(own if own.ndim > total.ndim else own[:, None])]
            total = np.zeros_like(total)
        else:
            is_pooled = "groups" in self.chosen
            effects = [of_groups(params[f"{name}_who_effect"], rows["who"])] if is_pooled else []
        effects += [TERMS[k].effect(params, name, rows) for k in self.chosen if k != "groups"]
        return sum(effects, np.broadcast_to(total, (len(rows), *total.shape)))

    def value(self, params: xr.Dataset, name: str, rows: pd.DataFrame, link: Link) -> np.ndarray:
        return link.inverse(self.linked(params, name, rows, link))


def by_state(params: xr.Dataset, count: int) -> xr.Dataset:
    """With an axis of states in the emission parameters that all states share."""
    spread = {
        name: value.expand_dims(state=range(count), axis=int("who" in value.dims))
        for name, value in params.items()
        if "state" not in value.dims and not name.endswith(("_centre", "_knots"))
    }
    return params.assign(spread)


def open_entries(values: np.ndarray, is_fixed: np.ndarray) -> list:
    return np.where(is_fixed, values, None).tolist()


# Emissions.

POSITIVE = {"step", "wind", "lognormal"}
COUNTS = {"count", "hits", "reads", "catch", "eggs"}
LEVELS = {"normal": "loc", "heavy": "loc", "lognormal": "loc", "step": "mean", "count": "rate"}
LEVELS |= {"reads": "mean"}
FAMILIES = [case for case in CASES if case.name != "choice"]


def link_of(case: Case, name: str) -> Link:
    if name == "probs" and np.ndim(case.params[name]) > 1:
        return SOFTMAX
    return {"loc": IDENTITY, "probs": LOGIT, "gate": LOGIT}.get(name, LOG)


@dataclass(frozen=True)
class Emission:
    """A family, with `terms` and `lags` on the parameter `target`, and a constraint on another."""

    case: Case
    count: int
    target: str
    terms: Terms
    lags: int
    is_adjusted: bool
    constrained: str
    constraint: str

    @classmethod
    def random(cls, rng: np.random.Generator, count: int, case: Case, adjust: bool) -> "Emission":
        names = [name for name in case.params if not name.endswith("matrix")]
        target = LEVELS[case.name] if adjust else pick(rng, names)
        terms = Terms.random(rng, 2, ({"shared": True}, {"only": [1]}))
        lags = pick(rng, [1, 2] if adjust else [0] * (3 if case.width == 1 else 20) + [1])
        constraint = pick(rng, ["none", "none", "fixed", "partly fixed", "shared", "tied"])
        about = lags, adjust, pick(rng, case.params), constraint
        return cls(case, count, target, pick(rng, [terms, terms, Terms()]), *about)

    def __repr__(self) -> str:
        return repr(self.family)

    @property
    def family(self) -> bh.Family:
        values = self.known_values
        constraints = {
            "fixed": values,
            "partly fixed": [values[0].tolist()] + [None] * (self.count - 1),
            "shared": bh.Shared(),
            "tied": bh.Shared(groups=[0, 1, 0][: self.count]),
        }
        arguments = {self.constrained: constraints.get(self.constraint)}
        argument = self.terms.added_to(arguments.get(self.target))
        if self.lags:
            lags = bh.Lags(self.lags, self.is_adjusted)
            argument = lags if argument is None else lags + argument
        arguments[self.target] = argument
        given = {name: value for name, value in arguments.items() if value is not None}
        return self.case.family.changed(arguments=given)

    @property
    def known_values(self) -> np.ndarray:
        return np.array(self.case.params[self.constrained], float)[np.arange(self.count) % 2]

    @property
    def refusals(self) -> list[str]:
        has_no_lags = self.case.width > 1 or self.case.name in ("symbol", "turn")
        return ["Lags needs one column of plain numbers"] * (self.lags and has_no_lags)

    def check_constraint(self, params: xr.Dataset) -> None:
        values = self.own(params)[self.constrained].values
        if self.constraint in ("fixed", "partly fixed"):
            held = self.count if self.constraint == "fixed" else 1
            np.testing.assert_allclose(values[:held], self.known_values[:held])
        elif self.constraint != "none":
            _, groups = np.unique(values.reshape(self.count, -1), axis=0, return_inverse=True)
            assert len(set(groups)) == (1 if self.constraint == "shared" else 2)
            assert self.count == 2 or groups[0] == groups[2]

    def own(self, params: xr.Dataset) -> xr.Dataset:
        """This channel's parameters, without its prefix."""
        prefix = "_".join(self.case.columns) + "_"
        names = {name: name.removeprefix(prefix) for name in params if name.startswith(prefix)}
        return by_state(params[list(names)].rename(names), self.count)

    def log_terms(self, params: xr.Dataset, rows: pd.DataFrame, paths: np.ndarray) -> np.ndarray:
        """log p(row | path, earlier rows), (paths, rows)."""
        params, y = self.own(params), rows[self.case.columns].to_numpy()
        link = link_of(self.case, self.target)
        linked = self.terms.linked(params, self.target, rows, link)
        earlier, terms = self._as_lags(y[:, 0]), np.zeros(paths.shape)
        memory = self.lags * self.is_adjusted
        if self.lags and not memory:
            lags = pd.DataFrame({"lag1": pd.Series(earlier).shift()})
            linked = linked + slopes("lags", dict)(params, self.target, lags)
        for t in range(self.lags, len(rows)):
            if np.isnan(y[t - self.lags : t + 1]).any():
                continue
            for history in itertools.product(range(self.count), repeat=1 + memory):
                state, level = history[0], linked[t, history[0]]
                for lag in range(1, 1 + memory):
                    deviation = earlier[t - lag] - linked[t - lag, history[lag]]
                    level = level + params[f"{self.target}_lags"].values[state, lag - 1] * deviation
                values = {name: params[name].values[state] for name in self.case.params}
                law = self.case.oracle(**values | {self.target: link.inverse(level)})
                law = law if isinstance(law, Oracle | Mixed) else Oracle(law)
                is_own = (paths[:, t - np.arange(1 + memory)] == history).all(1)
                terms[is_own, t] = law.log_density(y[[t]] if y.shape[1] > 1 else y[t]).item()
        return terms

    def _as_lags(self, y: np.ndarray) -> np.ndarray:
        name = self.case.name
        return np.log(y) if name in POSITIVE else np.log1p(y) if name in COUNTS else y


# Dynamics.


def long_run(matrix: np.ndarray) -> np.ndarray:
    """The shares that a matrix of probabilities or of rates leaves as they are."""
    flows = matrix - np.diag(matrix.sum(1))
    shares = abs(linalg.null_space(flows.T, 1e-12)[:, 0])
    return shares / shares.sum()


@dataclass(frozen=True)
class Chain:
    """`Transitions`, and what all kinds of dynamics share.

    Attributes:
        start: The kind of `initial`.
        terms: Those of the moves.
        variant: A number that picks among the options of a kind.
    """

    count: int
    start: str
    start_terms: Terms
    terms: Terms
    is_masked: bool
    variant: int

    exact = None
    has_hamiltons_form = True

    @property
    def allowed(self) -> np.ndarray | None:
        """The first state loses a move: of three states to the last, and of two its staying."""
        mask = np.ones((self.count, self.count), bool)
        mask[0, 2 % self.count] = False
        return mask if self.is_masked else None

    @property
    def spec(self) -> Any:
        if self.variant == 0:
            return bh.Transitions(allowed=self.allowed, pooled_by="who")
        is_fixed = np.diag(np.arange(self.count) == 1)
        fixed = open_entries(np.full(is_fixed.shape, 0.6), is_fixed) if self.variant == 1 else None
        return bh.Transitions(allowed=self.allowed, fixed=fixed)

    @property
    def initial(self) -> Any:
        fixed = np.append(0.0, np.full(self.count - 1, 1 / (self.count - 1)))
        return {
            "stationary": "stationary",
            "fixed": fixed,
            "partly fixed": [0.2] + [None] * (self.count - 1),
            "terms": self.start_terms.added_to(None),
        }.get(self.start)

    @property
    def varies(self) -> bool:
        """Whether the moves change within a sequence."""
        return False

    def check_constraints(self, params: xr.Dataset) -> None:
        if self.start in ("fixed", "partly fixed"):
            np.testing.assert_allclose(params["initial"][..., 0], self.initial[0])
        if self.is_masked and "transition" in params:
            assert not params["transition"].values[..., ~self.allowed].any()

    def first(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        if self.start == "stationary":
            return self.stationary(params, rows)
        terms = self.start_terms if self.start == "terms" else Terms()
        return terms.value(params, "initial", rows[:1], SOFTMAX)[0]

    def stationary(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        return long_run(self.matrices(params, rows)[0])

    def matrices(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        """Those of the move into each row."""
        pooled = Terms({"groups": {}} if self.variant == 0 else {})
        return pooled.value(params, "transition", rows, SOFTMAX)

    def steps(self, params: xr.Dataset, rows: pd.DataFrame, paths: np.ndarray) -> np.ndarray:
        """P(state | earlier states), (paths, rows)."""
        moves = self.matrices(params, rows)[np.arange(1, len(rows)), paths[:, :-1], paths[:, 1:]]
        return np.column_stack([self.first(params, rows)[paths[:, 0]], moves])


class Logit(Chain):
    @property
    def spec(self) -> Any:
        return bh.LogitTransitions(self.terms.written, self.allowed)

    @property
    def varies(self) -> bool:
        return not self.terms.is_constant

    def matrices(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        intercepts = params["transition_coef"].loc[..., "intercept"].values
        intercepts = intercepts + (safe_log(self.allowed * 1.0) if self.is_masked else 0)
        return SOFTMAX.inverse(self.terms.linked(params, "transition", rows, SOFTMAX, intercepts))


class Continuous(Chain):
    has_hamiltons_form = False

    @property
    def exact(self) -> int | None:
        return 2 if self.count == 3 and self.variant < 2 and self.start != "stationary" else None

    @property
    def allowed(self) -> np.ndarray | None:
        if not self.is_masked:
            return None
        return super().allowed & (np.arange(self.count) != self.exact)[:, None]

    @property
    def used(self) -> Terms:
        return self.terms if self.variant % 2 else Terms()

    @property
    def spec(self) -> Any:
        return bh.Rates(self.used.written, self.allowed, [self.exact] if self.exact else [])

    @property
    def varies(self) -> bool:
        return not self.used.is_constant

    def generators(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        rates = self.used.value(params, "transition_rate", rows, LOG)
        assert not self.is_masked or not rates[:, ~self.allowed].any()
        return rates - np.eye(self.count) * rates.sum(-1, keepdims=True)

    def stationary(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        return long_run(self.generators(params, rows)[0])

    def matrices(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        """In the column of an exact state are densities, and only where a row records it."""
        before = np.roll(self.generators(params, rows), 1, 0)
        probs = linalg.expm(before * rows["time"].diff().fillna(0).to_numpy()[:, None, None])
        if self.exact:
            is_entry = (rows["known"] == self.exact).to_numpy()[:, None]
            probs[..., self.exact] = is_entry * (probs @ before)[..., self.exact]
        return probs.clip(0)

    def first(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        return super().first(params, rows) * (np.arange(self.count) != self.exact)


class Stays(Chain):
    has_hamiltons_form = False

    @property
    def used(self) -> Terms:
        return self.terms if self.variant in (1, 2) else Terms()

    @property
    def spec(self) -> Any:
        terms = self.used.added_to(None)
        dwell = {0: bh.Categorical(4), 1: bh.Poisson(terms)}
        return bh.SemiMarkov(dwell.get(self.variant, bh.NegativeBinomial(terms)), self.allowed)

    @property
    def varies(self) -> bool:
        return not self.used.is_constant

    def lengths(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        """P(a stay lasts 1, 2, ... steps), (rows, states, lengths)."""
        counts = np.arange(LONGEST_STAY)
        if self.variant == 0:
            table = np.pad(params["dwell_probs"].values, [(0, 0), (0, max(LENGTHS))])
            return np.broadcast_to(table, (len(rows), *table.shape))
        name = "dwell_rate" if self.variant == 1 else "dwell_mean"
        mean = self.used.value(params, name, rows, LOG)[..., None]
        if self.variant == 1:
            return stats.poisson.pmf(counts, mean)
        size = params["dwell_concentration"].values[:, None]
        return stats.nbinom.pmf(counts, size, size / (size + mean))

    def stationary(self, params: xr.Dataset, rows: pd.DataFrame) -> np.ndarray:
        mean = from_there_on(self.lengths(params, rows)[0]).sum(-1)
        shares = long_run(params["next_state"].values) * mean
        return shares / shares.sum()

    def steps(self, params: xr.Dataset, rows: pd.DataFrame, paths: np.ndarray) -> np.ndarray:
        whole, following = self.lengths(params, rows), params["next_state"].values
        assert not self.is_masked or not following[~self.allowed].any()
        # What is left of a stay under way is distributed like the survival function.
        opening = from_there_on(whole) if self.start == "stationary" else whole
        hazards = np.array([x / np.maximum(from_there_on(x), 1e-300) for x in (whole, opening)])
        steps, age = [self.first(params, rows)[paths[:, 0]]], np.zeros(len(paths), int)
        for t in range(1, len(rows)):
            before, now = paths[:, t - 1], paths[:, t]
            leave = hazards[1 * (age == t - 1), t, before, age]
            steps.append(np.where(now == before, 1 - leave, leave * following[before, now]))
            age = (age + 1) * (now == before)
        return np.column_stack(steps)


def from_there_on(probs: np.ndarray) -> np.ndarray:
    return probs[..., ::-1].cumsum(-1)[..., ::-1]


class InClasses(Chain):
    has_hamiltons_form = False

    @property
    def used(self) -> Terms:
        return self.start_terms if self.variant < 2 else Terms()

    @property
    def spec(self) -> Any:
        return bh.Classes(2 + self.variant % 2, self.used.written, self.allowed)

    def steps(self, params: xr.Dataset, rows: pd.DataFrame, paths: np.ndarray) -> np.ndarray:
        shares, so_far = self.used.value(params, "class_probs", rows[:1], SOFTMAX)[0], 0.0
        for c, matrix in enumerate(params["transition"].values):
            first = long_run(matrix) if self.start == "stationary" else params["initial"].values[c]
            own = np.column_stack([first[paths[:, 0]], matrix[paths[:, :-1], paths[:, 1:]]])
            so_far = so_far + shares[c] * own.cumprod(1)
        before = np.column_stack([np.ones(len(paths)), so_far[:, :-1]])
        return so_far / np.maximum(before, 1e-300)


# Whole models.

DYNAMICS = (Chain, Logit, Continuous, Stays, InClasses, "Hamilton's form")


class Combination:
    """The kinds of dynamics take turns, and all else follows from the seed and the attempt."""

    def __init__(self, seed: int, attempt: int) -> None:
        self.rng = rng = np.random.default_rng([seed, attempt])
        self.count, kind = pick(rng, [2, 3]), DYNAMICS[seed % len(DYNAMICS)]
        is_adjusted = isinstance(kind, str)
        kind = pick(rng, [Chain, Logit] * 6 + list(DYNAMICS[2:5])) if is_adjusted else kind
        start = pick(rng, ["free", "free", "stationary", "fixed", "partly fixed", "terms"])
        of_moves = Terms.random(rng, 2, ({"shared": True}, {"only": [1]}))
        options = start, Terms.random(rng, 1), of_moves, rng.random() < 0.3, int(rng.integers(4))
        self.chain = kind(self.count, *options)
        case = pick(rng, [c for c in FAMILIES if c.name in LEVELS or not is_adjusted])
        self.emissions = [Emission.random(rng, self.count, case, is_adjusted)]
        if rng.random() < 0.3:
            other = pick(rng, [c for c in FAMILIES if c is not case])
            self.emissions.append(Emission.random(rng, self.count, other, False))
        self.frame = self._frame()
        self.query = pick(rng, ["filter", "stream", "forecast", "given"])

    @cached_property
    def model(self) -> bh.HMM:
        families = {emission.case.key: emission.family for emission in self.emissions}
        return bh.HMM(self.count, families, transitions=self.chain.spec, initial=self.chain.initial)

    @property
    def refusals(self) -> list[str]:
        """The reasons that the manual gives why this model cannot be."""
        chain, is_adjusted = self.chain, self.emissions[0].is_adjusted
        reasons = {
            "need Transitions or LogitTransitions": is_adjusted and not chain.has_hamiltons_form,
            "initial takes no terms": isinstance(chain, InClasses) and chain.start == "terms",
            "needs one transition matrix for each sequence": (
                chain.start == "stationary" and chain.varies and not is_adjusted
            ),
        }
        own = [reason for emission in self.emissions for reason in emission.refusals]
        return own + [reason for reason, holds in reasons.items() if holds]

    def data(self, rows: pd.DataFrame) -> bh.Data:
        roles = {"sequence": "id", "time": "time", "known_states": "known"}
        return bh.Data(rows, **roles, weights="weight" if "weight" in rows else None)

    def enumerated(self, params: xr.Dataset, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Every path of one sequence, and the log of p(path, data) up to each row."""
        paths = np.array(list(itertools.product(range(self.count), repeat=len(rows))))
        known = rows["known"].to_numpy()
        fits = np.isnan(known) | (paths == known)
        terms = safe_log(self.chain.steps(params, rows, paths) * fits)
        terms += sum(emission.log_terms(params, rows, paths) for emission in self.emissions)
        return paths, terms.cumsum(1)

    def _frame(self) -> pd.DataFrame:
        rng, size = self.rng, sum(LENGTHS)
        frame = pd.DataFrame({"id": np.repeat(range(len(LENGTHS)), LENGTHS)})
        frame["who"] = np.array(list("pqrpr"))[frame["id"]]
        frame["sex"] = np.array(list("fmfmf"))[frame["id"]]
        frame[["x", "w", "effort", "depth"]] = rng.normal([0, 1, 0, 30], [1, 1, 0.3, 5], (size, 4))
        frame[["hour", "day"]] = rng.uniform(0, [24, 20], (size, 2))
        is_timed = isinstance(self.chain, Continuous)
        frame["time"] = (rng.uniform(0.2, 2, size) if is_timed else np.ones(size)).cumsum()
        for emission in self.emissions:
            both = np.array([law.draw(size, rng) for law in emission.case.oracles], float)
            y = both[rng.integers(2, size=size), np.arange(size)].reshape(size, -1)
            y[rng.choice(size, pick(rng, [0, 2, 3]), replace=False)] = np.nan
            frame[emission.case.columns] = y
        frame["known"] = np.nan
        if rng.random() < 0.3:
            frame.loc[8, "known"] = 1
        if self.chain.exact:
            frame.loc[size - 1, "known"] = self.chain.exact
        if rng.random() < 0.4:
            frame["weight"] = rng.choice([0.5, 1, 2, 3], len(LENGTHS))[frame["id"]]
        return frame
