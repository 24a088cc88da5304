"""Finds the compiled kernels that suit this processor, and registers them with XLA."""

import ctypes
import functools
import os
from typing import NamedTuple

import jax

from capsjax.errors import CapsjaxError
from capsjax.native import build

TARGET = "capsjax"
FOLDER = build.PACKAGE
_LANES = {"portable": 4, "avx2": 8, "avx512": 16}
_OFF = ("0", "false", "no")
_REMEDY = "With a C++ compiler, `python -m capsjax.native.build` makes them."


class Status(NamedTuple):
    """Whether the native kernels are in use.

    Attributes:
        instruction_set: "avx512", "avx2" or "portable", or None if everything runs in JAX.
        reason: why it does, if so.
        is_fault: whether that reason is one that the user may wish to mend.
    """

    instruction_set: str | None
    reason: str = ""
    is_fault: bool = False


@functools.cache
def status() -> Status:
    """Loads the kernels the first time. `CAPSJAX_NATIVE` may be 0, or name an instruction set."""
    wanted = os.environ.get("CAPSJAX_NATIVE", "").lower()
    if is_switched_off():
        return Status(None, f"CAPSJAX_NATIVE={wanted} turns them off.")
    if wanted not in ("", "1", "true", "yes", *_LANES):
        raise CapsjaxError(f"CAPSJAX_NATIVE must be 0, 1, {', '.join(_LANES)}, not {wanted}.")
    # This also starts the back ends. Before that, XLA would put off its refusal until it starts.
    if jax.default_backend() != "cpu":
        return Status(None, "They are for a CPU, and JAX runs on an accelerator.")
    if not build.library_path(FOLDER, "portable").exists():
        return Status(None, f"They have not been compiled for this version. {_REMEDY}", True)
    try:
        supported = instruction_sets()
        if wanted in _LANES and wanted not in supported:
            return Status(None, f"This processor lacks {wanted}, which CAPSJAX_NATIVE names.", True)
        chosen = wanted if wanted in _LANES else supported[-1]
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_open(chosen).capsjax_handler))
    except (OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        return Status(None, f"They cannot be loaded: {reason}. {_REMEDY}", True)
    return Status(chosen)


def is_switched_off() -> bool:
    """Whether `CAPSJAX_NATIVE` asks for plain JAX, on any device."""
    return os.environ.get("CAPSJAX_NATIVE", "").lower() in _OFF


def instruction_sets() -> list[str]:
    """Those that this processor can run, the best last."""
    widest = _open("portable").capsjax_widest_lanes()
    return [name for name in build.INSTRUCTION_SETS if _LANES[name] <= widest]


def _open(instruction_set: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(build.library_path(FOLDER, instruction_set)))
