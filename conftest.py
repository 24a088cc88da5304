"""Settings for every test and doctest. Subprocesses inherit the environment."""

import gc
import os
import pathlib
import tempfile
import time
from importlib import metadata

# JAX names each entry after the program, its own version and XLA's flags, and finds the native
# kernels only when it loads one. So no change of ours can make an entry stale.
_COMPILED = pathlib.Path(__file__).parent / ".pytest_cache/xla"


def _prune_compiled() -> None:
    """Drops entries that a killed process left empty, and those unread for a week."""
    for entry in _COMPILED.glob("*"):
        status = entry.stat()
        if not status.st_size or status.st_atime < time.time() - 7 * 24 * 3600:
            entry.unlink(missing_ok=True)


def _can_hold_the_files(folder: str) -> bool:
    if not os.access(folder, os.W_OK):
        return False
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize > 2**32 and not disk.f_flag & os.ST_NOEXEC


os.environ["CAPSJAX_OFFLINE"] = "1"
os.environ["NO_GCE_CHECK"] = "true"
# A test that forgets the loopback store must not reach the real one.
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:9"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # its gRPC, which that store lacks
os.environ["NO_PROXY"] = "127.0.0.1,localhost"
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="capsjax-tests-")
    os.environ["CAPSJAX_CACHE"] = _cache.name
    # Or else the default model would depend on which backbones this machine has fetched.
    os.environ["HF_HUB_CACHE"] = f"{_cache.name}/hub"
    _prune_compiled()
    if _can_hold_the_files("/dev/shm"):  # a disk takes milliseconds to sync or delete each one
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_COMPILED)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Idle threads of NumPy and scikit-learn spin, on the core that the other worker needs.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
# The tests' arrays are small, so generating fast machine code takes longer than running slow code.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"
if metadata.version("jaxlib").startswith("0.10."):  # 0.12 aborts on this flag
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

import hypothesis  # noqa: E402
import jax  # noqa: E402

# Tracing makes many objects and little garbage.
gc.set_threshold(50_000, 20, 100)
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_sessionfinish() -> None:
    gc.freeze()  # or pytest and Python would search all of JAX's caches for garbage, many times
