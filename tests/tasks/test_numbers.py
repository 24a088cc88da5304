"""Regression, in the user's own units."""

import numpy as np
import pytest

from capsjax.data import labels_of
from capsjax.data.own import OwnDataConfig
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.tasks import RegressionTask
from capsjax.tasks.preparing import load_own
from tests.helpers import assert_close, npz_bytes, write_files
from tests.own.pictures import encoded
from tests.tasks.commands import exported, result_of, rows_of, succeed

SMALL = ("--conv_channels=8", "--primary_types=4", "--batch_size=16", "--learning_rate=0.005")


def picture(number):
    """Noise, with a red and a blue level of its own."""
    random = np.random.default_rng(number)
    red, blue = random.uniform(0, 200, 2)
    return (
        (random.uniform(0, 20, (12, 12, 3)) + np.array([red, 0, blue])).astype(np.uint8),
        red,
        blue,
    )


def table(cells, header="file;weight"):
    lines = [header, *(f"{k}.png;{cell}" for k, cell in enumerate(cells))]
    files = {f"{k}.png": encoded(picture(k)[0]) for k in range(len(cells))}
    return files | {"labels.csv": "\n".join(lines).encode()}


def values_in(folder, cells, **settings):
    write_files(folder, table(cells))
    dataset, _, kind, *_ = load_own(OwnDataConfig(data_dir=str(folder)), settings)
    assert isinstance(kind, RegressionTask)
    splits = (dataset.train, dataset.validation, dataset.test)
    return sorted(np.concatenate([labels_of(x)[:, 0] for x in splits]) + np.float64(*kind.offsets))


@pytest.mark.parametrize("form", ["{}.25", "{},25", " +{}.250 ", "{}25e-2"])
def test_every_notation_gives_the_same_numbers(tmp_path, form):
    assert values_in(tmp_path, [form.format(k) for k in range(30)]) == [k + 0.25 for k in range(30)]


def test_a_doubtful_mark_is_refused_with_advice_that_works(tmp_path):
    cells = [f"{k},125" for k in range(1, 31)]
    with pytest.raises(CapsjaxError, match="--decimal"):
        values_in(tmp_path, cells)
    assert values_in(tmp_path, cells, decimal=",")[0] == 1.125
    assert values_in(tmp_path, cells, decimal=".")[0] == 1125


@pytest.mark.parametrize("cell", ["n/a", "", "NaN", "NA", "?", "-999"])
def test_a_row_without_a_number_is_set_aside(tmp_path, cell):
    numbers = [k - 4.5 for k in range(30)]
    assert values_in(tmp_path, [cell, *numbers]) == numbers


def test_a_word_among_the_numbers_is_named(tmp_path):
    with pytest.raises(CapsjaxError, match="'heavy' is not"):
        values_in(tmp_path, ["heavy"] + [f"{k}.5" for k in range(30)])


@pytest.mark.parametrize("flags", [(), ("--contrast=0.1",), ("--flip",)])
def test_positions_are_moved_only_on_request_and_with_a_warning(command, tmp_path, flags):
    write_files(tmp_path / "d", table([f"{k % 7};{k % 11}" for k in range(30)], "file;x;y"))
    outcome = succeed(command, "inspect", "--data_dir=d", *flags)
    assert "regression" in outcome.out
    assert ("will move the examples" in outcome.err) == ("--flip" in flags)


def test_a_few_whole_numbers_stay_classes(tmp_path):
    write_files(tmp_path, table([k % 3 for k in range(30)]))
    assert load_own(OwnDataConfig(data_dir=str(tmp_path))).dataset.class_names == ("0", "1", "2")


def test_columns_of_any_range_are_learnt_predicted_and_exported(command, tmp_path):
    images, reds, blues = map(np.array, zip(*map(picture, range(200)), strict=True))
    cells = [
        f"{1e9 + x:.2f};{y * 1e-6:.9f}".replace(".", ",") for x, y in zip(reds, blues, strict=True)
    ]
    write_files(tmp_path / "d", table(cells, "file;time;mass"))
    succeed(command, "train", "--data_dir=d", "--workdir=run", *SMALL, "--steps=200")
    result = result_of("run")
    assert min(row["r2"] for row in result["columns"]) > 0.9
    assert result["test_r2_interval"][0] < result["test_r2"] < result["test_r2_interval"][1]
    assert (tmp_path / "run/figures/predicted.png").exists()
    assert load("run").evaluate()["mae"] == pytest.approx(result["test_mae"], 1e-3)
    succeed(command, "predict", "--workdir=run", "--output=out.csv", "d/0.png")
    (row,) = rows_of("out.csv")
    assert abs(float(row["time"]) - 1e9 - reds[0]) < 30 > abs(float(row["mass"]) * 1e6 - blues[0])
    outputs = exported(command, "run")(images[:2]), load("run").predict(images[:2])
    assert_close(*(x["less_offsets"] for x in outputs), 1e-4)


def test_its_folds_predict_together_in_the_users_units(command, tmp_path):
    images, reds, _ = map(np.array, zip(*map(picture, range(40)), strict=True))
    (tmp_path / "d.npz").write_bytes(npz_bytes(x=images, y=reds + 500))
    flags = ("--folds=2", "--select_by=r2", "--steps=2", "--nofigures")
    succeed(command, "train", "--data_dir=d.npz", "--workdir=run", *SMALL, *flags)
    assert result_of("run")["test_examples"] == 40 and "validation_r2" in result_of(
        "run/capsnet-fold1-seed0"
    )
    ensemble = load("run")
    each = [member.predict(images[:2])["values"] for member in ensemble.members]
    assert_close(ensemble.predict(images[:2])["values"], np.mean(each, 0))
