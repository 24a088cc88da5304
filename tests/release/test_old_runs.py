"""Runs that earlier releases wrote open whole, and resume. Never remake these fixtures."""

import importlib
import json
import pathlib
import shlex
import shutil

import numpy as np
import pytest

from capsjax.data import DataConfig, load_dataset
from capsjax.inference import load
from capsjax.storage.directory import FORMAT_VERSION, RunDirectory
from capsjax.storage.logs import read_metrics
from capsjax.training import lifecycle
from experiments.mnist import STUDY
from tests.helpers import assert_close, everything
from tests.release import record
from tests.tasks.commands import refusal, result_of, succeed

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"
RECORDED = {
    f"{path.parent.name}-{sort}": (path.parent, then)
    for path in sorted(FIXTURES.glob("releases/*/runs.jsonl"))
    for sort, then in map(json.loads, path.read_text().splitlines())
}
COMPARED_STEPS = {
    "3e8bd77-deep": record.STEPS,  # its digits were resampled twice, and are now resampled once
    "3e8bd77-void_masks": record.STEPS + 2,  # batch norm of one pixel magnifies any rounding
}


@pytest.fixture
def old(command, monkeypatch):
    """Copies a run, with its data, to where its command left them."""
    shutil.copytree(FIXTURES / "releases/data", "data")
    # Those releases let the rate of a lengthened run jump, and the recorded losses follow that.
    monkeypatch.setattr(lifecycle.Trainer, "_resume", lambda self, step, _: print(f"From {step}"))

    def copy(name):
        release, then = RECORDED[name]
        return pathlib.Path(shutil.copytree(release / then["workdir"], then["workdir"])), then

    return copy


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", RECORDED)
def test_a_run_opens_predicts_the_same_and_resumes_by_its_own_command(old, name, command):
    workdir, then = old(name)
    before = files_in(workdir)
    assert load(workdir).class_names == then["class_names"]
    for each, expected in zip(
        [workdir, *record.members(workdir)], then["predictions"], strict=True
    ):
        found = record.predictions(each)
        for output, values in expected.items():
            assert_close(np.array(found[output]), np.array(values), 1e-4)
    assert files_in(workdir) == before

    page = workdir / "report.html"
    pictures = page.read_text().count("<img")
    page.unlink()
    succeed(command, "report", workdir)
    assert page.read_text().count("<img") == pictures

    migrated = [RunDirectory(each).read_config() for each in record.members(workdir)]
    program, *words = then["command"].split()
    program = program if words else importlib.import_module(program).STUDY
    flags = [*then["flags"].split(), f"--steps={record.RESUMED_STEPS}", "--nofigures"]
    outcome = command(program, *words, *flags, f"--workdir={workdir}")
    assert outcome.out.count(f"From {record.STEPS}") == len(then["losses"]), outcome
    steps = COMPARED_STEPS.get(name, record.RESUMED_STEPS)
    losses = np.array(record.losses(workdir))
    assert losses.shape[1] == record.RESUMED_STEPS
    assert_close(losses[:, :steps], np.array(then["losses"])[:, :steps], 2e-4)
    for each, stored in zip(record.members(workdir), migrated, strict=True):
        written = json.loads((each / "config.json").read_text())
        assert written["format_version"] == FORMAT_VERSION
        assert written["config"].keys() <= stored["config"].keys()  # none is from today's defaults


@pytest.mark.parametrize("version", [1, 2])
def test_with_equal_settings_a_run_is_found_in_its_default_directory(version, old, command):
    expected = json.loads((FIXTURES / f"format_{version}.json").read_text())
    workdir = pathlib.Path(shutil.copytree(FIXTURES / f"format_{version}", expected["workdir"]))
    digits = everything(load_dataset(DataConfig(dataset="mnist_sample", eval_examples=3)).test)
    assert_close(load(workdir).predict(digits["image"]).scores, np.array(expected["scores"]), 1e-4)
    flags = shlex.split(json.loads((workdir / "config.json").read_text())["command"])[3:]
    assert "From 4" in command(STUDY, *flags, "--steps=8").out
    losses = [line["loss"] for line in read_metrics(workdir)]
    assert_close(np.array(losses), np.array(expected["losses"]), 1e-4)


@pytest.mark.parametrize("name", ["cddcd00-folders", "3e8bd77-weights"])
def test_from_any_folder_it_is_scored_on_what_it_held_out(old, name, monkeypatch, tmp_path):
    workdir, _ = old(name)
    tested, run = result_of(workdir), tmp_path / workdir
    monkeypatch.chdir("data/pictures")
    found = load(run).evaluate()
    figure = "mae" if "mae" in found else "accuracy"
    assert found["examples"] == tested["test_examples"]
    assert found[figure] == pytest.approx(tested[f"test_{figure}"], 1e-4)


@pytest.mark.parametrize("release", ["cddcd00", "3e8bd77"])
def test_a_resumed_run_loses_its_flattering_test_figures(old, release, command):
    leaked, only_val = (old(f"{release}-{sort}")[0] for sort in ("leaked", "only_val"))
    for workdir in (leaked, only_val):
        assert result_of(workdir)["test_examples"] == 8
        succeed(command, "train", f"--workdir={workdir}")
    assert result_of(leaked)["test_examples"] == 4
    assert result_of(only_val)["validation_examples"] == 8
    assert not any(name.startswith("test_") for name in result_of(only_val))


def test_a_study_goes_on_with_the_folds_that_it_began_with(old, command):
    workdir, then = old("3e8bd77-folds")
    first, second = record.members(workdir)
    shutil.rmtree(second)
    succeed(command, "train", f"--workdir={workdir}", "--seeds=2")
    again = first.with_name(first.name.replace("seed0", "seed1"))
    assert_close(np.array(record.losses(first)[0]), np.array(then["losses"][0][: record.STEPS]))

    def split(run, name):
        return {x["example"] for x in RunDirectory(run).read_splits().lines if x["split"] == name}

    assert load(again).config == load(first).config | {"seed": 1, "resize": "stretch"}
    assert result_of(again)["test_fingerprint"] == result_of(first)["test_fingerprint"]
    assert split(second, "test") == split(again, "train") | split(again, "validation")


def test_what_it_learnt_stays_out_of_later_tests(old, command):
    workdir, _ = old("cddcd00-folders")
    flags = ("--data_dir=data/folders", "--steps=1", "--batch_size=8", "--nofigures")
    succeed(command, "train", *flags, f"--init_from={workdir}", "--workdir=later")
    assert result_of("later")["test_examples"] == 3
    theirs, ours = (load(x).splits_of_its_data().checksums(["test"]) for x in (workdir, "later"))
    assert set(theirs) == set(ours)
    next(pathlib.Path("data/folders/cat").iterdir()).unlink()
    assert "cannot be told from the others" in refusal(command, "evaluate", f"--workdir={workdir}")
