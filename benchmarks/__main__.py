"""Races capsjax against PyTorch, ONNX Runtime and plain JAX, on whatever device JAX finds.

Usage: python -m benchmarks [flags]. Run it on an idle machine.
Times are medians, with the lower and upper quartiles in brackets.
"""

import dataclasses
import os
import platform
import sys
from importlib import metadata, util

import jax
import numpy as np

from benchmarks import errors, routing, startup, sweep
from benchmarks.models import Races, installed_peers
from benchmarks.subjects import MODELS
from benchmarks.timing import compiled, race
from capsjax import native
from capsjax.cli import flags
from capsjax.cli.process import ProcessConfig, prepare, reporting_errors
from capsjax.config import Config, option
from capsjax.doctor.machine import processor

_HEADLINE = ("training", "inference", "routing", "transformations", "startup", "error")
_SWEEPS = ("routing_sweep", "network_sweep", "image_sweep")


@dataclasses.dataclass(frozen=True)
class BenchmarkConfig(Config):
    """What to measure."""

    suites: tuple[str, ...] = option(_HEADLINE, "The tables.", choices=(*_HEADLINE, *_SWEEPS))
    models: tuple[str, ...] = option(tuple(MODELS), "Their rows.", choices=tuple(MODELS))
    dtype: str = option(
        "float32", "Of training, inference and routing.", choices=("float32", "bfloat16")
    )
    rounds: int = option(15, "Turns that each contender takes.", at_least=1)
    torch: bool = option(True, "Race PyTorch and ONNX Runtime, if they are installed.")
    torch_compile: bool = option(True, "Race torch.compile too. It needs a C++ compiler.")


def main() -> None:
    (given,), rest = flags.parse(sys.argv[1:], [BenchmarkConfig()], __doc__)
    flags.refuse_operands(rest)
    config = BenchmarkConfig().override(**given)
    # JAX must leave room on a GPU for PyTorch. Both share this process's warm allocator.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # PyTorch's profiler, which counts its memory, would write between the tables.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    os.environ.setdefault("TORCH_LOGS", "-onnx")
    prepare(ProcessConfig())
    _print_machine()
    rate = _product_rate()
    print(f"A large float32 matrix product runs at {rate / 1e9:,.0f} GFLOP/s.")
    peers = installed_peers(config.torch, config.torch_compile, config.dtype)
    races = Races(config.models, config.dtype, config.rounds, peers, rate)
    suites = {
        "training": races.training,
        "inference": races.inference,
        "routing": lambda: routing.race_routing(config.dtype, config.rounds),
        "transformations": lambda: routing.race_transformations(config.rounds),
        "startup": startup.time_startup,
        "error": errors.print_errors,
        "routing_sweep": lambda: sweep.sweep_routing(config.rounds),
        "network_sweep": lambda: sweep.sweep_network(config.rounds),
        "image_sweep": lambda: sweep.sweep_images(config.rounds),
    }
    for name in config.suites:
        suites[name]()


def _print_machine() -> None:
    print(f"{processor()}; JAX uses {jax.devices()[0].device_kind}.")
    packages = [name for name in ("jax", "flax", "torch", "onnxruntime") if util.find_spec(name)]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    kernels = native.status().instruction_set or "none"
    print(f"Python {platform.python_version()}, {versions}. Native kernels: {kernels}.")
    if "torch" not in packages:
        print("PyTorch is not installed, so it does not race: pip install '.[bench]'")


def _product_rate() -> float:
    size = 2048
    matrix = np.ones((size, size), np.float32)
    seconds = min(race({"": compiled(jax.numpy.matmul, matrix, matrix)}, 5)[""].seconds)
    return 2 * size**3 / seconds


if __name__ == "__main__":
    with reporting_errors():
        main()
