"""Weights from the data for one discrete site of a model."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ddhmc_jax.infer.model import Latents
from ddhmc_jax.mcmc.config import MAX_ENUMERATED
from ddhmc_jax.mcmc.informed import Weights
from ddhmc_jax.search.config import LARGEST_TABLE

_GUESSES = 4


class SiteWeights(NamedTuple):
    """For a site of several entries, the arrays have a row for each."""

    site: str
    log_weights: Float[np.ndarray, "*entries values"]
    log_screen: Float[np.ndarray, "*entries values"] | None

    def flat(self, latents: Latents) -> Weights:
        log_weights = np.atleast_2d(self.log_weights)
        count, size = log_weights.shape
        if self.site not in latents.template:
            raise ValueError(
                f"`site` is '{self.site}', but the latent sites are {list(latents.template)}. "
                "Name the one that picks a clip."
            )
        if latents.ranges[self.site] != range(size):
            raise ValueError(
                f"Site '{self.site}' must hold integers from 0 to {size - 1}, for the gallery's "
                f"{size} clips. Sample it from `Categorical(logits=jnp.zeros({size}))`."
            )
        if (entries := latents.template[self.site].size) != count:
            raise ValueError(
                f"Site '{self.site}' has {entries} entries, so `query` must list {entries} clips, "
                f"not {count}. A `sequence_model` has them as its `queries`."
            )
        if log_weights.size > LARGEST_TABLE and size > MAX_ENUMERATED:
            raise ValueError(
                f"The queries times the gallery's clips may be at most {LARGEST_TABLE:,}. Keep "
                "fewer of either."
            )
        before = (z for name, z in latents.template.items() if name < self.site)
        first = sum(z.size for z in before if z.dtype.kind != "f")
        log_screen = None if self.log_screen is None else np.atleast_2d(self.log_screen)
        return Weights(first + np.arange(count), log_weights, log_screen)

    def guesses(self, latents: Latents) -> list[dict[str, np.ndarray]]:
        """The search begins with the likeliest values, in case it cannot afford to try all."""
        scores = np.atleast_2d(self.log_weights if self.log_screen is None else self.log_screen)
        ranks = np.argsort(-scores).T[: max(_GUESSES // len(scores), 1)]
        return [{self.site: values.reshape(latents.template[self.site].shape)} for values in ranks]
