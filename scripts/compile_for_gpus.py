"""Compiles the routing kernels and the `paper` presets' steps for an H100 and an A100, without one.

python -m scripts.compile_for_gpus

It needs JAX's CUDA plugin and NVIDIA's `ptxas`, and no driver. It fails if a kernel of ours spills.
"""

import functools
import os
import pathlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

_DUMPS = tempfile.TemporaryDirectory()
os.environ |= {"JAX_PLATFORMS": "cpu", "CAPSJAX_NATIVE": "0", "CAPSJAX_OFFLINE": "1"}

import jax  # noqa: E402
import numpy as np  # noqa: E402
from jax.experimental import topologies  # noqa: E402

from benchmarks import plain_jax  # noqa: E402
from benchmarks.timing import print_heading, print_row  # noqa: E402
from capsjax import fused_dynamic_routing  # noqa: E402
from capsjax.data import DataConfig, load_dataset  # noqa: E402
from capsjax.routing import trials  # noqa: E402
from capsjax.studies.classifier import build_classifier  # noqa: E402
from capsjax.training import parallel  # noqa: E402
from capsjax.training.engine import Engine  # noqa: E402
from capsjax.training.step import update  # noqa: E402
from experiments import mnist, multimnist  # noqa: E402


class Card(NamedTuple):
    """From NVIDIA's data sheets."""

    name: str
    major: int
    cores: int
    shared_kb: int
    cache_mb: int
    gigabytes_a_second: int
    gigahertz: float

    def __str__(self) -> str:
        device = {
            "threads_per_block_limit": 1024,
            "threads_per_warp": 32,
            "threads_per_core_limit": 2048,
            "core_count": self.cores,
            "fpus_per_core": 128 if self.major == 9 else 64,
            "shared_memory_per_block": 48 * 1024,
            "shared_memory_per_block_optin": (self.shared_kb - 1) * 1024,
            "shared_memory_per_core": self.shared_kb * 1024,
            "block_dim_limit_x": 2**31 - 1,
            **dict.fromkeys(("block_dim_limit_y", "block_dim_limit_z"), 2**16 - 1),
            **dict.fromkeys(("registers_per_core_limit", "registers_per_block_limit"), 2**16),
            "memory_bandwidth": self.gigabytes_a_second * 10**9,
            "l2_cache_size": self.cache_mb * 2**20,
            "clock_rate_ghz": self.gigahertz,
            "device_memory_size": 80 * 10**9,
        }
        fields = " ".join(f"{name}: {x}" for name, x in device.items())
        extension = "feature_extension: ACCELERATED_FEATURES" * (self.major == 9)
        capability = f"cuda_compute_capability {{ major: {self.major} {extension} }}"
        return (
            f'gpu_device_info {{ {fields} {capability} }} platform_name: "CUDA" '
            f"dnn_version_info {{ major: 9 minor: 10 }} "
            f'device_description_str: "NVIDIA {self.name}"'
        )


CARDS = Card("H100", 9, 132, 228, 50, 3350, 1.98), Card("A100", 8, 108, 164, 40, 2039, 1.41)
Program = tuple[Callable[..., Any], Any]


def routing(route: Callable[..., jax.Array]) -> Program:
    """The paper's layer, forward and backward."""
    shapes = [jax.ShapeDtypeStruct(x, np.float32) for x in [(128, 1152, 8), (1152, 10, 8, 16)]]
    return jax.value_and_grad(lambda *x: jax.numpy.sin(route(*x, 3)).sum(), (0, 1)), shapes


def step(study: Any) -> Program:
    """A whole update, with its augmentation and its optimiser."""
    config = study.STUDY.request("paper").config
    dataset = load_dataset(DataConfig(dataset="mnist_sample"))
    dataset = multimnist.overlapping(dataset, config) if study is multimnist else dataset
    task, training = build_classifier(config, dataset).task(dataset), config.training
    optimizer = training.optimizer_at(training.learning_rates(training.total_steps(0)))
    places = np.arange(training.batch_size, dtype=np.int32)
    arguments = (
        Engine(task, training).shapes,
        dataset.train.batch(places),
        jax.random.key(0),
        places,
    )
    return functools.partial(update, task.objective, optimizer, training), arguments


def compiled(card: Card, program: Program) -> tuple[float, list[tuple[int, int]]]:
    """The temporary megabytes, and the registers and the spilt bytes of each kernel of ours."""
    devices = topologies.get_topology_desc("", "cuda", target_config=str(card), topology="1x1x1")
    mesh = jax.sharding.Mesh(np.array(devices.devices), parallel.AXIS)
    everywhere, folder = jax.NamedSharding(mesh, jax.P()), tempfile.mkdtemp(dir=_DUMPS.name)
    types = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=everywhere), program[1]
    )
    specs: Any = {"in_specs": jax.P(), "out_specs": jax.P(), "check_vma": False}
    with trials.untried("gpu"), jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        lowered = jax.jit(jax.shard_map(program[0], mesh=mesh, **specs)).lower(*types)
    memory: Any = lowered.compile({"xla_dump_to": folder}).memory_analysis()
    kernels = []
    for path in pathlib.Path(folder).glob("*.ptx"):
        if re.search(r"\.entry routing_", path.read_text()):
            target = "sm_90a" if card.major == 9 else "sm_80"
            command = ["ptxas", f"-arch={target}", "-v", "-o", os.devnull, str(path)]
            said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
            found = re.findall(r"for routing_.*\n.* (\d+) bytes spill stores.*\n.*Used (\d+)", said)
            kernels += [(int(registers), int(spilt)) for spilt, registers in found]
    return memory.temp_size_in_bytes / 1e6, kernels


def main() -> None:
    jax.devices()
    programs = {
        "Routing in plain JAX": routing(plain_jax.route),
        "Fused routing": routing(lambda *x: fused_dynamic_routing(*x).poses),
        "A step of mnist": step(mnist),
        "A step of multimnist": step(multimnist),
    }
    columns = ("Card", "Program", "Temporary MB", "Our kernels", "Most registers", "Spilt bytes")
    print_heading("Compiled, and not run", *columns)
    faults = []
    for card in CARDS:
        for title, program in programs.items():
            megabytes, kernels = compiled(card, program)
            registers, spilt = np.max([(0, 0), *kernels], 0)
            print_row(card.name, title, f"{megabytes:,.1f}", len(kernels), registers or "", spilt)
            faults += [f"{title} for the {card.name}"] * bool(
                spilt or not (kernels or "plain" in title)
            )
    if faults:
        sys.exit(f"These spill, or lack our kernels: {'; '.join(faults)}.")


if __name__ == "__main__":
    main()
