"""What a user gets from a model that knows poses: angles, positions, objects and explanations."""

import dataclasses
import pathlib

import numpy as np
import pytest
from PIL import Image

import capsjax
from capsjax.analysis import deletion, viewpoints
from capsjax.data import Arrays, DataConfig, load_dataset
from capsjax.data.generated.viewpoints import Scene, scrambled, turned_by
from capsjax.errors import CapsjaxError
from capsjax.inference.objects import Found
from tests.helpers import TINY, assert_close
from tests.tasks.commands import exported, refusal, rows_of, succeed

CLASSES = (3, 4, 7)
BRIEF = {"steps": 2, "batch_size": 8, "figures": False}


@pytest.fixture(scope="module")
def digits():
    sample = load_dataset(DataConfig(dataset="mnist_sample")).train.arrays
    kept = np.flatnonzero(np.isin(sample["label"], CLASSES))[:360]
    return sample["image"][kept], sample["label"][kept]


@pytest.fixture(scope="module")
def run(digits, tmp_path_factory):
    small = {"part_channels": 8, "decoder_sizes": (8,), "steps": 600, "batch_size": 32}
    place = tmp_path_factory.mktemp("poses") / "run"
    return capsjax.fit(*(x[60:] for x in digits), model="equivariant", workdir=place, **small)


def scene_of(digits):
    chosen = [list(digits[1]).index(x) for x in CLASSES[:2]]
    image = np.zeros((48, 80, 1), np.uint8)
    image[2:30, 4:32], image[18:46, 48:76] = digits[0][chosen[0]], np.rot90(digits[0][chosen[1]])
    return Scene(image, digits[1][chosen], np.array([[17.5, 15.5], [61.5, 31.5]]))


def test_upright_digits_teach_it_turned_ones_and_their_angles(run, digits):
    images, labels = (x[:60] for x in digits)
    found = run.predict(turned_by(images, np.full(60, 130.0)))
    assert (found.names == labels).mean() > 0.85
    assert np.median(found.angles) == pytest.approx(130, abs=8)
    assert np.median(found.sizes) == pytest.approx(1, abs=0.1)
    assert viewpoints.angle_error(run, images) < 4


def test_positions_are_in_the_pixels_of_the_image_that_was_given(run, digits):
    images = np.roll(digits[0][:16], (2, -3), (1, 2))
    own = run.predict(images).positions
    np.testing.assert_allclose(np.median(own, 0), [10.5, 15.5], atol=1)
    larger = run.predict(images.repeat(3, 1).repeat(3, 2)).positions
    assert np.median(np.abs(larger - (3 * own + 1))) < 0.5


def test_scrambled_digits_score_low(run, digits):
    some = Arrays({"image": digits[0][:60]})
    real, swapped = (run.predictions(x.arrays["image"])["scores"] for x in (some, scrambled(some)))
    assert viewpoints.separation(real.max(-1), swapped.max(-1)) > 0.9


def test_a_limit_on_the_turn_weakens_only_objects_that_are_past_it(run, digits):
    told = dataclasses.replace(run, model=run.model.clone(max_turn=60))
    for quarters, least, most in [(0, 0.9, 1.01), (2, 0, 0.1)]:
        images = np.rot90(digits[0][:16], quarters, (1, 2))
        ratios = np.divide(*(x.predictions(images)["scores"].max(-1) for x in (told, run)))
        assert least < np.median(ratios) < most


def test_the_objects_of_a_scene_are_found_at_any_scale_that_is_given(run, digits):
    scene = scene_of(digits)
    (found,) = run.objects(scene.image)
    assert viewpoints.is_solved(scene, found)
    assert next(x.angle for x in found if x.name == 4) == pytest.approx(90, abs=25)
    (larger,) = run.objects(scene.image.repeat(2, 0).repeat(2, 1), side=56)
    assert viewpoints.is_solved(scene, [x._replace(x=x.x / 2, y=x.y / 2) for x in larger])


def test_a_noisy_and_unevenly_lit_ground_holds_no_object(run):
    ground = np.random.default_rng(0).normal(np.linspace(10, 40, 80), 3, (48, 80)).clip(0)
    assert run.objects(ground.astype(np.uint8)[..., None], threshold=1e-6) == [[]]


def test_a_blank_image_is_no_class_more_than_another(run):
    found = run.predict(np.zeros((28, 28, 1), np.uint8))
    np.testing.assert_allclose(found.probabilities, 1 / 3, atol=0.01)


def test_objects_past_the_limit_are_not_dropped_in_silence(run, digits, capsys):
    assert len(run.objects(scene_of(digits).image, most=1)[0]) == 1
    assert "more than 1 object" in capsys.readouterr().err


@pytest.mark.parametrize("bad", [{"most": 2.5}, {"threshold": 50}, {"side": np.inf}, {"side": ()}])
def test_a_bad_search_is_refused_by_name(run, digits, bad):
    with pytest.raises(CapsjaxError, match=min(bad)):
        run.objects(digits[0][0], **bad)


def test_a_run_that_standardised_its_images_refuses_scenes(run, digits):
    scale = dataclasses.replace(run.preprocessing, standardize=True)
    with pytest.raises(CapsjaxError, match="standardize"):
        dataclasses.replace(run, preprocessing=scale).objects(digits[0][0])


def test_a_scene_is_solved_only_by_all_its_objects_in_their_places(digits):
    scene = scene_of(digits)
    right = [Found(4, 1, 60, 30, 0, 1), Found(3, 1, 17, 15, 0, 1)]
    assert viewpoints.is_solved(scene, right)
    for wrong in (right[:1], right * 2, [right[0], right[1]._replace(x=23)], [right[0]] * 2):
        assert not viewpoints.is_solved(scene, wrong)


def test_the_command_gives_poses_objects_and_explanations(run, digits, command):
    workdir, scene = f"--workdir={run.details['directory']}", scene_of(digits)
    pictures = {"digit": np.rot90(digits[0][0]), "scene": scene.image, "empty": 0 * scene.image}
    for name, picture in pictures.items():
        Image.fromarray(picture[..., 0]).save(f"{name}.png")
    succeed(command, "predict", workdir, "digit.png", "--explain=why", "--output=one.csv")
    (row,), expected = rows_of("one.csv"), run.predict(pictures["digit"])
    cells = [float(row[name]) for name in ("x", "y", "angle", "familiarity")]
    assert cells == pytest.approx(
        [*expected.positions[0], *expected.angles, *expected.familiarity], abs=0.01
    )
    assert Image.open(row["explanation"]).size == (224, 224)
    succeed(command, "predict", workdir, "--objects", "scene.png", "empty.png", "--output=all.csv")
    found = sorted((row["path"], row["label"]) for row in rows_of("all.csv"))
    assert found == [("empty.png", ""), ("scene.png", "3"), ("scene.png", "4")]
    assert "without --objects" in refusal(command, "predict", workdir, "digit.png", "--most=3")
    outputs = exported(command, run.details["directory"])(pictures["digit"][None])
    assert_close(outputs["angles"], expected.angles, 1e-3)


def test_deleting_what_it_explains_by_harms_more_than_chance_does(run, digits):
    surviving = deletion.deletion_test(run, digits[0][:60])
    assert max(surviving["explain"], surviving["grad_cam"]) < surviving["random"]


def test_the_report_shows_explanations(run):
    assert (
        "whose votes gave most" in pathlib.Path(run.details["directory"], "report.html").read_text()
    )


def test_an_explanation_lies_on_the_object(run, digits):
    (shares,) = run.explain(np.roll(digits[0][0], 4, 1))
    (before,) = run.explain(digits[0][0])
    assert shares.sum() == pytest.approx(1, abs=1e-4) and shares.min() >= 0
    assert (shares - before).sum(0) @ np.arange(28) == pytest.approx(4, abs=1)


@pytest.mark.parametrize(
    "settings",
    [
        TINY,
        {"model": "deep", "width": 4},
        {"model": "efficient", "reconstruction": False},
        pytest.param(
            {"model": "matrix", "conv_channels": 4, "primary_types": 2}, marks=pytest.mark.slow
        ),
    ],
    ids=lambda settings: settings.get("model", "capsnet"),
)
def test_every_capsule_model_of_images_explains(digits, settings):
    run = capsjax.fit(*(x[:60] for x in digits), **BRIEF, **settings)
    shares = run.explain(digits[0][:3])
    assert shares.shape == (3, 28, 28) and shares.min() >= 0
    assert_close(shares.sum((1, 2)), np.ones(3), 1e-4)
    assert np.abs(shares[0] - shares[1]).max() > 1e-6
    with pytest.raises(CapsjaxError, match="equivariant"):
        run.objects(digits[0][0])


def test_a_model_without_capsules_says_why_it_cannot_explain(digits):
    run = capsjax.fit(*(x[:60] for x in digits), **BRIEF, model="equivariant_cnn", part_channels=4)
    assert run.predict(digits[0][0]).angles is None
    with pytest.raises(CapsjaxError, match="Only a capsule model"):
        run.explain(digits[0][0])
