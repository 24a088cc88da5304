"""`predict` takes the tables that `train` takes, and answers each of their rows."""

import numpy as np
import pandas as pd
import pytest
from etils import epath

import capsjax
from capsjax.data.labelled import IMAGES
from capsjax.data.readers.options import Options
from capsjax.data.tables import unlabelled
from capsjax.stages.reading import read
from capsjax.stages.request import OWN_DATA
from tests.helpers import write_files
from tests.own.pictures import encoded, picture
from tests.tasks.commands import refusal, rows_of, succeed


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.txt", "a\u2028b\nc\x85d\fe, f\r\n", ["a b", "c d e, f"]),
        ("t.txt", "__label__x a b\nc d\n", ["a b", "c d"]),
        ("t.txt", "label\ttext\nx\ta b\ny\tc, d\n", ["a b", "c, d"]),
        ("t.csv", "text\na b\nc, d\ne, f\ng, h\n", ["a b", "c, d", "e, f", "g, h"]),
        ("t.tsv", 'id\ttext\n1\t"a b\n2\t\n3\tc\n', ['"a b', "", "c"]),
    ],
)
def test_a_text_for_each_row(tmp_path, name, text, expected):
    write_files(tmp_path, {name: text.encode()})
    (rows,) = unlabelled.read(epath.Path(tmp_path / name), IMAGES, Options(), is_text=True)
    assert list(rows.examples) == expected


def test_a_table_of_paths_with_findings_is_learnt_and_predicted(command, tmp_path):
    files = {f"d/images/{k:03}.png": encoded(picture(k % 2, k)) for k in range(24)}
    rows = "".join(f"{k:03},{k % 2},{['1', '0', '-1', ''][k % 4]}\n" for k in range(24))
    files |= {"d/t.csv": f"id,a,b\n{rows}".encode(), "d/lone.csv": b"id\n007\n002\n007\n"}
    write_files(tmp_path, files | {"d/new.csv": b"case_id,path\nx,images/007.png\ny,002.png\n"})
    small = ("--steps=2", "--conv_channels=4", "--primary_types=2", "--nofigures")
    outcome = succeed(command, "train", "--labels=d/t.csv", "--workdir=run", *small)
    assert "12 unknown labels" in outcome.out
    flags = ("predict", "--workdir=run", "--output=out.csv")
    succeed(command, *flags, "d/lone.csv", "d/new.csv", "d/images/007.png")
    found = rows_of("out.csv")
    assert [row["id"] for row in found] == ["007", "002", "007", "", "", ""]
    assert [row["case_id"] for row in found[3:5]] == ["x", "y"]
    assert [row["path"] for row in found[2:4]] == ["d/images/007.png"] * 2
    assert float(found[0]["score"]) == pytest.approx(float(found[5]["score"]))
    assert "007.png" in refusal(
        command, *flags[:2], "--output=d/images/007.png", "--overwrite", "d/new.csv"
    )


def test_columns_are_found_by_name_in_prediction_and_after_init_from(command, tmp_path, capsys):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"{k:03}" for k in range(30)], "colour": list("rgb") * 10})
    frame = frame.assign(a=random.normal(size=30), b=random.normal(size=30), label=list("xy") * 15)
    run = capsjax.fit(frame, steps=2, workdir=tmp_path / "run", figures=False)
    other = frame[["label", "b", "id", "a", "colour"]]
    other.to_csv(tmp_path / "t.csv", index=False)
    other[:2].to_csv(tmp_path / "few.csv", index=False)
    succeed(command, "predict", "--workdir=run", "--output=out.csv", "few.csv")
    found, scores = rows_of("out.csv"), run.predict(frame).scores.max(1)
    assert [row["id"] for row in found] == ["000", "001"]
    assert [float(row["score"]) for row in found] == pytest.approx(scores[:2])
    assert np.isfinite(run.predict(frame.assign(colour="pink")).scores).all()
    assert "'pink', which the training table did not have" in capsys.readouterr().err
    later = read(OWN_DATA.request(data_dir="t.csv", init_from="run"))
    assert later.request.config.data.input_columns == ("colour", "a", "b")
    assert later.data.input.centres == run.input.centres
