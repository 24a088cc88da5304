"""Checks that this machine or cluster can train. Its output is what a bug report should hold."""

import dataclasses
import functools
import sys
import traceback
from collections.abc import Callable, Sequence

import jax

from capsjax.cli import flags
from capsjax.cli.process import ProcessConfig, prepare
from capsjax.config import Config, option
from capsjax.console import counted, say
from capsjax.doctor import job, machine, numerics
from capsjax.errors import CapsjaxError
from capsjax.studies import ClassifierConfig
from capsjax.training import parallel

TIMED = ClassifierConfig()
"""The run whose step is timed: the 2017 paper's network."""


@dataclasses.dataclass(frozen=True)
class DoctorConfig(Config):
    """The checks."""

    workdir: str = option(".", "Where runs will go: a folder, or an address such as gs://.")


def main(arguments: Sequence[str]) -> None:
    """Runs every check, and raises at the end if any has failed on any host."""
    usage = f"{__doc__}\n\nUsage: capsjax doctor [flags]"
    (given, process), rest = flags.parse(arguments, [DoctorConfig(), ProcessConfig()], usage)
    flags.refuse_operands(rest)
    software = machine.software()
    try:
        # A step from the cache would not prove that this machine can compile one.
        reasons = prepare(ProcessConfig(compilation_cache=False).override(**process))
    except CapsjaxError:
        print(_listed(software))
        raise
    say(f"{_listed(software | machine.devices())}\n")
    checks: dict[str, Callable[[], str]] = {
        "Accelerator": functools.partial(_accelerator, reasons),
        **dict(numerics.checks()),
        **dict(numerics.kernel_trials()),
        "Collective": job.collective,
        "Checkpoint": functools.partial(job.checkpoint, DoctorConfig().override(**given).workdir),
        "Training step": functools.partial(job.training_step, TIMED),
    }
    failed = [name for name, check in checks.items() if not _passes(name, check)]
    if failed:
        raise CapsjaxError(f"{counted(len(failed), 'check')} failed: {'; '.join(failed)}.")
    say(f"\nAll {len(checks)} checks passed.")


def _accelerator(reasons: list[str]) -> str:
    if reasons:
        raise CapsjaxError(f"only the CPU started. {' '.join(reasons)}")
    if jax.default_backend() != "cpu":
        return f"JAX runs on the {jax.default_backend().upper()}"
    return "none is installed or asked for, so JAX runs on the CPU"


def _passes(name: str, check: Callable[[], str]) -> bool:
    """Runs a check and prints its line. A host that is not the leader prints its own failure."""
    passed = False
    try:
        outcome, passed = check(), True
    except CapsjaxError as error:
        outcome = str(error)
    except Exception as error:  # the later checks may tell more
        outcome = f"{type(error).__name__}: {error}"
        if "--verbose" in sys.argv:
            traceback.print_exc()
    if not passed and not parallel.is_leader():
        print(f"FAILED  {name}: {outcome}", flush=True)
    failing = [str(index) for index, each in enumerate(parallel.gathered(passed)) if not each]
    if passed and failing:
        outcome = f"on process {', '.join(failing)}, whose own output says why"
    say(f"{'FAILED' if failing else 'ok':8}{name}: {outcome}")
    return not failing


def _listed(facts: dict[str, str]) -> str:
    return "\n".join(f"{name:13}{text}" for name, text in facts.items())
