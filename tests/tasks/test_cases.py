"""The table of tested examples, and what validation decides after training."""

import csv

import numpy as np
import pytest
import scipy

import capsjax
from capsjax.tasks import ClassificationTask, Scored
from tests.helpers import write_files
from tests.own.pictures import class_files
from tests.tasks.commands import succeed


def table_in(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_folds_list_every_example_once_and_point_to_the_wrong_labels(tmp_path):
    truth = np.arange(120) % 2
    rows = np.random.default_rng(0).standard_normal((120, 3)) + 6 * truth[:, None]
    labels = np.array(["=cat", "dog"])[truth ^ np.isin(np.arange(120), (7, 50))]
    run = capsjax.fit(rows, labels, folds=2, steps=60, figures=False, workdir=tmp_path, quiet=True)
    cases = table_in(tmp_path / "test_cases.csv")
    assert len({x["file"] for x in cases}) == len(cases) == 120
    assert {(x["fold"], x["truth"]) for x in cases} == {
        (k, x) for k in "12" for x in ("'=cat", "dog")
    }
    assert np.mean([int(x["right"]) for x in cases]) == pytest.approx(run.result["test_accuracy"])
    assert {x["file"] for x in run.result["likeliest_mislabelled"]} == {"example 7", "example 50"}
    doubt = np.mean([int(x["right"]) - float(x["probability"]) for x in cases])
    assert abs(doubt) - 1e-6 <= run.result["test_calibration_error"] <= abs(doubt) + 0.05


def test_a_case_has_its_file_and_the_probability_that_predict_gives(command, tmp_path):
    write_files(tmp_path / "d", class_files())
    succeed(command, "train", "--data_dir=d", "--workdir=run", "--steps=3", "--nofigures")
    cases = table_in(tmp_path / "run/test_cases.csv")
    succeed(command, "predict", "--workdir=run", "--output=p.csv", *(x["file"] for x in cases))
    for case, row in zip(cases, table_in(tmp_path / "p.csv"), strict=True):
        assert f"/{case['truth']}/" in case["file"] and case["answer"] == row["label"]
        assert float(case["probability"]) == pytest.approx(float(row["probability"]), abs=1e-4)
    report = (tmp_path / "run/report.html").read_text()
    assert "checkpoint of step 3" in report and 'href="test_cases.csv"' in report


def test_each_label_has_a_threshold_that_the_test_and_a_loaded_run_share(tmp_path):
    random = np.random.default_rng(0)
    labels = (random.random((4000, 2)) < [0.5, 0.05]).astype(int)
    rows = random.standard_normal((4000, 2)) + 1.5 * labels
    result = capsjax.fit(
        rows, labels, steps=200, figures=False, workdir=tmp_path, quiet=True
    ).result
    run = capsjax.load(tmp_path)
    assert run.task.threshold[1] < 0.35
    answer = run.predict(rows)
    np.testing.assert_array_equal(answer.labels, answer.scores > np.array(run.task.threshold))
    tuned, half = (run.evaluate(rows, labels, threshold=x) for x in (None, 0.5))
    for name in ("macro_f1", "accuracy", "f1"):
        assert tuned[name] == pytest.approx(result[f"test_{name}"])
    assert tuned["macro_f1"] > half["macro_f1"] + 0.03


def test_a_classes_interval_is_exact_and_wider_for_groups():
    kind, targets = ClassificationTask(class_names=("a", "b")), np.arange(40) // 20
    kept = {"scores": np.eye(2)[targets ^ (np.arange(40) < 5)], "targets": targets}
    alone, grouped = (
        Scored.of(kind, {}, kept, groups).tables(kind)["classes"][0]["recall_interval"]
        for groups in (None, np.arange(40) // 5)
    )
    assert alone == pytest.approx(list(scipy.stats.binomtest(15, 20).proportion_ci()), abs=0.01)
    assert grouped[0] < alone[0] - 0.1
