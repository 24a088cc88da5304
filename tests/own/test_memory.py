"""Data that are already in Python give what the same data in files do."""

import json
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse

from capsjax.data.labelled import IMAGES, Files, NothingFound
from capsjax.data.memory import InMemory, unlabelled
from capsjax.data.own import OwnDataConfig, SourceConfig, find_examples
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError
from capsjax.inputs import ImageInput, VolumeInput
from capsjax.tasks import TASKS
from capsjax.tasks.regression import RegressionTask
from tests.helpers import write_files
from tests.own.pictures import encoded, picture

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(6, 3)), np.arange(6) % 2
PICTURES = np.stack([picture(k % 2, k) for k in range(6)])
RAGGED = [picture(k % 2, k, 12 + k) for k in range(6)]
TEXTS = [f"film {k} is good" for k in range(6)]


def found(data, labels=None, groups=None, kind=IMAGES, **options):
    return find_examples(SourceConfig(), kind, Options(**options), InMemory(data, labels, groups))


def classes(*given, **options):
    return found(*given, **options).as_classes()


def decoded(labelled):
    return ImageInput().decode(labelled, OwnDataConfig(image_size=(10,))).labelled.inputs


@pytest.mark.parametrize(
    "array",
    [X, PICTURES, PICTURES.transpose(0, 3, 1, 2), PICTURES[..., 0], RANDOM.normal(size=(6, 40, 2))],
)
@pytest.mark.parametrize("form", [np.asarray, list, np.ndarray.tolist, jnp.asarray])
def test_an_array_is_read_as_its_archive(tmp_path, array, form):
    np.savez(tmp_path / "data.npz", x=np.asarray(form(array)), y=Y)
    theirs = find_examples(SourceConfig(data_dir=str(tmp_path))).as_classes()
    ours = classes(form(array), form(Y))
    np.testing.assert_array_equal(ours.inputs, theirs.inputs, strict=True)
    assert (ours.labels, ours.layout, ours.splits) == (theirs.labels, theirs.layout, theirs.splits)


def test_a_large_array_is_not_copied():
    for array in (PICTURES, PICTURES.astype(np.float32)):
        assert np.shares_memory(classes(array, Y).inputs, array)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        Image.fromarray,
        lambda x: x / 255,
        lambda x: x.transpose(2, 0, 1),
        lambda x: x / 255 if len(x) % 2 else x,
    ],
    ids=["bytes", "PIL", "floats", "channels first", "mixed"],
)
def test_pictures_of_any_size_are_read_as_their_files(tmp_path, form):
    write_files(tmp_path, {f"{k}.png": encoded(x) for k, x in enumerate(RAGGED)})
    paths = [tmp_path / f"{k}.png" for k in range(6)]
    ours = classes([form(x) for x in RAGGED], Y)
    assert ours.name_of(3) == "example 3"
    for files in (paths, list(map(str, paths)), pd.DataFrame({"file": paths, "note": TEXTS})):
        np.testing.assert_array_equal(decoded(ours), decoded(classes(files, Y)))


def test_grey_and_colour_may_be_mixed():
    assert decoded(classes([RAGGED[0][..., 0], *RAGGED[1:]], Y)).shape == (6, 10, 10, 3)


def test_a_thin_picture_among_others_is_no_signal():
    greys = [np.zeros((8, 64), np.uint8), np.ones((20, 20), np.uint8)]
    assert decoded(classes(greys, [0, 1])).shape == (2, 10, 10, 1)


def test_a_trained_run_is_scored_on_one_example():
    trained = {"class_names": ("7", "8")}
    labelled = classes(RAGGED[0], 7.0, **trained)
    assert (labelled.labels, labelled.inputs.shape) == ([("7",)], (1, 12, 12, 3))
    row = classes(frame().iloc[1], 8, input_columns=("weight", "count"), **trained)
    assert row.inputs.ravel().tolist() == [X[1, 1], 2]


def test_volumes_of_any_size_are_left_for_their_own_input():
    volumes = [RANDOM.normal(size=(8 + k, 9, 10)) for k in range(6)]
    with pytest.raises(NothingFound):
        found(volumes, Y)
    files = classes(volumes, Y, kind=VolumeInput().file_type).inputs
    assert files.open(files.items[2]).shape == (10, 9, 10, 1)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, lambda x: pd.DataFrame({"a": x})])
def test_strings_are_texts(form):
    for texts in (TEXTS, [f"site{k}.com" for k in range(6)], list("abcdef")):
        assert classes(form(texts), Y).inputs.tolist() == texts


def test_a_missing_file_is_named(tmp_path):
    write_files(tmp_path, {"a.png": encoded(RAGGED[0])})
    for first in ("a.png", "b.png"):
        with pytest.raises(CapsjaxError, match=r"no file '.*b\.png'"):
            found([str(tmp_path / first), str(tmp_path / "b.png")], [0, 1])


@pytest.mark.parametrize(
    "values",
    [
        [7, -1],
        [7.0, 0.5],
        [True, False],
        ["007", "7"],
        ["Cat", "cat", " cat"],
        ["nan", "none", "?", "", "a", "b"],
        ["1.5", "2.5"],
    ],
)
@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.array, pd.DataFrame])
def test_labels_come_back_as_they_were_given(values, form):
    labels = values * (6 // len(values))
    labelled = classes(X, form(labels))
    back = [labelled.label_values[name] for (name,) in labelled.labels]
    assert json.dumps(back) == json.dumps(labels)


@pytest.mark.parametrize(
    "labels",
    [
        [1, None, 2, 1, 2, 1],
        np.array([1, np.nan, 2, 1, 2, 1]),
        pd.array([1, pd.NA, 2, 1, 2, 1]),
        pd.Categorical([1, None, 2, 1, 2, 1]),
        [b"1", None, b"2", b"1", b"2", b"1"],
    ],
)
def test_examples_without_a_label_are_left_out_and_counted(labels):
    labelled = classes(X, labels, list("abcdef"))
    assert ["".join(x) for x in labelled.labels] == list("12121")
    assert (labelled.groups, len(labelled.inputs)) == (list("acdef"), 5)
    assert labelled.account.passed_over == ("1 example with no label",)


def test_labels_are_left_out_as_the_user_says():
    labelled = classes(X, ["a", "", "?", "b", "c", "a"], missing_labels=("", "?"))
    assert labelled.label_values == {"a": "a", "b": "b", "c": "c"}
    assert classes(X, [1, 2, 3] * 2, ignore_labels=("3",)).label_values == {"1": 1, "2": 2}


def test_categories_keep_their_order():
    labels = pd.Series(pd.Categorical(["low", "high"] * 3, ["low", "unused", "high"]))
    assert classes(X, labels).class_names == ["low", "high"]


def test_several_labels_an_example():
    hot = np.array([[1, 1], [0, 1], [0, 0]])
    expected = [("a", "b"), ("b",), ()]
    for labels in ([["a", "b"], ["b"], []], [{"b", "a"}, {"b"}, set()]):
        assert classes(X[:3], labels).labels == expected
    assert classes(X[:3], pd.DataFrame(hot, columns=["a", "b"])).labels == expected
    assert classes(X[:3], hot, class_names=("a", "b")).labels == expected
    assert classes(X[:3], hot).label_values == {"0": 0, "1": 1}


def test_the_tasks_tell_amounts_and_masks():
    for labels, names in [
        (X[:, 0], ("value",)),
        (X[:, :2], ("value_0", "value_1")),
        (pd.Series(range(6), name="age"), ("age",)),
        (pd.DataFrame(X[:, :2], columns=["u", "v"]), ("u", "v")),
    ]:
        labelled = found(X, labels).labelled
        assert TASKS.spec("regression").recognises(labelled)
        task = RegressionTask(class_names=tuple(labelled.class_names)).learnt_from(labelled)
        assert task.class_names == names
    for labels in (Y, ["1.5", "2.5"] * 3, pd.Categorical([0.5, 1.5] * 3), np.eye(6)):
        assert not TASKS.spec("regression").recognises(found(X, labels).labelled)
    masks = [(x[..., 0] > 99).astype(np.uint8) for x in RAGGED]
    for labels in (masks, list(map(Image.fromarray, masks))):
        labelled = found(RAGGED, labels).labelled
        assert TASKS.spec("segmentation").recognises(labelled)
        np.testing.assert_array_equal(labelled.labels[4], masks[4])


def frame():
    return pd.DataFrame(
        {
            "patient": [1, 1, 2, 2, 3, 3],
            "size": 1e9 + X[:, 0],
            "count": pd.array([1, 2, None, 4, 5, 6]),
            "weight": X[:, 1],
            "colour": list("rgbrgb"),
            "seen": pd.date_range("2020-01-01 09:30", periods=6),
            "split": ["train"] * 4 + ["test"] * 2,
            "label": list("ababab"),
        }
    )


@pytest.mark.parametrize("labels", [None, "label", frame().label, list("ababab")])
def test_a_frame_is_read_as_its_file(tmp_path, labels):
    given = frame()
    given.to_csv(tmp_path / "t.csv", index=False)
    theirs = find_examples(SourceConfig(labels=str(tmp_path / "t.csv"))).as_classes()
    ours = classes(given, labels)
    np.testing.assert_array_equal(ours.inputs, theirs.inputs, strict=True)
    assert (ours.labels, ours.splits, ours.groups) == (theirs.labels, theirs.splits, theirs.groups)
    assert ours.account.settings["input_columns"] == ("size", "count", "weight", "colour")
    assert "'seen'" in ours.account.passed_over[0]
    pd.testing.assert_frame_equal(given, frame())


def test_separate_labels_take_no_column_but_their_own():
    given = pd.DataFrame({"a": X[:, 0], "flag": Y > 0, "y": Y})
    assert classes(given, Y).account.settings["input_columns"] == ("a", "flag", "y")
    assert classes(given, given.y).account.settings["input_columns"] == ("a", "flag")
    assert classes(given, "y", "flag").groups == list("010101")


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (sparse.csr_array(X), Y, "sparse"),
        (X * 1j, Y, "real numbers"),
        ([], [], "empty"),
        (X[:, :0], Y, r"shape \(6, 0\)"),
        ([np.zeros(20 + k) for k in range(6)], Y, "one length"),
        ([np.zeros((20 + k, 3)) for k in range(6)], Y, "one length"),
        ({"x": X}, Y, "not a dict"),
        ((row for row in X), Y, "not a generator"),
        (X, Y[1:], "6 examples, but `labels` 5"),
        (X, None, "no `labels`"),
        (X, "label", "is one str"),
        (X, [None] * 6, "Every label is missing"),
        (X, [7, "7"] * 3, "both 7 and '7'"),
        (X, X[:, 0], "no classes"),
        (["a b", 1.5, "c", "d", "e", "f"], Y, "no number"),
        (frame(), frame().label[::-1], "another order"),
        (frame(), "lable", "no column 'lable'"),
        (pd.DataFrame({"text": TEXTS}), None, "no column of labels"),
    ],
)
def test_refusals_name_the_cause(data, labels, message):
    with pytest.raises(CapsjaxError, match=message):
        classes(data, labels)


@pytest.mark.parametrize(
    ("given", "shape", "expected"),
    [
        ((40, 50, 3), (12, 12, 3), (1, 40, 50, 3)),
        ((3, 40, 50), (12, 12, 3), (1, 40, 50, 3)),
        ((40, 50), (12, 12, 1), (1, 40, 50, 1)),
        ((3, 40, 50), (12, 12, 1), (3, 40, 50, 1)),
        ((2, 3, 12, 12), (12, 12, 3), (2, 12, 12, 3)),
        ((5, 144), (12, 12, 1), (5, 12, 12, 1)),
        ((40, 50, 1), (0, 0, 1), (1, 40, 50, 1)),
        ((8, 9, 10), (0, 0, 0, 1), (1, 8, 9, 10, 1)),
        ((8, 9, 10, 1), (0, 0, 0, 1), (1, 8, 9, 10, 1)),
        ((4,), (1, 1, 4), (1, 1, 1, 4)),
        ((4,), (1, 1, 1), (4, 1, 1, 1)),
        ((2, 40), (1, 40, 2), (1, 1, 40, 2)),
        ((0, 12, 12), (12, 12, 1), (0, 12, 12, 1)),
    ],
)
def test_a_run_tells_one_example_from_a_batch(given, shape, expected):
    assert unlabelled(np.zeros(given, np.uint8), IMAGES, Options(), shape).shape == expected


def test_a_run_takes_one_picture_or_one_text():
    for one in (Image.fromarray(RAGGED[3]), RAGGED[3] / 255):
        files = unlabelled(one, IMAGES, Options(), (12, 12, 3))
        assert isinstance(files, Files) and files.open(*files.items).size == (15, 15)
    assert unlabelled("a.png", IMAGES, Options(), (8,)).tolist() == ["a.png"]


def test_a_run_takes_its_columns_by_name():
    options, given = Options(input_columns=("weight", "size")), frame()
    expected = given[["weight", "size"]].to_numpy()
    np.testing.assert_array_equal(unlabelled(given, IMAGES, options, (1, 1, 2))[:, 0, 0], expected)
    row = unlabelled(given.iloc[2], IMAGES, options, (1, 1, 2))
    np.testing.assert_array_equal(row.ravel(), expected[2])
    assert unlabelled(given, IMAGES, Options(text_column="colour"), (8,)).tolist() == [*"rgbrgb"]
    with pytest.raises(CapsjaxError, match="no column 'size'"):
        unlabelled(given.drop(columns="size"), IMAGES, options, (1, 1, 2))
    with pytest.raises(CapsjaxError, match=r"takes \[N, 2\], but .* \(6, 3\)"):
        unlabelled(X, IMAGES, options, (1, 1, 2))


def test_pandas_is_not_imported_for_other_data():
    script = """
import sys
from capsjax.data import memory, own
own.find_examples(own.SourceConfig(), given=memory.InMemory([[1], [2]], ["a", "b"])).as_classes()
print("pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
