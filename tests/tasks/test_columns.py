"""Tables of measurements: each column has its own scale, and their order means nothing."""

import numpy as np
import pytest

from capsjax.data import AugmentationConfig
from capsjax.data.own import OwnDataConfig, read_labelled
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.inputs import ImageInput, SignalInput, TableInput
from capsjax.tasks.preparing import load_own
from tests.helpers import assert_close, everything, write_files
from tests.own.pictures import class_files
from tests.tasks.commands import exported, refusal, result_of, rows_of, succeed

ROWS = np.arange(300)
NOISE = np.random.default_rng(0).normal(size=(len(ROWS), 64))
LABELS = np.where(NOISE[:, 0] > NOISE[:, 1], "high", "low")
UNITS = NOISE[:, :10] * 10.0 ** np.array([-4, 3, 0, 1, 5, -2, 0, 2, -1, 4]) + np.eye(10)[2] * 1e10
NAMED = dict(zip(["dose", "income", "time", "age"], UNITS.T, strict=False))


def numbered(stem, values):
    return {f"{stem}{k}": column for k, column in enumerate(values.T)}


def saved(path, columns, header=True):
    rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return OwnDataConfig(data_dir=str(path))


@pytest.mark.parametrize(
    ("columns", "header", "kind"),
    [
        (NAMED, True, TableInput),
        (NAMED, False, TableInput),
        (numbered("c", UNITS), True, TableInput),
        (numbered("c", UNITS), False, TableInput),
        (numbered("feature_", NOISE[:, :10]), True, TableInput),
        (
            numbered("x", (NOISE[:, :25].clip(0, 2) * ([1, 50, 3, 120, 15] * 5)).astype(int)),
            True,
            TableInput,
        ),
        (numbered("V", NOISE[:, :28]), True, TableInput),
        (numbered("V", np.sin(NOISE[:, :1] + np.outer(ROWS / 100, ROWS[:28]))), True, SignalInput),
        (numbered("t", NOISE[:, :40]), True, SignalInput),
        (numbered("f", NOISE[:, :40].cumsum(1)), True, SignalInput),
        (numbered("p", (NOISE.clip(0, 2) * (ROWS[:64] % 8 * 15)).astype(int)), False, ImageInput),
    ],
)
def test_measurements_are_told_from_signals_and_pixels(tmp_path, columns, header, kind):
    config = saved(tmp_path / "t.csv", columns | {"kind": LABELS}, header)
    data = load_own(config)
    assert type(data.input) is kind and np.prod(data.dataset.image_shape) == len(columns)
    again = load_own(config.override(layout=data.layout, **data.account.settings))
    assert again.dataset.fingerprint == data.dataset.fingerprint


def test_a_single_measurement_is_no_text(tmp_path):
    data = load_own(saved(tmp_path / "t.csv", {"x": NOISE[:, 0], "y": NOISE[:, 1]}))
    assert type(data.input) is TableInput and data.dataset.class_names == ("y",)


def test_identifiers_never_stand_in_for_blank_labels(tmp_path):
    columns = {"patient_id": ROWS // 3, **NAMED, "label": [""] * len(ROWS)}
    with pytest.raises(CapsjaxError, match="has no label"):
        read_labelled(saved(tmp_path / "t.csv", columns))


def test_an_array_of_measurements_is_a_table_too(tmp_path):
    np.savez(tmp_path / "a.npz", x=UNITS, y=LABELS)
    config = OwnDataConfig(data_dir=str(tmp_path))
    assert type(load_own(config).input) is TableInput
    assert type(load_own(config, {"input": "signal"}).input) is SignalInput


def test_every_column_reaches_the_model_on_one_scale(tmp_path):
    gaps = {"gaps": ["" if k % 10 == 0 else k % 7 for k in ROWS], "same": ROWS * 0 + 3}
    data = load_own(saved(tmp_path / "t.csv", NAMED | gaps | {"label": LABELS}))
    input = data.input.fitted(data.dataset.train, AugmentationConfig(), None)
    given = np.asarray(input(everything(data.dataset.train)["image"]))[:, 0, 0]
    assert np.abs(given.mean(0)).max() < 0.05
    assert_close(given.std(0), np.array([1, 1, 1, 1, 1, 0]), 0.05)


@pytest.mark.parametrize(
    ("title", "numbers", "groups"),
    [("patient_id", 1000 + ROWS // 3, 100), ("PassengerId", ROWS * 7, 0), ("n", ROWS + 1, 0)],
)
@pytest.mark.parametrize("stem", ["f", "t"])
def test_an_identifier_is_no_input_and_groups_if_it_repeats(tmp_path, stem, title, numbers, groups):
    columns = {title: numbers, **numbered(stem, NOISE[:, :10]), "label": LABELS}
    config = saved(tmp_path / "t.csv", columns)
    labelled = read_labelled(config)
    assert np.array_equal(labelled.inputs.reshape(-1, 10), NOISE[:, :10])
    assert len(set(labelled.groups)) == groups
    again = read_labelled(config.override(**labelled.account.settings))
    assert np.array_equal(again.inputs, labelled.inputs) and again.groups == labelled.groups
    everything_in = config.override(input_columns=("all",), group_column="none", layout="NL")
    assert read_labelled(everything_in).inputs[:, 0, 0, 0].tolist() == numbers.tolist()


def test_no_patient_is_on_two_sides(tmp_path):
    columns = {"patient": ROWS // 3, "theirs": ROWS // 3, **NAMED, "label": LABELS}
    dataset = load_own(saved(tmp_path / "t.csv", columns)).dataset
    splits = (dataset.train, dataset.validation, dataset.test)
    assert sum(len(np.unique(everything(x)["image"][..., 0])) for x in splits) == 100


def test_numbers_that_start_again_in_each_split_are_no_groups(tmp_path):
    for split, rows in {"train": slice(100), "test": slice(100, 140)}.items():
        columns = {name: x[rows] for name, x in (NAMED | {"label": LABELS}).items()}
        saved(tmp_path / f"{split}.csv", {"id": range(rows.stop - (rows.start or 0))} | columns)
    assert len(load_own(OwnDataConfig(data_dir=str(tmp_path))).dataset.test) == 40


@pytest.mark.parametrize("more", [{"visits": ROWS % 6}, {"visits": ROWS % 2 + 1}, {"id": ROWS}])
def test_a_few_pictures_nearby_are_not_the_examples(tmp_path, more):
    write_files(tmp_path, class_files(["figs"], count=2, first=1))
    config = saved(tmp_path / "t.csv", NAMED | more | {"label": LABELS})
    assert type(load_own(config).input) is TableInput


def test_notes_on_other_files_are_not_the_examples(tmp_path):
    for k in range(30):
        np.save(tmp_path / f"{k}.npy", NOISE[k].reshape(8, 8))
    notes = {"id": ROWS, "age": ROWS % 50, "weight": NOISE[:, 0], "label": LABELS}
    config = saved(tmp_path / "t.csv", {name: x[:30] for name, x in notes.items()})
    with pytest.raises(CapsjaxError, match="No row of"):
        read_labelled(config)


def test_a_table_is_learnt_and_other_tables_are_matched_by_header(command, tmp_path):
    saved(tmp_path / "t.csv", NAMED | {"kind": LABELS})
    flags = ("--steps=150", "--learning_rate=0.005", "--baseline", "--nofigures")
    succeed(command, "train", "--data_dir=t.csv", "--workdir=both", *flags)
    workdir = "both/table-seed0"
    assert result_of(workdir)["test_accuracy"] > 0.9
    assert result_of("both/table_mlp-seed0")["test_accuracy"] > 0.9
    run = load(workdir)
    other = {"extra": NOISE[:, 9], **dict(reversed(NAMED.items()))}
    saved(tmp_path / "new.csv", other)
    succeed(command, "predict", f"--workdir={workdir}", "--output=out.csv", "new.csv")
    expected = np.array(run.class_names)[run.predict(UNITS[:, :4]).labels]
    assert [row["label"] for row in rows_of("out.csv")] == expected.tolist()
    saved(tmp_path / "new.csv", other | {"kind": np.char.upper(LABELS)})
    assert run.evaluate("new.csv", split="all")["accuracy"] == pytest.approx(
        np.mean(expected == LABELS)
    )
    stored = run.input.conformed(UNITS[:2, :4])
    assert_close(exported(command, workdir)(stored)["scores"], run.predict(stored).scores, 1e-4)
    saved(tmp_path / "new.csv", {name: x for name, x in other.items() if name != "dose"})
    assert "no column 'dose'" in refusal(command, "predict", f"--workdir={workdir}", "new.csv")
