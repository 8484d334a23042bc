"""How often the default fits are right, over simulated problems that look like real data."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import bayeshmm as bh
from validation import report
from validation.problems import Problem, problems

RESULTS = report.PAGE.parent.parent / "build" / "defaults.csv"
_RECOVERED, _SLACK = 0.9, 0.05
_FEWEST = 6  # steps; whether a state of fewer is found is luck


def assess(problem: Problem) -> dict:
    """One row of results. A measure that does not apply is left out."""
    model, data = problem.model, problem.data
    ml, informed = _ml(problem), _ml(problem, init=problem.truth)
    fits = {"ml": ml, "map": model.fit_map(data), "bayes": model.fit_bayes(data)}
    scores = [-np.inf if fit is None else fit.log_likelihood for fit in (ml, informed)]
    row: dict = {"slice": problem.slice, "family": problem.family, "states": len(model.states)}
    row["shortfall"] = 0.0 if informed is None else scores[1] - scores[0]
    orders = {}
    for name, fit in fits.items():
        row[f"{name} warned"] = fit is None or bool(fit.problems)
        if fit is not None:
            orders[name], row[f"{name} recall"] = _matched(problem, fit)
            if problem.is_true and problem.noise is not None:
                row[f"{name} spread"] = _spread_error(problem, fit, orders[name])
    summary = fits["bayes"].summary()
    row["converged"] = summary["r_hat"].max() <= 1.01 and summary["ess_bulk"].min() >= 400
    row["modes"] = fits["bayes"].num_modes
    return row | (_coverage(problem, fits["bayes"], orders["bayes"]) if problem.is_true else {})


def _ml(problem: Problem, **options: object) -> bh.Estimate | None:
    try:
        return problem.model.fit_ml(problem.data, **options)
    except bh.NoEstimateError:
        return None


def _matched(problem: Problem, fit: bh.Fit) -> tuple[np.ndarray, float]:
    """The fitted state of each true one, and the mean share of its steps that this gets."""
    size = len(fit.states)
    truly = np.eye(max(size, problem.path.max() + 1))[problem.path]
    shares = truly.T @ np.eye(size)[fit.decode()] / np.maximum(truly.sum(0), 1)[:, None]
    true_states, order = linear_sum_assignment(shares, maximize=True)
    is_whole = len(shares) == size and truly.any(0).all()
    recall = shares[true_states, order][truly.sum(0)[true_states] >= _FEWEST]
    return order, recall.mean() if is_whole else np.nan


def _spread_error(problem: Problem, fit: bh.Fit, order: np.ndarray) -> float:
    """The largest relative error of an sd against the sample's, in states of 50 steps or more."""
    params = fit.params
    if "covariance_matrix" in params:
        sd = np.sqrt(np.diagonal(params["covariance_matrix"].values, 0, 1, 2))
    else:
        sd = params["sd" if "sd" in params else "scale"].values
    large = np.flatnonzero(np.bincount(problem.path) >= 50)
    return max(abs(sd[order[k]] / problem.noise[problem.path == k].std(0) - 1).max() for k in large)


def _coverage(problem: Problem, posterior: bh.Posterior, order: np.ndarray) -> dict[str, float]:
    """The shares of the transition and emission parameters that lie in their 90% intervals."""
    covered, all_draws = {}, posterior.draws
    for name, truth in problem.truth.items():
        draws = all_draws[name].values[:, :, order]
        draws = draws[..., order] if name == "transition" else draws
        if problem.family == "VonMises" and name == "loc":
            draws = truth + np.angle(np.exp(1j * (draws - truth)))
        low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
        covered[name] = (low <= truth) & (truth <= high)
    emissions = [x.mean() for name, x in covered.items() if name not in ("initial", "transition")]
    return {"transitions": covered["transition"].mean(), "emissions": np.mean(emissions)}


def judged(results: pd.DataFrame) -> pd.DataFrame:
    """For each problem whether each check holds, or NaN where it does not apply."""
    is_clear = (results["ml recall"] >= _RECOVERED) & results["transitions"].notna()
    checks = {"reaches": 1.0 * (results["shortfall"] < 0.01)}
    silent = [~results["ml warned"] & (results["shortfall"] >= 0.01)]
    for name in ("map", "bayes"):
        recovers = results[f"{name} recall"] >= results["ml recall"] - _SLACK
        checks[f"{name} recovers"] = (1.0 * recovers).where(is_clear)
        is_near = results[f"{name} spread"] <= 0.1
        checks[f"{name} spread"] = (1.0 * is_near).where(is_clear & (results["ml spread"] <= 0.04))
        is_wrong = (checks[f"{name} recovers"] == 0) | (checks[f"{name} spread"] == 0)
        silent.append(is_wrong & ~results[f"{name} warned"])
    checks["silent"] = sum(1.0 * wrong for wrong in silent) / len(silent)
    return pd.DataFrame(checks)


def _share(values: pd.Series, count: int = 1) -> str:
    values = values.dropna()
    return f"{values.mean():.1%} of {count * len(values):,}" if len(values) else ""


def overall(results: pd.DataFrame) -> list[dict]:
    checks, is_true = judged(results), results["transitions"].notna()
    measures = [
        ("ML reaches a fit started at the truth", _share(checks["reaches"]), "99%"),
        ("MAP recovers the states where ML does", _share(checks["map recovers"]), "99%"),
        ("Bayes recovers the states where ML does", _share(checks["bayes recovers"]), "99%"),
        ("MAP's spreads are within 10% of the sample's", _share(checks["map spread"]), ""),
        ("Bayes's spreads are within 10% of the sample's", _share(checks["bayes spread"]), ""),
        ("90% intervals cover the transitions", _share(results["transitions"]), "85 to 95%"),
        ("90% intervals cover the emission parameters", _share(results["emissions"]), "85 to 95%"),
        ("Fits that are wrong with no warning", _share(checks["silent"], 3), "under 1%"),
        (
            "`fit_bayes` converges, where the model is true",
            _share(results["converged"][is_true]),
            "",
        ),
        ("A warning where it does not", _share(results["bayes warned"][~results["converged"]]), ""),
    ]
    return [dict(zip(("Measure", "Result", "Target"), row, strict=True)) for row in measures]


def by_slice(results: pd.DataFrame) -> list[dict]:
    checks, rows = judged(results), []
    for name, own in results.groupby("slice", sort=False):
        recovers = checks.loc[own.index, ["map recovers", "bayes recovers"]].min(axis=1)
        rows.append(
            {
                "Slice": name,
                "ML reaches": _share(checks["reaches"][own.index]),
                "MAP and Bayes recover": _share(recovers),
                "Transitions covered": _share(own["transitions"]),
                "Emissions covered": _share(own["emissions"]),
            }
        )
    return rows


def main(seed: int) -> None:
    warnings.simplefilter("ignore", bh.FitWarning)
    RESULTS.parent.mkdir(exist_ok=True)
    rows = []
    for problem in problems(seed):
        began = time.perf_counter()
        rows.append(assess(problem) | {"seconds": time.perf_counter() - began})
        pd.DataFrame(rows).to_csv(RESULTS)
        print(len(rows), problem.family, problem.slice, sep=" | ", flush=True)
    results = pd.DataFrame(rows)
    report.record("defaults", overall(results))
    report.record("slices", by_slice(results))
