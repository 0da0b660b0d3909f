"""Weights from the data for one discrete site of a model."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ddhmc_jax.infer.model import Latents
from ddhmc_jax.mcmc.informed import guided
from ddhmc_jax.mcmc.proposal import Proposal

_GUESSES = 16


class SiteWeights(NamedTuple):
    site: str
    log_weights: Float[np.ndarray, " values"]
    log_screen: Float[np.ndarray, " values"] | None

    def check(self, latents: Latents) -> None:
        size = len(self.log_weights)
        if self.site not in latents.template:
            raise ValueError(
                f"`site` is '{self.site}', but the latent sites are {list(latents.template)}. "
                "Name the one that picks a clip."
            )
        if latents.template[self.site].size != 1 or latents.ranges[self.site] != range(size):
            raise ValueError(
                f"Site '{self.site}' must be one integer from 0 to {size - 1}, for the gallery's "
                f"{size} clips. Sample it from `Categorical(logits=jnp.zeros({size}))`."
            )

    def guesses(self) -> list[dict[str, int]]:
        """The search begins with the likeliest values, in case it cannot afford to try all."""
        scores = self.log_weights if self.log_screen is None else self.log_screen
        return [{self.site: int(value)} for value in np.argsort(-scores)[:_GUESSES]]

    def applied(self, latents: Latents, proposal: Proposal) -> Proposal:
        before = (z for name, z in latents.template.items() if name < self.site)
        entry = sum(z.size for z in before if z.dtype.kind != "f")
        return guided(proposal, self.log_weights, self.log_screen, entry)
