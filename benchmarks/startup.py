"""The time from the start of `python -m experiments.mnist` to the end of its first step."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.timing import print_heading, print_row


def time_startup() -> None:
    """The first time, and then the median of three with the compilation cache."""
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (_seconds_to_first_step(cache) for _ in range(4))
    print_heading("From the command to its first step", "The first time, s", "Later, s")
    print_row(f"{first:.1f}", f"{statistics.median(later):.1f}")


def _seconds_to_first_step(cache: str) -> float:
    environment = os.environ | {"CAPSJAX_CACHE": cache, "CAPSJAX_OFFLINE": "1"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-m", "experiments.mnist", f"--workdir={workdir}"]
        started = time.perf_counter()
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                if any(line.startswith("step ") for line in process.stdout or ()):
                    return time.perf_counter() - started
            finally:
                process.kill()
    raise RuntimeError(f"{' '.join(command)} ended before its first step.")
