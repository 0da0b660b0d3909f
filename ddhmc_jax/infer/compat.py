"""Every reliance on NumPyro's private parts. The contract tests hold each.

``MCMC`` keeps its compiled step for as long as the arguments are the same objects, and resumes a
chain without asking whether the model or the data are still the same. ``StepGuard`` mends both.
"""

import threading
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from numpyro import distributions as dist
from numpyro.infer import MCMC
from numpyro.infer.util import _unconstrain_reparam as unconstrained_value
from numpyro.primitives import Messenger

from ddhmc_jax._jax.compat import is_traced

__all__ = ["unconstrained_value"]

_notes = threading.local()


class AlwaysInitialised:
    """``MCMC`` skips ``init`` on resuming unless this is None, and only ``init`` sees the data."""

    _sample_fn = None


def mask_of(distribution: dist.MaskedDistribution) -> Any:
    return distribution._mask


def arguments_of(mcmc: MCMC) -> tuple[tuple, dict[str, Any]]:
    return mcmc._args, mcmc._kwargs


def finish(mcmc: MCMC, args: tuple, kwargs: dict[str, Any], fields: Any, last_state: Any) -> None:
    """Leave the ``MCMC`` as its own ``run`` would."""
    mcmc._args, mcmc._kwargs, mcmc._last_state = args, kwargs, last_state
    mcmc._states, mcmc._states_flat = fields, None


class Inspect(Messenger):
    """Shows a function each site, with whether it is in a reversed ``scan``.

    ``scan`` hides its plates and its direction from handlers outside it.
    """

    def __init__(self, fn: Any, visit: Callable[[Any, bool], None], reverse: bool = False) -> None:
        self._visit, self._reverse = visit, reverse
        super().__init__(fn)

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "control_flow" and msg["fn"].__name__ == "scan_wrapper":
            body, *rest, reverse = msg["args"]
            msg["args"] = Inspect(body, self._visit, reverse), *rest, reverse
        elif not msg.get("_control_flow_done"):
            self._visit(msg, self._reverse)


@jax.tree_util.register_pytree_node_class
class StepType:
    """A part of the state with no arrays. Whatever it flattens to selects the compiled step."""

    version = 0

    def __init__(self, with_nuts: bool) -> None:
        self.with_nuts = with_nuts

    def tree_flatten(self) -> tuple[tuple[()], tuple[bool, int]]:
        return (), (self.with_nuts, StepType.version)

    @classmethod
    def tree_unflatten(cls, static: tuple[bool, int], _: Any) -> Self:
        return cls(static[0])


def note_resumption(fields: dict[str, Any], fingerprint: Any) -> None:
    """``MCMC.run`` resumes by replacing the state's key, just before it calls ``init``."""
    if fields.keys() == {"rng_key"}:
        _notes.resumed = fingerprint


class StepGuard:
    """Has ``MCMC`` compile its step again whenever the one that it keeps could be stale.

    Attributes:
        restarts: Whether the step must start a chain afresh if it comes from other data.
        shared: With ``jit_model_args``, the fingerprint of all that the step holds fixed.
    """

    def __init__(self) -> None:
        self.shared: bytes | None = None
        self.restarts, self._fingerprint = False, None

    def begin(self, fingerprint: Any, shared_now: Callable[[], bytes | None]) -> None:
        resumed, _notes.resumed = getattr(_notes, "resumed", None), None
        if is_traced(fingerprint, resumed):
            # Nothing is kept under a transformation.
            self.restarts, self._fingerprint = (
                resumed is not None or self.restarts,
                fingerprint.shape,
            )
            return
        is_stale = False
        if self._fingerprint is not None and not np.array_equal(fingerprint, self._fingerprint):
            is_stale = self.restarts or self.shared is None or self.shared != shared_now()
            self.restarts = False
        if resumed is not None and not self.restarts and np.any(np.asarray(resumed) != fingerprint):
            is_stale = self.restarts = True
        self._fingerprint = fingerprint
        if is_stale:
            StepType.version, self.shared = StepType.version + 1, None
