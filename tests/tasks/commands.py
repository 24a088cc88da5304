"""What the tests of each task ask of a run."""

import csv
import json
import pathlib

import jax

from capsjax.config import as_flags
from tests.helpers import TINY

# Runs with equal settings and shapes share their compiled code, so use these where they will do.
BRIEF = ("--steps=2", "--batch_size=8", "--nofigures")
SMALL = ("--conv_channels=4", "--primary_types=2", "--noreconstruction", *BRIEF)
"""For the pictures of `tests.own.pictures.class_files`."""
SHORT = {"dataset": "mnist_sample", "batch_size": 4, "eval_examples": 4, "steps": 2}
DIGITS = as_flags(TINY | SHORT | {"figures": False})
"""For the studies of digits."""


def succeed(command, *arguments):
    outcome = command("capsjax", *arguments)
    assert outcome.status == 0, outcome.err
    return outcome


def refusal(command, *arguments):
    outcome = command("capsjax", *arguments)
    assert outcome.status == 1, outcome.out
    return outcome.err


def result_of(workdir):
    return json.loads(pathlib.Path(workdir, "result.json").read_text())


def examples_in(workdir, split):
    lines = map(json.loads, pathlib.Path(workdir, "splits.jsonl").read_text().splitlines())
    return {line["example"] for line in lines if line["split"] == split}


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def exported(command, workdir):
    """The run's exported model, as a function."""
    succeed(command, "export", f"--workdir={workdir}", "--output=export")
    return jax.export.deserialize(
        bytearray(pathlib.Path("export/model.jaxexport").read_bytes())
    ).call
