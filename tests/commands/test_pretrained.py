"""The model that ships in the package, and the framing of pictures for it."""

import csv
import dataclasses
import json

import jax
import nbclient
import nbformat
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps

from benchmarks.photographs import STYLES, placed
from capsjax.data import DataConfig, load_dataset
from capsjax.data.digits import framed_digit
from capsjax.errors import CapsjaxError
from capsjax.inference import load_pretrained
from experiments import mnist
from tests.processes import ROOT

DIGITS = load_dataset(DataConfig(dataset="mnist_sample")).train.batch(np.arange(10))["image"][
    ..., 0
]


@pytest.fixture(scope="module")
def run():
    return load_pretrained("mnist")


def likeness(picture, digit):
    return np.corrcoef(np.ravel(framed_digit(picture)), digit.ravel())[0, 1]


def test_it_is_small_and_accurate(run):
    assert sum(x.stat().st_size for x in ROOT.glob("capsjax/inference/weights/*")) < 3e6
    test = load_dataset(DataConfig(dataset="mnist_sample")).test.batch(np.arange(512))
    assert np.mean(run.predict(test["image"]).labels == test["label"]) > 0.985


def test_a_run_predicts_with_the_precision_that_it_trained_with(run):
    def lowered(run):
        return jax.jit(run.classify).lower(run.variables, DIGITS[..., None]).as_text()

    rough = dataclasses.replace(run, config={**run.config, "matmul_precision": "high"})
    assert lowered(rough).count("HIGHEST") < lowered(run).count("HIGHEST")


def test_its_preset_made_it(run):
    preset = mnist.STUDY.request("pretrained").config
    stored = type(preset).from_dict(run.config)
    assert (stored.identity(), stored.training.epochs) == (
        preset.identity(),
        preset.training.epochs,
    )


@pytest.mark.parametrize("style", STYLES)
def test_it_reads_drawings_and_photographs(run, style, tmp_path):
    random = np.random.default_rng(0)
    for label, digit in enumerate(DIGITS):
        STYLES[style](digit, random).save(tmp_path / f"{label}.png")
    ((_, prediction),) = run.predict_files([tmp_path])
    assert prediction.labels.tolist() == list(range(10))


def test_a_digit_of_mnist_is_left_as_it_is_unless_it_is_off_centre():
    for digit in DIGITS:
        np.testing.assert_array_equal(framed_digit(Image.fromarray(digit)), digit)
    assert likeness(Image.fromarray(np.roll(DIGITS[1], 5, axis=1)), DIGITS[1]) > 0.8


@pytest.mark.parametrize("dark_ink", [True, False])
def test_a_digit_may_be_cropped_to_its_ink(dark_ink):
    for digit in DIGITS[[0, 3, 7]]:
        picture = Image.fromarray(digit).resize((280, 280), Image.Resampling.BICUBIC)
        ink = np.asarray(picture) > 100
        tight = Image.fromarray(ink ^ dark_ink).crop(Image.fromarray(ink).getbbox())
        assert likeness(tight, digit) > 0.8


def test_a_picture_is_turned_upright_and_put_on_white():
    sideways = Image.fromarray(np.rot90(DIGITS[7])).resize((280, 280))
    picture = Image.merge("LA", [Image.new("L", sideways.size), sideways])
    picture.getexif()[ExifTags.Base.Orientation] = 6
    assert likeness(picture, DIGITS[7]) > 0.8


@pytest.mark.parametrize("contrast", [150, 45])
@pytest.mark.parametrize("edge", [0, 20])
def test_specks_and_the_edge_of_the_sheet_are_left_out(contrast, edge):
    ink = np.pad(placed(DIGITS[2], np.random.default_rng(0)), 60)
    picture = Image.fromarray(np.uint8(220 - contrast * ink))
    ImageDraw.Draw(picture).rectangle((0, 0, *picture.size), outline=30, width=edge)
    ImageDraw.Draw(picture).ellipse((40, 40, 46, 46), 0)
    assert likeness(picture, DIGITS[2]) > 0.8


def on_a_table(ink, paper, table):
    """A sheet seen at a slant, on a plain table, in a picture as large as a phone's."""
    sheet = Image.fromarray(np.uint8(paper + ink * (255 - 2 * paper)))
    corners = (-350, -250, -200, 520, 700, 560, 900, -300)
    return sheet.transform((2000, 1500), Image.Transform.QUAD, corners, fillcolor=table)


@pytest.mark.parametrize("paper, table", [(235, 20), (235, 160), (180, 250), (40, 220)])
def test_a_sheet_or_a_board_is_told_from_its_surroundings(run, paper, table):
    random = np.random.default_rng(0)
    framed = [framed_digit(on_a_table(placed(DIGITS[x], random), paper, table)) for x in (0, 1, 8)]
    assert run.predict(np.array(framed)).labels.tolist() == [0, 1, 8]


@pytest.mark.parametrize("bar", [50, 90, 140])
def test_a_caption_bar_is_not_taken_for_the_sheet(run, bar):
    picture = Image.new("L", (400, 400 + bar), 255)
    picture.paste(Image.fromarray(255 - DIGITS[9]).resize((400, 400)))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 400, 400, 400 + bar), fill=20)
    draw.text((60, 400 + bar // 4), "stock photo 1234", fill=255, font_size=bar // 3)
    assert run.predict(np.array([framed_digit(picture)])).labels.tolist() == [9]


def test_a_blank_sheet_on_a_table_is_refused():
    with pytest.raises(CapsjaxError, match="a solid patch, not a digit"):
        framed_digit(on_a_table(np.zeros((360, 480)), 235, 20))


def test_a_bold_zero_is_not_taken_for_a_sheet_with_a_one_on_it(run):
    picture = Image.new("L", (400, 400))
    ImageDraw.Draw(picture).ellipse((110, 60, 290, 340), outline=255, width=65)
    assert run.predict(np.array([framed_digit(picture)])).labels.tolist() == [0]


@pytest.mark.parametrize("grain", [0, 8])
@pytest.mark.parametrize("shape", [(1, 1), (28, 28), (300, 400)])
def test_a_blank_picture_is_refused_by_name(run, tmp_path, shape, grain):
    pixels = np.random.default_rng(0).normal(200, grain, shape)
    Image.fromarray(np.uint8(pixels)).save(tmp_path / "blank.png")
    with pytest.raises(CapsjaxError, match=r"blank\.png: nothing in it stands out"):
        list(run.predict_files([tmp_path / "blank.png"]))


def test_the_commands_take_it_in_place_of_a_run(command, tmp_path):
    for label in (4, 9):
        (tmp_path / f"data/{label}").mkdir(parents=True)
        Image.fromarray(255 - DIGITS[label]).save(tmp_path / f"data/{label}/a.png")
    assert command("capsjax", "predict", "--pretrained=mnist", "--output=o.csv", "data").status == 0
    rows = csv.DictReader((tmp_path / "o.csv").read_text().splitlines())
    assert [row["label"] for row in rows] == ["4", "9"]
    assert "100.00%" in command("capsjax", "evaluate", "--pretrained=mnist", "--data_dir=data").out
    assert command("capsjax", "export", "--pretrained=mnist").status == 0
    assert "framed_digit" in json.loads((tmp_path / "export/model.json").read_text())["image_files"]
    assert "not both" in command("capsjax", "predict", "--pretrained=mnist", "--workdir=x", "a").err
    assert "one of mnist" in command("capsjax", "predict", "--pretrained=cifar", "a").err


@pytest.mark.slow
def test_the_notebook_draws_its_three_figures(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # so that the user's own play no part
        monkeypatch.setenv(variable, str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/pretrained.ipynb", 4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=200)
    outputs = [x for cell in notebook.cells for x in cell.get("outputs", [])]
    assert sum("image/png" in x.get("data", {}) for x in outputs) == 3


def test_the_equivariant_model_gives_a_turned_digits_angle_in_either_ink(tmp_path):
    test = load_dataset(DataConfig(dataset="mnist_sample")).test.batch(np.arange(40))
    upright = Image.fromarray(test["image"][list(test["label"]).index(2), ..., 0])
    turned = upright.rotate(60, Image.Resampling.BILINEAR)
    for name, picture in zip("abc", (upright, turned, ImageOps.invert(turned)), strict=True):
        picture.save(tmp_path / f"{name}.png")
    found = load_pretrained("equivariant").predict(tmp_path)
    assert found.labels.tolist() == [2, 2, 2]
    assert found.angles[1:] - found.angles[0] == pytest.approx([60, 60], abs=8)
