import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import h5py
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro.distributions import constraints

import bayeshmm as bh
from bayeshmm.data import as_table
from bayeshmm.model.conjugate.normal_inverse_gamma import root_inverse_gamma
from bayeshmm.model.emissions import gaussian
from bayeshmm.results.storage import classes, container
from bayeshmm.support.precision import double

ROOT = Path(__file__).parent.parent
rng = np.random.default_rng(0)
STATE = np.arange(120) // 15 % 2
Y = pd.Series(rng.normal(4.0 * STATE, 1), pd.date_range("2020", periods=120), name="y")
MODEL = bh.HMM(["low", "high"], bh.Gaussian())


class Laplace(bh.Family):
    parameters: ClassVar = {"loc": constraints.real, "scale": constraints.positive}

    def __init__(self, doubled):
        super().__init__()
        self.width = 2 * doubled

    def default_priors(self, y):
        return {"loc": dist.Normal(y.mean(), self.width), "scale": dist.Gamma(2.0, 2 / y.std())}

    def distribution(self, loc, scale):
        return dist.Laplace(loc, scale)


@double
def unfitted(model, data):
    """A fit at typical values of the parameters, which costs no compiling."""
    table = as_table(data)
    joint = model.bind(table)
    return bh.Fit(model, joint, joint.pack(joint.start)[None, None], table)


def reloaded(fit, folder, **options):
    fit.save(folder / "fit.nc")
    again = bh.load(folder / "fit.nc", **options)
    assert type(again) is type(fit) and repr(again.model) == repr(fit.model)
    assert again.priors == fit.priors and again.states == fit.states
    xr.testing.assert_identical(again.draws, fit.draws)
    assert jax.tree.structure(again.joint) == jax.tree.structure(fit.joint)
    for a, b in zip(jax.tree.leaves(again.joint), jax.tree.leaves(fit.joint), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-15)
    return again


@pytest.fixture(scope="module")
def posterior():
    return MODEL.fit_bayes(Y, sampler="gibbs")


@pytest.fixture(scope="module")
def saved(posterior, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "posterior.nc"
    posterior.save(path)
    return path


def test_a_posterior_comes_back_whole(posterior, tmp_path):
    again = reloaded(posterior, tmp_path)
    pd.testing.assert_frame_equal(again.summary(), posterior.summary(), check_exact=True)
    assert again.diagnostics() == posterior.diagnostics() and repr(again) == repr(posterior)
    np.testing.assert_equal(again.sample_stats, posterior.sample_stats)


@pytest.mark.parametrize("method", ["fit_ml", "fit_map"])
def test_estimates_come_back_whole(method, tmp_path):
    fit = getattr(MODEL, method)(Y)
    again = reloaded(fit, tmp_path)
    assert again.title == fit.title and again.score() == fit.score()


def test_prior_draws_are_not_filed_as_a_posterior(posterior, tmp_path):
    reloaded(bh.Fit(MODEL, posterior.joint, posterior.packed[:1], posterior.table), tmp_path)
    assert set(container.read(tmp_path / "fit.nc")) == {"prior", "observed_data", "bayeshmm"}


@pytest.mark.slow
def test_a_new_process_gives_identical_results(posterior, saved):
    code = (
        "import sys, bayeshmm as bh; fit = bh.load(sys.argv[1]); "
        "print(fit.score().hex(), fit.smooth().to_csv(), fit, sep='|', end='')"
    )
    run = subprocess.run(
        [sys.executable, "-c", code, saved], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert run.stdout == f"{posterior.score().hex()}|{posterior.smooth().to_csv()}|{posterior}"


def test_arviz_opens_the_file(posterior, saved):
    import arviz as az

    opened = az.from_netcdf(saved)
    np.testing.assert_array_equal(
        opened.posterior["loc"].sel(state="high"), posterior.draws["loc"][..., 1]
    )
    np.testing.assert_array_equal(opened.observed_data["y"], Y)
    assert len(az.summary(opened)) == len(posterior.summary())


def test_priors_outlive_a_change_of_defaults(posterior, saved, tmp_path, monkeypatch):
    shared = unfitted(bh.HMM(2, bh.Gaussian(loc=bh.Shared())), Y)
    shared.save(tmp_path / "shared.nc")
    monkeypatch.setattr(gaussian, "WIDTH", 50.0)
    for fit, path in [(posterior, saved), (shared, tmp_path / "shared.nc")]:
        assert unfitted(fit.model, Y).priors != fit.priors
        assert bh.load(path).priors == fit.priors


@pytest.mark.parametrize(
    "labels", [["é/ü", "状態"], [7, 3], [1, "1"], [("a", 1), 2.5], ["", "a\x00b"], [True, None]]
)
def test_awkward_labels(labels, tmp_path):
    frame = pd.DataFrame({"km/h": Y.to_numpy(), "km_h": STATE, 3: ["a/b", 5] * 60, "step": STATE})
    emissions = {"km/h": bh.Gaussian(), "km_h": bh.Poisson(), 3: bh.Categorical()}
    model = bh.HMM(labels, emissions | {"step": bh.Bernoulli()})
    fit = unfitted(model, bh.Data(frame, sequence=["ö/1"] * 50 + [2] * 70))
    again = reloaded(fit, tmp_path)
    assert list(map(type, again.states)) == list(map(type, labels))
    assert again.table.names == fit.table.names
    np.testing.assert_equal(again.table.columns, fit.table.columns)


@pytest.mark.parametrize(
    "model",
    [
        bh.HMM(
            2, bh.Gaussian(dist.TruncatedNormal(0.0, 3.0, low=-1.0), bh.Shared(dist.HalfCauchy(2)))
        ),
        bh.HMM(2, bh.Gaussian([0, 4], root_inverse_gamma(2.0, 1.0)), initial=[1, 0]),
        bh.HMM(2, bh.Gaussian(prior=bh.NormalInverseGamma([0, 4], 1, 2, 3)), initial="stationary"),
        bh.HMM(
            2,
            bh.MultivariateGaussian(),
            transitions=bh.Transitions(2, stickiness=5, allowed=[[True, True], [False, True]]),
            initial=dist.Dirichlet(np.array([3.0, 1])),
            order_by="loc",
        ),
    ],
)
def test_custom_priors_masks_and_fixed_values(model, tmp_path):
    reloaded(unfitted(model, np.c_[Y, Y[::-1]]), tmp_path)


def test_known_parameters(tmp_path):
    fit = bh.HMM(2, bh.Categorical(["a", "b"]), initial="stationary").with_params(
        transition=[[0.7, 0.3], [0.4, 0.6]], probs=[[0.1, 0.9], [0.6, 0.4]]
    )
    assert reloaded(fit, tmp_path).table is None


def test_a_users_family_must_be_passed_in(tmp_path):
    fit = unfitted(bh.HMM(2, Laplace(3)), Y)
    assert reloaded(fit, tmp_path, families=[Laplace]).model.emissions.width == 6
    with pytest.raises(ValueError, match=r"families=\[Laplace\]"):
        bh.load(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="list of classes"):
        bh.load(tmp_path / "fit.nc", families=[Laplace(3)])


def test_subclasses_keep_their_own_fields(posterior, tmp_path):
    @dataclass(frozen=True, eq=False, repr=False)
    class Traced(bh.Fit):
        elbo: np.ndarray

    fit = Traced(MODEL, posterior.joint, posterior.packed, posterior.table, np.arange(500.0))
    np.testing.assert_array_equal(reloaded(fit, tmp_path, families=[Traced]).elbo, fit.elbo)


@pytest.mark.slow
def test_a_full_disk_is_an_error_and_not_a_crash(saved, tmp_path):
    pytest.importorskip("resource")
    path = tmp_path / "fit.nc"
    path.write_text("old")
    code = """import errno, resource, sys, bayeshmm
fit = bayeshmm.load(sys.argv[1])
for size in (0, 3_000, 200_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))
    try:
        fit.save(sys.argv[2])
    except OSError as error:
        print(errno.errorcode[error.errno])"""
    command = [sys.executable, "-c", code, saved, path]
    run = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert run.stdout.split() == ["EFBIG"] * 3
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_long_names_are_cut_to_what_netcdf_holds(tmp_path):
    names = [f"{'é' * 100}{middle}{'é' * 100}" for middle in "ab"]
    model = bh.HMM(2, {names[0]: bh.Gaussian(), names[1]: bh.Categorical()})
    reloaded(unfitted(model, {names[0]: Y, names[1]: STATE}), tmp_path)
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        written = [name for group in tree.children.values() for name in group.variables]
    assert max(len(name.encode()) for name in written) < 256
    assert sum(name.endswith(("é_loc", "é_scale", "é_probs")) for name in written) == 3


def test_a_failed_save_leaves_the_old_file(posterior, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(ValueError, match="Cannot save the value"):
        replace(posterior, model=bh.HMM([len, max], bh.Gaussian())).save(path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
        posterior.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    posterior.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match="no folder"):
        posterior.save(tmp_path / "absent" / "fit.nc")


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_any_damage_is_reported(saved, where, flip):
    content = bytearray(saved.read_bytes())
    position = int(where * len(content))
    content[position] ^= flip
    damaged = saved.with_name("damaged.nc")
    damaged.write_bytes(content if flip % 4 else content[:position])
    with pytest.raises(ValueError, match=r"damaged\.nc.*(truncated|damaged)"):
        bh.load(damaged)


def test_foreign_and_newer_files(posterior, tmp_path, monkeypatch):
    path = tmp_path / "other.nc"
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not a saved fit"):
        bh.load(path)
    posterior.draws.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a fit saved by bayeshmm"):
        bh.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 99)
        posterior.save(path)
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        bh.load(path)


@pytest.mark.parametrize("name", [("bayeshmm", "Workers"), ("builtins", "dict"), ("user", "Path")])
def test_only_listed_classes_are_built(saved, tmp_path, name):
    groups = container.read(saved)
    description = json.loads(groups["bayeshmm"]["description"].values.tobytes())
    description["model"] = ["object", *name, {}]
    text = np.frombuffer(json.dumps(description).encode(), np.uint8)
    groups["bayeshmm"] = groups["bayeshmm"].assign(description=("byte", text))
    container.write(tmp_path / "edited.nc", groups)
    with pytest.raises(ValueError, match=f"class.*'{name[1]}'"):
        bh.load(tmp_path / "edited.nc")


def test_every_public_model_family_and_fit_can_be_saved():
    kinds = [getattr(bh, name) for name in bh.__all__]
    bases = (bh.HMM, bh.Family, bh.Fit)
    saveable = {kind for kind in kinds if isinstance(kind, type) and issubclass(kind, bases)}
    assert saveable - set(classes.allowed().values()) == {bh.Family}


def test_the_file_names_no_module(saved):
    with h5py.File(saved) as file:
        text = file["bayeshmm/description"][:].tobytes().decode()
    assert "bayeshmm." not in text and "numpyro." not in text and "packed" not in text


def everything():
    """A model with every family, and data for it."""
    random = np.random.default_rng(1)
    positive, counts = random.gamma(2, 1 + STATE), random.poisson(2 + 3 * STATE)
    channels = {
        "normal": (bh.Gaussian(scale=bh.Shared()), Y.to_numpy()),
        "t": (bh.StudentT(df=dist.Gamma(2.0, 0.1)), Y.to_numpy()),
        "mixture": (bh.GaussianMixture(3), Y.to_numpy()),
        "gamma": (bh.Gamma(), positive),
        "log": (bh.LogNormal(), positive),
        "weibull": (bh.Weibull(), positive),
        "wait": (bh.Exponential(), positive),
        "gated": (bh.ZeroInflated(bh.Gamma(sd=bh.Shared())), positive * (counts > 1)),
        "share": (bh.Beta(), positive / (1 + positive)),
        "angle": (bh.VonMises(), random.vonmises(0, 1 + STATE)),
        "poisson": (bh.Poisson(), counts),
        "zeros": (bh.ZeroInflated(bh.Poisson()), counts),
        "spread": (bh.NegativeBinomial(), counts),
        "binomial": (bh.Binomial(30), counts),
        "flag": (bh.Bernoulli(), counts % 2),
        "symbol": (bh.Categorical(), np.array(["a", "é/"])[counts % 2]),
    }
    frame = pd.DataFrame({name: y for name, (_, y) in channels.items()}, Y.index)
    frame[["u", "v"]], frame[["m", "n"]] = random.normal(size=(120, 2)), random.poisson(3, (120, 2))
    vectors = {("u", "v"): bh.MultivariateGaussian(), ("m", "n"): bh.Multinomial()}
    return {name: family for name, (family, _) in channels.items()} | vectors, frame


def test_every_family_saves_fitted_and_known(tmp_path):
    emissions, frame = everything()
    fit = unfitted(bh.HMM(2, emissions), frame)
    reloaded(fit, tmp_path)
    values = fit.joint.unpack(fit.centre)
    reloaded(fit.model.with_params(**values), tmp_path)


def covariate_models():
    random = np.random.default_rng(2)
    frame = pd.DataFrame({"y": Y, "x": random.normal(size=120), "kind": ["a", "b/c"] * 60})
    frame["z"], frame["n"] = random.normal(size=120), random.poisson(3, 120)
    frame["who"] = np.repeat(["p", "q", "r"], 40)
    logit = bh.LogitTransitions(["x", "kind"], pooled_by="who", slope_scale=1.5)
    regressions = {
        "y": bh.Regression(["x", "kind"], lags=1, scale=bh.Shared()),
        "z": bh.Regression(["x"], intercept=False),
        "n": bh.Regression(["x"], response="poisson", coef=dist.Normal(0.0, 3.0)),
    }
    pooled = {"y": bh.Gaussian(loc=bh.Pooled("who")), "n": bh.Poisson(bh.Pooled("who"))}
    return bh.Data(frame, sequence="who"), [
        bh.HMM(2, regressions, transitions=logit),
        bh.HMM(2, pooled, transitions=bh.Transitions(pooled_by="who")),
        bh.HMM(2, {("y", "z"): bh.Regression(lags=2)}, transitions=bh.LogitTransitions(["x"])),
    ]


@pytest.mark.parametrize("case", range(3))
def test_covariates_regression_and_pooling(case, tmp_path):
    data, models = covariate_models()
    reloaded(unfitted(models[case], data), tmp_path)
    reloaded(unfitted(models[case].knowing(as_table(data)), data), tmp_path)


def test_known_coefficients(tmp_path):
    model = bh.HMM(2, {"y": bh.Regression(["x"], 1)}, transitions=bh.LogitTransitions(["x"]))
    odds = (1 - np.eye(2))[..., None] * [-2, 1]
    fit = model.with_params(initial=[1, 0], transition_coef=odds, y_coef=np.eye(2, 3), y_scale=1)
    reloaded(fit, tmp_path)
    pooled = bh.HMM(2, {"y": bh.Poisson(bh.Pooled("who"))}, initial=[1, 0])
    values = {"transition": np.eye(2), "y_rate": [1, 2], "y_rate_spread": 0.5}
    reloaded(pooled.with_params(**values), tmp_path)
    reloaded(pooled.with_params(**values, y_rate_by_group={"p": [1, 3], 7: [2, 4]}), tmp_path)


def fingerprint(fit):
    """What must come back from an old file. Only real fits are scored, since that compiles."""
    found = {"model": repr(fit.model), "priors": fit.priors, "title": fit.title}
    sums = {name: float(abs(draws).sum()) for name, draws in fit.draws.items()}
    if isinstance(fit, bh.Posterior | bh.Estimate):
        sums |= {"score": fit.score(), "summary": fit.summary().iloc[:, :2].to_numpy().sum()}
        found["last row"] = str(fit.smooth().index[-1])
    if "y_coef_spread" in fit.draws:
        sums["new group"] = fit.score(pd.DataFrame({"x": [49.0, 51], "y": [0, 1], "who": "new"}))
    return found, sums


SAVED = ROOT / "tests" / "saved"


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.nc")), ids=lambda path: path.stem)
def test_files_of_every_format_still_open(path):
    found, sums = fingerprint(bh.load(path))
    expected, expected_sums = json.loads(path.with_suffix(".json").read_text())
    assert found == expected and sums == pytest.approx(expected_sums, rel=1e-7)


def test_long_names_are_short_in_old_files_too():
    fit = bh.load(SAVED / "2_columns.nc")
    assert fit.draws["n0_to_n8_loc"].shape == (1, 1, 2, 9) and "n0_to_n8_scale" in fit.priors[2]


def test_an_old_ml_fit_may_lie_outside_the_bounds_of_its_prior():
    assert bh.load(SAVED / "2_bounded.nc").params["loc"].max() > 1


def with_terms():
    x = np.random.default_rng(1).normal(size=120)
    frame = pd.DataFrame({"y": Y.to_numpy() + x, "x": x, "who": np.arange(120) // 30})
    loc, scales = bh.Smooth("x", 4) + bh.Pooled("who") + bh.Lags(1), [None, 1]
    model = bh.HMM(2, {"y": bh.Gaussian(loc, bh.Cyclic("x", 5) + scales)})
    return model.fit_map(bh.Data(frame, sequence="who"))


if __name__ == "__main__":
    # A new version needs files only of what it changes.
    half = np.random.default_rng(0).normal(
        np.repeat([-5.0, 0], [40, 20]), np.repeat([0.01, 1], [40, 20])
    )
    mirrored = np.concatenate([half, -half[::-1]])
    uneven = bh.Data(Y.to_numpy(), time=np.arange(120) ** 1.2)
    steady, restless = Y.to_numpy().reshape(12, 10), Y.to_numpy().reshape(8, 15).T
    in_classes = bh.Data(
        np.append(steady[:7], restless[:4]), sequence=np.repeat(range(11), [10] * 7 + [8] * 4)
    )
    fits = {
        "modes": MODEL.fit_bayes(mirrored, num_chains=2, num_samples=50),
        "spanning": bh.HMM(2, bh.StudentT()).fit_map(half),
        "terms": with_terms(),
        "rates": bh.HMM(2, bh.Gaussian(), transitions=bh.Rates()).fit_map(uneven),
        "stays": bh.HMM(2, bh.Gaussian(), transitions=bh.SemiMarkov()).fit_map(Y),
        "classes": bh.HMM(2, bh.Gaussian(), transitions=bh.Classes(2)).fit_map(in_classes),
    }
    for name, fit in fits.items():
        path = SAVED / f"{container.VERSION}_{name}.nc"
        if not path.exists():
            fit.save(path)
            path.with_suffix(".json").write_text(json.dumps(fingerprint(fit), indent=1) + "\n")
