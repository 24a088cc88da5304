import jax
import numpy as np
import pytest
from PIL import Image

from capsjax.config import as_flags
from capsjax.inference import load
from capsjax.storage.directory import RunDirectory
from experiments.autoencoder import STUDY

SMALL = {"recognition_sizes": 3, "generation_sizes": 3, "batch_size": 4, "steps": 1}
SMALL |= {"train_examples": 8, "eval_examples": 8}
CARS = {"image_size": 16, "figures": False}
SETTINGS = {
    "shift": {"capsules": 2},
    "affine": {"capsules": 2, "figures": False},
    "stereo": CARS | {"field_seen": 9, "field_drawn": 12},
    "lighting": CARS | {"capsules": 2},
}


@pytest.mark.parametrize("transform", SETTINGS)
def test_one_step(command, tmp_path, transform):
    flags = as_flags(SMALL | SETTINGS[transform] | {"transform": transform})
    outcome = command(STUDY, *flags, "--workdir=run")
    assert outcome.status == 0, outcome.err
    result = RunDirectory("run").read_result()
    for name in ("test_mse", "copy_mse", "wrong_transformation_mse", "mean_target_mse"):
        assert 0 < result[name] < 1
    assert "With a wrong transformation" in (tmp_path / "run/report.html").read_text()
    if transform != "shift":
        return
    assert Image.open("run/figures/sweep.gif").size == (8 * 112, 3 * 112)
    run = load("run")
    drawn = jax.jit(run.model.apply)(run.variables, np.zeros((1, 28, 28, 1)), np.zeros((1, 2)))
    assert drawn.shape == (1, 28, 28, 1)
    assert "auto-encoder" in command("capsjax", "export", "--workdir=run").err


@pytest.mark.slow
def test_it_learns_to_draw_the_shift_and_to_read_it(command):
    flags = (
        "--steps=500",
        "--batch_size=32",
        "--capsules=16",
        "--eval_examples=200",
        "--nofigures",
    )
    assert command(STUDY, *flags, "--dataset=mnist_sample", "--workdir=run").status == 0
    result = RunDirectory("run").read_result()
    assert result["test_mse"] < 0.6 * min(result["copy_mse"], result["mean_target_mse"])
    assert result["test_mse"] < 0.6 * result["wrong_transformation_mse"]
    assert result["pose_r2"] > 0.9
