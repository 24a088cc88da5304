"""What labels mean is told from the data, and the settings that were told read them the same."""

import numpy as np
import pytest

from capsjax.cli.training import STUDY
from capsjax.data.own import SourceConfig, find_examples, read_labelled
from capsjax.errors import CapsjaxError
from capsjax.stages.planning import choose
from capsjax.stages.reading import read as read_request
from capsjax.tasks.regression import are_amounts
from tests.helpers import npz_bytes, write_files
from tests.own.pictures import class_files, encoded, picture

PNG = encoded(picture(0, 0))
RANDOM = np.random.default_rng(0)
AGES = RANDOM.integers(18, 80, 400)
BELL = np.random.default_rng(1).normal(48, 12, 900).clip(18, 80).astype(int)


def written(folder, form, labels, title="label"):
    """The flags for a data set with these labels."""
    if form == "table":
        rows = (f"note number {k}\t{label}" for k, label in enumerate(labels))
        files = {"t.tsv": "\n".join([f"text\t{title}", *rows]).encode()}
    elif form == "arrays":
        files = {"a.npz": npz_bytes(x=np.zeros((len(labels), 4, 4), np.uint8), y=labels)}
    else:
        files = {f"{label}/{k}.png": PNG for k, label in enumerate(labels)}
    write_files(folder, files)
    return SourceConfig(data_dir=str(folder))


def read(config):
    """The examples, which what was told from the data must give again."""
    labelled = read_labelled(config)
    again = read_labelled(config.override(**labelled.account.settings))
    assert (again.labels, again.groups) == (labelled.labels, labelled.groups)
    return labelled


def classes_of(labelled):
    return {name for names in labelled.labels for name in names}


def is_regression(config):
    return are_amounts(find_examples(config).labelled)


@pytest.mark.parametrize("form", ["table", "arrays"])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (BELL, True),
        (BELL.astype(float), True),
        (np.append(BELL, [np.nan, -999]), True),
        (RANDOM.normal(50, 17, 3000).clip(0, 100).astype(int), True),
        (RANDOM.lognormal(5, 1, 900).astype(int), True),
        (np.arange(500) % 100, False),
        (np.arange(200) % 26 + 10, False),
        (RANDOM.integers(1, 103, 2000), False),
        (np.repeat(np.arange(50), np.geomspace(200, 2, 50).astype(int)), False),
        (np.arange(100) % 5 + 3, False),
    ],
)
def test_whole_numbers_are_a_quantity_or_classes(tmp_path, form, labels, expected):
    assert is_regression(written(tmp_path, form, labels)) is expected


@pytest.mark.parametrize(
    ("title", "labels", "expected"),
    [
        ("Age (years)", np.arange(500) % 100, True),
        ("cell_count", np.arange(90) % 9, True),
        ("age", AGES, True),
        ("Cell type count", AGES, True),
        ("cat_age", AGES, True),
        ("range_cm", AGES, True),
        ("age_bin", np.arange(80) % 5, False),
        ("age_cat", np.arange(80) % 5, False),
        ("Age band (years)", np.arange(80) % 5, False),
        ("class_id", AGES, False),
        ("age_group", np.arange(80) % 8, False),
        ("rating", np.arange(50) % 5 + 1, False),
        ("label", [f"{x:03}" for x in AGES], False),
    ],
)
def test_a_header_settles_it(tmp_path, title, labels, expected):
    assert is_regression(written(tmp_path, "table", labels, title)) is expected


@pytest.mark.parametrize(
    "labels",
    [
        RANDOM.integers(65, 91, 200),
        RANDOM.integers(10, 36, 300),
        RANDOM.integers(1, 90, 300),
        np.minimum(RANDOM.zipf(1.3, 300), 150),
        np.arange(300) % 30 * 37,
    ],
)
def test_whole_numbers_that_could_be_either_are_a_named_doubt(tmp_path, labels):
    with pytest.raises(CapsjaxError, match="--task=regression or --task=classification"):
        is_regression(written(tmp_path, "arrays", labels))


@pytest.mark.parametrize("form", ["table", "arrays", "folders"])
def test_spellings_are_one_class_and_missing_labels_are_counted(tmp_path, form):
    labels = ["Cat", "cat", "Cat", "dog", "nan", "nan", "?"]
    config = written(tmp_path, form, labels)
    labelled = read(config)
    assert sorted(labelled.labels) == [("Cat",)] * 3 + [("dog",)]
    assert "2 examples with no label ('nan')" in labelled.account.passed_over
    as_written = read(config.override(exact_labels=True, missing_labels=()))
    assert sorted(as_written.labels) == [(x,) for x in sorted(labels)]


@pytest.mark.parametrize(
    ("kept", "others"),
    [
        (["sea lion", "seal"], ["Sea_Lion", "SEAL.", "ｓｅａｌ"]),
        (["1", "2"], ["01", "2.0", "None", "-999"]),
        (["yes", "no"], ["Yes", "No", "NA", "#N/A", "", "-"]),
        (["0", "1", "2"], ["-1"]),
        (["A", "a", "B", "b", "Co", "CO", "upper_A", "upper_a"], []),
        (["NA", "EU", "APAC"], ["nan"]),
        (["Na", "K", "none", "unknown"], []),
        (["+", "-", "?", "B+", "B-", "1-2", "12"], []),
        (["-1", "0", "1"], []),
        (["null", "alternative"], []),
        (["tench, Tinca tinca", "goldfish, Carassius auratus", "hen"], []),
        (["Apple, scab", "Apple, healthy", "Grape, scab", "Grape, healthy", "soil"], ["nan"]),
        (["Smith, John", "Smith, Mary", "Jones, John", "Jones, Mary"], []),
        (["ant", "bee", "fly"], ["ant, bee", "bee, fly", "ant, fly"]),
        (["Lyon, France", "Paris, France", "Rome, Italy"], []),
        (["red shirt", "blue shirt", "red dress", "blue dress", "sea lion", "lion"], []),
        (["ant", "bee", "fly"], ["ant, bee", "fly,ant"]),
        (["ant", "bee", "fly"], ["ant bee", "bee fly"]),
    ],
)
def test_the_classes_are_those_that_were_meant(tmp_path, capsys, kept, others):
    assert classes_of(read(written(tmp_path, "table", kept * 2 + others))) == set(kept)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(("cell", "mark"), [("ant bee", " "), ("ant, small", ",")])
def test_a_cell_that_may_hold_one_label_or_two_is_a_named_doubt(tmp_path, cell, mark):
    config = written(tmp_path, "table", ["ant", "bee", cell])
    with pytest.raises(CapsjaxError, match=f"'{cell}'.*--label_separators='{mark}'"):
        read(config)
    assert len(read(config.override(label_separators=mark)).labels[2]) == 2
    assert read(config.override(label_separators="")).labels[2] == (cell,)


@pytest.mark.parametrize("gap", [np.nan, -1])
def test_numbered_labels_with_gaps_keep_their_names(tmp_path, gap):
    np.savez(tmp_path / "a.npz", x=np.zeros((4, 4, 4)), y=[1, gap, 0, 1], class_names=["a", "b"])
    assert read(SourceConfig(data_dir=str(tmp_path))).labels == [("b",), ("a",), ("b",)]


def test_other_data_are_spelt_as_the_run_spells_them(tmp_path):
    config = written(tmp_path, "table", ["CAT", "?", "nan"]).override(missing_labels=())
    found = find_examples(config, options=config.reading(class_names=("Cat", "nan")))
    assert found.as_classes().labels == [("Cat",), ("nan",)]


def listing(folder, rows, header="path,label"):
    files = {row.split(",")[0]: PNG for row in rows}
    write_files(folder, files | {"t.csv": "\n".join([header, *rows]).encode()})
    return SourceConfig(data_dir=str(folder))


def test_a_file_with_two_labels_is_a_conflict_unless_that_is_the_tables_form(tmp_path):
    rows = [f"{k}.png,{['cat', 'dog'][k % 2]}" for k in range(30)]
    config = listing(tmp_path, [*rows, "0.png,dog"])
    with pytest.raises(
        CapsjaxError, match=r"line 32 gives 0.png the label 'dog'.*2 gives it 'cat'"
    ):
        read(config)
    several = find_examples(config, options=config.reading({"multi_label": True}))
    assert several.as_classes().labels[0] == ("cat", "dog")
    assert not read(listing(tmp_path, [*rows, "0.png,Cat", "1.png,?", "2.png,"])).is_multi_label
    long = read(listing(tmp_path, [*rows, *(f"{k}.png,tame" for k in range(9))]))
    assert long.labels[8:10] == [("cat", "tame"), ("dog",)]


@pytest.mark.parametrize(
    ("header", "row", "groups"),
    [
        ("path,Patient ID,label", lambda k: f"p{k // 3},{k % 2}", 8),
        ("path,subject,emotion", lambda k: f"{k // 3},{k % 2}", 8),
        ("path,subject,label", lambda k: f"{['portrait', 'street', 'nature'][k % 3]},{k % 2}", 0),
        ("path,subject,label", lambda k: f"{'ABC'[k % 3]},{k % 2}", 3),
        ("path,speaker,label", lambda k: f"{['anna', 'boris', 'chen'][k % 3]},{k % 2}", 3),
        ("path,patient,label", lambda k: f"{k},{k % 2}", 0),
        ("path,person_id,label", lambda k: f"{k // 3},name{k // 3}", 0),
        ("path,camera,label", lambda k: f"{k // 3},{k % 2}", 0),
    ],
)
def test_a_column_of_patients_groups_the_files(tmp_path, header, row, groups):
    config = listing(tmp_path, [f"{k}.png,{row(k)}" for k in range(24)], header)
    assert len(set(read(config).groups)) == groups
    assert not read(config.override(group_column="none")).groups


def test_an_array_of_patients_groups_the_examples(tmp_path):
    numbers = np.arange(24)
    np.savez(tmp_path / "a.npz", x=np.zeros((24, 4, 4)), y=numbers % 2, subject=numbers // 3)
    assert len(set(read(SourceConfig(data_dir=str(tmp_path))).groups)) == 8


def test_a_table_that_sorts_files_otherwise_than_their_folders_is_a_named_doubt(tmp_path, capsys):
    files = class_files(("part1", "part2"), count=4)
    write_files(tmp_path, files)
    config = listing(tmp_path, [f"{name},{name[4]}" for name in files])
    assert classes_of(read(config)) == {"part1", "part2"} and not capsys.readouterr().err
    listing(tmp_path, [f"{name},{'ab'[k % 2]}" for k, name in enumerate(files)])
    with pytest.raises(CapsjaxError, match=r"--labels='t.csv'.*--folders=classes"):
        read(config)
    assert classes_of(read(config.override(labels="t.csv"))) == {"a", "b"}
    assert classes_of(read(config.override(folders="classes"))) == {"part1", "part2"}


@pytest.mark.parametrize(
    ("form", "flag"),
    [
        *(("folders", x) for x in ("label_column", "text_column", "input_columns", "split_column")),
        *(("folders", x) for x in ("layout", "encoding", "label_separators")),
        *(("masks", x) for x in ("exact_labels", "missing_labels", "label_column")),
        ("arrays", "label_column"),
        ("table", "layout"),
    ],
)
def test_a_typed_flag_that_the_data_have_no_use_for_is_refused(tmp_path, form, flag):
    mask = encoded(np.eye(12, dtype=np.uint8))
    files = class_files()
    if form == "masks":
        files = class_files(["images"]) | {f"masks/{k}.png": mask for k in range(10)}
    elif form == "arrays":
        x = [picture(0, k) for k in range(20)]
        files = {"a.npz": npz_bytes(x=x, y=np.arange(20) % 2)}
    elif form == "table":
        rows = "".join(f"{k}.png,{'ab'[k % 2]}\n" for k in range(20))
        files = class_files([""], 20, ".") | {"t.csv": f"path,label\n{rows}".encode()}
    write_files(tmp_path, files)
    values = {"layout": "NHWC", "encoding": "cp1251", "exact_labels": True}
    values |= {"input_columns": ("a",), "missing_labels": ("a",)}
    typed = {flag: values.get(flag, "a")}
    with pytest.raises(CapsjaxError, match=f"--{flag} would have no effect"):
        choose(read_request(STUDY.request(data_dir=str(tmp_path), **typed)))


def test_stored_flags_and_no_split_column_are_not_refused_on_folders(tmp_path):
    write_files(tmp_path, class_files())
    request = STUDY.request(data_dir=str(tmp_path), split_column="none")
    request = request.supplying({"label_separators": ";|,", "input_columns": ("all",)})
    plan = choose(read_request(request))
    assert plan.data.dataset.class_names == ("cat", "dog")
