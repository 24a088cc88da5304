"""`train` inside another program: a script, a thread, an event loop or a notebook."""

import asyncio
import concurrent.futures
import logging
import pathlib
import subprocess
import sys

import jax
import nbclient
import nbformat
import numpy as np
import pytest

from capsjax.storage.checkpoints import Progress
from capsjax.storage.directory import RunDirectory
from capsjax.storage.logs import MetricsLog, read_metrics
from capsjax.training import parallel

ROOT = pathlib.Path(__file__).parents[2]
TRAIN = """
from capsjax.training import train
from tests.training.tasks import CONFIG, regression

def run(workdir):
    task = regression()
    train(task, CONFIG.override(steps=4, checkpoint_every=2), workdir)
"""
COMPARE = """
import asyncio, gc, logging, os, signal, sys, threading, time, warnings, jax

asyncio.set_event_loop(asyncio.new_event_loop())
options = list(jax.config.values)

def state():
    return {
        "logging": (logging.root.level, logging.root.handlers[:]),
        "warnings": warnings.filters[:],
        "new threads": set(threading.enumerate()) - threads,
        "signals": [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)],
        "loop": (asyncio.get_event_loop_policy(), asyncio.get_event_loop()),
        "environment": dict(os.environ),
        "jax": [jax.config.values[name] for name in options],
    }

jax.devices()
threads = set(threading.enumerate())  # an import may leave a timer, which ends meanwhile
before = state()
run(sys.argv[1])
# Orbax does not wait for its workers, and those of a pool end only once it has been collected.
deadline = time.monotonic() + 60
while state()["new threads"] and time.monotonic() < deadline:
    gc.collect()
    time.sleep(0.1)
changed = {name: (before[name], x) for name, x in state().items() if x != before[name]}
assert not changed, changed
"""


def round_trip(folder, value):
    checkpoints = RunDirectory(folder / str(value)).checkpoints
    checkpoints.save(Progress(step=1), {"variables": {"w": np.full(3, value)}})
    return checkpoints.load(1, ["variables"])["variables"]["w"].tolist()


def test_checkpoints_are_saved_from_several_threads_at_once(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        loaded = list(pool.map(round_trip, [tmp_path] * 3, range(3)))
    assert loaded == [[0] * 3, [1] * 3, [2] * 3]


def test_checkpoints_are_saved_inside_an_event_loop(tmp_path):
    async def main():
        return round_trip(tmp_path, 1)

    assert asyncio.run(main()) == [1] * 3


def test_collectives_across_cpu_devices_never_come_from_the_compilation_cache(caplog):
    def scaled_sum(x):
        return jax.lax.psum(x * 1.25, parallel.AXIS)

    with caplog.at_level(logging.DEBUG, "jax._src.compiler"):
        assert parallel.on_every_device(scaled_sum)(np.ones(2)).tolist() == [2.5, 2.5]
        assert "PERSISTENT COMPILATION CACHE" not in caplog.text.upper()
        jax.pmap(scaled_sum, parallel.AXIS)(np.ones((2, 3)))
        assert "PERSISTENT COMPILATION CACHE" in caplog.text.upper()


def test_without_tensorboardx_only_the_lines_are_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    log = MetricsLog(RunDirectory(tmp_path).path, 0)
    log.write([{"step": 1, "loss": 0.5}])
    log.flush()
    assert read_metrics(tmp_path) == [{"step": 1, "loss": 0.5}]
    assert [path.name for path in tmp_path.iterdir()] == ["metrics.jsonl"]


@pytest.mark.slow
def test_training_leaves_the_process_as_it_was_and_logs_nothing(tmp_path):
    command = [sys.executable, "-c", TRAIN + COMPARE, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
def test_a_notebook_without_widgets_shows_a_bar_and_no_warning(tmp_path):
    source = f"import sys; sys.modules['ipywidgets'] = None\n{TRAIN}\nrun({str(tmp_path)!r})"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    (cell,) = nbclient.execute(notebook, cwd=ROOT).cells
    assert {output.name for output in cell.outputs} == {"stdout"}
    last = "".join(output.text for output in cell.outputs).rpartition("\r")[2]
    assert last.startswith("100%|█") and "step 4/4" in last
