"""A tiny run of each sort, and what is asked of it after a release."""

import pathlib

import jax
import numpy as np

from capsjax.inference import load
from capsjax.storage.logs import read_metrics

STEPS, RESUMED_STEPS = 2, 5
_BRIEF = "--batch_size=8 --log_every=1 --learning_rate=0.01 --warmup_steps=0"
_DIGITS = f"{_BRIEF} --dataset=mnist_sample --train_examples=32 --eval_examples=8"
_NARROW = "--conv_channels=4 --primary_types=2 --primary_size=4 --class_size=4 --decoder_sizes=4"

COMMANDS = {
    "efficient": ("experiments.mnist", f"{_DIGITS} --model=efficient {_NARROW} --nofigures"),
    "matrix": ("experiments.mnist", f"{_DIGITS} --model=matrix {_NARROW} --nofigures"),
    "study": ("experiments.multimnist", f"{_DIGITS} {_NARROW} --primary_stride=4 --nofigures"),
    "autoencoder": (
        "experiments.autoencoder",
        f"{_DIGITS} --capsules=2 --recognition_sizes=3 --generation_sizes=3 --nofigures",
    ),
    "folders": ("capsjax train", f"{_BRIEF} {_NARROW} --data_dir=data/folders"),
    "signals": ("capsjax train", f"{_BRIEF} {_NARROW} --data_dir=data/signals.npz --nofigures"),
}


def members(workdir):
    """The directories that have weights: the run's own, or those of a study's models."""
    return sorted(path.parent for path in pathlib.Path(workdir).rglob("checkpoints"))


def predictions(workdir):
    """What a run makes of fixed random inputs."""
    run, random = load(workdir), np.random.default_rng(0)
    if run.preprocessing is None:
        images, shifts = random.random((2, 28, 28, 1)), random.normal(size=(2, 2))
        drawn = jax.jit(run.model.apply)(run.variables, images, shifts)
        return {"drawn": np.asarray(drawn)[:, ::7, ::7].ravel().tolist()}
    shape = (2, *run.preprocessing.image_shape)
    inputs = random.uniform(*run.preprocessing.value_range, shape)
    inputs = inputs.astype(np.uint8 if run.preprocessing.takes_bytes else np.float32)
    _, scores, poses = run.predict(inputs)
    outputs = {"scores": scores.ravel().tolist()}
    return outputs if poses is None else outputs | {"poses": poses[0].ravel().tolist()}


def losses(workdir):
    """Each member's training losses, step by step."""
    return [[record["loss"] for record in read_metrics(each)] for each in members(workdir)]
