"""Two tasks with the same options share a default directory, and must not share a model."""

import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

from capsjax.errors import CapsjaxError
from capsjax.storage.directory import Description
from capsjax.training import train
from tests.helpers import assert_identical
from tests.processes import ROOT
from tests.training.tasks import CONFIG, regression

BRIEF = CONFIG.override(steps=2)


def weighted(weights=(1.0, 2.0), change=lambda x: x, **changes):
    """A task that is made anew at each call, and closes over an array."""
    base, weights = regression(), np.float32(weights)

    def objective(variables, batch, keys, step, axis_name):
        losses, *rest = base.objective(variables, batch, keys, step, axis_name)
        return losses + change(losses) * jax.jit(lambda x: x @ weights)(np.ones(2)), *rest

    return regression(objective=objective, **changes)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("first"))
        return train(weighted(), BRIEF)


@pytest.fixture
def workdir(first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(first.directory.path, tmp_path / "runs" / first.directory.path.name)


@pytest.mark.parametrize(
    "changes",
    [
        {"weights": (1.0, 3.0)},
        {"change": jax.lax.stop_gradient},
        {"optimizer": lambda rates: optax.adamw(rates, b2=0.99, weight_decay=0.0)},
        {"start_from": lambda variables: jax.tree.map(lambda x: 2 * x, variables)},
        {"higher_is_better": True},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_another_task_is_refused(workdir, changes):
    with pytest.raises(CapsjaxError, match=r"another model, objective.*\nPass another `workdir`"):
        train(weighted(**changes), BRIEF)


def test_a_named_directory_refuses_it_too(workdir):
    for description in (None, Description("custom", BRIEF)):
        with pytest.raises(CapsjaxError, match="holds a run with another model"):
            train(weighted((0, 0)), BRIEF, workdir, description=description)


def test_the_same_task_resumes_in_silence_whatever_else_may_change(workdir, capsys):
    train(weighted(), BRIEF.override(steps=3, accumulate=2))
    out, err = capsys.readouterr()
    assert "Resuming from step 2" in out and not err


@pytest.mark.slow
def test_the_same_program_resumes_on_other_devices(tmp_path):
    program = (
        f"import sys, jax; sys.path.insert(0, {str(ROOT)!r})\n"
        "jax.config.update('jax_num_cpu_devices', int(sys.argv[1]))\n"
        "from tests.training.test_task_identity import BRIEF, train, weighted\n"
        "train(weighted(), BRIEF)"
    )
    for devices in "14":
        command = [sys.executable, "-c", program, devices]
        outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "already finished" in outcome.stdout and "Warning" not in outcome.stderr


@pytest.mark.parametrize("recorded", [{}, {"task_fingerprint": {"program": "", "software": "old"}}])
def test_a_run_of_other_software_is_found_with_a_warning(first, workdir, capsys, recorded):
    stored = json.loads((workdir / "config.json").read_text())
    del stored["task_fingerprint"]
    (workdir / "config.json").write_text(json.dumps(stored | recorded))
    assert_identical(train(weighted(), BRIEF).variables, first.variables)
    assert "cannot be checked" in capsys.readouterr().err
