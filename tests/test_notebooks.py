"""The notebooks run, and what their text says of the results is true.

Their cells run in this process, to share compiled code. To store fresh outputs from a real kernel:

    python tests/test_notebooks.py [notebook ...]
"""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from scipy import linalg

FOLDER = Path(__file__).parent.parent / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def first_fit(posterior, **_):
    assert posterior.diagnostics().ok
    assert posterior.segments()["state"].tolist() == ["high", "low"]
    assert posterior.switch_probability().idxmax() == 1899


def transition_uncertainty(intervals, years, both, **_):
    assert intervals["ML 95%"].max() > 1 > intervals["Bayes 95%"].max()
    assert (years.loc[0.95] > 4 * years.loc[0.05]).all()
    assert (both.loc[0.5, "sticky"] > 1.3 * both.loc[0.5, "default"]).all()


def ml_map_bayes(truth, comparison, curve, one_switch, surprise, **_):
    gaps = (comparison.parameters["ml"] - comparison.parameters["bayes"]).abs()
    assert gaps.idxmax().startswith("initial")
    assert np.ptp(curve.scores.iloc[-1]) < 0.05
    few = curve.scores.loc[:20]
    assert (few.idxmax(axis=1) == "bayes").all()
    assert few.max(axis=None) < curve.scores.iloc[-1].min() - 0.3
    assert truth.simulate(140)["state"][:20].nunique() == 1
    assert one_switch.fits["ml"].summary().loc["transition[1, 0]", "note"] == "boundary"
    assert surprise["ml"] < min(surprise["map"], surprise["bayes"]) - 10


def diagnostics(two, three, **_):
    assert "multimodal" in two.problems[0]
    assert two.summary()["r_hat"].max() < 1.01
    assert np.ptp(two.modes[["loc[0]", "loc[1]"]].to_numpy(), axis=0).min() > 1
    assert three.diagnostics().ok
    np.testing.assert_allclose(three.params["loc"], [-4, 0, 4], atol=0.3)
    wrong, cured = (
        np.mean([fit.residuals()["y"].autocorr(lag) for lag in range(1, 11)])
        for fit in (two, three)
    )
    # Four standard errors of this mean, were the residuals independent.
    assert wrong > 4 / np.sqrt(10 * 140) > abs(cured)


def numpyro_model(mcmc, draws, volatile, **_):
    assert not mcmc.get_extra_fields()["diverging"].any()
    assert np.quantile(draws["ratio"], 0.05) > 1.5
    assert volatile["1970":"1983"].mean() > 0.9 and volatile["1985":"2006"].mean() < 0.25


def market_regimes(posterior, tests, gain, breaches, rmse, **_):
    calm, turbulent = posterior.params["scale"].values
    assert 1.8 < turbulent / calm < 2.6 and (np.diag(posterior.params["transition"]) > 0.9).all()
    assert (
        posterior.decode()[["1999-06-01", "2002-06-01", "2008-10-01", "2020-03-01"]] == "turbulent"
    ).all()
    assert gain.sum() > 2.5 * gain.std() * len(gain) ** 0.5
    assert (gain.groupby(gain.index.year).sum() > 1).sum() > 5
    two, one, with_hindsight = breaches.loc["2000s"]
    assert min(two, one) > 15 and with_hindsight < two / 1.5
    assert (next(iter(tests["two regimes"].fits.values())).params["loc"] > 0).all()
    assert rmse.max() < 1.02 * rmse.min()


def daily_behaviour(posterior, day, spreads, budgets, real, **_):
    assert posterior.diagnostics().ok
    shares = (
        posterior.stationary(at=day, periodic=True).sel(state="foraging").mean(["chain", "draw"])
    )
    assert shares[[6, 18]].min() > 0.6 and shares[[0, 12]].max() < 0.25
    assert spreads.loc[0.05, "starting"] > 0.15 > spreads.loc[0.05, "stopping"]
    assert real.between(budgets[0.05], budgets[0.95]).all()
    assert 3 < np.ptp(budgets[0.5]) < np.ptp(real)


def disease_progression(changes, estimate, ratios, gains, **_):
    assert changes.loc["severe", "mild"] > 100
    np.testing.assert_allclose(estimate.params["marker_loc"][:2], [50, 65], atol=1)
    shares = estimate.prevalence([2, 8])
    gaps = (shares["expected"] - shares["observed"]).unstack()
    assert gaps.loc[2, "severe"] > 0.05 > max(gaps["dead"].abs().max(), gaps.loc[8].abs().max())
    assert ((ratios["5%"] < [0.5, 1, 1]) & (ratios["95%"] > [0.5, 1, 1])).all()
    assert ratios["95%"].iloc[0] < 0.7

    def years_in_states(onset):
        rates = np.array([[-onset - 0.03, onset], [0, -0.3]])
        return np.linalg.solve(rates, linalg.expm(8 * rates) - np.eye(2))[0].cumsum()

    truth = years_in_states(0.125) - years_in_states(0.25)
    assert ((gains.loc[0.05] < truth) & (truth < gains.loc[0.95])).all()
    np.testing.assert_allclose(gains.loc[0.5], [1.5, 1], atol=0.4)


CLAIMS = [first_fit, transition_uncertainty, ml_map_bayes, diagnostics, numpyro_model]
CLAIMS += [market_regimes, daily_behaviour, disease_progression]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "claims"),
    [
        pytest.param(path, claims, id=path.stem)
        for path, claims in zip(NOTEBOOKS, CLAIMS, strict=True)
    ],
)
def test_the_notebook_runs_and_its_claims_hold(path, claims, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in code_cells(nbformat.read(path, 4)):
        exec(compile(cell.source, f"{path.name}, {cell.id}", "exec"), names)
        plt.close("all")
    claims(**names)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_stored_outputs_are_whole_clean_and_small(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for output in outputs:
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"/(tmp|home|Users|work)/|site-packages| at 0x", text)
    assert path.stat().st_size < 300_000


def is_from_tqdm(text):
    """A progress bar, which holds timings, or a wish for ipywidgets, which holds a path."""
    return text.startswith("\r") or "TqdmWarning" in text


def store(path):
    from nbclient import NotebookClient

    notebook = nbformat.read(path, 4)
    small = "--InlineBackend.print_figure_kwargs={'bbox_inches': 'tight', 'dpi': 80}"
    NotebookClient(notebook, record_timing=False, extra_arguments=[small]).execute()
    for cell in code_cells(notebook):
        cell.outputs = [o for o in cell.outputs if not is_from_tqdm(o.get("text", ""))]
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in sys.argv[1:] or NOTEBOOKS:
        store(path)
