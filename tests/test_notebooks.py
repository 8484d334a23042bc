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


CLAIMS = [first_fit, transition_uncertainty, ml_map_bayes, diagnostics, numpyro_model]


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
