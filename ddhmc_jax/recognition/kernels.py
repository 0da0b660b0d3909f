"""DDHMC-Shape and DDHMC-Motion as NumPyro kernels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ddhmc_jax._checks import check_choice, check_type
from ddhmc_jax.clips.clip import Clip
from ddhmc_jax.infer.informed import SiteWeights
from ddhmc_jax.infer.kernel import DDHMC
from ddhmc_jax.infer.model import ModelFunction
from ddhmc_jax.recognition.gallery import Gallery
from ddhmc_jax.recognition.labels import named_clips


class DDHMCMotion(DDHMC):
    """:class:`DDHMC` for a model that picks a gallery's clip, with clips proposed by their motion.

    The gallery only proposes: the chain samples the model's posterior, whatever that is.

    Args:
        model: A NumPyro model.
        query: The clip to compare. For a site of several entries, a list with one for each.
        gallery: The clips to choose from.
        site: The model's site that holds a clip's index.
        pathway: Whose distances propose. By default the gallery's first motion pathway, HES.
        estimator: ``"gibbs"`` or ``"kde"``: see :meth:`Gallery.log_weights`.
        **options: Those of :class:`DDHMC`.

    References:
        Sethi (2009), section 4.4.3, with the repairs that make it exact.
    """

    def __init__(
        self,
        model: ModelFunction,
        query: Clip | Sequence[Clip],
        gallery: Gallery,
        site: str = "clip",
        *,
        pathway: str | None = None,
        estimator: str = "gibbs",
        **options: Any,
    ) -> None:
        super().__init__(model, **options)
        check_type("site", site, str)
        motion = _chosen(gallery, "pathway", pathway, "motion")
        log_weights = _log_weights(gallery, query, motion, estimator)
        self.settings = replace(self.settings, weights=SiteWeights(site, log_weights, None))


class DDHMCShape(DDHMC):
    """:class:`DDHMC` with clips proposed by their form, and screened by their motion.

    A jump to a clip that form and motion together think over-proposed is turned away before the
    model is evaluated; the ``screened`` statistic counts those. The chain samples the model's
    posterior, whatever that is.

    Args:
        model: A NumPyro model.
        query: The clip to compare. For a site of several entries, a list with one for each.
        gallery: The clips to choose from.
        site: The model's site that holds a clip's index.
        pathway: Whose distances propose. By default the gallery's first form pathway, shape.
        screen: Whose distances screen. By default its first motion pathway, HES.
        estimator: ``"gibbs"`` or ``"kde"``, for the proposal: see :meth:`Gallery.log_weights`.
        **options: Those of :class:`DDHMC`.

    References:
        Sethi (2009), section 4.4.1, with the repairs that make it exact.
    """

    def __init__(
        self,
        model: ModelFunction,
        query: Clip | Sequence[Clip],
        gallery: Gallery,
        site: str = "clip",
        *,
        pathway: str | None = None,
        screen: str | None = None,
        estimator: str = "gibbs",
        **options: Any,
    ) -> None:
        super().__init__(model, **options)
        check_type("site", site, str)
        form, motion = (
            _chosen(gallery, "pathway", pathway, "form"),
            _chosen(gallery, "screen", screen, "motion"),
        )
        log_screen = _log_weights(gallery, query, form) + _log_weights(gallery, query, motion)
        weights = SiteWeights(site, _log_weights(gallery, query, form, estimator), log_screen)
        self.settings = replace(self.settings, weights=weights)

    @property
    def default_fields(self) -> tuple[Any, ...]:
        return *super().default_fields, "screened"


def _log_weights(
    gallery: Gallery, query: Any, pathway: str, estimator: str = "gibbs"
) -> np.ndarray:
    if isinstance(query, Clip):
        return gallery.log_weights(query, pathway, estimator)
    queries = named_clips(query, "query")
    return np.array([gallery.log_weights(clip, pathway, estimator) for _, clip in queries])


def _chosen(gallery: Gallery, argument: str, name: str | None, kind: str) -> str:
    check_type("gallery", gallery, Gallery)
    check_choice(argument, name, [*(way.name for way in gallery.pathways), None])
    return name or gallery.first_of(kind)
