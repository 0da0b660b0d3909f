"""DDHMC as a NumPyro kernel."""

import copy
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, Never, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from ddhmc_jax._checks import as_count, as_flag, check_type
from ddhmc_jax._jax.compat import eval_context, is_traced
from ddhmc_jax._jax.control import choose
from ddhmc_jax._jax.devices import outside_devices
from ddhmc_jax._jax.program import Program
from ddhmc_jax.adaptation.windows import TARGET_ACCEPTANCE
from ddhmc_jax.infer.gibbs import is_block, prepare_block, with_siblings
from ddhmc_jax.infer.guesses import Guesses
from ddhmc_jax.infer.launch import Launch, SearchOptions, fingerprint_of, prepare
from ddhmc_jax.infer.model import BoundModel, Model, Values
from ddhmc_jax.infer.resume import fitted_to, resume_and_advance
from ddhmc_jax.infer.state import ChainState, advance, first_state
from ddhmc_jax.mcmc import ddhmc as algorithm
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.search.driver import check_effort

Kwargs = Mapping[str, Any] | None


class DDHMC(MCMCKernel):
    """Data-driven HMC: a replacement for ``NUTS(model)`` that moves between modes.

    Before the first step it searches once for the posterior's modes. Each iteration then tries a
    jump to one of them and makes a local move. The chain samples the posterior exactly whatever
    the search finds, but a mode that it misses is unlikely to be visited: see
    :func:`mode_summary`.

    Args:
        model: A NumPyro model.
        guesses: Dicts of values near modes that you know of, in the model's own units, for any
            subset of the sites. They add to the search.
        proposal: A table to use instead of searching, such as another kernel's ``proposal``.
        search_seed: Seeds the search, which all chains share.
        num_starts: How many starts to optimise. By default the search goes on until it looks
            complete, within a budget that falls with the model's cost.
        target_accept_prob: The local move's target, as for NUTS. Raise it against divergences.
        spread: Whether the search shares its starts among all of JAX's devices. For the chains,
            pass :func:`spread` as ``MCMC``'s ``chain_method``.
        progress_bar: Whether the search shows one. By default it does in terminals and notebooks.

    Example:
        >>> import jax, numpyro, numpyro.distributions as dist, ddhmc_jax as dd
        >>> def model(y):
        ...     x = numpyro.sample("x", dist.Normal(0.0, 3.0))
        ...     numpyro.sample("y", dist.Normal(x**2, 0.5), obs=y)
        >>> kernel = dd.DDHMC(model)
        >>> mcmc = numpyro.infer.MCMC(kernel, num_warmup=200, num_samples=1000, progress_bar=False)
        >>> mcmc.run(jax.random.key(0), 9.0)
        >>> bool(0.4 < (mcmc.get_samples()["x"] > 0).mean() < 0.6)
        True
    """

    def __init__(
        self,
        model: Model,
        guesses: Guesses | None = None,
        proposal: Proposal | None = None,
        search_seed: int = 0,
        *,
        num_starts: int | None = None,
        target_accept_prob: float = TARGET_ACCEPTANCE,
        spread: bool = False,
        progress_bar: bool | None = None,
        **unknown: Never,
    ) -> None:
        if unknown:
            raise TypeError(
                f"DDHMC has no option {sorted(unknown)}. If they are NUTS's, drop them: it chooses "
                "its own metric, steps and starts. To say where to start, pass `guesses=`."
            )
        if not callable(model):
            raise TypeError(f"`model` must be a NumPyro model function, not a {type(model)}.")
        guesses = [] if guesses is None else guesses
        check_effort(num_starts, guesses)
        if not all(isinstance(guess, Mapping) for guess in guesses):
            raise TypeError("`guesses` must be a list of dicts, such as [{'x': 1.0}, {'x': -1.0}].")
        if guesses and proposal is not None:
            raise ValueError("`proposal` replaces the search that `guesses` feed. Pass only one.")
        if proposal is not None:
            check_type("proposal", proposal, Proposal)
        as_count("search_seed", search_seed, 0)
        algorithm.check_target_acceptance(target_accept_prob, "target_accept_prob")
        self.model = model
        self._options = SearchOptions(
            guesses,
            proposal,
            search_seed,
            num_starts,
            as_flag("progress_bar", progress_bar, True),
            as_flag("spread", spread),
        )
        self.target_accept_prob = target_accept_prob
        self._launch: Launch | None = None
        self._joint: Launch | None = None
        self._bound: BoundModel | None = None
        self._constrain: Callable[[Values], Values] | None = None
        self._steps_take_data = False
        self._edition = 0

    @property
    def sample_field(self) -> str:
        return "z"

    @property
    def default_fields(self) -> tuple[Any, ...]:
        from_hmc = "diverging", "potential_energy", "energy", "accept_prob", "num_steps"
        return "z", *from_hmc, "adapt_state.step_size", "candidate", "jump_accepted"

    @property
    def proposal(self) -> Proposal | None:
        """The table that the latest run began with."""
        return self._options.proposal if self._launch is None else self._launch.proposal

    @property
    def settings(self) -> dict[str, Any]:
        """Whatever changes the draws, as plain values."""
        options = self._options
        given = jax.tree.leaves_with_path([list(map(dict, options.guesses)), options.proposal])
        digest = hashlib.sha256()
        for path, leaf in given:
            digest.update(jax.tree_util.keystr(path).encode() + np.asarray(leaf).tobytes())
        return {
            "kernel": type(self).__name__,
            "target_accept_prob": float(self.target_accept_prob),
            "search_seed": int(options.seed),
            "num_starts": options.num_starts and int(options.num_starts),
            "guesses or proposal": digest.hexdigest()[:16] if given else None,
        }

    def search(self, *model_args: Any, **model_kwargs: Any) -> Proposal:
        """Run the search alone, for use as ``proposal=`` where the data will be traced."""
        return self._prepare(BoundModel(self.model, model_args, model_kwargs)).proposal

    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: Values | None = None,
        model_args: tuple = (),
        model_kwargs: Kwargs = None,
    ) -> ChainState:
        model = BoundModel(self.model, model_args, model_kwargs)
        launch = self._prepare(model)

        def start(key: PRNGKeyArray, params: Values | None) -> ChainState:
            state = first_state(key, launch, num_warmup)
            if params is None:
                return state
            # Gibbs gives its blocks constrained values, by default a draw from the prior.
            z = _overridden(state.z, model.unconstrain(params) if is_block(model) else params)
            refresh = jax.jit(lambda z: self.refresh(state._replace(z=z), model_args, model_kwargs))
            if is_block(model):
                z = choose(jnp.isfinite(refresh(z).potential_energy), z, state.z)
            return refresh(z)

        state = (start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, init_params)
        checkable = not (is_traced(state) or is_block(model))
        if checkable and not np.isfinite(state.potential_energy).all():
            raise ValueError("The density is zero or NaN at `init_params`. Move or omit them.")
        return state._replace(edition=(None,) * self._edition)

    def sample(self, state: ChainState, model_args: tuple, model_kwargs: Kwargs) -> ChainState:
        model = BoundModel(self.model, model_args, model_kwargs)

        def step(state: ChainState) -> ChainState:
            return advance(state, model.log_terms, self.target_accept_prob)

        if is_block(model):
            return step(state)
        return resume_and_advance(state, lambda state: self._launch_in_step(model, state), step)

    def postprocess_fn(self, model_args: tuple, model_kwargs: Kwargs) -> Callable[..., Values]:
        model = BoundModel(self.model, model_args, model_kwargs)
        if self._launch is None or not self._is_bound_to(model) or is_traced(self._launch):
            return jax.jit(model.constrain)
        if self._constrain is None:
            # NumPyro also calls this outside its loop, where new data should compile nothing.
            with eval_context(), outside_devices():
                z = jax.tree.map(lambda leaf: leaf[0], self._launch.points.position)
                self._constrain = Program(model.constrain, z).single()
        return self._constrain

    def refresh(self, state: Any, model_args: tuple, model_kwargs: Kwargs) -> Any:
        model = BoundModel(self.model, model_args, model_kwargs)
        return state.at(algorithm.init(state.z, model.log_terms))

    def wrap_model(self, wrapper: Callable[[Model], Model]) -> Self:
        kernel = copy.copy(self)
        kernel.model, kernel._launch = wrapper(self.model), None
        return kernel

    def get_constrain_fn(
        self, model_args: tuple, model_kwargs: Kwargs
    ) -> Callable[[Values], Values]:
        whole = with_siblings(BoundModel(self.model, model_args, model_kwargs), {})
        return jax.jit(lambda z: {n: v for n, v in whole.constrain(z).items() if n in z})

    def get_diagnostics_str(self, state: ChainState) -> Any:
        steps, mean = (np.asarray(field) for field in (state.num_steps, state.mean_accept_prob))
        return f"{steps} steps. acc. prob={mean:.2f}"

    def launch_for(self, model: BoundModel, saved: Launch | None) -> Launch:
        """Search, or else take over a search of the same model that another process made."""
        if saved is not None:
            self._launch = saved._replace(fingerprint=fingerprint_of(model))
        return self._prepare(model)

    def launch_of(self, model: BoundModel, fingerprint: np.ndarray) -> Launch:
        """What a run began with. The kernel may have served other data since."""
        launch = self._launch
        if launch is not None and np.array_equal(launch.fingerprint, fingerprint):
            return launch
        return prepare(model, self._options, None)

    @property
    def _sample_fn(self) -> Callable[..., ChainState] | None:
        """NumPyro skips ``init`` on resuming unless this is None.

        Under ``jit_model_args`` only ``init`` sees the values of new data, so it has to run.
        """
        return None if self._bound is None or self._steps_take_data else self.sample

    def __getstate__(self) -> dict[str, Any]:
        launch = None if is_traced(self._launch) else self._launch
        return self.__dict__ | {"_bound": None, "_constrain": None, "_launch": launch}

    def _is_bound_to(self, model: BoundModel) -> bool:
        return self._bound is not None and self._bound.shares_data(model)

    def _prepare(self, model: BoundModel) -> Launch:
        if is_block(model):
            self._joint, self._launch = prepare_block(
                model, self._options, self._joint, self._launch
            )
            return self._launch
        launch = prepare(model, self._options, self._launch)
        # NumPyro keys its compiled step by the arguments' identity, and misses changes in place.
        if launch is not self._launch and self._is_bound_to(model) and not self._steps_take_data:
            self._edition += 1
        if launch is not self._launch or not self._is_bound_to(model):
            self._launch, self._bound, self._constrain = launch, model, None
        return launch

    def _launch_in_step(self, model: BoundModel, state: ChainState) -> Launch:
        """The launch for the data of this step, in the shape of the chain's table."""
        table = jax.tree.map(
            lambda column: jax.ShapeDtypeStruct(column.shape[state.i.ndim :], column.dtype),
            state.adapt_state.warmup.proposal,
        )
        launch = self._launch
        if launch is None or is_traced(launch):
            return fitted_to(prepare(model, self._options, None), table)
        if self._is_bound_to(model):
            return fitted_to(launch, table)
        if not is_traced((model.args, model.kwargs)):
            return fitted_to(self._prepare(model), table)

        # The compiled step outlives the data, so it asks for what the latest `init` found.
        if self._bound is not None and not jax.tree.leaves((self._bound.args, self._bound.kwargs)):
            raise ValueError("Warm-up took no arguments but this run does. Warm up with them too.")
        self._steps_take_data = True
        shapes = jax.eval_shape(lambda: launch)._replace(proposal=table)
        return jax.pure_callback(
            lambda _: fitted_to(self._launch or launch, table),
            shapes,
            state.i,
            vmap_method="sequential",
        )


def _overridden(position: Values, params: Values) -> Values:
    for name, value in params.items():
        if name not in position:
            raise ValueError(
                f"`init_params` names '{name}', which is not a latent site. "
                f"Choose from {list(position)}."
            )
        if jnp.shape(value) != position[name].shape:
            raise ValueError(
                f"`init_params` for site '{name}' must be unconstrained, of shape "
                f"{position[name].shape} for each chain, not {jnp.shape(value)}."
            )
    return {name: jnp.asarray(params.get(name, z), z.dtype) for name, z in position.items()}
