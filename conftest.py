"""Settings for every test and doctest. Subprocesses inherit the environment."""

import gc
import os
import tempfile
from importlib import metadata

os.environ["CAPSJAX_OFFLINE"] = "1"
os.environ["NO_GCE_CHECK"] = "true"
# A test that forgets the loopback store must not reach the real one.
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:9"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # its gRPC, which that store lacks
os.environ["NO_PROXY"] = "127.0.0.1,localhost"
if "PYTEST_XDIST_WORKER" not in os.environ:
    # Empty at the start and shared by the workers, so that each step is compiled once.
    _cache = tempfile.TemporaryDirectory(prefix="capsjax-tests-")
    os.environ["CAPSJAX_CACHE"] = _cache.name
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.join(_cache.name, "xla")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
# The tests' arrays are small, so generating fast machine code takes longer than running slow code.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"
if metadata.version("jaxlib").startswith("0.10."):  # 0.12 aborts on this flag
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

import hypothesis
import jax

# Tracing makes many objects and little garbage.
gc.set_threshold(50_000, 20, 100)
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")
