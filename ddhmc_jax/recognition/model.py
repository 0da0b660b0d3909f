"""A ready NumPyro model: the query as one of the gallery's clips, at another tempo and mass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array
from numpyro import distributions as dist

from ddhmc_jax._checks import check_type
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.recognition.gallery import Gallery
from ddhmc_jax.recognition.timing import evenly, spaced

_OBSERVATIONS = 16
_KNOTS = 64
_COMPONENTS, _EXAMPLES = 4, 200
# The weights of a cubic B-spline's four knots, as polynomials.
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


def clip_model(query: Clip, gallery: Gallery) -> Callable[[], None]:
    """A model, with no arguments, of which clip the query repeats and how.

    The form pathways' posterior is the prior of ``clip``. At 16 times, the root of the query's
    energy is that of the clip, played ``tempo`` times as fast, moved by ``shift`` of its
    length, with ``mass`` times the mass, plus ``noise``:

        √E(t) ~ Normal(√mass · tempo · √E_clip(middle + shift + tempo · t), noise · typical √E)

    Of the points' energies it takes the four combinations that best describe the gallery.

    HES takes every mass as one, so ``mass`` is how much more the query seems to move at equal
    tempo. Periodic motion fits at several shifts, and each clip has its own tempo and mass.
    """
    check_type("gallery", gallery, Gallery)
    if "hes" not in (names := [way.name for way in gallery.pathways]):
        raise ValueError(f"`gallery` needs the 'hes' pathway, but has {names}.")
    hes = gallery.index_of("hes")
    is_form = np.array([way.kind == "form" for way in gallery.pathways])
    prior = -(is_form * gallery.calibration.weights) @ gallery.pathway_distances([query])[:, 0]
    own, features = gallery.features_of([query])[hes][0], gallery.banks[hes].features
    examples = [spaced(f, _OBSERVATIONS) for f in evenly(features, _EXAMPLES)]
    axes = np.linalg.svd(np.vstack(examples), full_matrices=False).Vh[:_COMPONENTS].T
    observed = spaced(own @ axes, min(_OBSERVATIONS, len(own)))
    times = np.linspace(-0.5, 0.5, len(observed)) * (len(own) - 1)
    lengths = np.array([max(len(feature) - 1, 1) for feature in features], float)
    unit = np.sqrt(np.mean(observed**2, axis=1)).mean() or 1.0
    curves = np.array([spaced(feature @ axes, _KNOTS) for feature in features]) / unit
    return partial(_model, prior - prior.max(), curves, lengths, times, observed / unit)


def _model(
    prior: np.ndarray,
    curves: np.ndarray,
    lengths: np.ndarray,
    times: np.ndarray,
    observed: np.ndarray,
) -> None:
    clip = numpyro.sample("clip", dist.CategoricalLogits(jnp.asarray(prior)))
    priors: dict[str, Any] = {
        "tempo": dist.LogNormal(0.0, 0.25),
        "mass": dist.LogNormal(0.0, 0.5),
        "shift": dist.Normal(0.0, 0.15),
        "noise": dist.LogNormal(np.log(0.15), 0.4),
    }
    tempo, mass, shift, noise = (
        jnp.asarray(numpyro.sample(name, prior))[..., None] for name, prior in priors.items()
    )
    clip = jnp.asarray(clip)[..., None]
    places = 0.5 + shift + tempo * times / jnp.asarray(lengths)[clip]
    curve = _spline(jnp.asarray(curves), clip, places * (_KNOTS - 1))
    expected = (jnp.sqrt(mass) * tempo)[..., None] * curve
    numpyro.sample("energy", dist.Normal(expected, noise[..., None]).to_event(2), obs=observed)


def _spline(curves: Array, clip: Array, places: Array) -> Array:
    """Smooth in the place, so that gradients are too. Beyond its ends, a curve is level."""
    knot = jnp.floor(places)
    values = curves[
        clip[..., None], (knot.astype(int)[..., None] + np.arange(-1, 3)).clip(0, _KNOTS - 1)
    ]
    share = (places - knot)[..., None]
    weights = _SPLINE[0] + share * (_SPLINE[1] + share * (_SPLINE[2] + share * _SPLINE[3]))
    return jnp.sum(weights[..., None] * values, -2)
