"""Ways in which a call from Python could mislead in silence."""

import shutil

import pandas as pd
import pytest

import capsjax
from capsjax.errors import CapsjaxError
from capsjax.models import MODELS, CapsNet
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
