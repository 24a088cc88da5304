"""Real processes, real signals, and real clusters on the loopback interface."""

import functools
import json
import re
import signal
import time

import numpy as np
import pytest

from capsjax.storage.directory import RunDirectory
from capsjax.storage.logs import read_metrics
from capsjax.training.signals import StopRequest
from tests import processes
from tests.helpers import assert_close, assert_identical

pytestmark = pytest.mark.slow  # each test starts processes

TASK = "tests.training.tasks"
# The two runs that all others are compared with have new interpreters, so their hashes differ.
run = functools.partial(processes.run, TASK, forked=True)
succeed = functools.partial(processes.succeed, TASK, forked=True)


def state(workdir):
    return RunDirectory(workdir).checkpoints.load(12, ["variables", "optimizer"])


def losses(workdir):
    return np.array([record["loss"] for record in read_metrics(workdir)])


def assert_same_run(workdir, reference):
    assert_identical(state(workdir), state(reference))
    assert (workdir / "metrics.jsonl").read_bytes() == (reference / "metrics.jsonl").read_bytes()
    results = [json.loads((each / "result.json").read_text()) for each in (workdir, reference)]
    assert results[0]["test_loss"] == results[1]["test_loss"]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("alone")
    succeed(f"--workdir={workdir}", forked=False)
    return workdir


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("together")
    leader, other = processes.run_cluster(TASK, f"--workdir={workdir}", forked=False)
    assert (leader.status, other.status) == (0, 0), leader.err + other.err
    assert "4 × cpu, in 2 processes" in leader.out
    assert "step" not in other.out
    return workdir


def test_kills_at_every_kind_of_moment_change_nothing(alone, tmp_path):
    for moment in ("manifest:1", "step:7", "save:1", "prune:1", "result:1"):
        outcome = run(f"--workdir={tmp_path}", f"--die_at={moment}")
        assert outcome.status == -signal.SIGKILL, outcome.err
    succeed(f"--workdir={tmp_path}")
    assert_same_run(tmp_path, alone)


def test_sigterm_and_ctrl_c_save_and_exit(alone, tmp_path):
    for name, moment, step in [("SIGTERM", "step:2", 3), ("SIGINT", "manifest:1", 5)]:
        outcome = run(f"--workdir={tmp_path}", f"--die_at={moment}", f"--signal={name}")
        assert outcome.status == 128 + signal.Signals[name]
        assert (
            outcome.err
            == f"Stopped by {name} and saved at step {step}. Run the same command to resume.\n"
        )
    succeed(f"--workdir={tmp_path}")
    assert_same_run(tmp_path, alone)


def test_sigterm_during_the_last_checkpoint_is_not_swallowed(alone, tmp_path):
    outcome = run(f"--workdir={tmp_path}", "--die_at=save:3", "--signal=SIGTERM")
    assert (outcome.status, "saved at step 12" in outcome.err) == (143, True)
    succeed(f"--workdir={tmp_path}")
    assert_same_run(tmp_path, alone)


def test_a_signal_that_the_loop_never_saw_is_passed_on():
    with pytest.raises(KeyboardInterrupt), StopRequest():
        signal.raise_signal(signal.SIGINT)


def test_a_real_failure_to_write_a_checkpoint_is_one_line(alone, tmp_path):
    run(f"--workdir={tmp_path}", "--die_at=step:5")
    # Files may grow to 2 KiB, which the metrics stay under but Orbax's metadata do not.
    limited = ("bash", "-c", 'ulimit -f 2; exec "$@"', "-")
    outcome = run(f"--workdir={tmp_path}", prefix=limited, forked=False)
    assert outcome.err == f"Error: Cannot write {tmp_path}/checkpoints/8: File too large.\n"
    succeed(f"--workdir={tmp_path}")
    assert_same_run(tmp_path, alone)


def test_one_device_four_and_two_hosts_of_two_agree(alone, together, tmp_path):
    succeed(f"--workdir={tmp_path}", devices=4)
    for workdir in (tmp_path, together):
        assert_close((losses(workdir), state(workdir)), (losses(alone), state(alone)), 1e-4)
        result, expected = (RunDirectory(each).read_result() for each in (workdir, alone))
        assert (result["devices"], result["test_examples"]) == (4, 27)
        assert result["test_loss"] == pytest.approx(expected["test_loss"], rel=1e-4)


LIBRARY = """
import sys, jax
address, index, folder = sys.argv[1:]
jax.distributed.initialize(
    address, 2, int(index), cluster_detection_method="deactivate", coordinator_bind_address=address
)
jax.config.update("jax_compilation_cache_dir", f"{folder}/cache{index}")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

def before(x): return x + 1
def after(x): return x + 2

from capsjax.training import train
from tests.training.tasks import CONFIG, regression

jax.jit(before)(0)  # after which JAX no longer looks at the cache's option
train(regression(), CONFIG, f"{folder}/run")
jax.jit(after)(0)
"""


def test_the_library_caches_nothing_that_spans_hosts_and_all_else(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    address = processes.free_address()
    hosts = [processes.start("library", address, k, tmp_path, cwd=tmp_path) for k in (0, 1)]
    try:
        outcomes = [processes.finish(host) for host in hosts]
    finally:
        hosts[1].kill()
    assert [outcome.status for outcome in outcomes] == [0, 0], outcomes
    cached = " ".join(path.name for path in (tmp_path / "cache0").iterdir())
    assert "before" in cached and "after" in cached
    assert not re.search("run_on_device|gathered|psum|identity", cached), cached


def test_a_run_resumes_on_another_number_of_devices(alone, tmp_path):
    run(f"--workdir={tmp_path}", "--die_at=step:6", devices=4)
    assert "Resuming from step 4" in succeed(f"--workdir={tmp_path}").out
    assert_close((losses(tmp_path), state(tmp_path)), (losses(alone), state(alone)), 1e-4)


def test_a_cluster_survives_a_signal_and_the_loss_of_any_host(together, tmp_path):
    flags = (f"--workdir={tmp_path}", "--heartbeat_seconds=10")
    stopped = processes.run_cluster(
        TASK, *flags, each=[(), ("--die_at=step:1", "--signal=SIGTERM")]
    )
    assert [(x.status, "saved at step 2" in x.err) for x in stopped] == [(143, True)] * 2, stopped

    # A killed host closes its connections. A frozen one is noticed only by its heartbeat.
    for victim, name in [(0, "SIGKILL"), (1, "SIGSTOP")]:
        each = [
            ("--die_at=step:4", f"--signal={name}") if index == victim else () for index in (0, 1)
        ]
        cluster = processes.start_cluster(TASK, *flags, each=each)
        try:
            started = time.monotonic()
            assert processes.finish(cluster[1 - victim]).status != 0
            assert time.monotonic() - started < 90
        finally:
            cluster[victim].kill()
            processes.finish(cluster[victim])

    resumed = processes.run_cluster(TASK, *flags)
    assert [outcome.status for outcome in resumed] == [0, 0], resumed
    assert_same_run(tmp_path, together)


@pytest.mark.parametrize(
    ("difference", "message"),
    [("--workdir={}/other", "do not share"), ("--seed=1", "Process 1 has other flags")],
)
def test_hosts_that_differ_are_refused_at_the_start(tmp_path, difference, message):
    each = [(), (difference.format(tmp_path),)]
    for outcome in processes.run_cluster(TASK, f"--workdir={tmp_path}", each=each, devices=1):
        assert outcome.status == 1
        assert message in outcome.err
        assert "Traceback" not in outcome.err
    assert not list(tmp_path.rglob("config.json"))
