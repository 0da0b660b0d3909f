"""Work spread over cores, devices and hosts. Every host gets the whole result."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, Int, PyTree

from ddhmc_jax._checks import check_function
from ddhmc_jax._jax.compat import is_traced, real_dtype
from ddhmc_jax._jax.control import Tree

_MOST_THREADS = 1024


def spread(function: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
    """Map a function over a leading axis, a share on each device. Use it as a ``chain_method``.

    It compiles once, takes any number of chains, and no chain waits for another. On several
    hosts, all must make the same call.

    Example:
        >>> import numpy as np, ddhmc_jax as dd
        >>> dd.spread(lambda x: 2 * x)(np.arange(3)).tolist()
        [0, 2, 4]
    """
    check_function("function", function)
    shared = in_shares(lambda _, rows: jax.lax.map(function, rows))
    return lambda rows: shared(None, rows)


def in_shares(batched: Callable[[PyTree, PyTree], PyTree]) -> Callable[[PyTree, PyTree], PyTree]:
    """``batched(common, rows)``, compiled, with each device given some of the rows."""
    if jax.device_count() == 1:
        return jax.jit(batched)
    mesh = Mesh(np.array(jax.devices()), ("rows",))
    whole, share = PartitionSpec(), PartitionSpec("rows")

    def padded_call(common: PyTree, rows: PyTree) -> PyTree:
        count = len(jax.tree.leaves(rows)[0])
        picks = np.resize(np.arange(count), count + -count % mesh.size)
        specs: dict[str, Any] = {"in_specs": (whole, share), "out_specs": share}
        mapped = jax.shard_map(batched, mesh=mesh, check_vma=False, **specs)
        results = mapped(common, jax.tree.map(lambda leaf: leaf[picks], rows))
        return jax.tree.map(lambda leaf: leaf[:count], results)

    compiled = jax.jit(padded_call, out_shardings=NamedSharding(mesh, whole))
    return lambda common, rows: jax.tree.map(_local, compiled(common, rows))


def on_cpu(compiled: Callable[..., Tree]) -> Callable[..., Tree]:
    """For a long loop of small steps, at each of which a GPU would launch kernels."""

    @wraps(compiled, updated=())
    def call(*arguments: Any) -> Tree:
        if jax.default_backend() == "cpu":
            return compiled(*arguments)
        with jax.default_device("cpu"):
            return compiled(*arguments)

    return call


def num_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def in_threads(
    function: Callable[[Any], Tree], items: Sequence[Any], workers: int | None = None
) -> list[Tree]:
    """Map on all cores. Compiled code releases the GIL, so this needs no XLA flag.

    The caller works too, and waits only for helpers that have begun, so calls may nest.
    """
    results, errors, queue = {}, {}, iter(range(len(items)))

    def work() -> None:
        try:
            for index in queue:
                try:
                    results[index] = function(items[index])
                except Exception as error:
                    errors[index] = error
                    break
        finally:
            deque(queue, 0)

    spare = range(min(workers or num_cores(), len(items)) - 1)
    helpers = [_helpers().submit(_with_settings(work)) for _ in spare]
    work()
    wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]


@cache
def _helpers() -> ThreadPoolExecutor:
    """Its threads start as they are needed, and stay: starting one costs as much as a small DTW."""
    return ThreadPoolExecutor(_MOST_THREADS)


@contextmanager
def spare_core() -> Iterator[Callable[..., object]]:
    """Gives a function that starts a call there, to compile it. The real call reports errors."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda work, *args: num_cores() > 1 and pool.submit(_with_settings(work), *args)


def one_blas_thread() -> Any:
    """For small matrices. BLAS's idle threads spin, and take the cores from compiled code."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> Any:
    # JAX factors matrices with SciPy's BLAS, which must be loaded to be found.
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _with_settings(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """These settings belong to a thread, so another one needs them passed on."""
    is_wide, device = real_dtype() == np.float64, jax.config.values["jax_default_device"]

    def call(*arguments: Any) -> Tree:
        with jax.enable_x64(is_wide), jax.default_device(device):
            return function(*arguments)

    return call


def by_shares(
    columns_of: Callable[[Int[np.ndarray, " members"]], np.ndarray], rows: int, columns: int
) -> Float[np.ndarray, "rows columns"]:
    """A table whose columns are dealt to the devices, for work that Python steers."""
    table, devices = np.zeros((rows, columns)), jax.devices()

    def fill(device: Any) -> None:
        members = np.arange(devices.index(device), columns, len(devices))
        with jax.default_device(device):
            table[:, members] = columns_of(members)

    in_threads(fill, jax.local_devices(), jax.local_device_count())
    return from_each_host(table).sum(0)


def from_each_host(values: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "hosts *shape"]:
    if jax.process_count() == 1:
        return values[None]
    from jax.experimental.multihost_utils import process_allgather

    with jax.enable_x64():
        return np.asarray(process_allgather(values))


def _local(leaf: Any) -> Any:
    """An ordinary array, tied to no device."""
    if is_traced(leaf):
        return leaf
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        data = _local(jax.random.key_data(leaf))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
    return jax.device_put(np.asarray(leaf))
