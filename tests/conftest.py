import os
import tempfile

import jax
import pytest

# Compiling takes most of the tests' time, and either of these halves it. Examples inherit it.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false"
    if jax.__version_info__ < (0, 11)
    else "--xla_backend_optimization_level=0",
)
# Parallel chains fall back to sequential ones on a single device, and would see no tracers.
jax.config.update("jax_num_cpu_devices", 2)
# NumPyro compiles the same loop again for each sequential chain.
_cache = tempfile.TemporaryDirectory()
jax.config.update("jax_compilation_cache_dir", _cache.name)
os.environ.setdefault("MPLBACKEND", "agg")


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def compilations():
    """The names of the functions that XLA has compiled since the list was last cleared."""
    names = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    yield
    jax.clear_caches()
