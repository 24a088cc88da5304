"""Ways in which a call from Python could mislead in silence."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import capsjax
from capsjax.errors import CapsjaxError
from capsjax.models import MODELS, CapsNet
from tests.helpers import write_files
from tests.own.pictures import encoded
from tests.python.data import SMALL, blobs, pictures

IMAGES, LABELS = pictures(40)
QUIET = SMALL | {"quiet": True, "figures": False}
pytestmark = pytest.mark.filterwarnings("ignore:The test is small")


def test_learnt_examples_are_known_in_another_type():
    run = capsjax.fit(IMAGES, LABELS, **QUIET)
    for dtype in ("float32", "int64"):
        assert run.evaluate(IMAGES.astype(dtype), LABELS)["examples"] == 4
    with pytest.raises(CapsjaxError, match="must be one of") as caught:
        run.evaluate(IMAGES, LABELS, split="other")
    assert "--" not in str(caught.value)


def test_normalised_images_are_refused_by_a_run_on_bytes():
    run = capsjax.fit(IMAGES, LABELS, **QUIET)
    for images in (IMAGES / 255, IMAGES / 127.5 - 1, (IMAGES - IMAGES.mean()) / IMAGES.std()):
        with pytest.raises(CapsjaxError, match="Bring them to the scale"):
            run.predict(images[:2])


def test_a_run_whose_directory_has_changed_is_not_saved_as_another(tmp_path):
    run = capsjax.fit(IMAGES, LABELS, workdir=tmp_path / "run", **QUIET)
    capsjax.fit(IMAGES, LABELS, workdir=tmp_path / "run", **QUIET | {"steps": 42})
    with pytest.raises(CapsjaxError, match="trained since"):
        run.save(tmp_path / "copy")
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(CapsjaxError, match="There is no run"):
        run.save(tmp_path / "copy")


def test_a_stored_comparison_keeps_its_recipes_and_seeds(tmp_path):
    recipes = {"a": {}, "b": {"log_every": 5}}
    first = capsjax.compare(IMAGES, LABELS, recipes=recipes, seeds=[4], workdir=tmp_path, **QUIET)
    again = capsjax.fit(IMAGES, LABELS, workdir=tmp_path, quiet=True)
    assert again.result["runs"] == first.result["runs"] and again.config["seed"] == 4
    with pytest.raises(CapsjaxError, match="`log_every`, which it now lacks"):
        capsjax.compare(IMAGES, LABELS, recipes={"b": {}}, workdir=tmp_path, quiet=True)


def test_names_may_hold_dots_and_commas(tmp_path):
    rows, labels = blobs()
    frame = pd.DataFrame(rows, columns=[*"xyz"]).assign(**{"Sepal.Kind": labels})
    frame.replace({"Sepal.Kind": {0: "one, two", 1: "other"}}).to_csv(
        tmp_path / "t.csv", index=False
    )
    weights = {"one, two": 3, "other": 1}
    run = capsjax.fit(tmp_path / "t.csv", "Sepal.Kind", class_weights=weights, steps=1, quiet=True)
    assert dict(zip(run.class_names, run.task.class_weights, strict=True))["one, two"] == 1.5


def test_a_plugin_may_build_a_built_in_module_with_a_list(own_registries):
    @MODELS.register("listed")
    def build(network, shape, classes):
        return CapsNet(shape, classes, conv_channels=2, conv_kernel=3, decoder_sizes=[2])

    assert capsjax.fit(IMAGES, LABELS, model="listed", steps=1, quiet=True).result["steps"] == 1


def test_classes_are_in_numpys_order_and_files_are_named(tmp_path):
    run = capsjax.fit(IMAGES, np.array(["c2", "c10"])[LABELS], **QUIET)
    assert run.classes.tolist() == ["c10", "c2"]
    write_files(tmp_path, {f"{k}.png": encoded(IMAGES[k]) for k in (3, 12)})
    answer = run.predict(tmp_path)
    named = {os.path.basename(k): x for k, x in zip(answer.paths, answer.names, strict=True)}
    assert named == {"3.png": "c10", "12.png": "c2"}
    with pytest.raises(CapsjaxError, match="is not empty"):
        run.save(tmp_path)


def test_evaluate_tells_the_axes_as_predict_does():
    run, (images, labels) = capsjax.fit(IMAGES, LABELS, **QUIET), pictures(6, seed=1)
    for data in (
        images[:, None],
        images.reshape(6, -1),
        list(images),
        images.repeat(2, 1).repeat(2, 2),
    ):
        assert run.evaluate(data, labels)["accuracy"] == 1
    assert run.evaluate(Image.fromarray(images[1]), 1)["accuracy"] == 1


def test_one_example_with_its_mask_and_rows_of_a_table_are_scored():
    masks = (IMAGES > 100).astype(np.uint8)
    run = capsjax.fit(IMAGES[:12], masks[:12], model="unet", width=4, steps=1, quiet=True)
    assert run.evaluate(IMAGES[20], masks[20]) == run.evaluate(IMAGES[20:21], masks[20:21])
    rows, labels = blobs(66)
    run = capsjax.fit(rows[:60], labels[:60], steps=1, quiet=True)
    assert run.evaluate(rows[60:], labels[60:])["examples"] == 6
    assert run.evaluate(rows[60], labels[60])["examples"] == 1
