"""CSV files of paths and labels, as people and spreadsheets save them."""

import json
import sys

import pandas as pd
import pytest

from capsjax.data.own import SourceConfig, read_labelled
from capsjax.errors import CapsjaxError
from tests.helpers import write_files
from tests.own.pictures import encoded, picture

IMAGES = {f"images/{name}.png": encoded(picture(0, 0)) for name in ("a", "b c", "é")}
CLEAN = "path,label\nimages/a.png,cat\nimages/b c.png,dog\nimages/é.png,cat\n"
EXPECTED = [("a.png", ("cat",)), ("b c.png", ("dog",)), ("é.png", ("cat",))]


def read(folder, table, **settings):
    write_files(folder, IMAGES | {"t.csv": table if isinstance(table, bytes) else table.encode()})
    labelled = read_labelled(SourceConfig(labels=str(folder / "t.csv"), **settings))
    return [(x.name, y) for x, y in zip(labelled.inputs.items, labelled.labels, strict=True)]


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs and CRLF": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no BOM": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title": "My pets, March\n\n" + CLEAN,
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n,\n\n"),
    "no header": CLEAN.partition("\n")[2],
    "spaces": CLEAN.replace(",", " , "),
    "Windows paths": CLEAN.replace("images/", "C:\\Users\\me\\images\\"),
    "another case": CLEAN.replace("png", "PNG").replace("path,label", "File Name,CLASS"),
    "bare names": CLEAN.replace("images/", "").replace(".png", ""),
    "more columns": ",Label,size,File\n0,cat,9,images/a.png\n1,dog,8,b c.png\n2,cat,7,é.png\n",
    "joined": CLEAN.replace("dog\n", "dog\npath,label\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == EXPECTED


@pytest.mark.parametrize(
    "table",
    [
        "path,labels\na.png,cat;dog\né.png,dog\n",
        'path,labels\na.png,"cat, dog"\né.png,dog\n',
        "path,label 1,label 2\na.png,cat,dog\né.png,dog,\n",
        "path,cat,dog\na.png,1,1\né.png,0,TRUE\n",
    ],
)
def test_several_labels_an_image(tmp_path, table):
    assert read(tmp_path, table) == [("a.png", ("cat", "dog")), ("é.png", ("dog",))]


@pytest.mark.parametrize(
    "table",
    [
        ",id,label\n0,2,1\n1,0,0\n",
        "label,id\n1,2\n0,0\n",
        ",foto,art\n0,2,1\n1,0,0\n",
        "name,label,is_valid,notes\n2,1,False,\n0,0,True,\n",
    ],
)
def test_numbers_are_told_apart_by_the_header(tmp_path, table):
    write_files(tmp_path, {f"{k}.png": IMAGES["images/a.png"] for k in range(3)})
    assert read(tmp_path, table) == [("2.png", ("1",)), ("0.png", ("0",))]


@pytest.mark.parametrize("label", ["寒洞悔钡", "−19"])
def test_rare_characters_in_utf_8_are_not_garbled(tmp_path, capsys, label):
    assert read(tmp_path, f"path,label\na.png,{label}\n") == [("a.png", (label,))]
    assert "cp1252" not in capsys.readouterr().err


def test_a_signal_may_have_typeset_minus_signs(tmp_path):
    rows = [",".join(f"t{k}" for k in range(20)) + ",label"]
    rows += [",".join(["−1.5", "2.25"] * 10) + f",{label}" for label in "ab"]
    write_files(tmp_path, {"t.csv": "\n".join(rows).encode()})
    signals = read_labelled(SourceConfig(labels=str(tmp_path / "t.csv"))).inputs
    assert signals[1].ravel().tolist() == [-1.5, 2.25] * 10


def test_columns_of_ones_and_zeros_can_be_named(tmp_path):
    table = "path,patient,cat,dog\na.png,17,0,1\n"
    assert read(tmp_path, table, label_column="cat,dog") == [("a.png", ("dog",))]


def test_the_user_names_a_column_that_cannot_be_guessed(tmp_path):
    table = "path,breed,owner\na.png,pug,x\n"
    with pytest.raises(CapsjaxError, match=r"'breed', 'owner'.*--label_column"):
        read(tmp_path, table)
    assert read(tmp_path, table, label_column="Breed") == [("a.png", ("pug",))]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace("a.png", "gone.png"), "line 2: there is no image 'images/gone.png'"),
        (CLEAN.replace("a.png", "gone.png").partition("\n")[2], "line 1: there is no image"),
        (CLEAN.replace("dog", ""), "line 3 has no label"),
        (CLEAN.replace("dog", "dog,cat"), "line 3 has 3 cells"),
        (CLEAN.replace("dog", '"dog'), "unclosed quote"),
        ("path,label,split\na.png,cat,train\na.png,cat,test\n", "line 3: a.png needs one split"),
        (b"PK\x03\x04", "Save it as CSV"),
        ("", "is empty"),
        ("path,label\n", "no rows"),
    ],
)
def test_refusals_name_the_line(tmp_path, table, message):
    with pytest.raises(CapsjaxError, match=message):
        read(tmp_path, table)


def saved(path, records):
    if path.suffix == ".parquet":
        pd.DataFrame(records, index=[7, 3, 5]).to_parquet(path)
    else:
        path.write_text("".join(json.dumps(x, ensure_ascii=False) + "\n" for x in records))
    return read_labelled(SourceConfig(data_dir=str(path)))


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_records_are_read_as_a_table(tmp_path, name):
    write_files(tmp_path, IMAGES)
    files = saved(tmp_path / name, [{"foto": x, "art": y} for x, (y,) in EXPECTED])
    assert [(x.name, y) for x, y in zip(files.inputs.items, files.labels, strict=True)] == EXPECTED
    tags = [["a", "b"], ["b"], []]
    texts = saved(tmp_path / name, [{"text": "so\u2028good", "tags": x} for x in tags])
    assert (list(texts.inputs), texts.labels) == (["so good"] * 3, list(map(tuple, tags)))
    rows = saved(tmp_path / name, [{"a": k / 7, "b": k or None, "label": k} for k in range(3)])
    assert str(rows.inputs[:2].ravel().tolist()) == str([0.0, float("nan"), 1 / 7, 1.0])
    signals = saved(tmp_path / name, [{"x": [k + 0.5] * 10, "label": k} for k in range(3)])
    assert signals.inputs.shape == (3, 1, 10, 1)


def test_records_in_a_folder_count_only_if_no_other_table_does(tmp_path):
    def texts(files):
        write_files(tmp_path, files)
        return list(read_labelled(SourceConfig(data_dir=str(tmp_path))).inputs)

    record = b'{"text": "one", "label": "a"}\n'
    assert texts({"train.jsonl": record, "log.jsonl": b"{}"}) == ["one"]
    assert texts({"t.csv": b"text,label\ntwo,a\n"}) == ["two"]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.jsonl", b'{"text": "a", "label": 1}\n\n{"text": "b"', "line 3, is no JSON object"),
        ("t.jsonl", b"", "is empty"),
        ("t.parquet", b"PAR1", "Cannot read"),
    ],
)
def test_damaged_records_are_refused(tmp_path, name, data, message):
    write_files(tmp_path, {name: data})
    with pytest.raises(CapsjaxError, match=message):
        read_labelled(SourceConfig(data_dir=str(tmp_path / name)))


def test_only_a_workbook_needs_its_extra(tmp_path, monkeypatch):
    for module in ("openpyxl", "pandas"):
        monkeypatch.setitem(sys.modules, module, None)
    assert read(tmp_path, CLEAN) == EXPECTED
    write_files(tmp_path, {"t.xlsx": b"PK"})
    with pytest.raises(CapsjaxError, match="pip install openpyxl"):
        read_labelled(SourceConfig(labels=str(tmp_path / "t.xlsx")))


def test_numbered_texts_are_not_taken_for_the_numbered_images_nearby(tmp_path, capsys):
    def inputs(images, **settings):
        write_files(tmp_path, {f"photos/{k}.png": IMAGES["images/a.png"] for k in range(images)})
        return read_labelled(SourceConfig(labels=str(tmp_path / "t.csv"), **settings)).inputs

    texts = [f"film {k}" for k in range(8)]
    rows = "".join(f"{k},{text},{'ab'[k % 2]}\n" for k, text in enumerate(texts))
    (tmp_path / "t.csv").write_text(f"id,review,label\n{rows}")
    assert list(inputs(3)) == texts
    assert [path.name for path in inputs(8).items] == [f"{k}.png" for k in range(8)]
    assert "--text_column='review'" in capsys.readouterr().err
    assert list(inputs(8, text_column="review")) == texts


def test_a_tsv_file_is_cut_at_its_tabs_though_every_line_has_a_comma(tmp_path):
    texts = [f"film {k}, seen twice" for k in range(8)]
    (tmp_path / "t.tsv").write_text("".join(f"{'ab'[k % 2]}\t{x}\n" for k, x in enumerate(texts)))
    labelled = read_labelled(SourceConfig(labels=str(tmp_path / "t.tsv")))
    assert (list(labelled.inputs), list(labelled.labels)) == (texts, [("a",), ("b",)] * 4)
