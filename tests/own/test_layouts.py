"""Ordinary layouts are read, doubtful ones are refused or pointed out, and the advice works."""

import gzip
import io
import os
import re
import shlex

import numpy as np
import openpyxl
import pytest

from capsjax.cli import flags
from capsjax.data import AugmentationConfig
from capsjax.data.own import OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.recipe import KindsConfig
from capsjax.stages.summary import summary_of
from capsjax.tasks.preparing import load_own
from tests.helpers import everything, idx_files, npz_bytes, write_files
from tests.own.pictures import encoded

X = np.random.default_rng(0).integers(256, size=(30, 6, 6), dtype=np.uint8)
Y = np.arange(30) % 3
PART = ["train"] * 21 + ["test"] * 9
EACH = list(enumerate(Y))


def images(pattern, which=range(30)):
    return {pattern.format(k=k, c=Y[k], s=PART[k]): encoded(X[k]) for k in which}


def table(header, pattern, which=range(30), encoding="utf-8"):
    def row(k):
        if callable(pattern):
            return pattern(k)
        return pattern.format(k=k, c=Y[k], s=PART[k], x=",".join(map(str, X[k].ravel())))

    return "\n".join([*filter(None, [header]), *map(row, which), ""]).encode(encoding)


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def load(folder, files=None, *arguments):
    write_files(folder, files or {})
    arguments = [f"--data_dir={folder}", *(x.replace("HERE", str(folder)) for x in arguments)]
    (given, kinds), _ = flags.parse(arguments, [OwnDataConfig(), KindsConfig()], "")
    return load_own(OwnDataConfig().override(**given), kinds)


def found(data, *splits):
    """The label of each example, by its index in `X`."""
    indices = {image.tobytes(): k for k, image in enumerate(X)}
    batches = [everything(getattr(data.dataset, split)) for split in splits]
    return {
        indices[image.tobytes()]: label.tolist()
        for batch in batches
        for image, label in zip(batch["image"], batch["label"], strict=True)
    }


def advice(message, flag):
    """The flag as a message spells it, and as a shell would pass it on."""
    return shlex.split(re.search(rf"{flag}=('[^']*'|[\w-]+)", str(message))[0])


TRAIN, TEST = range(21), range(21, 30)
FLAT = images("{k:03}.png")
PIXELS = ",".join(f"pixel{k}" for k in range(36))
ARRAYS = {"x_train": X[:21], "y_train": Y[:21], "x_test": X[21:], "y_test": Y[21:]}
WITH_SPLITS = {
    "splits inside classes": images("{c}/{s}/{k}.png"),
    "a table in each split": images("{s}/{k}.png")
    | {
        f"{split}/_classes.csv": table(
            "filename,ant,bee,fly",
            lambda k: f"{k}.png,{Y[k] == 0:d},{Y[k] == 1:d},{Y[k] == 2:d}",
            part,
        )
        for split, part in [("train", TRAIN), ("test", TEST)]
    },
    "a table for each split": FLAT
    | {
        "train.csv": table("id,label", "{k},{c}", TRAIN),
        "test.csv": table("id,label", "{k},{c}", TEST),
    },
    "one table, and folders of splits": images("{s}/{k}.png")
    | {"labels.csv": table("id,label", "{k},{c}")},
    "each split counts from 0": {f"{PART[k]}/{k % 21}.png": encoded(X[k]) for k in range(30)}
    | {"labels.csv": table("id,label,set", lambda k: f"{k % 21},{Y[k]},{PART[k]}")},
    "usage": FLAT | {"t.csv": table("path,label,Usage", "{k:03}.png,{c},{s}")},
    "is_valid": FLAT | {"t.csv": table("name,kind,is_valid", lambda k: f"{k:03},{Y[k]},{k > 20}")},
    "sheets": FLAT
    | {
        "t.xlsx": workbook(
            **{x: [[k, int(Y[k])] for k in range(30) if PART[k] == x] for x in {*PART}}
        )
    },
    "an array of splits": {"a.npz": npz_bytes(x=X, y=Y, split=PART)},
    "an array of indices": {"a.npz": npz_bytes(x=X, y=Y, test_idx=TEST)},
    "Xtest": {"a.npz": npz_bytes(X=X[:21], y=Y[:21], Xtest=X[21:], ytest=Y[21:])},
    "separate archives": {
        f"signs-{key[2:]}-{'imgs' if key[0] == 'x' else 'labels'}.npz": npz_bytes(arr_0=x)
        for key, x in ARRAYS.items()
    },
    "npy files": {f"{key.capitalize()}.npy": npy(x) for key, x in ARRAYS.items()},
    "idx files": {
        f"letters-{name.replace('t10k', 'test')}": data
        for name, data in idx_files({k: x.astype(np.uint8) for k, x in ARRAYS.items()}).items()
    },
    "tables of pixels": {
        "mnist_train.csv": table(f"label,{PIXELS}", "{c},{x}", TRAIN),
        "mnist_test.csv": table(f"{PIXELS},label", "{x},{c}", TEST),
    },
    "pixels in one cell": {
        "fer.csv": table(
            "emotion,pixels,Usage",
            lambda k: (
                f"{Y[k]},{' '.join(map(str, X[k].ravel()))},"
                + ("Training" if k < 21 else "PrivateTest")
            ),
        )
    },
}


@pytest.mark.parametrize("layout", WITH_SPLITS)
def test_the_users_own_split_is_kept(tmp_path, layout):
    data = load(tmp_path, WITH_SPLITS[layout])
    assert found(data, "test") == dict(EACH[21:])
    assert found(data, "train", "validation", "test") == dict(EACH)
    assert data.account.splits.startswith("the splits are from") and not data.account.passed_over


IN_ONE_PIECE = {
    "unpadded ids": (FLAT | {"t.csv": table("image ID,class label", "{k},{c}")},),
    "a list": (FLAT | {"list.txt": table(None, "{k:03}.png {c}")}, "--labels=list.txt"),
    "a list with spaces": (
        images("my pics/no {k}.png") | {"labels.txt": table(None, "my pics/no {k}.png {c}")},
    ),
    "a workbook": (
        FLAT
        | {
            "t.xlsx": workbook(
                a=[["My bugs"], [], ["id", "label"], *([k, 1.0 * c] for k, c in EACH)]
            )
        },
    ),
    "images beside a table": (images("images/{k}.png") | {"t.csv": table("id,kind", "{k},{c}")},),
    "pixels": ({"p.csv": table(f"label,{PIXELS}", "{c},{x}")}, "--data_dir=HERE/p.csv"),
    "pixels beside stray images": (
        images("a/{k}.png") | {"p.csv": table(f"label,{PIXELS}", "{c},{x}")},
        "--data_dir=HERE/p.csv",
    ),
    "pixels from pandas": ({"p.csv": table(f",{PIXELS},digit", "{k},{x},{c}")},),
    "two npy files": (
        {"a.npy": npy(X), "b.npy": npy(Y)},
        "--data_dir=HERE/a.npy",
        "--labels=HERE/b.npy",
    ),
    "an array and a table": (
        {"a.npy": npy(X), "b.csv": table("kind", "{c}")},
        "--data_dir=HERE/a.npy",
        "--labels=HERE/b.csv",
    ),
    "other formats": (
        {
            f"{c}/{k}.{x}": encoded(X[k], y)
            for k, c in EACH
            for x, y in [
                [("png", "PNG"), ("pnm", "PPM"), ("jp2", "JPEG2000"), ("tga", "TGA")][k % 4]
            ]
        },
    ),
}


@pytest.mark.parametrize("layout", IN_ONE_PIECE)
def test_ordinary_layouts_are_read(tmp_path, layout):
    data = load(tmp_path, *IN_ONE_PIECE[layout])
    assert found(data, "train", "validation", "test") == dict(EACH)
    assert data.dataset.class_names == ("0", "1", "2")


def test_test_images_without_labels_are_counted(tmp_path):
    files = images("{s}/{k}.png") | {"labels.csv": table("id,label", "{k},{c}", TRAIN)}
    data = load(tmp_path, files)
    assert found(data, "train", "validation", "test") == dict(EACH[:21])
    assert data.account.passed_over == ("9 unlabelled .png images (such as test/21.png)",)


def test_the_summary_accounts_for_every_file_column_and_array(tmp_path, capsys):
    files = FLAT | {"t.csv": table("path,label,age", "{k:03}.png,{c},{k}"), "notes.docx": b"PK"}
    data = load(tmp_path / "a", files | {f"scan{k}.dcm": bytes(128) + b"DICM" for k in range(5)})
    data = data._replace(input=data.input.fitted(data.dataset.train, AugmentationConfig(), None))
    assert summary_of(data)["Passed over"] == (
        "the columns 'age'; 5 .dcm files (such as scan0.dcm); 1 .docx file (notes.docx)"
    )
    assert "5 .dcm files" in capsys.readouterr().err
    data = load(tmp_path / "b", {"a.npz": npz_bytes(x=X, y=Y, mask=Y, ages=Y)})
    assert data.account.passed_over == ("the arrays 'ages', 'mask'",)


ALL = dict(EACH)
REFUSED = {
    "splits as classes": (
        {f"{('test', 'train')[int(c > 0)]}/{k}.png": encoded(X[k]) for k, c in EACH},
        "named like splits",
        "--folders",
        {k: int(c > 0) for k, c in EACH},
    ),
    "a numbered split as a class": (
        {f"{('test1', 'train')[int(c > 0)]}/{k}.png": encoded(X[k]) for k, c in EACH},
        "named like splits",
        "--folders",
        {k: int(c > 0) for k, c in EACH},
    ),
    "some splits inside classes": (
        images("{c}/{s}/{k}.png", range(1, 30)) | images("{c}/{k}.png", [0]),
        "0/0.png is in none",
        "--folders",
        ALL,
    ),
    "flat validation images": (
        images("train/{c}/images/{k}.png", TRAIN) | images("val/images/{k}.png", TEST),
        "val/images/21.png",
        "--ignore_labels",
        dict(EACH[:21]),
    ),
    "an empty folder": (
        images("{c}/{k}.png") | {"notes/a.txt": b"a"},
        "notes",
        "--ignore_labels",
        ALL,
    ),
    "a flat test folder beside classes": (
        images("{c}/{k}.png", TRAIN) | images("test/{k}.png", TEST),
        "a class or a split",
        "--ignore_labels",
        dict(EACH[:21]),
    ),
    "numbered splits": (
        FLAT | {"t.csv": table("path,label,partition", "{k:03}.png,{c},{c}")},
        "line 2, needs a split",
        "--split_column",
        ALL,
    ),
    "a numbered array of splits": (
        {"a.npz": npz_bytes(x=X, y=Y, split=Y)},
        "split",
        "--split_column",
        ALL,
    ),
    "labels at either end": (
        {"p.csv": table(None, "{c},{x}")},
        "the first or the last column",
        "--label_column",
        ALL,
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_doubtful_layout_is_refused_with_advice_that_works(tmp_path, case):
    files, message, flag, expected = REFUSED[case]
    with pytest.raises(CapsjaxError, match=message) as refusal:
        load(tmp_path, files)
    data = load(tmp_path, None, *advice(refusal.value, flag))
    assert found(data, "train", "validation", "test") == expected


def labelled(labels, encoding="utf-8"):
    rows = table(
        "path,labels", lambda k: f"{k:03}.png,{labels[k % len(labels)]}", encoding=encoding
    )
    return FLAT | {"t.csv": rows}


@pytest.mark.parametrize(
    ("files", "flag", "names"),
    [
        (labelled([0, 1] * 7 + [-1]), "--missing_labels", ("0", "1")),
        (labelled(["кошка", "собака"], "cp1251"), "--encoding", ("кошка", "собака")),
    ],
    ids=["-1", "cp1251"],
)
def test_a_doubtful_label_gets_a_warning_with_advice_that_works(
    tmp_path, capsys, files, flag, names
):
    assert load(tmp_path, files).dataset.class_names != names
    assert load(tmp_path, None, *advice(capsys.readouterr().err, flag)).dataset.class_names == names
    assert not capsys.readouterr().err


def test_among_several_labels_an_empty_cell_is_none(tmp_path):
    data = load(tmp_path, labelled(["ant;bee", "ant", "bee", ""]))
    rows = [[1, 1], [1, 0], [0, 1], [0, 0]]
    assert found(data, "train", "validation", "test") == {k: rows[k % 4] for k in range(30)}


def test_numbers_index_class_names_that_are_numbers_too(tmp_path):
    data = load(tmp_path, {"a.npz": npz_bytes(x=X, y=Y, class_names=["2", "0", "1"])})
    assert data.dataset.class_names == ("2", "0", "1")
    assert found(data, "train", "validation", "test") == ALL


def test_links_that_lead_upwards_or_in_a_circle_add_nothing(tmp_path):
    write_files(tmp_path / "data", images("{c}/more/{k}.png"))
    for link, target in {
        "0/up": "..",
        "1/again": "more",
        "2/more/far": "../../..",
        "here": ".",
    }.items():
        os.symlink(target, tmp_path / "data" / link)
    data = load(tmp_path / "data").dataset
    assert [len(x) for x in (data.train, data.validation, data.test)] == [24, 3, 3]


def test_a_test_split_that_repeats_the_training_split_is_passed_over(tmp_path):
    data = load(tmp_path, images("train/{c}/{k}.png") | images("test/{c}/{k}.png", TEST))
    assert re.fullmatch(
        r"9 held-out examples that are copies.*/test/0/21\.png", *data.account.passed_over
    )


@pytest.mark.parametrize("memory_mb", [0, 100])
def test_copies_never_straddle_a_split_that_we_make(tmp_path, memory_mb):
    files = images("{c}/{k}.png") | images("{c}/{k} copy.png") | images("{c}/more/{k}.png")
    data = load(tmp_path, files, f"--memory_mb={memory_mb}")
    assert [len(found(data, x)) for x in ("train", "validation", "test")] == [24, 3, 3]


def test_a_copy_with_another_label_is_pointed_out(tmp_path, capsys):
    load(tmp_path, images("{c}/{k}.png") | images("2/x.png", [0]))
    assert re.search("different label: .*2/x.png is .*0/0.png", capsys.readouterr().err)


@pytest.mark.parametrize("workdir", ["run", "results/first", "0/run", "."])
def test_a_run_directory_is_never_data(tmp_path, workdir):
    config = b'{"format_version": 2, "experiment": "train", "config": {}, "identity": {}}'
    run = {f"{workdir}/config.json": config, f"{workdir}/figures/a.png": encoded(X[0].T)}
    data = load(tmp_path, images("{c}/{k}.png") | run | {"starting/.lock": b""})
    assert found(data, "train", "validation", "test") == ALL and not data.account.passed_over


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.zip", b"PK", "Unpack it"),
        ("a.tar.gz", gzip.compress(b"a"), "Unpack it"),
        ("a.npy", npy(X), "pass that as --labels"),
        ("a.xlsx", b"PK\x03\x04", "Cannot read the workbook"),
    ],
    ids=["zip", "tar", "npy", "xlsx"],
)
def test_a_file_that_is_no_data_set_gets_advice(tmp_path, name, data, message):
    with pytest.raises(CapsjaxError, match=message):
        load(tmp_path, {name: data}, f"--data_dir=HERE/{name}")
