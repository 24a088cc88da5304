"""NumPy archives of images or signals."""

import os

import numpy as np
import pytest

from capsjax.data.own import SourceConfig, read_labelled
from capsjax.data.preprocessing import measured
from capsjax.errors import CapsjaxError
from tests.helpers import assert_close, assert_identical, everything, normal, npz_bytes
from tests.own.pictures import contents, read

X, Y = normal(20, 40, 3), np.arange(20) % 2


def read_arrays(folder, **arrays):
    return read(folder, {"data.npz": npz_bytes(**arrays)})


@pytest.mark.parametrize(
    ("arrays", "names"),
    [
        ({"x": X, "y": Y + 7}, ("7", "8")),
        ({"signals": X.swapaxes(1, 2), "labels": 2.0 * Y[:, None] - 1}, ("-1", "1")),
        ({"X": X.astype(">f8"), "Y": np.array(["run", "walk"])[Y]}, ("run", "walk")),
        ({"x": X, "y": np.eye(2)[Y], "class_names": np.array([b"z", b"a"])}, ("z", "a")),
        ({"x": X, "y": Y + 1, "class_names": np.array(["z", "a"])}, ("z", "a")),
    ],
    ids=["from any number", "channels first", "names", "one-hot", "named from 1"],
)
def test_every_form_gives_the_clean_result(tmp_path, arrays, names):
    dataset = read_arrays(tmp_path, **arrays)
    assert (dataset.class_names, dataset.image_shape) == (names, (1, 40, 3))
    assert_identical(contents(dataset), contents(read_arrays(tmp_path, x=X, y=Y)))


def test_an_archive_to_evaluate_may_lack_some_of_its_classes(tmp_path):
    np.savez(tmp_path / "few.npz", x=X[:2], y=[2, 0], class_names=["a", "b", "c"])
    assert read_labelled(SourceConfig(data_dir=str(tmp_path))).labels == [("c",), ("a",)]


def test_any_range_gives_the_model_the_same_input(tmp_path):
    def seen(inputs):
        train = read_arrays(tmp_path, x=inputs, y=Y).train
        return measured(train)(everything(train)["image"])

    assert_close(seen(np.round(3000 * X + 500).astype(np.int16)), seen(1e-6 * X), 1e-3)


def test_splits_come_from_the_names_of_arrays_or_files(tmp_path):
    in_one = read_arrays(tmp_path / "a", x_train=X, y_train=Y, x_test=X[:3] / 2, y_test=Y[:3])
    files = {
        "train.npz": npz_bytes(x=X, y=Y, class_names=["a", "b"]),
        "test.npz": npz_bytes(x=X[:3] / 2, y=Y[:3]),
    }
    assert [len(x["label"]) for x in contents(in_one)] == [18, 2, 3]
    assert_identical(contents(read(tmp_path / "b", files)), contents(in_one))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "should hold x and y"),
        ({"x": X, "y": Y[1:]}, r"20 examples but labels of shape \(19,\)"),
        ({"x": np.where(Y[:, None, None], np.nan, X), "y": Y}, "Example 1 .* NaN"),
        ({"x": X, "y": Y, "class_names": ["a", "a"]}, "repeat 'a'"),
    ],
)
def test_refusals_name_the_cause(tmp_path, arrays, message):
    with pytest.raises(CapsjaxError, match=message):
        read_arrays(tmp_path, **arrays)


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    with pytest.raises(CapsjaxError, match="pickle"):
        read_arrays(tmp_path, x=X, y=np.array([Trap()] * 20))
    assert not (tmp_path / "sprung").exists()
