"""Starts real commands, alone or as a cluster on the loopback interface."""

import os
import pathlib
import socket
import subprocess
import sys
from typing import NamedTuple

from tests.forking import Fork

ROOT = pathlib.Path(__file__).parents[1]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def start(module, *flags, devices=1, cwd=ROOT, prefix=(), platforms="cpu", forked=False):
    """A `forked` process starts seconds sooner. `tests/forking.py` says what it cannot show."""
    environment = os.environ | {
        "JAX_PLATFORMS": platforms,
        "JAX_NUM_CPU_DEVICES": str(devices),
        "PYTHONPATH": str(ROOT),
    }
    if forked:
        assert not prefix
        return Fork(module, list(map(str, flags)), cwd, environment)
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", module, *map(str, flags)],
        cwd=cwd,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=240):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return Outcome(process.returncode, out, err)


def run(module, *flags, **options):
    return finish(start(module, *flags, **options))


def succeed(module, *flags, **options):
    outcome = run(module, *flags, **options)
    assert outcome.status == 0, outcome.err
    return outcome


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def start_cluster(module, *flags, each=((), ()), devices=2, forked=True):
    """One process for each entry of `each`, which holds its own further flags."""
    shared = [*flags, f"--coordinator={free_address()}", f"--num_processes={len(each)}"]
    return [
        start(module, *shared, f"--process_id={index}", *own, devices=devices, forked=forked)
        for index, own in enumerate(each)
    ]


def run_cluster(module, *flags, **options):
    processes = start_cluster(module, *flags, **options)
    try:
        return [finish(process) for process in processes]
    finally:
        for process in processes:
            process.kill()
