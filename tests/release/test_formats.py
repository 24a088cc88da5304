"""A run directory of every format version still opens and resumes. Never remake these fixtures."""

import json
import pathlib
import shlex
import shutil

import numpy as np
import pytest

from capsjax.data import DataConfig, load_dataset
from capsjax.inference import load
from capsjax.storage.directory import FORMAT_VERSION
from capsjax.storage.logs import read_metrics
from experiments.mnist import STUDY
from tests.helpers import assert_close, everything

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def old(request, tmp_path):
    """A copy of the run, and what the release that wrote it computed from it."""
    name = f"format_{request.param}"
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    return shutil.copytree(FIXTURES / name, tmp_path / name), expected


def test_it_predicts_as_it_did_and_reports(old, command):
    workdir, expected = old
    images = everything(load_dataset(DataConfig(dataset="mnist_sample", eval_examples=3)).test)[
        "image"
    ]
    assert_close(load(workdir).predict(images).scores, np.array(expected["scores"]), 1e-4)
    assert command("capsjax", "report", workdir).status == 0


def test_its_own_command_finds_it_and_resumes_as_it_would_have(old, command, tmp_path):
    workdir, expected = old
    flags = shlex.split(json.loads((workdir / "config.json").read_text())["command"])[3:]
    (tmp_path / "runs").mkdir()
    workdir = shutil.move(workdir, tmp_path / expected["workdir"])
    outcome = command(STUDY, *flags, "--steps=8")
    assert "Resuming from step 4" in outcome.out, outcome
    losses = [record["loss"] for record in read_metrics(workdir)]
    assert_close(np.array(losses), np.array(expected["losses"]), 1e-4)
