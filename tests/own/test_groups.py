"""No split parts a group, and the folds test every example once."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsjax.data import splitting
from capsjax.errors import CapsjaxError
from tests.helpers import npz_bytes
from tests.own.pictures import contents, encoded, picture, read

COUNT = 48
IMAGES = np.stack([picture(k % 2, k) for k in range(COUNT)])
LABELS, PATIENTS = np.arange(COUNT) % 2, np.arange(COUNT) // 4
NUMBERS = {image.tobytes(): k for k, image in enumerate(IMAGES)}


def table(more=lambda k: "", header=""):
    """With the patients spelt in two ways."""
    lines = (f"{k}.png,{'pP'[k % 2]}{PATIENTS[k]},{'ab'[LABELS[k]]}{more(k)}" for k in range(COUNT))
    files = {f"{k}.png": encoded(image) for k, image in enumerate(IMAGES)}
    return files | {"labels.csv": "\n".join([f"file,Patient,finding{header}", *lines]).encode()}


def numbers_in(dataset):
    return [[NUMBERS[x.tobytes()] for x in split["image"]] for split in contents(dataset)]


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("form", ["table", "arrays"])
def test_a_patient_is_in_one_split(tmp_path, form, folds):
    files = (
        table() if form == "table" else {"d.npz": npz_bytes(x=IMAGES, y=LABELS, patient=PATIENTS)}
    )
    tested = []
    for fold in range(1, 4) if folds else [None]:
        splits = numbers_in(read(tmp_path, files, group_column="patient", folds=folds, fold=fold))
        assert sum(len(set(PATIENTS[split])) for split in splits) == 12
        tested += splits[2]
    assert sorted(tested) == list(range(COUNT)) if folds else len(tested) == 4


def test_the_users_own_splits_may_not_part_one_and_folds_replace_them(tmp_path):
    files = table(lambda k: ",test" if k > 41 else ",train", ",split")
    with pytest.raises(CapsjaxError, match=r"'p10' is in both(.|\n)*--folds=5"):
        read(tmp_path, files, group_column="patient")
    assert len(read(tmp_path, files, group_column="patient", folds=5, fold=1).test) in (8, 12)


def test_data_without_the_groups_are_refused(tmp_path):
    with pytest.raises(CapsjaxError, match="no column 'site'"):
        read(tmp_path / "a", table(), group_column="site")
    with pytest.raises(CapsjaxError, match="column of groups is empty"):
        read(
            tmp_path / "b",
            table(lambda k: ",", ",site"),
            group_column="site",
            label_column="finding",
        )
    with pytest.raises(CapsjaxError, match="these data have neither"):
        read(
            tmp_path / "c",
            {f"{k % 2}/{k}.png": encoded(x) for k, x in enumerate(IMAGES)},
            group_column="site",
        )
    with pytest.raises(CapsjaxError, match="the data have 12"):
        read(tmp_path / "a", table(), group_column="patient", folds=13)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=5), st.integers(2, 6), st.integers(0, 99))
def test_folds_share_each_class_evenly(sizes, folds, seed):
    labels = np.repeat(np.arange(len(sizes)), np.add(sizes, 2))
    parts = splitting.dealt(
        [(x,) for x in labels], np.arange(len(labels)), seed, [1 / folds] * folds
    )
    for label in range(len(sizes)):
        assert np.ptp(np.bincount(parts[labels == label], minlength=folds)) <= 1


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5), st.integers(0, 99))
def test_each_split_has_its_share_of_each_class_and_some_of_a_rare_one(sizes, seed):
    labels, shares = np.repeat(np.arange(len(sizes)), sizes), np.array([0.8, 0.1, 0.1])
    parts = splitting.dealt([(x,) for x in labels], np.arange(len(labels)), seed, shares.tolist())
    for label, size in enumerate(sizes):
        counts = np.bincount(parts[labels == label], minlength=3)
        assert counts[0] and np.count_nonzero(counts) == min(size, 3)
        assert np.abs(counts - shares * size).max() < 1.5


def test_a_patient_is_one_with_leading_zeros_and_without(tmp_path):
    files = table(lambda k: f",{PATIENTS[k]:0{1 + k % 3}}", ",number")
    splits = numbers_in(read(tmp_path, files, group_column="number", label_column="finding"))
    assert sum(len(set(PATIENTS[split])) for split in splits) == 12


def test_a_row_without_a_group_stands_alone(tmp_path):
    files = table(lambda k: f",{PATIENTS[k] if k < 8 else ''}", ",site")
    splits = numbers_in(read(tmp_path, files, group_column="site", label_column="finding"))
    assert all(np.isin(range(4 * k, 4 * k + 4), x).mean() in (0, 1) for k in (0, 1) for x in splits)
    assert [len(x) for x in splits[1:]] == pytest.approx([5, 5], abs=1)


def test_examples_that_all_have_a_rare_label_still_fill_each_split():
    strata = [(0, k + 1, k // 2 + 100) for k in range(30)]
    parts = splitting.dealt(strata, np.arange(30), 0, [0.8, 0.1, 0.1])
    assert np.bincount(parts).tolist() == [24, 3, 3]
