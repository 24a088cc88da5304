"""Every built-in model, small and untrained, as `fit` would plan it."""

import json

import numpy as np
import safetensors.numpy
import tokenizers

from capsjax.models import MODELS
from capsjax.stages import encoding
from capsjax.stages.calling import requested
from capsjax.stages.planning import choose
from capsjax.stages.reading import read
from tests.helpers import write_files
from tests.tasks import dinov2_features, minilm_features

NAMES = MODELS.names()
WORDS = ["the", "is", "my", "card", "loan", "late", "lost", "##s", *map(str, range(40))]
COUNT = 24


def random_backbone(folder, features):
    """A folder for `--backbone_weights`, with one small layer."""
    shapes = json.loads(features.RECORD.read_text())["shapes"]
    vocabulary = {word: k for k, word in enumerate(WORDS, 1)} | {"[UNK]": 100}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    files = {"model.safetensors": safetensors.numpy.save(dinov2_features.random_tensors(shapes))}
    return write_files(folder / "weights", files | {"tokenizer.json": tokenizer.to_str().encode()})


def data_for(name):
    random, labels = np.random.default_rng(0), np.arange(COUNT) % 3
    if MODELS.spec(name).axes == (1,):
        return [" ".join(random.choice(WORDS[:7], 3 + k % 5)) for k in range(COUNT)], labels
    if name.startswith("table"):
        return random.normal(50, 9, (COUNT, 5)), labels
    side = 16 if name.startswith(("equivariant", "deep")) or "unet" in name else 36
    images = random.integers(256, size=(COUNT, side, side, 3), dtype=np.uint8)
    return images, images[..., 0] // 86 if "unet" in name else labels


def planned(name, folder, data=None, **settings):
    """The plan, and any frozen variables."""
    if name.startswith("minilm"):
        settings |= {
            "backbone": "minilm",
            "backbone_weights": random_backbone(folder, minilm_features),
        }
    elif name.startswith("dinov2"):
        settings |= {
            "backbone_side": 56,
            "backbone_weights": random_backbone(folder, dinov2_features),
        }
    elif name.startswith("resnet"):
        settings |= {"backbone_side": 32}
    elif name in ("capsnet", "cnn", "pooled_cnn", "multimnist_cnn", "affnist_cnn"):
        settings |= {"conv_channels": 16}
    settings |= {"model": name, "batch_size": 4}
    with requested(*(data or data_for(name)), None, None, True, settings) as request:
        plan = choose(read(request))
    return plan, encoding.frozen_variables(plan)
