"""Transforming auto-encoders (2011): shifted or affine digits, cars in 3-D, and their lighting."""

from typing import Any

from capsjax import cli
from capsjax.studies import Study
from capsjax.studies.autoencoder import AutoencoderRunConfig, run_autoencoder

# The paper gives no optimiser, so these are ours in both presets.
TRAINING = {"batch_size": 100, "warmup_steps": 300, "log_every": 100, "checkpoint_every": 4000}
CARS = {"dataset": "cars", "activation": "relu", "pose_scale": 1.0}

MODELS: dict[str, dict[str, Any]] = {
    "shift": {"steps": 16_000, "learning_rate": 1e-2},
    "affine": {
        "capsules": 25,
        "recognition_sizes": (40,),
        "generation_sizes": (40,),
        "pose_scale": 2.0,
        "steps": 100_000,
        "learning_rate": 5e-3,
    },
    "stereo": CARS
    | {
        "mean_pixel": 0.9,
        "field_seen": 11,
        "recognition_sizes": (32, 64),
        "generation_sizes": (128,),
        "cars": 10_000,
        "steps": 100_000,
        "learning_rate": 5e-4,
    },
    "lighting": CARS
    | {
        "mean_pixel": 0.07,
        "capsules": 48,
        "recognition_sizes": (16,),
        "generation_sizes": (16,),
        "cars": 10_000,
        "steps": 100_000,
        "learning_rate": 1e-3,
    },
}
QUICK: dict[str, dict[str, Any]] = {
    "shift": {"consistency": 1.0, "logistic_pixels": True},
    "affine": {"steps": 8000, "logistic_pixels": True},
    "stereo": {
        "image_size": 40,
        "field_seen": 17,
        "field_stride": 5,
        "field_drawn": 24,
        "generation_sizes": (64,),
        "cars": 3000,
        "batch_size": 64,
        "steps": 4000,
        "learning_rate": 2e-3,
    },
    "lighting": {
        "image_size": 40,
        "cars": 3000,
        "batch_size": 64,
        "steps": 5000,
        "consistency": 5.0,
    },
}

STUDY = Study(
    name="autoencoder",
    summary=__doc__,
    config=AutoencoderRunConfig,
    presets={"quick": TRAINING, "paper": TRAINING},
    run=run_autoencoder,
    adjustments=[
        *(({"transform": name}, settings) for name, settings in MODELS.items()),
        *(({"transform": name, "preset": "quick"}, settings) for name, settings in QUICK.items()),
    ],
)

if __name__ == "__main__":
    cli.main(STUDY)
