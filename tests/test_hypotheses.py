import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeshmm as bh
from bayeshmm.workflows.hypotheses import Hypotheses

ONE = {"initial": [1], "transition": [[1]]}
LIMES = np.array([0, 0.25, 0.5, 0.75, 1])
BAG = bh.HMM(1, bh.Categorical(["cherry", "lime"]))
BAGS = {f"{p:.0%}": BAG.with_params(**ONE, probs=[[1 - p, p]]) for p in LIMES}
SWEETS = Hypotheses(BAGS, prior=[0.1, 0.2, 0.4, 0.2, 0.1])


def test_three_limes():
    data = ["lime"] * 3
    np.testing.assert_allclose(
        SWEETS.posterior(data), [0, 0.0132, 0.2105, 0.3553, 0.4211], atol=5e-5
    )
    assert SWEETS.map_hypothesis(data) == SWEETS.ml_hypothesis(data) == "100%"
    for form in (data, pd.Series(data, name="flavour")):
        np.testing.assert_allclose(SWEETS.next_observation(form).loc["lime"], [0.7961, 1, 1], 1e-4)
    bits = SWEETS.description_lengths(data)
    np.testing.assert_allclose(bits.loc["50%"], [-np.log2(0.4), 3, 3 - np.log2(0.4)])
    assert bits["total"].idxmin() == "100%" and bits.loc["0%", "total"] == np.inf


def test_the_three_rules_differ_after_one_lime():
    assert (SWEETS.map_hypothesis(["lime"]), SWEETS.ml_hypothesis(["lime"])) == ("50%", "100%")
    np.testing.assert_allclose(SWEETS.next_observation(["lime"]).loc["lime"], [0.65, 0.5, 1])
    np.testing.assert_allclose(SWEETS.posterior(None), SWEETS.prior)
    np.testing.assert_allclose(SWEETS.next_observation(None)["bayes"], 0.5)


def test_sequences_are_classified_one_by_one():
    sequences = [["lime", "cherry"], ["lime"] * 9, ["cherry"] * 8 + [None]]
    apart = [SWEETS.posterior(sequence) for sequence in sequences]
    np.testing.assert_allclose(SWEETS.sequence_posteriors(sequences), apart)
    assert SWEETS.classify(sequences).tolist() == ["50%", "100%", "0%"]


def test_hmms_that_differ_only_in_their_dynamics():
    def hmm(stay):
        moves = [[stay, 1 - stay], [1 - stay, stay]]
        model = bh.HMM(2, bh.Gaussian(), initial=[0.5, 0.5])
        return model.with_params(transition=moves, loc=[0, 3], scale=1)

    rivals = Hypotheses({"slow": hmm(0.9), "fast": hmm(0.3)}, prior={"fast": 0.25, "slow": 0.75})
    data = [fit.simulate(60)["y"].to_numpy() for fit in rivals.fits.values()]
    assert rivals.classify(data).tolist() == ["slow", "fast"]
    now = stats.norm([0, 3]).pdf(0.5) / stats.norm([0, 3]).pdf(0.5).sum()
    ahead = now @ [[0.75, 0.25], [0.25, 0.75]] @ stats.norm([[0], [3]]).pdf([0, 2])
    np.testing.assert_allclose(rivals.next_observation([0.5], [0, 2])["bayes"], ahead)
    with pytest.raises(ValueError, match="Pass values="):
        rivals.next_observation([0.5])


def test_a_hypothesis_with_draws_learns_from_the_data():
    data = ["lime"] * 8
    vague = bh.Fit(BAG, BAGS["0%"].joint, np.hstack([x.packed for x in BAGS.values()]), None)
    ahead = Hypotheses({"any": vague}).next_observation(data)
    np.testing.assert_allclose(ahead.loc["lime"], (LIMES**9).sum() / (LIMES**8).sum())


def test_a_joint_table_with_gaps():
    model = bh.HMM(1, {("a", "b"): bh.Categorical([(0, "u"), (0, "v"), (1, "u"), (1, "v")])})
    tables = {"tied": [0.4, 0.1, 0.1, 0.4], "skewed": [0.1, 0.1, 0.6, 0.2]}
    rivals = Hypotheses(
        {name: model.with_params(**ONE, a_b_probs=[p]) for name, p in tables.items()}
    )
    data = pd.DataFrame({"a": [0, 1, None], "b": ["u", None, "v"]})
    posterior = np.array([0.4 * 0.5 * 0.5, 0.1 * 0.8 * 0.3]) / 0.124
    np.testing.assert_allclose(rivals.posterior(data), posterior)
    ahead = rivals.next_observation(data)
    np.testing.assert_allclose(ahead["bayes"], posterior @ list(tables.values()))
    assert ahead.loc[(1, "u"), "map"] == pytest.approx(0.1)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="No hypothesis with prior weight can produce sequence 1"):
        Hypotheses({"a": BAGS["0%"]}).classify([["cherry"], ["lime"]])
    with pytest.raises(ValueError, match="sum to 1"):
        Hypotheses(BAGS, prior=[1] * 5)
    with pytest.raises(ValueError, match="'a' must be a fit"):
        Hypotheses({"a": "bag"})
    lagged = {
        n: bh.HMM(1, bh.Regression(lags=n)).with_params(**ONE, coef=0, scale=1) for n in (1, 2)
    }
    with pytest.raises(ValueError, match="explain different values"):
        Hypotheses(lagged).posterior([1.0, 2.0, 3.0])
