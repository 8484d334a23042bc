import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayeshmm as bh
from bayeshmm.network import BayesNet

LAWN = BayesNet({"wet": ["rain", "sprinkler"]}).with_params(
    rain=[0.8, 0.2], sprinkler=[0.9, 0.1], wet=[[[1, 0], [0.1, 0.9]], [[0, 1], [0, 1]]]
)
SWEETS = pd.DataFrame(
    {"flavour": ["cherry"] * 4 + ["lime"] * 2, "wrapper": ["red"] * 3 + ["green"] * 3}
)
WRAPPED = {"wrapper": "flavour"}


def test_rain_explains_the_sprinkler_away():
    assert LAWN.query("sprinkler", {"wet": 1})[1] == pytest.approx(0.092 / 0.272)
    assert LAWN.query("sprinkler", {"wet": True, "rain": True})[1] == pytest.approx(0.1)


def test_queries_agree_with_enumeration():
    rng = np.random.default_rng(0)
    graph = {"a": "", "b": "a", "c": "a", "d": "cb", "e": "da", "f": "e"}
    size = dict(zip(graph, [2, 3, 2, 4, 3, 2], strict=True))
    tables = {n: rng.dirichlet(np.ones(size[n]), [size[p] for p in graph[n]]) for n in graph}
    fit = BayesNet({node: list(parents) for node, parents in graph.items()}).with_params(tables)
    joint = np.einsum(",".join(graph[n] + n for n in graph) + "->abcdef", *tables.values())

    rows = fit.simulate(30).mask(rng.random((30, 6)) < [0.4, 0.4, 0, 0.4, 0.4, 0.4])
    predicted, scores = fit.predict(rows, ["e", "b"]), fit.score(rows, pointwise=True)

    def kept(row):
        held = [np.isnan(row.get(n, np.nan)) | (np.arange(size[n]) == row.get(n)) for n in graph]
        return joint * np.einsum("a,b,c,d,e,f->abcdef", *held)

    for i, row in rows.iterrows():
        assert scores[i] == pytest.approx(np.log(kept(row).sum()))
        given = row.drop(["e", "b"]).dropna()
        expected = np.einsum("abcdef->eb", kept(given)).ravel() / kept(given).sum()
        np.testing.assert_allclose(predicted.loc[i], expected)
        np.testing.assert_allclose(fit.query(["e", "b"], given), expected)
    assert fit.score(rows) == pytest.approx(scores.sum())
    assert list(map(tuple, fit.classify(rows, ["e", "b"]).values)) == list(predicted.idxmax(axis=1))
    seen = fit.simulate(20_000).groupby(["d", "e"]).size()
    assert stats.chisquare(seen, 20_000 * np.einsum("abcdef->de", joint).ravel()).pvalue > 1e-3


def test_ml_counts_and_map_is_laplaces_correction():
    net = BayesNet(WRAPPED)
    np.testing.assert_allclose(net.fit_ml(SWEETS).table("wrapper")["red"], [3 / 4, 0])
    np.testing.assert_allclose(net.fit_map(SWEETS).table("wrapper")["red"], [4 / 6, 1 / 4])
    mixed = BayesNet(WRAPPED, concentration={"wrapper": 1}).fit_map(SWEETS).params
    np.testing.assert_allclose(mixed["wrapper"].sel(wrapper_value="red"), [3 / 4, 0])
    np.testing.assert_allclose(mixed["flavour"], [5 / 8, 3 / 8])
    with pytest.raises(bh.NoEstimateError, match="no mode"):
        BayesNet(WRAPPED, concentration=0.5).fit_map(SWEETS)
    with pytest.warns(bh.FitWarning, match="parents of 'wrapper' never occur"):
        BayesNet(WRAPPED, {"flavour": ["cherry", "lime", "plum"]}).fit_ml(SWEETS)


def test_bayes_is_the_beta_posterior():
    post = BayesNet(WRAPPED).fit_bayes(SWEETS)
    red = post.interval("wrapper", {"flavour": "cherry"}).loc["red"]
    assert red["probability"] == pytest.approx(4 / 6)
    np.testing.assert_allclose(stats.beta(4, 2).cdf(red[["5%", "95%"]]), [0.05, 0.95], atol=0.015)
    assert post.draws["wrapper"].shape == (1, 4000, 2, 2)
    both = sum(special.betaln(a + 2, b) - special.betaln(a, b) for a, b in [(5, 3), (4, 2)])
    assert post.score(SWEETS[:2]) == pytest.approx(both, abs=0.05)


def test_xor_is_learned_where_naive_bayes_fails():
    data = pd.DataFrame(list(itertools.product([0, 1], repeat=2)) * 5, columns=["a", "b"])
    data = data.assign(y=data.a ^ data.b).set_axis(range(100, 120))
    assert BayesNet({"y": ["a", "b"]}).fit_map(data).classify(data, "y").equals(data.y)
    np.testing.assert_allclose(BayesNet({"a": "y", "b": "y"}).fit_map(data).predict(data, "y"), 0.5)


def test_much_evidence_does_not_underflow():
    features = {f"x{i}": [[0.999, 0.001], [0.99, 0.01]] for i in range(400)}
    fit = BayesNet(dict.fromkeys(features, "y")).with_params(features, y=[0.5, 0.5])
    assert fit.query("y", dict.fromkeys(features, 1)).tolist() == [0, 1]


def test_bad_input_is_named():
    roots = [f"r{i}" for i in range(30)]
    pairs = {a + b: [a, b] for a, b in itertools.combinations(roots, 2)}
    dense = BayesNet(pairs).with_params(
        dict.fromkeys(roots, (0.5, 0.5)) | dict.fromkeys(pairs, np.full((2, 2, 2), 0.5))
    )
    for call, message in [
        (lambda: BayesNet({"a": "b", "b": "a"}), "cycle: 'a' -> 'b' -> 'a'"),
        (lambda: LAWN.query("sprinkler", {"rain": 1, "wet": 0}), "rain=1, wet=0 is impossible"),
        (lambda: LAWN.classify({"rain": [0, 1], "wet": [0, 0]}, "sprinkler"), "row 1.*impossible"),
        (lambda: LAWN.query("snow"), "no node 'snow'"),
        (lambda: LAWN.query("rain", {"wet": "yes"}), "unknown label 'yes'"),
        (lambda: LAWN.predict({"wet": [1]}, "rain"), "no column for 'sprinkler'"),
        (lambda: LAWN.interval("rain"), "fit_bayes"),
        (lambda: dense.query("r0", dict.fromkeys(pairs, 1)), "limit of 16,777,216 cells"),
        (lambda: BayesNet({"y": roots}).fit_ml(dense.simulate(50).assign(y=1)), "limit of 20,"),
        (lambda: BayesNet(WRAPPED).fit_ml(SWEETS.shift()), "'flavour', row 0: the value is miss"),
        (lambda: BayesNet({"b": "a"}).with_params(a=[1, 0], b=[1, 0]), r"shape \(2, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
