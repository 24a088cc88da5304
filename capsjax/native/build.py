"""Compiles the kernels, once for each instruction set: python -m capsjax.native.build [FLAGS]

The package's own build runs this file before anything is installed, so it imports nothing of ours.
"""

import concurrent.futures
import hashlib
import importlib.util
import os
import pathlib
import platform
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence

PACKAGE = pathlib.Path(__file__).parent
SOURCES = PACKAGE / "kernels"
INSTRUCTION_SETS: dict[str, tuple[str, ...]] = {"portable": ()}
"""Each one's compiler flags, from the narrowest vectors to the widest."""
if platform.machine() == "x86_64":
    INSTRUCTION_SETS |= {"avx2": ("-mavx2", "-mfma"), "avx512": ("-mavx512f", "-mfma")}

_FLAGS: tuple[str, ...] = ("-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno")
_FLAGS += ("-fPIC", "-fvisibility=hidden", "-pthread")
# Vectors never cross the libraries' boundary, so how they would be passed there does not matter.
_WARNINGS = ("-Wall", "-Wextra", "-Wno-psabi")
# These have no arithmetic, so one object serves every instruction set.
_PLAIN = ("handler.cc", "kernels.cc", "team.cc")


class BuildError(Exception):
    """There is no compiler, or it failed."""


def library_path(folder: pathlib.Path, instruction_set: str) -> pathlib.Path:
    """The name has a digest of the sources, so that a library older than them is never loaded."""
    sources = sorted([*SOURCES.glob("*.cc"), *SOURCES.glob("*.h")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    return folder / f"kernels-{instruction_set}-{digest}.so"


def build(
    folder: pathlib.Path = PACKAGE,
    instruction_sets: Mapping[str, Sequence[str]] = INSTRUCTION_SETS,
    flags: Sequence[str] = (),
) -> list[pathlib.Path]:
    """Replaces the libraries in `folder`, and returns their paths. `$CXX` names the compiler."""
    # Their path differs in each environment. Kept from the other sources, it lets ccache hit.
    headers = [f"-isystem{_xla_headers()}"]
    with (
        tempfile.TemporaryDirectory(prefix="capsjax-") as temporary,
        concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool,
    ):

        def start(source: str, name: str, own: Sequence[str]) -> concurrent.futures.Future[str]:
            target = os.path.join(temporary, f"{name}-{source}.o")
            return pool.submit(_compile, target, *flags, *own, "-c", source)

        plain = [start(source, "plain", headers) for source in _PLAIN]
        others = sorted({path.name for path in SOURCES.glob("*.cc")} - set(_PLAIN))
        objects = {
            name: plain + [start(source, name, own) for source in others]
            for name, own in instruction_sets.items()
        }
        inputs = {name: [each.result() for each in jobs] for name, jobs in objects.items()}
        for old in folder.glob("kernels-*.so"):
            old.unlink()
        for name, paths in inputs.items():
            _compile(str(library_path(folder, name).resolve()), *flags, "-shared", *paths)
    return [library_path(folder, name) for name in instruction_sets]


def _xla_headers() -> pathlib.Path:
    """Those of the installed jaxlib. A library built with them loads in that version and later."""
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise BuildError("jaxlib, which has XLA's headers, is not installed")
    return pathlib.Path(jaxlib.origin).parent / "include"


def _compile(target: str, *arguments: str) -> str:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, *_FLAGS, *_WARNINGS, *arguments, "-o", target]
    try:
        done = subprocess.run(command, cwd=SOURCES, check=True, capture_output=True, text=True)
    except OSError as error:
        raise BuildError(f"the C++ compiler '{compiler[0]}' cannot be run: {error}") from error
    except subprocess.CalledProcessError as error:
        raise BuildError(f"{compiler[0]} failed:\n{error.stderr}") from error
    if done.stderr:
        warnings.warn(done.stderr, stacklevel=1)
    return target


if __name__ == "__main__":
    try:
        print(*build(flags=sys.argv[1:]), sep="\n")
    except BuildError as error:
        sys.exit(f"Error: {error}")
