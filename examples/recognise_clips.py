"""Which known clip does a query repeat, and at what tempo?

    python examples/recognise_clips.py [FOLDER [FPS]]

The folder holds a subfolder of motion files for each class, and its last clip is the query.
Without one, the example makes its own clips. It writes recognise_clips.png.
"""

import sys

import arviz as az
import jax
import numpy as np
import numpyro
from matplotlib import pyplot

import ddhmc_jax as dd

POSE = np.array([[0, 1.7], [0.3, 1.2], [-0.3, 1.2], [0.1, 0], [-0.1, 0]])
MOVING = {"nod": 0, "wave": 1, "kick": 3}


def perform(action, rng, tempo=1.0):
    t = tempo * np.linspace(-1, 1, 60)
    positions = np.tile(POSE + rng.normal(0, 0.02, POSE.shape), (len(t), 1, 1))
    swing = np.exp(-3 * t**2) * np.sin(rng.uniform(5, 7) * t)
    positions[:, MOVING[action], 0] += rng.uniform(0.3, 0.5) * swing
    return dd.Clip.from_tracks(positions, fps=30, up="+y")


if len(sys.argv) > 1:
    clips = dd.read_all(sys.argv[1], fps=float(sys.argv[2]) if len(sys.argv) > 2 else None)
else:
    rng = np.random.default_rng(0)
    clips = {f"{action}/{take}": perform(action, rng) for action in MOVING for take in range(5)}
    clips["wave/quick"] = perform("wave", rng, tempo=1.2)

name, query = clips.popitem()
gallery = dd.Gallery(clips, labels=[known.split("/")[0] for known in clips])
print(name, dd.recognize(query, gallery))

kernel = dd.DDHMCShape(dd.clip_model(query, gallery), query, gallery)
mcmc = numpyro.infer.MCMC(
    kernel, num_warmup=500, num_samples=2000, num_chains=4, chain_method="vectorized"
)
mcmc.run(jax.random.key(0))
print(az.summary(az.from_numpyro(mcmc), var_names=["tempo", "mass", "shift", "noise"]))
shares = np.bincount(mcmc.get_samples()["clip"], minlength=len(gallery)) / 8000
for index in np.argsort(-shares)[:3]:
    print(f"{gallery.names[index]}: {shares[index]:.2f}")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
dd.plot_distances(gallery, ax=left)
dd.plot_confusion(dd.evaluate(gallery), ax=right)
figure.savefig("recognise_clips.png")
