"""Resting and moving, from the step lengths and turning angles of three animals.

The tracks are simulated, so the answer is known. As with real collars, some steps are exactly zero
and some fixes are lost.
"""

import numpy as np

import bayeshmm as bh

model = bh.HMM(["resting", "moving"], {"step": bh.ZeroInflated(bh.Gamma()), "turn": bh.VonMises()})
truth = model.with_params(
    initial=[0.5, 0.5],
    transition=[[0.9, 0.1], [0.15, 0.85]],
    step_mean=[0.4, 3.0],
    step_sd=[0.4, 2.0],
    step_gate=[0.2, 0.02],
    turn_loc=[np.pi, 0.0],
    turn_concentration=[1.0, 5.0],
)
tracks = truth.simulate([150, 120, 90]).rename(columns={"sequence": "animal"})
lost = np.random.default_rng(0).random(len(tracks)) < 0.05
tracks.loc[lost, ["step", "turn"]] = np.nan

posterior = model.fit_bayes(bh.Data(tracks[["animal", "step", "turn"]], sequence="animal"))
estimates = posterior.summary()
estimates.insert(0, "truth", truth.summary()["value"])
print(f"Simulated tracks: {len(tracks)} steps, of which {lost.sum()} are lost")
print(estimates.iloc[:, :5].round(3), posterior.diagnostics(), sep="\n\n")

accuracy = (posterior.decode() == tracks["state"]).mean()
print(f"\nSteps decoded correctly: {accuracy:.1%}")

moving = (posterior.sample_states(num_samples=400) == "moving").groupby(tracks["animal"]).mean()
budget = moving.quantile([0.05, 0.5, 0.95], axis=1).T
budget["truth"] = (tracks["state"] == "moving").groupby(tracks["animal"]).mean()
print("\nThe share of time spent moving", budget.round(2), sep="\n")
