"""The facts about a machine that a bug report needs."""

import collections
import contextlib
import os
import pathlib
import platform
import re
from importlib import metadata

import jax
import psutil

import capsjax
from capsjax import native
from capsjax.console import counted
from capsjax.training import memory

_PACKAGES = re.compile(
    r"jax(lib|[-_](cuda|rocm).*)?|libtpu|flax|optax|orbax.checkpoint|numpy|gcsfs|s3fs|adlfs"
    r"|tensorflow(.datasets)?|nvidia.(cudnn|nccl).*"
)
_VARIABLES = ("CAPSJAX_", "JAX_", "XLA_", "LIBTPU_", "CUDA_VISIBLE_DEVICES")


def software() -> dict[str, str]:
    """The versions, and the environment's settings. It starts no back end."""
    versions = {
        each.name: each.version
        for each in metadata.distributions()
        if _PACKAGES.fullmatch(each.name or "")
    }
    variables = [f"{name}={x}" for name, x in os.environ.items() if name.startswith(_VARIABLES)]
    return {
        "capsjax": f"{capsjax.__version__}, Python {platform.python_version()}",
        "Packages": ", ".join(f"{name} {version}" for name, version in sorted(versions.items())),
        "System": platform.platform(),
        "Processor": f"{processor()}, {psutil.virtual_memory().total / 1e9:.0f} GB",
        "Environment": " ".join(sorted(variables)) or "no settings",
    }


def devices() -> dict[str, str]:
    """The devices of all hosts, the runtime that drives them, and any native kernels."""
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    listed = ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
    kernels, reason, _ = native.status()
    processes = counted(jax.process_count(), "process", "processes")
    return {
        "Devices": f"{listed} in {processes}, with {memory.device_bytes() / 1e9:.0f} GB each",
        "Runtime": " ".join(jax.devices()[0].client.platform_version.split()),
        "Kernels": f"native, for {kernels}" if kernels else f"none. {reason}",
    }


def processor() -> str:
    """The number of cores, and their model."""
    model = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text()):
            model = found[1]
    return f"{counted(os.cpu_count() or 1, 'core')} of {model}"
