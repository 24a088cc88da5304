"""A run stores all that it is, and a later start takes it from there."""

import json
import pathlib
import shutil

import numpy as np
import pytest

from capsjax.cli import training as own
from capsjax.data import splitting
from capsjax.inference import load
from capsjax.recipe import Recipe
from capsjax.storage.directory import RunDirectory
from capsjax.storage.logs import read_metrics
from experiments import mnist, multimnist
from tests.helpers import write_files
from tests.own.pictures import class_files, encoded, picture
from tests.tasks.commands import BRIEF, DIGITS, SMALL, examples_in, refusal, result_of, succeed


@pytest.fixture
def run(command, tmp_path):
    write_files(tmp_path, class_files(prefix="pets/"))
    succeed(command, "train", "--data_dir=pets", *SMALL, "--workdir=run")
    return tmp_path / "run"


def test_it_holds_every_setting_its_splits_and_absolute_paths(run, tmp_path):
    stored = json.loads((run / "config.json").read_text())
    assert stored["config"].keys() >= Recipe().to_dict().keys()
    assert stored["config"]["data_dir"] == str(tmp_path / "pets")
    splits = [examples_in(run, name) for name in ("train", "validation", "test")]
    assert list(map(len, splits)) == [16, 2, 2]
    assert set().union(*splits) == set(map(str, tmp_path.glob("pets/*/*")))


def test_new_defaults_and_a_new_splitter_leave_it_as_it_was(run, command, monkeypatch):
    before, tested = RunDirectory(run).read_config(), examples_in(run, "test")
    monkeypatch.setitem(own.STUDY.presets, "quick", {"learning_rate": 0.5, "weight_decay": 0.5})
    monkeypatch.setattr(splitting, "dealt", None)
    monkeypatch.chdir("pets")
    assert "Resuming from step 2" in succeed(command, "train", f"--workdir={run}", "--steps=3").out
    after = RunDirectory(run).read_config()
    assert after["config"] == before["config"] | {"steps": 3}
    assert (after["preprocessing"], examples_in(run, "test")) == (before["preprocessing"], tested)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--batch_size=16", "--batch_size is 8 there but 16 here."),
        ("--model=deep", "settings: --model is capsnet there but deep here."),
        ("--task=regression", "--task is classification there but regression here"),
        ("--preset=quick", "--preset is best there but quick here"),
        ("--ignore_labels=dog", "--ignore_labels is unset there but dog here"),
        ("--init_from=run", "did not start from"),
    ],
)
def test_a_typed_setting_that_conflicts_is_refused_by_name(run, command, flag, words):
    assert words in refusal(command, "train", "--workdir=run", flag)


def test_its_data_may_move_and_be_renamed_but_not_change(run, command, tmp_path):
    shutil.move("pets", "moved")
    shutil.move("moved/cat/0.png", "moved/cat/99.png")
    succeed(command, "train", "--workdir=run", "--data_dir=moved", "--steps=3")
    assert all("/moved/" in name for name in examples_in(run, "test"))
    write_files(tmp_path, {"moved/cat/50.png": encoded(picture(0, 50))})
    assert "50.png is new" in refusal(command, "train", "--workdir=run")
    pathlib.Path(min(examples_in(run, "train"))).unlink()
    assert "changed or gone" in refusal(command, "train", "--workdir=run")


def test_a_run_that_started_from_another_resumes_without_it(run, command):
    flags = ("--data_dir=pets", "--init_from=run", *BRIEF)
    succeed(command, "train", *flags, "--workdir=later")
    shutil.rmtree(run)
    assert "Resuming" in succeed(command, "train", *flags, "--steps=3", "--workdir=later").out


def test_a_studys_new_runs_have_its_old_settings(command, monkeypatch):
    flags = (*DIGITS, "--workdir=run")
    assert command(multimnist.STUDY, *flags, "--baseline=none").status == 0
    newer = multimnist.STUDY.presets["quick"] | {"weight_decay": 0.5}
    monkeypatch.setitem(multimnist.STUDY.presets, "quick", newer)
    assert command(multimnist.STUDY, "--workdir=run", "--baseline=multimnist_cnn").status == 0
    added = load("run/multimnist_cnn").config
    assert (added["weight_decay"], added["conv_channels"], added["learning_rate"]) == (0, 4, 9e-3)


def test_a_lengthened_run_warms_up_again_and_keeps_its_finished_checkpoint(command):
    flags = (*DIGITS, "--log_every=1", "--checkpoint_every=20", "--workdir=run")
    assert command(mnist.STUDY, *flags, "--steps=40", "--warmup_steps=10").status == 0
    assert "warms up again" in command(mnist.STUDY, "--workdir=run", "--steps=120").out
    rates = np.array([line["learning_rate"] for line in read_metrics(RunDirectory("run").path)])
    assert np.diff(rates[39:]).max() < 2e-3 / 25 and rates[40:].max() > 8e-4 and rates[-1] < 1e-5
    assert RunDirectory("run").checkpoints.steps() == [40, 100, 120]
    shutil.rmtree("run/checkpoints/120"), shutil.rmtree("run/checkpoints/100")
    assert command(mnist.STUDY, "--workdir=run").status == 0
    again = [line["learning_rate"] for line in read_metrics(RunDirectory("run").path)]
    assert again == rates.tolist() and result_of("run")["steps"] == 120
