"""DDHMC as a NumPyro kernel."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Never, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel

from ddhmc_jax._checks import as_count, as_flag, check_type
from ddhmc_jax._jax.compat import eagerly, is_traced
from ddhmc_jax._jax.control import choose
from ddhmc_jax._jax.program import Program
from ddhmc_jax.adaptation.algorithm import check_target_acceptance
from ddhmc_jax.adaptation.config import TARGET_ACCEPTANCE
from ddhmc_jax.infer.compat import AlwaysInitialised, StepGuard
from ddhmc_jax.infer.gibbs import is_block, search_block, with_siblings
from ddhmc_jax.infer.guesses import Guesses
from ddhmc_jax.infer.history import History, Served
from ddhmc_jax.infer.model import BoundModel, ModelFunction, Values
from ddhmc_jax.infer.prepare import (
    Settings,
    launch_on_traced_data,
    options_for,
    search_model,
    trace_model,
)
from ddhmc_jax.infer.resume import restart_and_advance
from ddhmc_jax.infer.state import (
    ChainState,
    Start,
    advance,
    first_state,
    for_each_chain,
    inner_density,
    layout_of,
)
from ddhmc_jax.mcmc.density import Layout, target_of
from ddhmc_jax.mcmc.proposal import Proposal
from ddhmc_jax.mcmc.reparameterisation import inward
from ddhmc_jax.sampling.launch import Options
from ddhmc_jax.sampling.model import Model
from ddhmc_jax.sampling.verdict import rounding_doubts, search_doubts, warn
from ddhmc_jax.sampling.warmup import piloted
from ddhmc_jax.search.driver import Plan, check_effort

Kwargs = Mapping[str, Any] | None


class _Current(NamedTuple):
    """What the latest ``init`` found."""

    bound: BoundModel
    model: Model
    start: Start


class DDHMC(AlwaysInitialised, MCMCKernel):
    """Data-driven HMC: a replacement for ``NUTS(model)`` that moves between modes.

    Before the first step it searches once for the posterior's modes. Each iteration then tries a
    jump to one of them and makes a local move. The chain samples the posterior exactly whatever
    the search finds, but a mode that it misses is unlikely to be visited: see
    :func:`mode_summary`.

    Args:
        model: A NumPyro model.
        guesses: Dicts of values near modes that you know of, in the model's own units, for any
            subset of the sites. They add to the search.
        proposal: A mixture to use instead of searching, such as another kernel's ``proposal``.
            If it was made for other data, its components are moved to these data's modes.
        search_seed: Seeds the search, which all chains share.
        search_effort: The factor on all the search's budgets. Ten is a much deeper search.
        num_starts: How many starts to optimise. By default their number grows with the signs of
            further modes, within a budget that falls with the model's cost.
        target_accept_prob: The local move's target, as for NUTS. Raise it against divergences.
        spread: Whether the search shares its starts among all of JAX's devices. For the chains,
            pass :func:`spread` as ``MCMC``'s ``chain_method``.
        progress_bar: Whether the search and :func:`sample` show one. By default they do in
            terminals and notebooks.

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
        model: ModelFunction,
        guesses: Guesses | None = None,
        proposal: Proposal | None = None,
        search_seed: int = 0,
        *,
        search_effort: float = 1.0,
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
        check_effort(num_starts, guesses, search_effort)
        if not all(isinstance(guess, Mapping) for guess in guesses):
            raise TypeError("`guesses` must be a list of dicts, such as [{'x': 1.0}, {'x': -1.0}].")
        if guesses and proposal is not None:
            raise ValueError("`proposal` replaces the search that `guesses` feed. Pass only one.")
        if proposal is not None:
            check_type("proposal", proposal, Proposal)
        as_count("search_seed", search_seed, 0)
        check_target_acceptance(target_accept_prob, "target_accept_prob")
        self.model = model
        plan = Plan(
            seed=search_seed,
            effort=search_effort,
            num_starts=num_starts,
            spread=as_flag("spread", spread),
            progress_bar=as_flag("progress_bar", progress_bar, True),
        )
        options = Options(plan, proposal, target_acceptance=target_accept_prob)
        self.settings, self.history = Settings(options, guesses), History()
        self._guard, self._proposal = StepGuard(), proposal
        self._current: _Current | None = None

    @property
    def sample_field(self) -> str:
        return "z"

    @property
    def default_fields(self) -> tuple[Any, ...]:
        from_hmc = "diverging", "potential_energy", "energy", "accept_prob", "num_steps"
        return "z", *from_hmc, "adapt_state.step_size", "candidate", "jump_accepted"

    @property
    def proposal(self) -> Proposal | None:
        """The mixture that the latest search found."""
        return self._proposal

    def search(self, *model_args: Any, **model_kwargs: Any) -> Proposal:
        """Run the search alone, for use as ``proposal=`` where the data will be traced."""
        self.prepare(BoundModel(self.model, model_args, model_kwargs), 0)
        assert self._proposal is not None
        return self._proposal

    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: Values | None = None,
        model_args: tuple = (),
        model_kwargs: Kwargs = None,
    ) -> ChainState:
        bound = BoundModel(self.model, model_args, model_kwargs)
        _, model, start = self._current = self.prepare(bound, num_warmup)
        self._guard.begin(start.fingerprint, partial(_without_arguments, bound, model.outer.layout))
        state = first_state(rng_key, model, start, num_warmup)
        if init_params is None:
            return state

        def moved(state: ChainState, params: Values) -> ChainState:
            # Gibbs gives its blocks constrained values, by default a draw from the prior.
            z = _overridden(state.z, bound.unconstrain(params) if is_block(bound) else params)
            there = self.refresh(state._replace(z=z), model_args, model_kwargs)
            if not is_block(bound):
                return there
            z = choose(jnp.isfinite(there.potential_energy), z, state.z)
            return self.refresh(state._replace(z=z), model_args, model_kwargs)

        state = jax.jit(for_each_chain(state, moved))(state, init_params)
        checkable = not (is_traced(state) or is_block(bound))
        if checkable and not np.isfinite(state.potential_energy).all():
            raise ValueError("The density is zero or NaN at `init_params`. Move or omit them.")
        return state

    def sample(self, state: ChainState, model_args: tuple, model_kwargs: Kwargs) -> ChainState:
        bound, current = BoundModel(self.model, model_args, model_kwargs), self._current
        restarts = self._guard.restarts and not is_block(bound)
        layout = current.model.outer.layout if current and restarts else layout_of(state)
        density = self._density(bound, layout)
        if is_traced(bound.args, bound.kwargs) and not is_block(bound):
            self._guard.shared = density.fingerprint
        step = partial(
            advance,
            density=density,
            target_acceptance=self.settings.options.target_acceptance,
            with_nuts=restarts or state.step_type.with_nuts,
        )
        if current and restarts:
            return restart_and_advance(state, current.model, current.start, step)
        return step(state)

    def postprocess_fn(self, model_args: tuple, model_kwargs: Kwargs) -> Callable[..., Values]:
        bound = BoundModel(self.model, model_args, model_kwargs)

        def constrain(z: Values) -> Values:
            layout = Layout(z)
            if self._current and self._current.model.outer.layout.leaves != layout.leaves:
                # The step explains to a resumed chain that its sites have changed shape.
                layout = trace_model(bound).model.layout
                z = layout.merge(*layout.zeros())
            flat = layout.split(z, jnp if is_traced(z) else np)
            return _values(self._density(bound, layout), *flat)

        return constrain

    def refresh(self, state: Any, model_args: tuple, model_kwargs: Kwargs) -> Any:
        layout = layout_of(state)
        density = self._density(BoundModel(self.model, model_args, model_kwargs), layout)
        maps, inner = state.adapt_state.warmup.proposal.maps, inner_density(state, density)
        return state.at(layout, inner, _point(density, inner, maps, *layout.split(state.z)))

    def wrap_model(self, wrapper: Callable[[ModelFunction], ModelFunction]) -> Self:
        kernel = copy.copy(self)
        kernel.model, kernel.history = wrapper(self.model), History()
        kernel._guard, kernel._current = StepGuard(), None
        return kernel

    def get_constrain_fn(
        self, model_args: tuple, model_kwargs: Kwargs
    ) -> Callable[[Values], Values]:
        whole = with_siblings(BoundModel(self.model, model_args, model_kwargs), {})

        def constrain(z: Values) -> Values:
            values = _called(Program.trace(whole.constrain, z), z)
            return {name: values[name] for name in z}

        return constrain

    def get_diagnostics_str(self, state: ChainState) -> Any:
        steps, mean = (np.asarray(field) for field in (state.num_steps, state.mean_accept_prob))
        return f"{steps} steps. acc. prob={mean:.2f}"

    def prepare(self, bound: BoundModel, num_warmup: int, saved: Any = None) -> _Current:
        """Trace the model as it is now. Search it, unless that was done before or is ``saved``."""
        traced = trace_model(with_siblings(bound, {}) if is_block(bound) else bound)
        options = options_for(traced, self.settings)
        if is_traced(traced.model.density) and not is_block(bound):
            start = Start(*launch_on_traced_data(traced.model, options))
            return _Current(bound, traced.model.under(start.launch.proposal.maps), start)
        with eagerly():
            fingerprint = traced.fingerprint()
            served = self.history.get(fingerprint) or Served(None, saved)
            model, found = served.model or traced.with_inverse(), saved or served.launch
            if is_block(bound):
                inner, found = search_block(bound, traced, self.settings, found)
                start = Start(found._replace(search=None), fingerprint)
            elif served.start is None or served.num_warmup != num_warmup or saved:
                is_new, found = found is None, found or search_model(traced, options)[1]
                inner = model.under(found.proposal.maps)
                tuned, with_nuts = piloted(inner, found, options, num_warmup)
                start = Start(tuned, fingerprint, with_nuts, refits=False)
                doubts = *search_doubts(tuned.proposal), *rounding_doubts(tuned.rounding)
                for doubt in doubts if is_new else ():
                    warn(doubt)
            else:
                inner, start = model.under(found.proposal.maps), served.start
        kept = model if is_block(bound) else inner
        self.history.put(fingerprint, Served(kept, found._replace(search=None), start, num_warmup))
        self._proposal = found.proposal
        return _Current(bound, inner, start)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_current": None}

    def _density(self, bound: BoundModel, layout: Layout) -> Program:
        """What ``init`` traced, if it had these very arguments."""
        current = self._current
        if current and current.bound.shares_data(bound) and not is_block(bound):
            return current.model.outer.density
        return bound.density(layout)


def _without_arguments(bound: BoundModel, layout: Layout) -> bytes | None:
    """The fingerprint that a step compiled with ``jit_model_args`` would have."""
    found = []

    def trace(args: tuple, kwargs: Values) -> None:
        found.append(BoundModel(bound.model, args, kwargs).density(layout).fingerprint)

    try:
        jax.eval_shape(trace, bound.args, bound.kwargs)
    except TypeError:
        return None
    return found[0]


_values = jax.jit(lambda density, x, d: density.bind("values")(x, d))
_called = jax.jit(lambda program, z: program.bind()(z))


@jax.jit
def _point(density: Program, inner: Program, maps: tuple, x: Any, d: Any) -> Any:
    return target_of(inner).point(*inward(maps, density, x, d))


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
