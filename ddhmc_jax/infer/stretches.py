"""An ``MCMC`` run a stretch at a time, with a state that can be stored in between."""

from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import PRNGKeyArray, PyTree
from numpyro.infer import MCMC
from numpyro.util import is_prng_key

from ddhmc_jax._jax.compat import real_dtype
from ddhmc_jax._jax.control import put_row
from ddhmc_jax._jax.devices import in_shares
from ddhmc_jax._jax.program import Program
from ddhmc_jax.infer.checks import checked_latents
from ddhmc_jax.infer.launch import Launch
from ddhmc_jax.infer.model import BoundModel, Values
from ddhmc_jax.infer.run import kernel_of
from ddhmc_jax.infer.state import ChainState, advance, first_state

_STRETCH_BYTES = 2**24
_STRETCH_DRAWS = 4096
_STATISTICS_BYTES = 48


class Stretches:
    """Where the stretches end has no effect on the draws.

    Attributes:
        settings: What a resumed run must share with the first.
        code: A digest of the model and its data, comparable under the same ``versions``.
    """

    def __init__(self, mcmc: MCMC, rng_key: PRNGKeyArray, args: tuple, kwargs: Values) -> None:
        self.mcmc, self.kernel = mcmc, kernel_of(mcmc)
        if not is_prng_key(rng_key):
            raise TypeError("`rng_key` must be one key, such as `jax.random.key(0)`.")
        if unserved := sorted(kwargs.keys() & {"extra_fields", "init_params"}):
            raise TypeError(
                f"A run on disk takes no {unserved}. It keeps the kernel's statistics, and starts "
                "from the search, which `guesses=` can steer."
            )
        self.model = model = BoundModel(self.kernel.model, args, kwargs)
        self._keys = (
            jax.random.split(rng_key, mcmc.num_chains) if mcmc.num_chains > 1 else rng_key[None]
        )
        self._position = checked_latents(model).template
        self._constrain = mcmc.postprocess_fn or model.constrain
        sites = jax.tree.leaves(jax.eval_shape(self._constrain, self._position))
        size = sum(site.size * site.dtype.itemsize for site in sites) + _STATISTICS_BYTES
        self.draw_bytes = size * mcmc.num_chains
        self.most_draws = int(np.clip(_STRETCH_BYTES // self.draw_bytes, 1, _STRETCH_DRAWS))
        self.settings = {
            "rng_key": str(np.asarray(jax.random.key_data(rng_key))),
            "num_warmup": mcmc.num_warmup,
            "num_chains": mcmc.num_chains,
            "thinning": mcmc.thinning,
            **self.kernel.settings,
            "precision": real_dtype().name,
        }
        self.versions = jax.__version__, numpyro.__version__, jax.default_backend()
        self.code = Program(
            lambda z: (model.log_terms(z), self._constrain(z)), self._position
        ).lasting
        self._advance = (
            jax.jit(jax.vmap(self._one_chain, (None, 0)))
            if mcmc.chain_method == "vectorized"
            else (jax.jit if mcmc.chain_method == "sequential" else in_shares)(self._in_turn)
        )

    def start(self, saved: Launch | None) -> Launch:
        launch = self.kernel.launch_for(self.model, saved)
        self.state = jax.vmap(first_state, (0, None, None))(
            self._keys, launch, self.mcmc.num_warmup
        )
        self._draw = jax.eval_shape(self._collected, jax.tree.map(lambda leaf: leaf[0], self.state))
        return launch

    def description(self, launch: Launch) -> dict[str, Any]:
        """The model as numbers, which mean the same in any version of JAX."""
        plates: dict[str, list[str]] = {}

        def observed(z: Values) -> Values:
            trace = self.model.trace_at(z)
            for name, site in trace.items():
                frames = sorted(site.get("cond_indep_stack", ()), key=attrgetter("dim"))
                plates[name] = [frame.name for frame in frames]
            return {
                name: site["value"]
                for name, site in trace.items()
                if site.get("is_observed") and not site["infer"].get("is_auxiliary")
            }

        def numbers(points: Values) -> dict[str, Any]:
            sums = jax.lax.map(lambda z: jax.tree.map(jnp.sum, self.model.log_terms(z)), points)
            return {"densities": sums, "observed": observed(jax.tree.map(lambda a: a[0], points))}

        points = launch.points.position
        if jax.tree.map(np.shape, self._position) != jax.tree.map(lambda a: a.shape[1:], points):
            return {}
        return jax.device_get(jax.jit(numbers)(points)) | {"plates": plates}

    @property
    def steps(self) -> int:
        return int(np.asarray(self.state.i)[0])

    def warm_up(self, steps: int) -> None:
        self.state, _ = self._advance((1, steps), self.state)

    def draw(self, count: int) -> PyTree:
        """Each collected field, as (chains, draws, ...)."""
        self.state, draws = self._advance((count, self.mcmc.thinning), self.state)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[:, :count].copy(), draws)

    def stored_state(self) -> dict[str, np.ndarray]:
        state = self.state._replace(
            rng_key=jax.random.key_data(self.state.rng_key), fingerprint=None
        )
        return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(state)}

    def restore(self, stored: dict[str, np.ndarray]) -> None:
        def leaf_at(path: Any, fresh: Any) -> Any:
            value: Any = fresh if _name(path) == "fingerprint" else stored[_name(path)]
            if jnp.issubdtype(fresh.dtype, jax.dtypes.prng_key):
                return jax.random.wrap_key_data(value, impl=jax.random.key_impl(fresh))
            return jax.device_put(value)

        self.state = jax.tree.map_with_path(leaf_at, self.state)

    def finish(self, draws: PyTree) -> None:
        """Leave the ``MCMC`` as its own ``run`` would."""
        mcmc, state = self.mcmc, self.state
        mcmc._args, mcmc._kwargs, mcmc._states, mcmc._states_flat = (
            self.model.args,
            self.model.kwargs,
            draws,
            None,
        )
        mcmc._last_state = state if mcmc.num_chains > 1 else jax.tree.map(lambda a: a[0], state)

    def _collected(self, state: ChainState) -> dict[str, Any]:
        fields = {name: attrgetter(name)(state) for name in self.kernel.default_fields}
        return fields | {"z": self._constrain(state.z)}

    def _one_chain(self, counts: tuple[Any, Any], state: ChainState) -> tuple[ChainState, PyTree]:
        def step(_: Any, state: ChainState) -> ChainState:
            return advance(state, self.model.log_terms, self.kernel.target_accept_prob)

        def draw(index: Any, carry: tuple[ChainState, PyTree]) -> tuple[ChainState, PyTree]:
            state = jax.lax.fori_loop(0, counts[1], step, carry[0])
            return state, put_row(carry[1], index, self._collected(state))

        empty = jax.tree.map(lambda a: jnp.zeros((self.most_draws, *a.shape), a.dtype), self._draw)
        return jax.lax.fori_loop(0, counts[0], draw, (state, empty))

    def _in_turn(self, counts: tuple[Any, Any], states: ChainState) -> tuple[ChainState, PyTree]:
        return jax.lax.map(lambda state: self._one_chain(counts, state), states)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
