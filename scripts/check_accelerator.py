"""Runs what can show a fault on this machine's accelerator, and keeps the output for a bug report.

python -m scripts.check_accelerator [REPORT], by default runs/accelerator.md

It installs nothing, needs no network and no optional package, and ends within ten minutes.
"""

import os
import pathlib
import shlex
import subprocess
import sys
import tempfile
import threading
import time

# Compiling with PyTorch would take most of the time. `make bench` does that.
_RACE = "benchmarks --rounds=5 --notorch_compile"
STAGES = {
    "The doctor": "capsjax doctor",
    "Routing": f"{_RACE} --suites=routing",
    "The paper's step": f"{_RACE} --suites=training --models=capsnet",
    "A short run": "experiments.mnist --dataset=mnist_sample --steps=9 --nofigures --workdir={run}",
    "The paper's step in bfloat16": f"{_RACE} --suites=training --models=capsnet --dtype=bfloat16",
    "Other models": f"{_RACE} --suites=training --models=deep,matrix",
}
# In seconds. A stage that hangs must leave the others some time.
_IN_ALL, _FOR_A_STAGE = 570, 200


def main(report: pathlib.Path, stages: dict[str, str], seconds: float = _IN_ALL) -> None:
    """A stage that fails does not stop the later ones, but makes the status non-zero."""
    environment = os.environ | {"CAPSJAX_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    report.parent.mkdir(parents=True, exist_ok=True)
    failed, deadline = [], time.monotonic() + seconds
    with report.open("w", 1, "utf-8") as file, tempfile.TemporaryDirectory() as run:

        def write(text: str) -> None:
            print(text, end="", flush=True)
            file.write(text)

        for title, module in stages.items():
            write(f"## {title}\n\n`python -m {module}`\n\n")
            started = time.monotonic()
            with subprocess.Popen(
                [sys.executable, "-m", *(x.format(run=run) for x in shlex.split(module))],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as process:
                limit = threading.Timer(min(deadline - started, _FOR_A_STAGE), process.kill)
                limit.start()
                for line in process.stdout or ():
                    write(line)
            limit.cancel()
            taken = time.monotonic() - started
            failed += [title] if process.returncode else []
            outcome = "FAILED" if process.returncode else "Passed"
            outcome = "Stopped for lack of time" if taken >= limit.interval else outcome
            write(f"\n{outcome} after {taken:.0f} seconds.\n\n")
    print(f"Wrote {report}")
    if failed:
        sys.exit(f"These failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1] if sys.argv[1:] else "runs/accelerator.md"), STAGES)
