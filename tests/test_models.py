"""Each script in models/ runs, prints its result, and gets the answer that it should."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parent.parent / "models"


@pytest.fixture
def script(request, tmp_path, monkeypatch, capsys):
    """The variables of the script that the test is named after, and what it `printed`."""
    path = FOLDER / f"{request.node.name.removeprefix('test_')}.py"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path)])
    names = runpy.run_path(str(path), run_name="__main__")
    return SimpleNamespace(**names, printed=capsys.readouterr().out)


def test_no_script_is_left_out():
    assert [path.stem for path in FOLDER.glob("*.py") if f"test_{path.stem}" not in globals()] == []


def test_weather_from_moods(script):
    assert_allclose(script.start, [2 / 3, 1 / 3])
    assert script.sunny_given == pytest.approx({"happy": 0.8, "grumpy": 0.4})
    assert script.joint == pytest.approx(0.064)
    assert script.path == ["sunny"] * 3 and "sunny, sunny, sunny" in script.printed
    weather = script.diary["state"]
    counted = {
        "transition": pd.crosstab(weather, weather.shift(-1), normalize="index"),
        "probs": pd.crosstab(weather, script.diary["y"], normalize="index"),
    }
    for name, shares in counted.items():
        learned = script.learned.params[name].to_pandas()
        assert_allclose(learned, shares.loc[learned.index, learned.columns], atol=1e-9)
        assert_allclose(learned, script.known.params[name], atol=0.04)


def test_sweets(script):
    assert_allclose(script.posterior, [0, 0.0132, 0.2105, 0.3553, 0.4211], atol=5e-5)
    assert_allclose(script.following.loc["lime", ["bayes", "map"]], [0.7961, 1], atol=5e-5)
    assert_allclose(script.ml.table("wrapper")["red"], [5 / 7, 0])
    assert_allclose(script.laplace.table("wrapper")["red"], [6 / 9, 1 / 5])
    assert script.chances == pytest.approx({"ML": 0, "Laplace": 4 / 12 * 1 / 5})
    assert script.inside.loc["lime", "probability"] == pytest.approx(6 / 11)
    assert "0.7961" in script.printed


def test_two_regimes(script):
    # The best that one value can do is to cut halfway between the means.
    assert script.accuracy["mixture"] == pytest.approx(stats.norm.cdf(0.3), abs=0.07)
    assert script.accuracy["HMM"] > script.accuracy["mixture"] + 0.1
    estimates = script.estimates
    assert estimates["truth"].tolist() == pytest.approx([0, 1.25, 0.25, 0.5, 0.99, 0.99])
    errors = estimates.drop(columns="truth").sub(estimates["truth"], axis=0).abs()
    assert errors[["ML", "MAP", "Bayes"]].max(axis=None) < 0.15
    assert errors.loc[["mean", "variance"]].sum().idxmax() == "GMM"
    assert estimates.loc["stay", "GMM"].isna().all() and "GMM" in script.printed


def test_fish(script):
    answers = script.answers
    assert answers.isna().to_numpy().tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    # 6 dm and 3 kg: 2 bass and 1 salmon have both; by length 2 and 2, and by weight 3 and 2.
    assert_allclose(answers.iloc[0, :2], [1 / 3, 2 * 2 / (2 * 2 + 2 * 3)])
    kinds = script.catch.groupby("species")
    densities = stats.norm.pdf([6, 3], kinds.mean(), kinds.std(ddof=0)).prod(1)
    assert answers.iloc[0, 2] == pytest.approx(densities[1] / densities.sum())
    assert (answers.iloc[1:, 2] > 0.99).all() and "no answer" in script.printed


def test_least_squares(script):
    assert_allclose(script.estimates["one state, ML"], script.estimates["least squares"], 1e-8)
    assert "-0.268522" in script.printed


def test_nearest_neighbours(script):
    grid, densities, errors = script.grid, script.densities, script.errors
    exact = 0.6 * stats.norm.pdf(grid, 0, 0.5) + 0.4 * stats.norm.pdf(grid, 3, 1)
    assert_allclose(densities["truth"], exact)
    reach = np.sort(abs(grid[:, None] - script.y), axis=1)[:, 39]
    assert_allclose(densities["k = 40"], 39 / 500 / (2 * reach))
    assert errors["mixture"] < errors["k = 40"] < min(errors["k = 4"], errors["k = 250"])
    assert "k = 40" in script.printed


def test_recessions(script):
    assert script.posterior.params["scale"].size == 1
    recession = script.posterior.smooth()["recession"]
    assert (recession[["1974Q3", "1980Q2", "1982Q1", "2008Q4"]] > 0.9).all()
    assert max(recession["1962":"1968"].max(), recession["1992":"1999"].max()) < 0.5
    assert 5 <= len(script.spells) <= 9 and "1982Q4" in script.printed


def test_gdp_volatility(script, tmp_path):
    calm = script.posterior.smooth()["calm"]
    assert calm["1970":"1983"].mean() < 0.1 and calm["1985":"2006"].mean() > 0.75
    assert "No problems found" in script.printed and (tmp_path / "gdp_volatility.png").exists()
    script.plt.close("all")


def test_hamilton(script):
    assert script.fit.params["loc"].min() < 0 < script.fit.params["loc"].max()
    assert all(quarter in script.printed for quarter in ("1980Q2", "1982Q1", "2008Q4"))
    assert script.low.mean() < 0.25


def test_seattle_weather(script):
    counts = pd.crosstab(script.past, script.past.shift(-1)).to_numpy() + 1
    exact = counts / counts.sum(1, keepdims=True)
    assert_allclose(script.chain.params["transition"], exact, atol=0.003)
    assert script.long_run[0] < (script.past == "wet").mean() < script.long_run[2]
    assert script.scores.drop("independent days").min() > script.scores["independent days"] + 10
    assert "Markov chain" in script.printed


def test_animal_movement(script):
    estimates = script.estimates
    assert ((estimates["mean"] - estimates["truth"]).abs() < 3 * estimates["sd"]).all()
    assert script.accuracy > 0.9
    assert_allclose(script.budget[0.5], script.budget["truth"], atol=0.05)
    assert script.printed.startswith("Simulated") and "No problems found" in script.printed


def test_bat_calls(script):
    curve = script.curve
    expected = 30 * np.exp(0.5 - ((curve.index - 18) / 10) ** 2)
    assert_allclose(curve["hunting"], expected, rtol=0.2)
    assert_allclose(curve["hunting"] / curve["passing"], 10, rtol=0.15)
    assert abs(curve["hunting"].idxmax() - 18) <= 1 and script.printed.startswith("Simulated")


def test_machine_repairs(script):
    assert script.moves.loc["sound", "broken"] > 10
    assert_allclose(script.fit.params["transition_rate"], script.true_rates, rtol=0.3)
    assert script.to_failure == pytest.approx(1 / 0.2 + 1 / 0.5, rel=0.15)
    assert script.printed.startswith("Simulated")


def test_sunspot_cycle(script):
    assert script.timed.aic < script.plain.aic - 10
    assert (script.lengths.idxmax(axis=1) > 3).all()
    assert script.cycle == pytest.approx(11, abs=1.5) and "semi-Markov" in script.printed


def test_movers_and_stayers(script):
    assert_allclose(script.fit.params["class_probs"], [0.6, 0.4], atol=0.07)
    loyal = script.loyal
    assert loyal["two classes"] == pytest.approx(loyal["observed"], abs=0.06)
    assert loyal["one chain"] < loyal["observed"] - 0.1 and script.printed.startswith("Simulated")
