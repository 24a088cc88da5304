"""Words, truths and findings mean the same in a file, a DataFrame and an archive."""

import csv

import numpy as np
import pandas as pd
import pytest

from capsjax.data import labels_of
from capsjax.data.memory import InMemory
from capsjax.data.own import OwnDataConfig, find_examples
from capsjax.errors import CapsjaxError
from capsjax.keywords import called_from
from capsjax.sklearn import CapsuleClassifier
from capsjax.tasks.preparing import load_own

NUMBERS = np.random.default_rng(0).normal(size=(3, 30))
TEXTS = [f"where is my card number {k}" for k in range(30)]
LABELS = ["cat", "dog"] * 15


def in_both_forms(folder, frame):
    frame.to_csv(folder / "t.csv", index=False)
    config = OwnDataConfig(data_dir=str(folder / "t.csv"))
    return [find_examples(config, given=x).as_classes() for x in (None, InMemory(frame))]


def in_python(*given):
    return find_examples(OwnDataConfig(), given=InMemory(*given)).as_classes()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2", "3+"], np.eye(3)),
        (["2", "4", "5more"], np.eye(3)),
        (["$1", "2", "3"], [[1], [2], [3]]),
        (["x", None, None], [[1], [0], [0]]),
        ([True, False, False], [[1], [0], [0]]),
    ],
)
def test_what_a_column_of_few_values_gives(tmp_path, cells, expected):
    frame = pd.DataFrame({"h": NUMBERS[0], "s": NUMBERS[1], "kind": cells * 10, "label": LABELS})
    for found in in_both_forms(tmp_path, frame):
        assert np.array_equal(found.inputs[:3, 0, 0, 2:], expected)


def test_names_of_places_beside_a_number_are_no_texts(tmp_path):
    cities = [f"San {letter}" for letter in "ABCDEFGHIJKLMNO"] * 2
    frame = pd.DataFrame({"age": NUMBERS[0], "city": cities, "label": LABELS})
    assert [x.inputs.shape for x in in_both_forms(tmp_path, frame)] == [(30, 1, 1, 16)] * 2


def test_a_frame_s_words_are_inputs_but_for_a_copy_of_the_labels():
    zones = pd.Categorical(range(30))
    frame = pd.DataFrame({"category": list("abc") * 10, "zone": zones, "pet": LABELS})
    found = in_python(frame, np.array(LABELS))
    assert found.account.settings["input_columns"] == ("category", "zone")
    assert found.inputs.shape == (30, 1, 1, 33)


@pytest.mark.parametrize(("given", "name"), [(("b",), "labels"), (("label", "b"), "groups")])
def test_an_error_names_the_argument_that_was_passed(given, name):
    with pytest.raises(CapsjaxError, match=f"no column 'b' for `{name}`"), called_from("python"):
        in_python(pd.DataFrame({"text": TEXTS, "label": LABELS}), *given)


def test_an_estimator_takes_words_and_its_run_reads_them_from_a_file(tmp_path):
    frame = pd.DataFrame({"size": NUMBERS[0], "is_new": NUMBERS[1] > 0, "colour": list("rgb") * 10})
    frame["zone"] = pd.Categorical([1, 2, 3, 4, 5] * 6)
    estimator = CapsuleClassifier(steps=2).fit(frame, LABELS)
    expected = estimator.predict_proba(frame)
    assert not np.allclose(estimator.predict_proba(frame.assign(colour="r")), expected)
    frame.to_csv(tmp_path / "t.csv")
    assert np.allclose(estimator.run_.predict(tmp_path / "t.csv").probabilities, expected)


def test_findings_in_words(tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "a": ["Y", "N"] * 15, "b": ["Y", "Y", "?"] * 10})
    for found in in_both_forms(tmp_path, frame):
        assert found.targets("ab", True)[:3].tolist() == [[1, 1], [0, 1], [1, -1]]


@pytest.mark.parametrize(
    "form",
    [
        "[np.int64({}), np.int64({})]",
        "tensor([{}., {}.], device='cuda:0')",
        "array([{}, {}], dtype=int8)",
    ],
)
def test_flags_as_libraries_print_them(tmp_path, form):
    frame = pd.DataFrame({"text": TEXTS, "label": [form.format(1, 1), form.format(0, 1)] * 15})
    for found in in_both_forms(tmp_path, frame):
        assert found.labels[:2] == [("0", "1"), ("1",)]


@pytest.mark.parametrize("unknown", [-1, np.nan])
def test_an_archive_may_lack_pixels_and_findings(tmp_path, unknown):
    images = np.random.default_rng(0).uniform(size=(30, 20, 20))
    images[:, 0] = np.nan
    np.savez(tmp_path / "a.npz", x=images, y=[[1, 1], [0, 1], [1, unknown]] * 10)
    data = load_own(OwnDataConfig(data_dir=str(tmp_path / "a.npz"))).dataset
    labels = np.concatenate([labels_of(x) for x in (data.train, data.validation, data.test)])
    assert sorted(labels.tolist()) == sorted([[1, 1], [0, 1], [1, -1]] * 10)
    assert data.train.batch(np.arange(4))["image"].min() >= 0


@pytest.mark.parametrize("last", ["total", "Max"])
def test_a_last_text_or_name_is_no_summary(tmp_path, last):
    frame = pd.DataFrame({"text": [*TEXTS[1:], last], "label": [0, 1] * 15})
    assert [x.inputs[-1] for x in in_both_forms(tmp_path, frame)] == [last] * 2


def test_a_cell_whose_lines_look_like_rows_stays_whole(tmp_path):
    texts = ["well, fine", "it costs 1,000\nor so", "on May 3, 2020\nit rained", *TEXTS[3:]]
    limit = csv.field_size_limit()
    for found in in_both_forms(tmp_path, pd.DataFrame({"text": texts, "label": [0, 1] * 15})):
        assert list(found.inputs) == [" ".join(x.split()) for x in texts]
    assert csv.field_size_limit() == limit
