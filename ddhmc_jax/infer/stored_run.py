"""An ``MCMC`` whose draws come from the library's own loop, so that they can go to disk."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import PRNGKeyArray, PyTree
from numpyro.infer import MCMC
from numpyro.util import is_prng_key

from ddhmc_jax._jax.compat import real_dtype
from ddhmc_jax._jax.program import Program
from ddhmc_jax.infer import compat
from ddhmc_jax.infer.model import BoundModel, Values
from ddhmc_jax.infer.prepare import trace_model
from ddhmc_jax.infer.run import kernel_of
from ddhmc_jax.infer.state import first_state
from ddhmc_jax.sampling.chains import Chains
from ddhmc_jax.sampling.launch import Launch
from ddhmc_jax.sampling.model import Model


class StoredRun:
    """The NumPyro side of ``run_to_disk``.

    Attributes:
        model: What the chains sample.
        reported: The same, with the values of any ``postprocess_fn``.
        settings: What a resumed run must share with the first, besides the kernel's mixtures.
        code: A digest of the model and its data, comparable under the same ``versions``.
    """

    def __init__(self, mcmc: MCMC, rng_key: PRNGKeyArray, args: tuple, kwargs: Values) -> None:
        self.mcmc, self.kernel, self._key = mcmc, kernel_of(mcmc), rng_key
        if not is_prng_key(rng_key):
            raise TypeError("`rng_key` must be one key, such as `jax.random.key(0)`.")
        if unserved := sorted(kwargs.keys() & {"extra_fields", "init_params"}):
            raise TypeError(
                f"A run on disk takes no {unserved}. It keeps the kernel's statistics, and starts "
                "from the search, which `guesses=` can steer."
            )
        self._bound = BoundModel(self.kernel.model, args, kwargs)
        traced, options = trace_model(self._bound), self.kernel.settings.options
        self.model, self.reported = traced.model, _reporting(traced.model, mcmc.postprocess_fn)
        self.code = traced.fingerprint().tobytes().hex()
        if mcmc.postprocess_fn is not None:
            self.code += self.reported.density.fingerprint.hex()
        key_data = np.asarray(jax.random.key_data(rng_key))
        self.seed, self.target_acceptance = key_data.tolist(), options.target_acceptance
        # The digest also covers what this release traces beside the density.
        outputs = sorted(traced.model.density.code.shapes)
        self.versions = jax.__version__, numpyro.__version__, jax.default_backend(), *outputs
        self.settings = {
            "rng_key": str(key_data),
            "num_warmup": mcmc.num_warmup,
            "num_chains": mcmc.num_chains,
            "thinning": mcmc.thinning,
            "kernel": type(self.kernel).__name__,
            "target_accept_prob": float(options.target_acceptance),
            "search_seed": int(options.plan.seed),
            "num_starts": options.plan.num_starts and int(options.plan.num_starts),
            "search_effort": float(options.plan.effort),
            "precision": real_dtype().name,
        }

    def launch(self, saved: Launch | None = None) -> Launch:
        """Search, or else take over an earlier job's launch. The models follow its variables."""
        _, self.model, self._start = self.kernel.prepare(self._bound, 0, saved)
        self.reported = _reporting(self.model, self.mcmc.postprocess_fn)
        return self._start.launch

    def description(self, positions: Values) -> dict[str, Any]:
        """The model as numbers, which mean the same in any version of JAX."""
        shapes = jax.tree.map(lambda leaf: leaf.shape[1:], positions)
        if shapes != jax.tree.map(np.shape, self.model.outer.position):
            return {}

        def sums(z: Values) -> Values:
            return jax.tree.map(jnp.sum, self._bound.evaluate(z)["terms"])

        densities = self.model.in_batches(
            Program.trace(sums, self.model.outer.position), None, (positions,)
        )
        return {
            "densities": densities,
            "observed": self.model.observed(),
            "plates": self.model.plates,
        }

    def finish(self, chains: Chains, drawn_steps: int, fields: PyTree) -> None:
        mcmc, (points, warmup, _, with_nuts) = self.mcmc, chains.state
        step = mcmc.num_warmup + drawn_steps
        start = self._start._replace(launch=Launch(warmup.proposal, points), with_nuts=with_nuts)
        keys = jax.random.split(jax.random.fold_in(self._key, step), mcmc.num_chains)
        state = first_state(keys, self.model, start, mcmc.num_warmup)
        state = state.at(self.model.outer.layout, self.model.density, points)._replace(
            i=state.i + step
        )
        state = state if mcmc.num_chains > 1 else jax.tree.map(lambda leaf: leaf[0], state)
        compat.finish(mcmc, self._bound.args, self._bound.kwargs, fields, state)


def _reporting(model: Model, postprocess_fn: Any) -> Model:
    def values(x: Any, d: Any) -> dict[str, Any]:
        x, d, log_det = model.density.bind("outer")(x, d) if model.maps else (x, d, 0.0)
        values = postprocess_fn(model.outer.layout.merge(x, d))
        return {"values": values, "report": (values, log_det)}

    if postprocess_fn is None:
        return model
    return replace(model, density=Program.trace(values, *model.layout.zeros()))
