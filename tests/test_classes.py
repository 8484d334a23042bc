"""Latent classes of sequences, against a plain chain for each. The battery has the queries."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bayeshmm as bh

SHARES, INITIAL = np.array([0.7, 0.3]), np.array([[0.8, 0.2], [0.4, 0.6]])
MATRICES = np.array([[[0.95, 0.05], [0.1, 0.9]], [[0.4, 0.6], [0.5, 0.5]]])
VALUES = {"class_probs": SHARES, "initial": INITIAL, "transition": MATRICES}
FAMILY = {"y": bh.Gaussian([0.0, 3.0], 1.0)}


def by_class(frame):
    """Each sequence's log-likelihood under each class's own plain chain."""
    chains = zip(INITIAL, MATRICES, strict=True)
    fits = [bh.HMM(2, FAMILY).with_params(initial=p, transition=rows) for p, rows in chains]
    data = bh.Data(frame[["y", "sequence"]], sequence="sequence")
    terms = pd.concat([fit.score(data, pointwise=True) for fit in fits], axis=1)
    return terms.groupby(frame["sequence"]).sum().to_numpy()


def test_covariates_act_on_the_class():
    model = bh.HMM(2, FAMILY, transitions=bh.Classes(["calm", "restless"], ["age"]))
    fit, age = model.with_params(class_probs_coef=[0, 1.5], **VALUES), np.linspace(-2, 2, 12)
    frame = fit.simulate([9] * 12, {"age": age.repeat(9)})
    assert set(frame["class"]) <= {"calm", "restless"}
    assert (frame.groupby("sequence")["class"].nunique() == 1).all()
    prior = special.log_softmax(np.log(SHARES) + np.outer(age, [0, 1.5]), 1)
    data, joint = bh.Data(frame, sequence="sequence"), prior + by_class(frame)
    assert fit.score(data) == pytest.approx(special.logsumexp(joint, 1).sum())
    assert_allclose(fit.classify(data), special.softmax(joint, 1))
    assert_allclose(fit.parameter("class_probs", {"age": age}), np.exp(prior))
    assert_allclose(fit.dwell_time().sel({"class": "restless"}), [1 / 0.6, 2])
    assert_allclose(fit.transition_matrix({"class": "calm"}), MATRICES[0])
    assert fit.plot_effect("class_probs", at={"age": age}) is not None
    plt.close("all")


@pytest.mark.slow
def test_every_estimator_finds_the_classes_and_labels_them_alike(tmp_path):
    truth = bh.HMM(2, FAMILY, transitions=bh.Classes(2)).with_params(**VALUES)
    frame = truth.simulate([12] * 200)
    model = bh.HMM(2, {"y": bh.Gaussian()}, transitions=bh.Classes(2))
    data = bh.Data(frame, sequence="sequence")
    fits = model.compare_estimators(data, None, estimators=("ml", "map", "bayes", "vi")).fits
    for fit in fits.values():
        assert_allclose(fit.params["transition"], MATRICES, atol=0.1)
        assert_allclose(fit.params["class_probs"], SHARES, atol=0.1)
    posterior, classes = fits["bayes"], frame.groupby("sequence")["class"].first()
    assert (posterior.classify().idxmax(axis=1) == classes).mean() > 0.85
    for plot in ("transitions", "stationary", "graph", "dwell"):
        assert getattr(posterior, f"plot_{plot}")() is not None
    plt.close("all")
    posterior.save(tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").classify().equals(posterior.classify())


def test_movers_and_stayers_keep_their_labels():
    """With seen states the likelihood has a closed form, whose maximum this is."""
    paths = [[0, 0, 0]] * 50 + [[0, 0, 1]] * 5 + [[0, 1, 1]] * 10
    moves = bh.Classes(["movers", "stayers"], allowed=[[[1, 1], [0, 1]], np.eye(2)])
    fit = bh.MarkovChain(2, transitions=moves, initial=[1, 0]).fit_ml(paths)
    assert_allclose(fit.params["transition"][0, 0], [0.5, 0.5], atol=1e-3)
    assert_allclose(fit.params["class_probs"], [20 / 65, 45 / 65], atol=1e-3)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: bh.HMM(2, FAMILY, transitions=bh.Classes(2)).fit_ml([0.0, 1]), "whole sequences"),
        (lambda: bh.HMM(2, FAMILY, transitions=bh.Classes(2), initial=bh.Linear("x")), "no terms"),
        (lambda: bh.HMM(2, FAMILY, transitions=bh.Classes(600)), "limit is 1,000"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.slow
def test_psid_as_published(reference):
    frame, cases = reference("psid")
    peer, data = cases["two_classes_shared_emissions"]["peer"], bh.Data(frame, sequence="sequence")
    families = {"fertility": bh.Bernoulli(), "employment": bh.Bernoulli()}
    model = bh.HMM(2, families, transitions=bh.Classes(2))
    values = {name: peer[name] for name in VALUES}
    values |= {f"{name}_probs": peer[f"p_{name}"] for name in families}
    assert model.with_params(**values).score(data) == pytest.approx(peer["loglik"], abs=1e-4)
    fit = model.fit_ml(data)
    assert fit.log_likelihood >= peer["loglik"]
    assert fit.num_params == peer["n_params"]
