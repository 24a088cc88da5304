"""No test figure counts an example that the model learnt from, or that chose its checkpoint."""

import pathlib
import shutil

import numpy as np
import pytest

from capsjax.errors import CapsjaxError
from capsjax.inference import load
from tests.helpers import write_files
from tests.own.pictures import class_files, encoded, picture, read
from tests.tasks.commands import BRIEF, SMALL, examples_in, refusal, result_of, succeed


def others(prefix, numbers):
    return {
        f"{prefix}{name}/x{k}.png": encoded(picture(label, k))
        for label, name in enumerate(("cat", "dog"))
        for k in numbers
    }


def train(command, files, tmp_path, *flags):
    write_files(tmp_path, files)
    return succeed(command, "train", "--data_dir=pets", *SMALL, "--workdir=run", *flags).out


def test_copies_of_training_examples_are_in_no_test(command, tmp_path):
    files = class_files(prefix="pets/train/") | others("pets/test/", range(7, 13))
    assert "6 held-out examples that are copies" in train(command, files, tmp_path)
    assert result_of("run")["test_examples"] == load("run").evaluate()["examples"] == 6
    write_files(tmp_path, others("elsewhere/", range(9, 15)))
    assert load("run").evaluate("elsewhere")["examples"] == 10
    assert load("run").evaluate("elsewhere", split="all")["examples"] == 12


def test_nor_do_they_choose_the_checkpoint(tmp_path):
    files = (
        class_files(prefix="train/") | others("val/", range(8, 12)) | others("test/", range(11, 14))
    )
    data = read(tmp_path, files)
    assert [len(x) for x in (data.train, data.validation, data.test)] == [20, 4, 4]


def test_a_test_of_nothing_but_copies_is_replaced(tmp_path):
    data = read(tmp_path, class_files(prefix="train/") | others("test/", range(5)))
    assert [len(x) for x in (data.train, data.validation, data.test)] == [16, 2, 2]


def test_a_lone_validation_split_is_the_test(command, tmp_path):
    train(command, class_files(prefix="pets/train/") | others("pets/val/", range(20, 24)), tmp_path)
    assert examples_in("run", "test") == set(map(str, tmp_path.glob("pets/val/*/*")))
    assert {name.split("/")[-3] for name in examples_in("run", "validation")} == {"train"}
    assert result_of("run")["test_examples"] == load("run").evaluate("pets")["examples"] == 8


def test_without_a_test_split_there_is_no_test_figure(command, tmp_path):
    assert "Validation accuracy:" in train(
        command, class_files(prefix="pets/"), tmp_path, "--test_fraction=0"
    )
    assert not any(name.startswith("test_") for name in result_of("run"))
    with pytest.raises(CapsjaxError, match="split='validation'"):
        load("run").evaluate()
    assert load("run").evaluate(split="validation")["examples"] == 2
    flags = ("--data_dir=pets", *SMALL, "--test_fraction=0", "--seeds=2", "--workdir=study")
    succeed(command, "train", *flags)
    assert [x for x in result_of("study") if x.endswith("_examples")] == ["validation_examples"]


def test_evaluate_scores_what_the_run_held_out(command, tmp_path):
    train(command, class_files(count=20, prefix="pets/"), tmp_path)
    run, tested = load("run"), result_of("run")
    shutil.copytree("pets", "copy")
    for place in (None, "pets", "copy"):
        found = run.evaluate(place)
        assert (found["split"], found["examples"]) == ("test", 4)
        assert found["auc"] == pytest.approx(tested["test_auc"])
    sizes = [run.evaluate("pets", split=x)["examples"] for x in ("train", "validation", "all")]
    assert sizes == [32, 4, 40]


def test_nor_does_what_an_earlier_run_learnt_count(command, tmp_path):
    train(command, class_files(count=20, prefix="pets/"), tmp_path)
    flags = ("train", *BRIEF, "--split_seed=1")
    succeed(command, *flags, "--data_dir=pets", "--init_from=run", "--image_size=10", "--workdir=b")
    assert examples_in("b", "test") == examples_in("run", "test")
    assert len(examples_in("b", "train") | examples_in("b", "validation")) == 36
    assert "most of these" in refusal(
        command, *flags, "--data_dir=pets", "--init_from=b", "--folds=2"
    )

    write_files(tmp_path, others("new/", range(30, 40)))
    succeed(command, *flags, "--data_dir=new", "--init_from=run", "--workdir=c")
    succeed(command, "train", "--workdir=c", "--steps=3")
    assert load("c").evaluate("pets")["examples"] == 4


def test_rows_that_repeat_by_chance_are_no_copies(command, tmp_path):
    answers = np.random.default_rng(0).integers(3, size=(200, 3))
    rows = (
        f"{a},{b},{c},{'ab'[int(a + b > 2)]},{'train' if k < 150 else 'test'}"
        for k, (a, b, c) in enumerate(answers)
    )
    (tmp_path / "survey.csv").write_text("\n".join(["mood,sleep,pain,label,split", *rows]))
    flags = ("--data_dir=survey.csv", "--model=table_mlp", *BRIEF, "--workdir=run")
    assert "copies" not in succeed(command, "train", *flags).out
    assert result_of("run")["test_examples"] == load("run").evaluate()["examples"] == 50


def test_nor_does_evaluate_score_a_patient_that_was_learnt(command, tmp_path):
    def table(name, numbers):
        rows = (f"{k}.png,{k % 20 if k < 44 else k},{'ab'[k % 2]}" for k in numbers)
        return {name: "\n".join(["file,patient,label", *rows]).encode()}

    files = {f"pets/{k}.png": encoded(picture(k % 2, k)) for k in range(50)}
    train(command, files | table("pets/labels.csv", range(40)), tmp_path, "--group_column=patient")
    write_files(tmp_path, table("pets/later.txt", range(40, 50)))
    tested = {int(pathlib.Path(name).stem) for name in examples_in("run", "test")}
    assert load("run").evaluate("pets/later.txt")["examples"] == 6 + len(tested & {0, 1, 2, 3})
