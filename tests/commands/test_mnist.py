"""The main job as a user runs it, and the run directory and report that it leaves."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from capsjax.analysis import probes
from capsjax.config import as_flags
from capsjax.data import DataConfig, load_dataset
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from tests import processes
from tests.helpers import TINY, assert_close, everything

SETTINGS = TINY | {"steps": 80, "batch_size": 32, "learning_rate": 0.02, "eval_examples": 250}
HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    outcome = processes.succeed(
        "experiments.mnist", "--routing_iters=3", *as_flags(SETTINGS), cwd=folder
    )
    (workdir,) = folder.glob("runs/mnist-*")
    return outcome, workdir


@pytest.fixture(scope="module")
def run(finished):
    return load(finished[1])


@pytest.fixture(scope="module")
def test_set():
    return everything(load_dataset(DataConfig(dataset="mnist_sample", eval_examples=250)).test)


def test_the_user_sees_what_matters_and_no_noise(finished):
    outcome, workdir = finished
    expected = [
        "not MNIST results",
        "--data_dir",
        "Data set: mnist_sample",
        "Devices: 1 × cpu",
        "Parameters: ",
        "step 80/80, loss",
        "left",
        "Test accuracy: ",
        f"Run directory: {workdir}",
    ]
    assert [words for words in expected if words not in outcome.out] == []
    assert outcome.err == ""


def test_it_learns_and_says_that_the_data_were_a_sample(finished):
    result = json.loads((finished[1] / "result.json").read_text())
    assert (result["dataset"], result["steps"], result["test_examples"]) == (
        "mnist_sample",
        80,
        250,
    )
    assert result["test_accuracy"] > 0.6


def test_the_loaded_run_gives_the_recorded_accuracy(finished, run, test_set):
    prediction = run.predict(test_set["image"])
    recorded = json.loads((finished[1] / "result.json").read_text())["test_accuracy"]
    assert np.mean(prediction.labels == test_set["label"]) == pytest.approx(recorded)
    assert_close(np.linalg.norm(prediction.poses, axis=-1), prediction.scores)
    assert_close(run.predict(test_set["image"][:1, :, :, 0]).scores, prediction.scores[:1], 1e-4)
    assert run.predict(test_set["image"][:0]).poses.shape == (0, 10, 16)
    assert (run.class_names[7], run.config["conv_channels"]) == ("7", 4)


def test_prediction_refuses_images_that_it_would_misread(run, test_set):
    with pytest.raises(CapsjaxError, match=r"\[N, 28, 28\], .* \(1, 2, 28, 28, 1\)"):
        run.predict(test_set["image"][None, :2])
    with pytest.raises(CapsjaxError, match="valued 0 to 255"):
        run.predict(test_set["image"] / 255)


def test_the_probes_agree_with_the_model(run, test_set):
    image = test_set["image"][:1]
    grid = probes.perturbations(run, image[0])
    assert grid.shape == (16, 11, 28, 28, 1)
    assert_close(grid[:, 5], np.repeat(probes.reconstructions(run, image), 16, 0), 1e-4)
    assert not np.allclose(grid[0, 0], grid[1, 0])
    inside = probes.look_inside(run, image)
    assert_close(inside.trace.poses[-1], run.predict(image).poses, 1e-4)
    assert_close(inside.coupling_maps.sum(1), np.ones((1, 3, 3)))
    assert inside.logit_changes.shape == (2,)
    scores = np.array([[0.9, 0.1], [0.6, 0.5], [0.9, 0.2]])
    assert probes.worst_mistakes(np.array([0, 1, 1]), scores).tolist() == [2, 1]


def test_every_figure_is_drawn(finished):
    names = {
        "learning_curves",
        "reconstructions",
        "perturbations",
        "confusion",
        "roc_and_precision",
        "mistakes",
        "couplings",
        "logit_changes",
        "explanations",
    }
    assert {path.stem for path in finished[1].glob("figures/*.png")} == names
    assert (
        np.asarray(Image.open(finished[1] / "figures/reconstructions.png").convert("L")).std() > 50
    )


def test_the_report_is_rebuilt_the_same_and_compares_runs(finished, command, tmp_path):
    copy = shutil.copytree(finished[1], tmp_path / "copy")
    page = (copy / "report.html").read_text()
    for words in (
        "0.25%",
        "Not comparable",
        "80 steps, not 300,000",
        "--routing_iters=3",
        "20×20×4",
    ):
        assert words in page
    (copy / "report.html").unlink()
    assert command("capsjax", "report", copy).status == 0
    assert (copy / "report.html").read_text() == page

    stored = json.loads((copy / "config.json").read_text())
    stored["command"] = stored["config"]["model"] = HOSTILE
    (copy / "config.json").write_text(json.dumps(stored))
    assert command("capsjax", "report", finished[1], copy).status == 0
    for path in (copy / "report.html", tmp_path / "comparison.html"):
        assert "&lt;script&gt;" in path.read_text()
        assert HOSTILE not in path.read_text()
    assert "no run in" in command("capsjax", "report", tmp_path / "nothing").err


def test_in_a_browser_every_picture_loads_and_nothing_is_fetched(finished, browser):
    address, (page, requests) = (finished[1] / "report.html").as_uri(), browser
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(address)
        loaded = page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")
        assert loaded == [True] * 9
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert {url for url in requests if not url.startswith("data:")} == {address}


@pytest.mark.skipif(sys.platform != "linux", reason="only glibc is tuned")
def test_the_warm_allocator_spares_page_faults():
    script = """
import resource, runpy, sys
if sys.argv[1] == "warm":  # by its path, as the package would import JAX
    assert runpy.run_path("capsjax/allocator.py")["keep_allocator_warm"]()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    len(b"x" * 2**27)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    cold, warm = (
        int(subprocess.check_output([sys.executable, "-c", script, x], cwd=processes.ROOT))
        for x in ("cold", "warm")
    )
    assert 10 * warm < cold
