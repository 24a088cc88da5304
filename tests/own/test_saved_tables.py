"""No row of a table is lost or merged, and each cell means what it did to whoever saved it."""

import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from capsjax.data import labels_of
from capsjax.data.memory import InMemory
from capsjax.data.own import OwnDataConfig, find_examples, read_labelled
from capsjax.errors import CapsjaxError
from capsjax.tasks.preparing import load_own
from tests.helpers import write_files
from tests.own.pictures import encoded, picture

TEXTS = [f"where is my card number {k}" for k in range(30)]
LABELS = [f"c{k % 2}" for k in range(30)]
IMAGES = {f"{k}.png": encoded(picture(0, k)) for k in range(30)}


def saved(folder, lines, name="t.csv", **settings):
    (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
    return OwnDataConfig(data_dir=str(folder / name), **settings)


def read(folder, lines, name="t.csv", **settings):
    return read_labelled(saved(folder, lines, name, **settings))


def of_texts(labels, title="label"):
    return [f"text,{title}", *(f'{x},"{y}"' for x, y in zip(TEXTS, labels, strict=True))]


@pytest.mark.parametrize(("name", "mark"), [("t.tsv", "\t"), ("t.csv", ",")])
@pytest.mark.parametrize(
    "changed",
    [
        {4: '"never closed'},
        {4: '"opened here', 9: 'a screen of 15"'},
        {4: '"Hello" she said', 5: 'he said "no"'},
        {29: '"the last'},
        {3: "a\u2028b\x85c\fd " + "long " * 40_000 + "e"},
    ],
)
def test_a_stray_quote_is_part_of_its_text(tmp_path, name, mark, changed):
    texts = [changed.get(k, text) for k, text in enumerate(TEXTS)]
    found = read(
        tmp_path, map(mark.join, zip(["label", *LABELS], ["text", *texts], strict=True)), name
    )
    assert list(found.inputs) == [" ".join(text.split()) for text in texts]
    assert found.labels == [(label,) for label in LABELS]


@pytest.mark.parametrize("dialect", [{}, {"doublequote": False, "escapechar": "\\"}])
def test_quoted_cells_keep_their_commas_quotes_and_lines(tmp_path, dialect):
    texts = ['say "hi", then go', "one, two\nthree", '"so"', "a, b\n" * 40_000, *TEXTS[4:]]
    file = io.StringIO()
    rows = [("text", "label"), *zip(texts, LABELS, strict=True)]
    csv.writer(file, quoting=csv.QUOTE_ALL, **dialect).writerows(rows[:5])
    csv.writer(file).writerows(rows[5:])
    assert list(read(tmp_path, [file.getvalue()]).inputs) == [" ".join(x.split()) for x in texts]


def test_an_earlier_run_reads_its_table_as_it_did(tmp_path):
    lines = ["label\ttext", *("c0\t" + '"' * (k == 9) + x for k, x in enumerate(TEXTS))]
    assert len(read(tmp_path, lines, "t.tsv", tidy_tables=False).inputs) == 10


def test_prefixed_labels(tmp_path):
    lines = ["__label__a __label__b one, two", "__label__b , three", "four __label__a"]
    found = read(tmp_path, lines, "t.txt")
    assert list(found.inputs) == ["one, two", "three", "four"]
    assert found.labels == [("a", "b"), ("b",), ("a",)]


@pytest.mark.parametrize(
    ("header", "flag"),
    [("premise,hypothesis", None), ("sentence1,sentence2", None), ("b,a", "b,a")],
)
def test_both_texts_of_a_pair_are_read(tmp_path, header, flag):
    lines = [f"{header},label", *(f"{x},it is {y},{y}" for x, y in zip(TEXTS, LABELS, strict=True))]
    config = saved(tmp_path, lines, text_column=flag)
    for given in (None, InMemory(pd.read_csv(config.data_dir))):
        found = find_examples(config, given=given).as_classes()
        assert found.inputs[1] == f"{TEXTS[1]} ␞ it is c1"
        assert found.account.settings["text_column"] == header


def test_a_long_first_text_leaves_room_for_the_second(tmp_path):
    lines = [
        "premise,hypothesis,label",
        *(f"{x * 9},{y},{y}" for x, y in zip(TEXTS, LABELS, strict=True)),
    ]
    data = load_own(saved(tmp_path, lines), {"text_length": 12})
    batch = data.dataset.train.batch(np.arange(4))
    last = [data.input.words(tokens)[-1][0] for tokens in batch["image"]]
    assert last == [f"c{label}" for label in batch["label"]]
    with pytest.raises(CapsjaxError, match=r"Pass --text_length=\d+ to cut none"):
        load_own(saved(tmp_path, lines), {"text_length": 100_000})


@pytest.mark.parametrize(
    "forms",
    [
        ("['a, b', 'c']", "['c']", "[]"),
        ("['a, b' 'c']", "('c',)", "set()"),
        ('[""a, b"", ""c""]', "{c}", "{}"),
    ],
)
def test_lists_of_names(tmp_path, forms):
    config = saved(tmp_path, of_texts(forms * 10))
    for given in (None, InMemory(pd.read_csv(config.data_dir))):
        assert find_examples(config, given=given).as_classes().labels[:3] == [
            ("a, b", "c"),
            ("c",),
            (),
        ]


@pytest.mark.parametrize("form", ["[{}, {}, {}]", "[{}. {}. {}.]", "{};{};{}", "{} {} {}"])
def test_lists_of_flags(tmp_path, form):
    found = read(tmp_path, of_texts([form.format(0, 1, 1), form.format(1, 0, 0)] * 15))
    assert (found.class_names, found.labels[:2]) == (["0", "1", "2"], [("1", "2"), ("0",)])


def amounts(config):
    data = load_own(config)
    splits = (data.dataset.train, data.dataset.validation, data.dataset.test)
    return sorted(np.concatenate([labels_of(x)[:, 0] for x in splits]) + data.kind.offsets[0])


FORMS = {
    "percent": lambda x: f"{x}%",
    "dollars": lambda x: f"${x:,.2f}" if x > 0 else f"-${-x:,.2f}",
    "accounts": lambda x: f"$ {x:,.2f}" if x > 0 else f"($ {-x:,.2f})",
    "parentheses": lambda x: f"{x:,.2f}" if x > 0 else f"({-x:,.2f})",
    "euros": lambda x: f"{x:_.2f} €".replace(".", ",").replace("_", "."),
    "francs": lambda x: f"CHF {x:_.2f}".replace("_", "'"),
    "thin spaces": lambda x: f"{x:_.1f} kg".replace(".", ",").replace("_", "\u2009"),
    "area": lambda x: f"{x} m²",
}
VALUES = [k * 250 - 2000.5 for k in range(30)]


@pytest.mark.parametrize("form", FORMS)
def test_amounts_as_labels_and_as_inputs(tmp_path, form):
    cells = list(map(FORMS[form], VALUES))
    config = saved(tmp_path, ["a,b,target", *(f'"{x}",{k},"{x}"' for k, x in enumerate(cells))])
    assert amounts(config) == VALUES
    assert find_examples(config).labelled.inputs[:, 0, 0, 0].tolist() == VALUES


@pytest.mark.parametrize("mark", ";,")
@pytest.mark.parametrize("header", ["a,b,target", "target,b,a"])
def test_points_that_may_separate_thousands_are_a_doubt(tmp_path, mark, header):
    values = [998 + 111 * k for k in range(30)]
    rows = (f"{x}{mark}{k}{mark}" + f"{x:,}".replace(",", ".") for k, x in enumerate(values))
    config = saved(tmp_path, [header.replace(",", mark), *rows], label_column="target")
    with pytest.raises(CapsjaxError, match=r"thousands separator.*--decimal"):
        load_own(config, {"task": "regression"})
    config = config.override(decimal=",")
    assert find_examples(config).labelled.inputs.max() == values[-1]
    assert load_own(config, {"task": "regression"}).kind.offsets[0] > 2000


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"{k + 1} {'kg' if k else 'g'}" for k in range(30)], "not in the same unit"),
        ([f"{k + 1}.5e39" for k in range(30)], "beyond the limit"),
    ],
)
@pytest.mark.parametrize("header", ["a,b,target", "target,b,a"])
def test_amounts_that_cannot_be_used_are_named(tmp_path, header, cells, message):
    with pytest.raises(CapsjaxError, match=message):
        load_own(saved(tmp_path, [header, *(f"{k}.5,{k},{x}" for k, x in enumerate(cells))]))


def test_a_few_doses_stay_classes(tmp_path):
    lines = ["a,b,label", *(f"{k}.5,{k},{k % 3}.5 mg" for k in range(30))]
    assert load_own(saved(tmp_path, lines)).kind.class_names == ("0.5 mg", "1.5 mg", "2.5 mg")


ROWS = [f"p{k},{k}.5,{k % 7},{k}.25" for k in range(30)]
HEADER = "id,length,width,target"
SUMS = f"450,{sum(k % 7 for k in range(30))},442.5"


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *ROWS, "Total,1,2,3", "Mean,1,2,3"],
        [HEADER, *ROWS, f",{SUMS}"],
        [HEADER, *ROWS[:3], "North total,4.5,3,3.75", *ROWS[3:], f"Grand Total,{SUMS}"],
        [HEADER, *ROWS, "", "Source: a survey, 2020", "* provisional,,,", "Made by the lab"],
        [HEADER, *ROWS, "TOTAL,1,2,all", "Sizes are in cm, outside", "(1) guessed"],
        [",Size,,Result", HEADER, *ROWS],
        ["id,Size,Size,target", ",length,width,", *ROWS],
        ["My boxes", HEADER, ",cm,cm,kg", *ROWS],
        ["```csv", HEADER, ",-,-,-", *ROWS, "```"],
        ["Exported by,Ann,,", HEADER, *ROWS],
    ],
)
def test_what_surrounds_the_rows_is_no_example(tmp_path, lines):
    clean = find_examples(saved(tmp_path, [HEADER, *ROWS])).labelled
    found = find_examples(saved(tmp_path, lines)).labelled
    assert np.array_equal(found.inputs, clean.inputs) and found.labels == clean.labels
    assert found.account.settings == clean.account.settings


def test_rows_that_only_look_like_totals_or_notes_stay(tmp_path):
    lines = ["label,text", "total,12", "date,today it is", "total,14", "note,Note: buy milk"]
    assert len(read(tmp_path, lines).inputs) == 4
    assert len(read(tmp_path, ["id,text,label", "1,a b,0", "2,c d,1", "4,total,1"]).inputs) == 3
    assert len(read(tmp_path, [*of_texts(LABELS), "# so good,c1", "Note: fine,c0"]).inputs) == 32


def test_remarks_are_no_labels(tmp_path):
    write_files(tmp_path, IMAGES)
    lines = ["file,weight,Remarks", *(f"{k}.png,{k + 50},{'wet' * (k % 2)}" for k in range(30))]
    assert find_examples(saved(tmp_path, lines)).labelled.class_names == ["weight"]


def booked(folder, rows, change):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(folder / "t.xlsx")
    return find_examples(OwnDataConfig(data_dir=str(folder / "t.xlsx"))).labelled


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    write_files(tmp_path, dict.fromkeys(("0007.png", "7.png", "8.png", "9.png"), IMAGES["0.png"]))

    def change(sheet):
        sheet.merge_cells("A1:B1")
        sheet.merge_cells("B3:B4")
        sheet["A3"].number_format, sheet["B5"].number_format = "0000", "0%"

    rows = [["My pets"], ["file", "label"], [7, "cat"], [8], [9, 0.125], ["Total", "=SUM(B3:B5)"]]
    found = booked(tmp_path, rows, change)
    assert [path.name for path in found.inputs.items] == ["0007.png", "8.png", "9.png"]
    assert found.labels == [("cat",), ("cat",), ("12.5%",)]


def test_a_formula_without_a_value_is_named(tmp_path):
    with pytest.raises(CapsjaxError, match=r"cell C3 .* never computed"):
        booked(tmp_path, [["a", "b", "label"], [1, 2, 3], [2, 3, "=A3+B3"]], lambda sheet: None)


def test_a_sheet_of_notes_before_the_data_is_passed_over(tmp_path):
    rows = [line.split(",") for line in (HEADER, *ROWS)]
    found = booked(tmp_path, rows, lambda sheet: sheet.parent.create_sheet("A", 0).append(["Hi"]))
    assert len(found.labels) == 30 and "the sheets 'A'" in str(found.account.passed_over)


def people():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Name": [f"Doe, Mr. J{k}" for k in range(40)],
            "sex": ["male", "Female", "female", None] * 10,
            **{name: random.normal(size=40) for name in ("age", "fare", "size")},
            "ticket": [f"A/{k}" if k % 3 else str(k) for k in range(40)],
            "alone": [True, False] * 20,
            "alive": ["yes"] * 20 + ["no"] * 20,
            "label": [1] * 20 + [0] * 20,
        }
    )


@pytest.mark.parametrize("named", [None, ("sex", "age", "fare", "size", "alone")])
def test_categories_are_inputs_in_files_and_frames(tmp_path, named):
    people().to_csv(tmp_path / "t.csv", index=False)
    config = OwnDataConfig(data_dir=str(tmp_path / "t.csv"), input_columns=named)
    for given in (None, InMemory(people())):
        found = find_examples(config, given=given).as_classes()
        assert found.account.settings["categories"] == ("sex=female", "sex=male")
        rows = found.inputs[:4, 0, 0]
        assert rows.shape == (4, 6)
        assert rows[:, [0, 1, 5]].tolist() == [[0, 1, 1], [1, 0, 0], [1, 0, 1], [0, 0, 0]]


def test_a_table_may_hold_nothing_but_categories(tmp_path):
    lines = ["cap,odor,class", *(f"{'xb'[k % 2]},{'npa'[k % 3]},{k % 5}" for k in range(30))]
    assert read(tmp_path, lines).inputs[1].ravel().tolist() == [1, 0, 0, 0, 1]
