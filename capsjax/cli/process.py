"""What a command does to its own process, and how it ends."""

import contextlib
import dataclasses
import importlib
import io
import logging
import os
import pathlib
import re
import runpy
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from typing import ClassVar, NoReturn

import jax

from capsjax import interrupts, native
from capsjax.allocator import keep_allocator_warm
from capsjax.cli import accelerators, cluster, noise
from capsjax.config import Config, option
from capsjax.console import as_sentences, warn
from capsjax.data.cache import cache_directory
from capsjax.errors import CapsjaxError
from capsjax.keywords import called_from
from capsjax.storage.files import is_remote
from capsjax.training import Interrupted


@dataclasses.dataclass(frozen=True)
class ProcessConfig(Config):
    """The process."""

    COMMON: ClassVar = ()
    deterministic: bool = option(False, "Use only deterministic kernels on a GPU, which is slower.")
    compilation_cache: bool = option(True, "Keep compiled steps for the next start.")
    warm_allocator: bool = option(True, "Keep freed memory for the next step: faster, but larger.")
    plugins: tuple[str, ...] = option(
        (), "Python files or modules to run first, which register models, rules, inputs or tasks."
    )
    verbose: bool = option(False, "Show all of the dependencies' logs, and tracebacks.")
    hosts: cluster.ClusterConfig = dataclasses.field(default_factory=cluster.ClusterConfig)


def prepare(config: ProcessConfig) -> list[str]:
    """Sets the process up, before any computation. Returns why an accelerator did not start."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    if config.warm_allocator:
        keep_allocator_warm()
    if config.deterministic:
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_deterministic_ops=true".strip()
    if config.verbose:
        logging.basicConfig(level=logging.INFO)
    else:
        noise.silence()
    if config.compilation_cache and not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_directory() / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with accelerators.starting() as reasons:
        cluster.join(config.hosts)
        for plugin in config.plugins:
            run_plugin(plugin)
    if reasons:  # each host says so, as only its own may have failed
        print(
            f"Warning: No accelerator started, so this runs on the CPU. {' '.join(reasons)}\n"
            "To choose the CPU, set JAX_PLATFORMS=cpu.",
            file=sys.stderr,
        )
    if (cache := jax.config.values["jax_compilation_cache_dir"]) and not _is_writable(cache):
        variable = "JAX_COMPILATION_CACHE_DIR"
        variable = variable if variable in os.environ else "CAPSJAX_CACHE"
        warn(f"Each start compiles anew, as {cache} cannot be written. Point {variable} elsewhere.")
    if native.status().is_fault:
        warn(f"Without the native kernels, the CPU is slower. {native.status().reason}")
    return reasons


def _is_writable(folder: str) -> bool:
    """Whether files can be made in it, once it is made. An object store is taken on trust."""
    path = pathlib.Path(folder).absolute()
    nearest = next(x for x in (path, *path.parents) if os.path.exists(x))
    return is_remote(folder) or (nearest.is_dir() and os.access(nearest, os.W_OK))


def run_plugin(plugin: str) -> None:
    """Runs a Python file, or imports a module."""
    # Python shows deprecations only in the user's own script, which is what a plugin is.
    own = rf"<run_path>|{re.escape(plugin)}(\..*)?"
    warnings.filterwarnings("default", category=DeprecationWarning, module=f"({own})$")
    if os.path.isfile(plugin):
        runpy.run_path(plugin)
        return
    try:
        importlib.import_module(plugin)
    except (ModuleNotFoundError, TypeError) as error:
        raise CapsjaxError(
            f"--plugins={plugin} is no file, and cannot be imported: {error}."
        ) from error


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Ends the process with a line or two for any fault that is not a bug."""
    try:
        interrupts.raise_from_now_on()
        with called_from("command"):
            yield
    except Interrupted as interruption:
        _exit(str(interruption), 128 + interruption.signal_number)
    except KeyboardInterrupt:
        _exit("Interrupted. Any training resumes from its last checkpoint.", 128 + signal.SIGINT)
    except Exception as error:
        message = _explained(error)
        if message is None or "--verbose" in sys.argv:
            if not jax.distributed.is_initialized():
                raise
            sys.excepthook(type(error), error, error.__traceback__)
        _exit(f"Error: {as_sentences(message or str(error))}", 1)


def _explained(error: Exception) -> str | None:
    if isinstance(error, CapsjaxError | OSError):
        return str(error)
    if "RESOURCE_EXHAUSTED" in str(error) or isinstance(error, MemoryError):
        return "Out of memory. Use a smaller model; in training, try --accumulate or --batch_size."
    if jax.distributed.is_initialized() and any(x in str(error) for x in ("Gloo", "NCCL")):
        return (
            "Lost contact with another process; its log may say why.\n"
            "Start the job again to resume from the last checkpoint."
        )
    return None


def _exit(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    if not jax.distributed.is_initialized():
        sys.exit(status)
    # An orderly exit would wait minutes for hosts that may be gone. The pause lets those that
    # share this error print it before the coordinator disappears.
    sys.stdout.flush()
    time.sleep(2 if cluster.is_coordinator() else 0)
    os._exit(status)
