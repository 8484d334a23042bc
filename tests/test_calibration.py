"""A quick part of the calibration, and the harness that the full run relies on."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeshmm as bh
from validation import calibration, channels, report
from validation.cases import CASES
from validation.chain import Chain
from validation.experiment import RANKED, Case
from validation.uniformity import adjusted, p_values

QUICK = Case("quick", "gibbs", (channels.POISSON,), Chain(), revealed=0.2)
DATA_SETS = 30
LEVEL = 0.01


class GapsAsZeros(bh.Poisson):
    """Its density is right, but its update counts a missing value as a zero."""

    def statistics(self, values, observed, states):
        zeros = {"y": observed["y"] * observed["seen"], "seen": observed["seen"] | True}
        return super().statistics(values, observed | zeros, states)


@pytest.mark.slow
def test_gibbs_is_calibrated():
    outcome = QUICK.run(DATA_SETS)
    assert "log-likelihood" in outcome.ranks
    assert adjusted(outcome.ranks).iloc[0] > LEVEL
    assert 0.82 < outcome.covered.values.mean() < 0.97


@pytest.mark.slow
def test_a_wrong_update_is_caught():
    wrong = replace(channels.POISSON, family=GapsAsZeros(**channels.POISSON.family.arguments))
    outcome = replace(QUICK, channels=(wrong,)).run(DATA_SETS)
    found = adjusted(outcome.ranks)
    assert found.iloc[0] < LEVEL / 100
    assert "rate" in found.index[0][0]
    assert calibration.judged("wrong", outcome)["Result"] == "FAIL"


def test_p_values_are_exact():
    ranks = pd.DataFrame({"q": [0] * 30 + [10] * 170})
    assert p_values(ranks)["q", "tails"] == pytest.approx(2 * stats.binom.sf(29, 200, 0.1))
    assert p_values(pd.DataFrame({"q": [0, 1]}))["q", "shift"] == pytest.approx(2 * 3 / 400)


@pytest.mark.parametrize(
    ("shift", "sd", "least", "most"),
    [(0, 1, 0.01, 0.06), (0.5, 1, 0.95, 1), (0, 0.65, 0.95, 1), (0, 1.6, 0.95, 1)],
)
def test_error_rate_and_power(shift, sd, least, most):
    """Truths are standard normal. Wrong draws face the level of the largest case of a full run."""
    rng = np.random.default_rng(0)
    draws = rng.normal(shift, sd, (RANKED, calibration.DATA_SETS, 300))
    ranks = pd.DataFrame((draws < rng.normal(size=draws.shape[1:])).sum(0))
    level = 0.05 if (shift, sd) == (0, 1) else calibration.LEVEL / len(CASES) / 60
    assert least <= (3 * p_values(ranks).unstack().min(axis=1) < level).mean() <= most


@pytest.mark.parametrize(("sampler", "conjugate"), [("nuts", "yes|no|if"), ("gibbs", "yes|if")])
def test_every_family_in_the_manual_has_a_case(sampler, conjugate):
    manual = (report.PAGE.parent / "families.md").read_text("utf-8")
    listed = re.findall(rf"^\| `(\w+)\(.*\| (?:{conjugate})\b[^|]*\|$", manual, re.M)
    used = [c.family for case in CASES.values() if case.sampler == sampler for c in case.channels]
    names = {
        type(x).__name__ for family in used for x in (family, getattr(family, "family", family))
    }
    assert names == {*listed, "Regression"}


def test_a_table_is_replaced_and_its_neighbours_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "PAGE", tmp_path / "page.md")
    report.PAGE.write_text("Text\n\n<!-- end a -->\n\n<!-- end b -->\n")
    for name, value in [("a", 1), ("b", 2), ("a", 3)]:
        report.record(name, [{"x": value}, {"y": "z"}])
    assert report.recorded("a") == [{"x": "3", "y": ""}, {"x": "", "y": "z"}]
    assert report.recorded("b")[0]["x"] == "2"
    with pytest.raises(ValueError, match="no place"):
        report.record("c", [{"x": 1}])
