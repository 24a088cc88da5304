"""Runs everything that can show a fault on this machine's accelerator, and keeps the output.

python -m scripts.check_accelerator [REPORT], by default runs/accelerator.md
"""

import os
import pathlib
import shlex
import subprocess
import sys
import time

_TESTS = "pytest -q -n 2 tests/core tests/model/test_capsnet.py tests/model/test_routed_layers.py"
_BENCHMARK = "benchmarks --suites=training,routing --models=capsnet,efficient,matrix --rounds=3"
# Compiling with PyTorch would take most of the time. `make bench` does that.
STAGES = {
    "The doctor": "capsjax doctor",
    "The numerical paths": _TESTS,
    "The benchmark in float32": f"{_BENCHMARK} --notorch_compile --dtype=float32",
    "The benchmark in bfloat16": f"{_BENCHMARK} --notorch --dtype=bfloat16",
}


def main(report: pathlib.Path, stages: dict[str, str]) -> None:
    """A stage that fails does not stop the later ones, but makes the status non-zero."""
    # The tests' processes share the device.
    environment = os.environ | {"CAPSJAX_OFFLINE": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    report.parent.mkdir(parents=True, exist_ok=True)
    failed = []
    with report.open("w", buffering=1, encoding="utf-8") as file:

        def write(text: str) -> None:
            print(text, end="", flush=True)
            file.write(text)

        for title, module in stages.items():
            write(f"## {title}\n\n`python -m {module}`\n\n")
            started = time.monotonic()
            with subprocess.Popen(
                [sys.executable, "-m", *shlex.split(module)],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as process:
                for line in process.stdout or ():
                    write(line)
            failed += [title] if process.returncode else []
            outcome = "FAILED" if process.returncode else "Passed"
            write(f"\n{outcome} after {time.monotonic() - started:.0f} seconds.\n\n")
    print(f"Wrote {report}")
    if failed:
        sys.exit(f"These failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1] if sys.argv[1:] else "runs/accelerator.md"), STAGES)
