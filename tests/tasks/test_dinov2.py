"""DINOv2 gives its makers' tokens, sees each image once, and stays with its run."""

import json
import pathlib
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

import capsjax
from capsjax.models.backbones import read_weights
from capsjax.models.transformers import dinov2, transposed
from capsjax.stages import encoding
from capsjax.stages.calling import requested
from capsjax.stages.planning import choose
from capsjax.stages.reading import read
from tests.helpers import assert_close, write_files
from tests.models import random_backbone
from tests.own.pictures import class_files
from tests.tasks import dinov2_features
from tests.tasks.commands import exported, refusal, result_of, succeed
from tests.tasks.dinov2_features import EVERY, IMAGES, RECORD, random_tensors

MAKERS = json.loads(RECORD.read_text())
SMALL = {"backbone": "dinov2", "backbone_side": 56, "steps": 40, "batch_size": 8}
TRAIN = ("train", "--data_dir=d", "--workdir=run", "--backbone=dinov2", "--backbone_side=56")
TRAIN += ("--steps=4", "--batch_size=4", "--backbone_weights=weights")


def tokens(weights, dtype="float32"):
    return np.ravel(jax.jit(dinov2, static_argnums=2)(weights, IMAGES, dtype))[::EVERY]


@pytest.fixture
def weights(tmp_path):
    return random_backbone(tmp_path, dinov2_features)


def tinted(count):
    labels = np.arange(count) % 3
    noise = np.random.default_rng(0).integers(100, size=(count, 12, 20, 3))
    return (noise + 150 * np.eye(3)[labels, None, None]).astype(np.uint8), labels


def test_the_tokens_are_the_makers():
    assert_close(
        tokens(transposed(random_tensors(MAKERS["shapes"]))), np.array(MAKERS["random"]), 1e-4
    )


@pytest.mark.slow
def test_so_are_those_of_the_hubs_weights(from_the_hub):
    published = from_the_hub(read_weights, "dinov2")
    assert_close(tokens(published), np.array(MAKERS["pretrained"]), 1e-4)
    assert_close(tokens(published, "bfloat16"), np.array(MAKERS["pretrained"]), 0.03)


def test_folds_and_the_twin_share_one_pass_and_predict_as_they_were_tested(weights, monkeypatch):
    passed, in_batches = [], encoding.in_batches
    encoding._known.cache_clear()

    def counting(encode, images, *others, **options):
        passed.extend(images)
        return in_batches(encode, images, *others, **options)

    monkeypatch.setattr(encoding, "in_batches", counting)
    images, labels = tinted(66)
    run = capsjax.fit(
        images[:60], labels[:60], backbone_weights=weights, folds=2, baseline=True, **SMALL
    )
    assert len(passed) == 60
    assert min(run.result["test_accuracy"], run.result["baseline_test_accuracy"]) > 0.9
    assert (run.predict(images[60:]).names == labels[60:]).all()
    assert run.explain(images[60:]).shape == (6, 12, 20)


def test_augmentation_adds_views_of_the_training_images_alone(weights):
    images, labels = tinted(30)
    settings = {"backbone_weights": weights, "flip": True, **SMALL}
    with requested(images, labels, None, None, True, settings) as request:
        plan = choose(read(request))
        task = encoding.on_tokens(plan, encoding.frozen_variables(plan))
    assert (len(task.train), len(task.test)) == (
        5 * len(plan.dataset.train),
        len(plan.dataset.test),
    )
    views = task.train.batch(np.arange(len(task.train)))["image"].reshape(5, 24, -1)
    is_mirrored = np.abs(views[1:] - views[:1]).max(-1) > 0.01
    assert 0.3 < is_mirrored.mean() < 0.7


def test_it_learns_numbers_and_its_runs_share_one_file_of_weights(weights, tmp_path):
    images, labels = tinted(60)
    settings = {
        "backbone_weights": weights,
        "baseline": True,
        "figures": False,
        **SMALL,
        "steps": 120,
    }
    run = capsjax.fit(images, 100.5 + labels, task="regression", workdir=tmp_path / "r", **settings)
    assert run.result["test_r2"] > 0.8
    ours, twins = (tmp_path / "r").glob("*/backbone.npz")
    assert ours.samefile(twins)


def test_a_run_needs_its_weights_only_once(command, weights, tmp_path):
    write_files(tmp_path / "d", class_files())
    succeed(command, *TRAIN)
    shutil.rmtree(weights)
    succeed(command, "train", "--workdir=run", "--steps=6", "--nofigures")
    capsjax.load("run").save("copy")
    run = capsjax.load("copy")
    assert run.evaluate()["accuracy"] == pytest.approx(result_of("run")["test_accuracy"])
    assert max(x.stat().st_size for x in pathlib.Path("run/checkpoints").rglob("*")) < 10**6
    images = np.zeros((1, *run.preprocessing.image_shape), np.uint8)
    assert_close(exported(command, "run")(images)["scores"], run.predict(images).scores, 1e-4)
    pathlib.Path("copy/backbone.npz").write_bytes(b"PK")
    assert "backbone.npz is damaged" in refusal(command, "evaluate", "--workdir=copy")
    pathlib.Path("copy/backbone.npz").unlink()
    assert "backbone.npz" in refusal(command, "evaluate", "--workdir=copy")


def test_what_it_cannot_honour_is_refused(command, weights, tmp_path):
    write_files(tmp_path / "d", class_files())
    assert "--standardize has no effect" in refusal(command, *TRAIN, "--standardize")
    assert "does not go with" in refusal(command, *TRAIN, "--model=resnet")
    safetensors.numpy.save_file({"fc.weight": np.ones(2)}, weights / "model.safetensors")
    assert "not those of dinov2" in refusal(command, *TRAIN)
