"""Passes each example through a frozen backbone once, so that only the head is trained."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from capsjax.console import Bar, counted, say
from capsjax.data import Arrays, Examples, Preprocessing, labels_of
from capsjax.data.examples import checksum_of, fingerprint
from capsjax.errors import CapsjaxError
from capsjax.inference.batches import in_batches
from capsjax.inputs import ImageInput
from capsjax.models.network import FROZEN
from capsjax.stages.planning import Plan
from capsjax.storage.directory import RunDirectory
from capsjax.tasks import Learner
from capsjax.training import Task

Frozen = Mapping[str, Mapping[str, np.ndarray]]
_AT_ONCE = 4


def frozen_variables(plan: Plan) -> Frozen:
    """The collection that training leaves out, if there is one. A stored run has its own."""
    config = plan.request.config
    if not config.weights or not config.weights.is_outside:
        return {}
    stored = RunDirectory(plan.request.directory).read_backbone()
    return {FROZEN: stored or config.weights.read(config.data.is_offline)}


def on_tokens(plan: Plan, frozen: Frozen) -> Task:
    """The plan's task, for the head alone."""
    learner, data = plan.learner, plan.dataset
    encoder = _Encoder(learner, frozen)
    splits = {id(x): x for x in (data.train, data.validation, data.test) if x}
    encoded = {key: encoder.examples(x) for key, x in splits.items()}
    train = encoded[id(data.train)]
    test, validation = encoded.get(id(data.test), data.test), encoded.get(id(data.validation))
    scale = Preprocessing(train.arrays["image"].shape[1:], value_range=(0, 1))
    model = learner.model.clone(takes_tokens=True)
    head = dataclasses.replace(learner, model=model, input=ImageInput(preprocessing=scale))
    task = head.task(dataclasses.replace(data, train=train, test=test, validation=validation))
    identity = plan.task.data_fingerprint or fingerprint(data.train)
    return dataclasses.replace(task, start_from=plan.task.start_from, data_fingerprint=identity)


@functools.lru_cache(1)
def _known(*_: Any) -> dict[np.uint64, np.ndarray]:
    """The latest backbone's tokens by their images' checksums, for further folds and the twin."""
    return {}


class _Encoder:
    def __init__(self, learner: Learner, frozen: Frozen) -> None:
        model, self._name = learner.model, learner.model.backbone
        checksum = zlib.crc32(b"".join(x.tobytes() for x in jax.tree.leaves(frozen)))
        self._tokens = _known(checksum, model.backbone_side, repr(learner.input.scale))
        encode = jax.jit(lambda own, x: model.apply(own, learner.input(x), method="encode"))
        self._encode = functools.partial(encode, jax.device_put(frozen))
        try:
            jax.eval_shape(self._encode, np.zeros((1, *learner.input.scale.image_shape)))
        except (KeyError, TypeError) as error:
            raise CapsjaxError(f"These weights are not those of {self._name}: {error}") from error

    def examples(self, examples: Examples) -> Arrays:
        """With tokens in place of the images."""
        rows = []
        say(f"Passing {counted(len(examples), 'image')} through {self._name}")
        for start in Bar(range(0, len(examples), _AT_ONCE), disable=None, leave=False):
            images = examples.batch(np.arange(start, min(start + _AT_ONCE, len(examples))))["image"]
            keys = [checksum_of(image.tobytes()) for image in images]
            if new := [k for k, key in enumerate(keys) if key not in self._tokens]:
                tokens = in_batches(self._encode, images[new], _AT_ONCE, always_full=True)
                self._tokens.update(zip((keys[k] for k in new), tokens, strict=True))
            rows += [self._tokens[key] for key in keys]
        return Arrays({"image": np.stack(rows), "label": labels_of(examples)})
