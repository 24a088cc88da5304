"""Every model tells inputs like its training data from others."""

import numpy as np
import pytest

import capsjax
from capsjax.data import DataConfig, load_dataset
from capsjax.inference import load, load_pretrained
from capsjax.inference.familiarity import Reference
from tests.helpers import TINY, normal

BRIEF = {"steps": 2, "batch_size": 8, "figures": False}
NOISE = np.random.default_rng(0).integers(256, size=(20, 28, 28, 1), dtype=np.uint8)


@pytest.fixture(scope="module")
def digits():
    return load_dataset(DataConfig(dataset="mnist_sample")).test.batch(np.arange(500))


def test_it_is_uniform_for_data_like_the_trainings_and_sees_a_broken_correlation():
    mixing = normal(3, 20)
    train, held_out, new = (normal(400, 3, seed=k) @ mixing for k in range(3))
    reference = Reference.from_bytes(Reference.of(train, held_out).as_bytes())
    assert np.quantile(reference.familiarity(new), [0.1, 0.5, 0.9]) == pytest.approx(
        [0.1, 0.5, 0.9], abs=0.07
    )
    shuffled = np.random.default_rng(0).permuted(new, axis=0)  # each feature alone is as before
    assert reference.familiarity(shuffled).max() < 0.05


@pytest.mark.parametrize(
    ("values", "warns"), [([0.0] * 5, True), ([0.0], False), ([0.0] * 20 + [0.5] * 80, False)]
)
def test_only_many_unfamiliar_inputs_are_warned_of(capsys, values, warns):
    Reference.of(normal(100, 3), normal(100, 3, seed=1)).warn_if_unlike(np.array(values))
    assert ("unlike the training data" in capsys.readouterr().err) == warns


@pytest.mark.parametrize("settings", [TINY, {"model": "deep_cnn", "width": 4}])
def test_noise_is_unfamiliar_and_a_saved_run_still_says_so(digits, settings, tmp_path, capsys):
    run = capsjax.fit(digits["image"][:400], digits["label"][:400], **BRIEF, **settings)
    usual = run.predict(digits["image"][400:]).familiarity
    assert 0.3 < np.median(usual) < 0.7 and "unlike" not in capsys.readouterr().err
    run.save(tmp_path / "run")
    assert load(tmp_path / "run").predict(NOISE).familiarity.max() < 0.05
    assert "20 of the 20 inputs are unlike" in capsys.readouterr().err


def test_a_regression_has_it_too(digits):
    images = digits["image"]
    run = capsjax.fit(images[:400], images[:400].mean((1, 2, 3)), **BRIEF, model="deep", width=4)
    assert run.predict(NOISE)["familiarity"].max() < np.median(
        run.predict(images[400:])["familiarity"]
    )


def test_the_pretrained_model_has_it_too(digits):
    run = load_pretrained()
    assert run.predict(NOISE).familiarity.max() < 0.05
    assert 0.35 < np.median(run.predict(digits["image"]).familiarity) < 0.65
