"""Folds, seeds, the baseline, and the figures and intervals that they give."""

import pathlib
import shutil

import numpy as np
import pytest
from sklearn import metrics

from capsjax.cli.training import STUDY
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.tasks import ClassificationTask, Scored, Trials
from capsjax.tasks.influence import numbers_in
from tests.helpers import assert_close, write_files
from tests.own.pictures import class_files, encoded, picture
from tests.tasks.commands import exported, refusal, result_of, rows_of, succeed

SMALL = {"conv_channels": 4, "primary_types": 2, "batch_size": 8, "reconstruction": False}
SMALL |= {"steps": 6, "learning_rate": 0.02}
KIND = ClassificationTask(class_names=("a", "b", "c"))


def test_the_figures_are_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.choice(3, 200, p=[0.6, 0.3, 0.1])
    scores = (random.normal(size=(200, 3)) + 1.5 * np.eye(3)[labels]).round(1)  # some are tied
    kept = {"scores": scores, "targets": labels}
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, scores.argmax(1)),
        "macro_f1": metrics.f1_score(labels, scores.argmax(1), average="macro"),
        "auc": np.mean([metrics.roc_auc_score(labels == k, scores[:, k]) for k in range(3)]),
        "average_precision": metrics.average_precision_score(np.eye(3)[labels], scores),
        "majority_accuracy": np.mean(labels == 0),
    }
    assert {name: numbers_in(KIND.figures(kept))[name] for name in expected} == pytest.approx(
        expected
    )


def test_a_figure_without_meaning_is_left_out():
    figures = numbers_in(
        KIND.figures({"scores": np.eye(3)[[0, 0, 1]], "targets": np.zeros(3, int)})
    )
    assert "auc" not in figures and figures["balanced_accuracy"] == pytest.approx(2 / 3)


def test_a_class_that_the_test_lacks_is_in_no_mean_even_if_it_is_predicted():
    labels, said = np.repeat([0, 1], 10), np.repeat([2, 0, 1], [1, 9, 10])
    figures = numbers_in(KIND.figures({"scores": np.eye(3)[said], "targets": labels}))
    assert figures["macro_f1"] == pytest.approx((18 / 19 + 1) / 2)
    assert figures["balanced_accuracy"] == pytest.approx(0.95)


def test_several_labels_get_the_mean_of_recall_and_specificity():
    kind = ClassificationTask(class_names=("a", "b", "c"), threshold=0.5)
    random = np.random.default_rng(0)
    labels = random.random((60, 3)) < [0.5, 0.2, 0]
    scores = 0.3 * labels + 0.7 * random.random((60, 3))
    said, kept = scores > 0.5, {"scores": scores, "targets": 1.0 * labels}
    found = Trials(kind, [[Scored.of(kind, {}, kept)]]).result()
    for name, measure in (
        ("balanced_accuracy", metrics.balanced_accuracy_score),
        ("macro_f1", metrics.f1_score),
    ):
        expected = np.mean([measure(labels[:, k], said[:, k]) for k in (0, 1)])
        assert found[name] == pytest.approx(expected)
        assert 0.3 < found[f"{name}_interval"][0] < expected < found[f"{name}_interval"][1] < 1


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = write_files(
        tmp_path_factory.mktemp("study") / "cells", class_files(("a", "b", "c"), 10)
    )
    options = {"data_dir": str(folder), "workdir": folder.parent / "study", "folds": 2, **SMALL}
    return options, STUDY(**options, baseline=True)


def test_a_study_gives_means_and_the_paired_difference(study):
    options, result = study
    runs = {x["run"]: result_of(options["workdir"] / x["run"]) for x in result["runs"]}
    own, twin = ([runs[f"{x}-fold{k}-seed0"] for k in (1, 2)] for x in ("capsnet", "pooled_cnn"))
    assert result == result_of(options["workdir"])
    assert result["test_examples"] == sum(row["examples"] for row in result["classes"]) == 30
    for name in ("accuracy", "auc"):
        ours, theirs = (np.mean([x[f"test_{name}"] for x in each]) for each in (own, twin))
        assert result[f"test_{name}"] == pytest.approx(ours)
        assert result[f"difference_{name}"] == pytest.approx(ours - theirs)
        low, high = result[f"difference_{name}_interval"]
        assert -1 <= low < ours - theirs < high <= 1
    recalls = [row["recall"] for row in result["classes"]]
    assert result["test_balanced_accuracy"] == pytest.approx(np.mean(recalls))
    assert [x["test_fingerprint"] for x in own] == [x["test_fingerprint"] for x in twin]
    page = (options["workdir"] / "report.html").read_text()
    for words in ("<h1>cells</h1>", "95% interval", "only 30 examples", "ROC and precision"):
        assert words in page


def test_its_folds_predict_and_export_as_an_ensemble(study, command):
    options, result = study
    ensemble, images = load(options["workdir"]), np.stack([picture(k, 99) for k in range(3)])
    mean = np.mean([member.predict(images).scores for member in ensemble.members], 0)
    assert len(ensemble.members) == 2
    assert_close(ensemble.predict(images).scores, mean)
    assert_close(exported(command, options["workdir"])(images)["scores"], mean, 1e-4)
    flags = ("predict", f"--workdir={options['workdir']}", options["data_dir"])
    succeed(command, *flags, "--output=out.csv")
    assert len(rows_of("out.csv")) == 30
    assert "Name one run" in refusal(command, *flags, "--poses")
    again = ensemble.evaluate()
    for name in ("examples", "accuracy", "macro_f1", "macro_f1_interval"):
        assert again[name] == pytest.approx(result[f"test_{name}"])
    with pytest.raises(CapsjaxError, match="learnt those data"):
        ensemble.evaluate(split="all")
    copy = shutil.copytree(options["data_dir"], "copy")
    assert ensemble.evaluate(copy) == again
    write_files(pathlib.Path(copy), {"a/new.png": encoded(picture(0, 99))})
    assert ensemble.evaluate(copy) == again
    shutil.rmtree("copy/b")
    assert ensemble.evaluate(copy)["examples"] == 1  # the new one, as the folds learnt the others


def test_it_resumes_and_keeps_out_of_a_single_runs_directory(study, tmp_path, capsys):
    options, result = study
    workdir = shutil.copytree(options["workdir"], tmp_path / "copy")
    shutil.rmtree(workdir / "capsnet-fold2-seed0")
    with pytest.raises(CapsjaxError, match="has not finished capsnet-fold2-seed0"):
        load(workdir)
    again = STUDY(**options | {"workdir": workdir}, baseline=True, figures=False)
    assert capsys.readouterr().out.count("already finished") == 3
    assert again["comparison"] == result["comparison"]
    with pytest.raises(CapsjaxError, match="holds a run of train"):
        STUDY(**options | {"workdir": workdir / "capsnet-fold1-seed0"}, seeds=2)


def test_seeds_share_a_split_and_any_figure_chooses_the_checkpoint(study, tmp_path):
    options = study[0] | {"folds": None, "workdir": tmp_path, "figures": False}
    result = STUDY(**options, seeds=2, select_by="auc", baseline=True)
    first, second = (result_of(tmp_path / f"capsnet-seed{k}") for k in (0, 1))
    assert first["test_fingerprint"] == second["test_fingerprint"]
    assert first["test_loss"] != second["test_loss"] and "validation_auc" in first
    assert result["test_examples"] == 3 and len(result["difference_auc_interval"]) == 2
    assert result["difference_auc"] == pytest.approx(
        result["test_auc"] - result["baseline_test_auc"]
    )
    with pytest.raises(CapsjaxError, match="--select_by is one of accuracy"):
        STUDY(**options | {"workdir": tmp_path / "other"}, select_by="dice")


def test_a_test_split_without_a_class_gets_a_warning(command, tmp_path):
    files = class_files(("a", "b", "c"), 5, "d/train/") | class_files(("a", "b"), 1, "d/test/", 13)
    write_files(tmp_path, files)
    assert "The test split has no 'c'" in succeed(command, "inspect", "--data_dir=d").err
