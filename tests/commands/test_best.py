"""`capsjax train --preset=best`."""

import json

import pytest

from capsjax.cli.training import STUDY
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.recipe import _best_for_images
from capsjax.stages.planning import choose
from capsjax.stages.reading import read
from tests.helpers import write_files
from tests.own.pictures import class_files


@pytest.fixture
def pets(tmp_path):
    return write_files(tmp_path, class_files(("cat", "dog"), 10, "pets/")) / "pets"


def planned(preset, data, **flags):
    return choose(read(STUDY.request(preset, data_dir=str(data), **flags)))


def test_it_sizes_the_recipe_and_prints_it(pets):
    plan = planned("best", pets)
    settings = plan.request.config.to_dict()
    expected = {"model": "deep", "width": 24, "shift": 1, "erase": 3, "steps": 2000, "flip": False}
    assert {name: settings[name] for name in expected} == expected
    assert (
        "--model=deep" in plan.details["summary"]["Chosen"]
        and "--erase=3" in plan.details["summary"]["Chosen"]
    )
    assert plan.request.directory != planned("quick", pets).request.directory


def test_flags_win_over_the_recipe(pets):
    plan = planned("best", pets, width=8, epochs=2.0, shift=0)
    settings = plan.request.config.to_dict()
    assert [settings[x] for x in ("width", "epochs", "steps", "shift")] == [8, 2, None, 0]
    assert "--width" not in plan.details["summary"]["Chosen"]


def test_another_model_or_input_is_refused(pets, tmp_path):
    texts = tmp_path / "texts.csv"
    texts.write_text(
        "text,label\n" + "".join(f"a few words {k},{'ab'[k % 2]}\n" for k in range(20))
    )
    for data, flags in ((pets, {"model": "matrix"}), (texts, {})):
        with pytest.raises(CapsjaxError, match="--preset=best is a recipe for classifying images"):
            planned("best", data, **flags)


@pytest.mark.slow
def test_the_baseline_has_the_same_recipe(pets, command, tmp_path):
    flags = ("--preset=best", "--width=4", "--steps=2", "--baseline", "--nofigures")
    outcome = command("capsjax", "train", f"--data_dir={pets}", *flags, "--workdir=run")
    assert outcome.status == 0 and "no effect" not in outcome.err, outcome
    names = json.loads((tmp_path / "run/config.json").read_text())["runs"]
    ours, twin = (load(tmp_path / "run" / name).config for name in names)
    assert (ours["model"], twin["model"]) == ("deep", "deep_cnn")
    shared = _best_for_images((12, 12, 3), 16, 64)
    assert {name: twin[name] for name in shared} == {name: ours[name] for name in shared}
