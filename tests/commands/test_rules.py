"""What `capsjax train` chooses from the data, and from the time that it is given."""

import ast
import importlib
import json
import os
import re
import sys
import time

import numpy as np
import pytest
import scipy

import capsjax
from capsjax.data import Arrays, DataConfig, Dataset, load_dataset
from capsjax.errors import CapsjaxError
from capsjax.keywords import called_from, worded
from capsjax.stages import rules
from capsjax.stages.calling import requested
from capsjax.stages.mirroring import may_mirror
from capsjax.stages.planning import choose
from capsjax.stages.reading import read
from capsjax.stages.request import OWN_DATA


@pytest.fixture
def hub(monkeypatch):
    """As if every backbone had been fetched."""
    monkeypatch.setattr(rules, "from_the_hub", lambda *_: "")


def noise(side=32, channels=3, count=40):
    return np.random.default_rng(0).integers(256, size=(count, side, side, channels), dtype="u1")


def planned(data, labels=None, **settings):
    labels = np.arange(len(data)) % 2 if labels is None else labels
    with requested(data, labels, None, None, True, settings) as request:
        return choose(read(request))


@pytest.mark.parametrize(
    ("images", "settings", "model", "reason"),
    [
        (noise(), {}, "dinov2", "large enough"),
        (noise(64, 1), {}, "dinov2", "large enough"),
        (noise(), {"flip": True}, "dinov2", "large enough"),
        (noise(28, 1), {}, "deep", "larger images"),
        (noise(32, 5), {"layout": "NHWC"}, "deep", "other channels"),
        (noise(8), {}, "capsnet", "larger images"),
        (noise(), {"backbone": "none"}, "deep", "--backbone=none"),
        (noise(), {"reconstruction": True}, "deep", "--reconstruction has no effect"),
        (noise(), {"conv_channels": 8}, "capsnet", "--conv_channels has no effect"),
        (noise(), {"minutes": 1e-5}, "deep", "too long for --minutes"),
        (noise(), {"model": "matrix"}, "matrix", ""),
        (noise(), {"backbone": "resnet50"}, "resnet", ""),
    ],
)
def test_the_model_suits_the_images_and_the_flags(hub, images, settings, model, reason):
    plan = planned(images, **settings)
    plan.request.refuse_ignored_flags()
    assert plan.request.config.network.model == model
    assert reason in plan.details["summary"].get("Why", "")


def test_without_the_weights_it_trains_from_scratch_and_says_why():
    for data, model in ((noise(), "deep"), ([f"it is {k}" for k in range(40)], "text")):
        summary = planned(data).details["summary"]
        assert f"--model={model}" in summary["Chosen"]
        assert "from scratch, as the weights" in summary["Why"]


@pytest.mark.parametrize(
    ("texts", "backbone"),
    [
        (["why is my card not here", "top up failed"], "minilm"),
        (["was ist in meinem konto passiert", "die karte ist weg"], "multilingual"),
        (["voy a pagar con la tarjeta", "me han cobrado"], "multilingual"),
        (["我的卡还没有到"], "multilingual"),
    ],
)
def test_the_language_chooses_the_backbone(hub, texts, backbone):
    choice = rules.start_for_text(OWN_DATA.request(input="text"), texts)
    assert choice.settings == {"model": "minilm", "backbone": backbone}


def test_flags_win_over_the_recipe_and_the_twin_shares_it():
    ours, twin = (
        planned(noise(16), model=x).request.config.to_dict() for x in ("deep", "deep_cnn")
    )
    recipe = {"width": 24, "shift": 2, "erase": 4, "steps": 2000, "muon": True, "flip": False}
    assert recipe.items() <= ours.items() and recipe.items() <= twin.items()
    plan = planned(noise(16), width=8, epochs=2.0, shift=0)
    settings = plan.request.config.to_dict()
    assert [settings[x] for x in ("width", "epochs", "steps", "shift")] == [8, 2, None, 0]
    assert "--width" not in plan.details["summary"]["Chosen"]


def test_only_a_run_that_learns_from_mirrors_is_tested_with_them(tmp_path):
    def is_mirrored(**settings):
        return planned(noise(16), **settings).learner.model.flip_at_test

    assert is_mirrored(flip=True) and is_mirrored(flip=True, model="deep_cnn")
    assert not is_mirrored() and not is_mirrored(flip=True, flip_at_test=False)
    brief = {"steps": 1, "width": 2, "depth": 0, "figures": False, "quiet": True}
    run = capsjax.fit(noise(16), np.arange(40) % 2, flip=True, workdir=tmp_path, **brief)
    own, mirrored = (run.predict(x).scores for x in (noise(16), noise(16)[:, :, ::-1]))
    np.testing.assert_allclose(own, mirrored, 1e-4)
    assert not is_mirrored(init_from=tmp_path)


@pytest.mark.parametrize("data", [noise(8), noise(16), noise(16, 1)[:, 0, :, 0].repeat(9, 1)])
def test_the_chosen_settings_can_be_pasted_into_python(data):
    importlib.import_module("capsjax.studies.autoencoder")  # whose `image_size` is one number
    plan = planned(data)
    with called_from("python"):
        line = worded(plan.details["summary"]["Chosen"].partition(" (")[0])
    pasted = {k: ast.literal_eval(x) for k, x in re.findall(r"(\w+)=(\[.*?]|\S+)", line)}
    assert len(pasted) == plan.details["summary"]["Chosen"].count("--")
    assert planned(data, **pasted).request.config == plan.request.config


@pytest.mark.parametrize(
    ("length", "settings", "model", "stem"),
    [
        (12, {}, "capsnet", ()),
        (1500, {}, "deep", ()),
        (6000, {}, "deep", (16, 32)),
        (6000, {"model": "deep_cnn"}, "deep_cnn", (16, 32)),
        (90, {"conv_channels": 8}, "capsnet", ()),
    ],
)
def test_a_signal_keeps_its_detail(length, settings, model, stem):
    plan = planned(np.random.default_rng(0).random((40, length, 2)), **settings)
    plan.request.refuse_ignored_flags()
    chosen = plan.request.config.to_dict()
    assert (chosen["model"], tuple(chosen["stem"])) == (model, stem)


@pytest.mark.slow
def test_rhythms_of_any_phase_are_learnt_from_a_few_signals():
    random, labels = np.random.default_rng(0), np.arange(240) % 4
    waves = np.sin(np.arange(100) * (0.3 + 0.15 * labels[:, None]) + 7 * random.random((240, 1)))
    signals = waves + 0.3 * random.standard_normal(waves.shape)
    run = capsjax.fit(signals[:40], labels[:40], quiet=True)
    assert np.mean(run.predict(signals[40:]).names == labels[40:]) > 0.95


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines a job to some cores")
def test_minutes_count_only_the_cores_that_the_job_may_use(hub, monkeypatch):
    for cores, model in ((1, "deep"), (64, "dinov2")):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: range(cores))
        assert planned(noise(), minutes=0.01).request.config.network.model == model


def stripes(angles):
    """Rough stripes, with a class for each angle."""
    random, labels = np.random.default_rng(0), np.arange(600) % len(angles)
    y, x = np.indices((32, 32))
    turns = np.radians(angles)[labels, None, None]
    waves = np.sin(x * np.cos(turns) + y * np.sin(turns) + 6 * random.random((600, 1, 1)))
    return waves + random.standard_normal(waves.shape), labels


def digits(on_noise):
    batch = load_dataset(DataConfig(dataset="mnist_sample")).train.batch(np.arange(600))
    ground = scipy.ndimage.gaussian_filter(
        np.random.default_rng(0).random((600, 28, 28)), (0, 1, 1)
    )
    return batch["image"][..., 0] + 300 * on_noise * ground, batch["label"]


@pytest.mark.parametrize(
    ("examples", "reason"),
    [
        (lambda: stripes([0, 90]), "no harm"),
        (lambda: stripes([0, 90, 45, 135]), "did harm"),
        (lambda: stripes([0, 0]), "could not tell"),
        (lambda: digits(on_noise=False), "may be letters"),
        (lambda: digits(on_noise=True), "did harm"),
    ],
)
def test_only_what_keeps_its_class_in_a_mirror_is_mirrored(examples, reason):
    images, labels = examples()
    train, held = (
        Arrays({"image": images[x, ..., None], "label": labels[x]}) for x in np.s_[:500, 500:]
    )
    mirrors, why = may_mirror(Dataset("", tuple(map(str, {*labels})), train, held, held))
    assert reason in why and mirrors == (reason == "no harm")


def test_a_rare_class_is_not_given_up_on(capsys):
    random, labels = np.random.default_rng(0), np.arange(6000) % 30 == 0
    rows = random.standard_normal((6000, 4)) + 0.75 * labels[:, None]
    rare = random.standard_normal((500, 4)) + 0.75
    default, equal = (
        capsjax.fit(rows, labels, steps=600, **x).predict(rare).names.mean()
        for x in ({}, {"class_weights": "equal"})
    )
    assert default > max(0.25, 2 * equal) and "stuck" not in capsys.readouterr().err


@pytest.mark.slow
def test_minutes_choose_the_steps_once(command, tmp_path):
    np.savez("d.npz", x=noise(1, 4, 400)[:, 0, 0], y=np.arange(400) % 2)
    flags = ("train", "--data_dir=d.npz", "--minutes=0.4", "--nofigures")
    began, first = time.monotonic(), command("capsjax", *flags)
    assert 12 < time.monotonic() - began < 60  # other tests share the machine
    (folder,) = (tmp_path / "runs").iterdir()
    steps = json.loads((folder / "config.json").read_text())["config"]["steps"]
    assert f"--steps={steps}." in first.out and steps > 30
    for again in (flags, ("train", f"--workdir={folder}")):
        assert f"already finished, at step {steps:,}" in command("capsjax", *again).out


def test_quick_is_limited_to_a_minute_and_minutes_exclude_steps():
    run = capsjax.fit(noise(1, 4)[:, 0, 0], np.arange(40) % 2, preset="quick", quiet=True)
    assert run.config["minutes"] == 1 and run.result["steps"] <= 400
    with pytest.raises(CapsjaxError, match="not both"):
        planned(noise(8), minutes=2, steps=5)
