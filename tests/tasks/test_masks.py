"""Segmentation of images, from masks as people save them."""

import dataclasses
import io
import pathlib

import jax
import numpy as np
import pytest
from PIL import Image

from capsjax.cli.training import STUDY
from capsjax.data import AugmentationConfig
from capsjax.data.own import OwnDataConfig
from capsjax.data.patches import IGNORED
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.models import Classification
from capsjax.tasks.preparing import load_own
from tests import processes
from tests.helpers import everything, npz_bytes, write_files
from tests.own.pictures import encoded
from tests.tasks.commands import exported, refusal, result_of, rows_of, succeed

COLOURS = np.array([[0, 0, 0], [0, 90, 255], [250, 0, 0]], np.uint8)
SMALL = {
    "width": 4,
    "patch_size": (16,),
    "batch_size": 8,
    "learning_rate": 0.03,
    "routing_iters": 2,
}


def case(number, size=(16, 16)):
    """A dim and a bright square on noise, and their classes."""
    random, classes = np.random.default_rng(number), np.zeros(size, np.uint8)
    for label in (1, 2):
        top, left = random.integers(size[0] - 5), random.integers(size[1] - 5)
        classes[top : top + 6, left : left + 6] = label
    return (100 * classes + random.integers(40, size=size)).astype(np.uint8), classes


def with_palette(classes):
    image = Image.fromarray(classes)
    image.putpalette(COLOURS.ravel().tolist())
    return image


def jpeg(values):
    Image.fromarray(values).save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()


FORMS = {
    "indices": lambda classes: classes,
    "greys": lambda classes: np.array([0, 128, 255], np.uint8)[classes],
    "colours": lambda classes: COLOURS[classes],
    "palette": with_palette,
}


def pairs(form="indices", count=12, masks="masks/{}.png", images="images/{}.png"):
    files = {}
    for number in range(count):
        image, classes = case(number)
        files[images.format(number)] = encoded(image)
        files[masks.format(number)] = encoded(FORMS[form](classes))
    return files


def read(folder, files, **settings):
    write_files(folder, files)
    config = OwnDataConfig(data_dir=str(folder)).override(**settings)
    return load_own(config, settings)


def assert_holds_the_cases(data):
    wanted = {case(number)[0].tobytes(): case(number)[1] for number in range(12)}
    for split in (data.dataset.validation, data.dataset.test):
        batch = everything(split)
        for image, mask in zip(batch["image"], batch["label"], strict=True):
            np.testing.assert_array_equal(mask, wanted[image.tobytes()])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_mask_gives_the_same_classes_and_is_written_back_in_it(tmp_path, form):
    data = read(tmp_path, pairs(form))
    assert_holds_the_cases(data)
    image, classes = case(0)
    input = data.input.fitted(data.dataset.train, AugmentationConfig(), None)
    found = data.kind.segmented(input, [image], lambda _: {"scores": np.eye(3)[classes[None]]})
    _, written = data.kind.as_file({"mask": found["mask"][0]}, tmp_path / "images/0.png")
    ours, theirs = Image.open(io.BytesIO(written)), Image.open(tmp_path / "masks/0.png")
    assert (ours.mode, ours.tobytes()) == (theirs.mode, theirs.tobytes())


@pytest.mark.parametrize("layout", ["labels", "suffix", "table", "arrays"])
def test_every_layout_gives_the_same_pairs(tmp_path, layout):
    images, masks = map(np.stack, zip(*map(case, range(12)), strict=True))
    table = "image,mask\n" + "".join(f"a/{k}.png,b/{k}.png\n" for k in range(12))
    files = {
        "labels": pairs(masks="labels/{}.png"),
        "suffix": pairs(masks="masks/{}_mask.png"),
        "table": pairs(images="a/{}.png", masks="b/{}.png") | {"pairs.csv": table.encode()},
        "arrays": {"data.npz": npz_bytes(images=images, masks=masks)},
    }
    labels = {"labels": "pairs.csv"} if layout == "table" else {}
    assert_holds_the_cases(read(tmp_path, files[layout], **labels))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"masks/3.png": None}, r"images/3.png has no mask"),
        ({"masks/3.png": encoded(np.zeros((9, 16), np.uint8))}, r"masks/3.png has the size 9×16"),
        ({"masks/3.png": b"not a picture"}, r"Cannot read the mask .*masks/3.png"),
    ],
)
def test_a_bad_mask_is_named(tmp_path, change, message):
    with pytest.raises(CapsjaxError, match=message):
        read(tmp_path, {name: x for name, x in (pairs() | change).items() if x})


def with_a_test_mask(mask):
    files = pairs(images="train/images/{}.png", masks="train/masks/{}.png")
    return files | {"test/images/a.png": encoded(case(99)[0]), "test/masks/a.png": mask}


def test_a_stray_value_in_the_test_split_is_ignored_and_counted(tmp_path, capsys):
    wanted = case(99)[1]
    mask = wanted.copy()
    mask[0, 0], mask[-3:], wanted[0, 0], wanted[-3:] = 7, 255, IGNORED, IGNORED
    test = read(tmp_path, with_a_test_mask(encoded(mask))).dataset.test
    np.testing.assert_array_equal(everything(test)["label"][0], wanted)
    assert "49 pixels were ignored" in capsys.readouterr().err


def test_a_whole_unknown_class_is_named_and_can_be_left_out(tmp_path):
    mask = case(99)[1]
    mask[:4, :4] = 7
    files = with_a_test_mask(encoded(mask))
    with pytest.raises(CapsjaxError, match=r"value '7', as in .*a.png.*--ignore_labels='7'"):
        read(tmp_path, files)
    test = read(tmp_path, files, ignore_labels=("7",)).dataset.test
    assert (everything(test)["label"][0, :4, :4] == IGNORED).all()


def test_the_summary_says_what_is_void(tmp_path):
    files = pairs()
    for number in range(12):
        files[f"masks/{number}.png"] = encoded(
            np.pad(case(number)[1][4:], [(4, 0), (0, 0)], constant_values=255)
        )
    data = read(tmp_path, files)
    assert data.kind.class_names == ("0", "1", "2")
    assert "Ignored: '255', 25.0%" in data.kind.described(data.dataset.train)


def test_jpeg_masks_give_their_real_classes_and_are_written_back_in_those(tmp_path):
    masks = {f"masks/{k}.jpg": jpeg(FORMS["greys"](case(k)[1])) for k in range(12)}
    data = read(tmp_path, {k: x for k, x in pairs().items() if "masks" not in k} | masks)
    assert_holds_the_cases(data)
    assert data.kind.export_notes()["mask_values"] == [0, 128, 255]


def test_class_weights_weigh_the_pixels_of_each_class(tmp_path):
    data = read(tmp_path, pairs())
    targets = everything(data.dataset.train)["label"]

    def fitted(weights):
        settings = {"class_weights": weights}
        return dataclasses.replace(data.kind, settings=settings).fitted(data.dataset)

    def loss(weights):
        """Of a model that is sure of all but class 2, where it is even."""
        logits = 50 * jax.nn.one_hot(targets[:1], 3) * (targets[:1] != 2)[..., None]
        return fitted(weights).losses(Classification(logits), targets[:1], 0)["loss"].item()

    counts = np.bincount(targets.ravel())
    np.testing.assert_allclose(fitted("balanced").class_weights * counts, counts.mean())
    gain = np.log(3) * (5 * 36 / (256 + 4 * 36) - 36 / 256)
    assert loss("2=5") - loss(None) == pytest.approx(gain, abs=1e-4)
    with pytest.raises(CapsjaxError, match="not 'eel=2'"):
        fitted("eel=2")


def test_augmentation_moves_a_mask_with_its_image(tmp_path):
    data = read(tmp_path, pairs())
    change = AugmentationConfig(shift=3, flip=True, rotation=30)
    input = data.input.fitted(data.dataset.train, change, None)
    batch, keys = data.dataset.train.batch(np.arange(8)), jax.random.split(jax.random.key(0), 8)
    seen, moved = jax.jit(lambda *x: data.kind.moved(input, change, *x))(keys, batch)
    shown, counted = np.round((255 * seen[..., 0] - 20) / 100), moved != IGNORED
    assert (shown == moved)[counted].mean() > 0.93 > (shown == batch["label"])[counted].mean()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("masks") / "cells", pairs("greys", 30))
    STUDY(
        data_dir=str(folder),
        workdir=folder.parent / "run",
        steps=300,
        checkpoint_every=150,
        **SMALL,
    )
    return folder, folder.parent / "run"


def test_a_run_learns_reports_and_evaluates(trained, command):
    result = result_of(trained[1])
    low, high = result["test_dice_interval"]
    assert low < result["test_dice"] <= high and result["test_dice"] > 0.95
    assert [row["class"] for row in result["classes"]] == ["128", "255"]
    assert "Overlays" in (trained[1] / "report.html").read_text()
    assert (
        f"Dice: {result['test_dice']:.4f}"
        in succeed(command, "evaluate", f"--workdir={trained[1]}").out
    )


def test_evaluate_reads_stray_values_and_ignores_what_it_is_told_to(trained, command, tmp_path):
    images = {f"images/{k}.png": encoded(case(k)[0]) for k in range(4)}
    masks = [FORMS["greys"](case(k)[1]) for k in range(4)]
    run, evaluate = load(trained[1]), ("evaluate", f"--workdir={trained[1]}")
    write_files(tmp_path / "jpeg", images | {f"masks/{k}.jpg": jpeg(masks[k]) for k in range(4)})
    assert "were given the nearest class" in succeed(command, *evaluate, "--data_dir=jpeg").err
    assert run.evaluate("jpeg", ignore_labels=("2",))["dice"] > 0.95
    others = {f"masks/{k}.png": encoded(np.where(x == 128, 2, x)) for k, x in enumerate(masks)}
    write_files(tmp_path / "other", images | others)
    assert "--ignore_labels='2'" in refusal(command, *evaluate, "--data_dir=other")
    succeed(command, *evaluate, "--data_dir=other", "--ignore_labels=2")
    assert run.evaluate(ignore_labels=("128",))["classes"][0] == {
        "class": "128",
        "cases": 0,
        "dice_interval": None,
    }


def test_a_large_image_gets_a_mask_of_its_size_that_is_never_overwritten_once_edited(
    trained, command, tmp_path
):
    image, classes = case(50, (21, 40))
    write_files(tmp_path, {"new/wide.png": encoded(image)})
    arguments = ("predict", f"--workdir={trained[1]}", "new")
    succeed(command, *arguments)
    path = pathlib.Path(rows_of("predicted_masks/masks.csv")[0]["mask"])
    assert (np.asarray(Image.open(path)) == FORMS["greys"](classes)).mean() > 0.95
    succeed(command, *arguments)
    path.write_bytes(encoded(classes))
    assert "--overwrite" in refusal(command, *arguments)
    write_files(tmp_path, {"new/0.png": encoded(image)})
    onto_the_truth = ("new/0.png", f"--output={trained[0]}/masks", "--overwrite")
    assert "among the data" in refusal(command, *arguments[:2], *onto_the_truth)


def test_the_export_gives_the_same_classes(trained, command):
    images = case(50)[0][None, ..., None]
    found = exported(command, trained[1])(images)["classes"]
    np.testing.assert_array_equal(found, load(trained[1]).predict(images)["classes"])


@pytest.mark.slow
def test_a_cluster_resumes_it(trained, tmp_path):
    flags = ("train", f"--data_dir={trained[0]}", "--width=4", "--model=unet", "--nofigures")
    flags += (f"--workdir={tmp_path}",)
    processes.succeed("capsjax", *flags, "--steps=2", forked=True)
    leader, other = processes.run_cluster("capsjax", *flags, "--steps=4", devices=1)
    assert (leader.status, other.status) == (0, 0), leader.err + other.err
    assert "Resuming from step 2" in leader.out and result_of(tmp_path)["devices"] == 2
