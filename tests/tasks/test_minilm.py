"""The MiniLMs give their makers' tokens, and a run holds all that it needs of them."""

import json
import shutil

import jax
import numpy as np
import pytest

import capsjax
from capsjax.errors import CapsjaxError
from capsjax.inputs.vocabularies import Published
from capsjax.models import MiniLmCapsules
from capsjax.models.backbones import read_tokenizer, read_weights
from capsjax.models.transformers import transposed
from tests.helpers import assert_close
from tests.models import planned, random_backbone
from tests.tasks import minilm_features
from tests.tasks.dinov2_features import random_tensors
from tests.tasks.minilm_features import EVERY, IDS, RECORD, TEXTS

MAKERS = json.loads(RECORD.read_text())
MESSAGES = [f"the {x} is late {k}" for k in range(40) for x in ("cards", "loan")]


def encoded(kind, weights, stored):
    model = MiniLmCapsules(backbone=kind)
    return jax.jit(lambda *x: model.apply(*x, method="encode"))({"frozen": weights}, stored)[:, 0]


@pytest.fixture
def weights(tmp_path):
    return random_backbone(tmp_path, minilm_features)


def test_the_tokens_are_the_makers_and_padding_has_none():
    stored = np.where(np.isin(IDS, (0, 102)), 0, np.where(IDS == 100, 1, IDS + 2))[:, 1:]
    tokens = encoded("minilm", transposed(random_tensors(MAKERS["shapes"])), stored)
    assert_close(np.ravel(tokens[:, 0])[::EVERY], np.array(MAKERS["random"]), 1e-4)
    assert tokens[:, 1:].any(-1).sum(-1).tolist() == [6, 3]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["minilm", "multilingual"])
def test_so_are_those_of_the_hubs_weights_and_tokenizers(kind, from_the_hub):
    tokenizer = Published(Published.packed(from_the_hub(read_tokenizer, kind)))
    stored = np.array([row + [0] * (24 - len(row)) for row in tokenizer.encode(TEXTS)])
    tokens = encoded(kind, from_the_hub(read_weights, kind), stored)
    assert_close(np.ravel(tokens[:, 0])[::EVERY], np.array(MAKERS[kind]), 1e-4)
    assert tokenizer.decode(stored[0, :4].tolist()).startswith("my card was")


def test_a_text_far_longer_than_those_of_training_is_cut_with_a_warning(tmp_path, capsys):
    input = planned("minilm", tmp_path)[0].learner.input
    input.conformed(np.array(["my card is late"]))
    assert "which cuts" not in capsys.readouterr().err
    input.conformed(np.array(["my card is late " * 9]))
    assert "reads 8 tokens of a text, which cuts 1 of these 1" in capsys.readouterr().err


def test_a_run_and_its_twin_learn_and_need_the_folder_only_once(weights, tmp_path):
    settings = {
        "backbone": "minilm",
        "backbone_weights": weights,
        "steps": 150,
        "learning_rate": 0.05,
    }
    labels = ["card", "loan"] * 40
    result = capsjax.fit(MESSAGES, labels, workdir=tmp_path / "r", baseline=True, **settings).result
    assert result["test_accuracy"] == result["baseline_test_accuracy"] == 1
    shutil.rmtree(weights)
    run = capsjax.load(tmp_path / "r")
    assert run.predict(["The CARDS is late 3", "the loan is late"]).names.tolist() == labels[:2]
    assert run.result["pretrained"].startswith("minilm from")
    (tokens,) = run.input.checked(np.array(["my cards zebra"]))
    assert run.input.words(tokens) == [("my", [0]), ("cards", [1, 2]), ("⁇", [3])]


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"text_length": 600}, "at most 510 tokens"),
        ({"vocabulary": 100}, "vocabulary. has no effect"),
        ({"model": "text"}, "has no effect"),
    ],
)
def test_what_it_cannot_honour_is_refused(weights, settings, fault):
    with pytest.raises(CapsjaxError, match=fault):
        capsjax.fit(MESSAGES, [0, 1] * 40, backbone="minilm", backbone_weights=weights, **settings)


def test_a_missing_or_damaged_tokenizer_is_named(weights):
    for change, fault in (
        (lambda x: x.write_text("{"), "damaged"),
        (lambda x: x.unlink(), "needs"),
    ):
        change(weights / "tokenizer.json")
        with pytest.raises(CapsjaxError, match=fault):
            capsjax.fit(MESSAGES, [0, 1] * 40, backbone="minilm", backbone_weights=weights)
