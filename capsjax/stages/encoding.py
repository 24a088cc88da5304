"""Passes each example through a frozen backbone once, so that only the head is trained."""

import dataclasses
import functools
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from capsjax.console import Bar, counted, duration, say
from capsjax.data import AugmentationConfig, Examples, Preprocessing, labels_of
from capsjax.data.examples import Batch, checksum_of, fingerprint
from capsjax.errors import CapsjaxError
from capsjax.inference.batches import in_batches
from capsjax.inputs import ImageInput, TextInput
from capsjax.models.network import FROZEN
from capsjax.stages.planning import Plan
from capsjax.storage.directory import RunDirectory
from capsjax.tasks import Learner
from capsjax.training import Task

Frozen = Mapping[str, Mapping[str, np.ndarray]]
_IMAGES_AT_ONCE, _TEXTS_AT_ONCE, _CHUNK = 4, 16, 16
_ENOUGH_VIEWS, _MOST_VIEWS = 1000, 4


def frozen_variables(plan: Plan) -> Frozen:
    """The collection that training leaves out, if there is one. A stored run has its own."""
    config = plan.request.config
    if not config.weights or not config.weights.is_outside:
        return {}
    stored = RunDirectory(plan.request.directory).read_backbone()
    return {FROZEN: stored or config.weights.read(config.data.is_offline)}


def on_tokens(plan: Plan, frozen: Frozen) -> Task:
    """The plan's task, for the head alone. An example is encoded when it is first asked for."""
    learner, data = plan.learner, plan.dataset
    encoder, mixing = (
        _Encoder(learner, frozen),
        AugmentationConfig(mixup=learner.augmentation.mixup),
    )
    views = 1
    if learner.augmentation != mixing:
        views += int(np.clip(_ENOUGH_VIEWS // len(data.train), 1, _MOST_VIEWS))
    validation = data.validation and Tokens(data.validation, encoder)
    test = validation if data.test is data.validation else data.test and Tokens(data.test, encoder)
    encoded: Any = {
        "train": Tokens(data.train, encoder, views),
        "validation": validation,
        "test": test,
    }
    input = ImageInput(preprocessing=Preprocessing(encoder.shape, value_range=(0, 1)))
    head = Learner(learner.model.clone(takes_tokens=True), input, learner.kind, mixing)
    task = head.task(dataclasses.replace(data, **encoded))
    identity = plan.task.data_fingerprint or fingerprint(data.train)
    return dataclasses.replace(task, start_from=plan.task.start_from, data_fingerprint=identity)


def encode_now(*splits: Any) -> None:
    """Encodes those of these splits that are `Tokens`, with a forecast of the time."""
    for split in splits:
        if isinstance(split, Tokens):
            split.encode_all()


class Tokens:
    """`Examples` with tokens in place of their inputs. Each view after the first is augmented."""

    def __init__(self, source: Examples, encoder: "_Encoder", views: int = 1) -> None:
        self._source, self._encoder = source, encoder
        self.labels = np.concatenate([labels_of(source)] * views)
        self._rows: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, indices: np.ndarray) -> Batch:
        """The examples at `indices`, stacked."""
        new = np.array(sorted({*indices.tolist()} - self._rows.keys()), int)
        count, encoder = len(self._source), self._encoder
        for some, encode in (
            (new[new < count], encoder.plain),
            (new[new >= count], encoder.changed),
        ):
            if len(some):
                rows = encode(self._source.batch(some % count)["image"], some)
                self._rows.update(zip(some.tolist(), rows, strict=True))
        tokens = np.stack([self._rows[index] for index in indices.tolist()])
        return {"image": tokens, "label": self.labels[indices]}

    def encode_all(self) -> None:
        """Leaves nothing for later."""
        chunks = np.split(np.arange(len(self)), range(_CHUNK, len(self), _CHUNK))
        for number, chunk in enumerate(Bar(chunks, disable=None, leave=False, delay=1)):
            started = time.monotonic()
            self.batch(chunk)
            if number == 2 and (left := (time.monotonic() - started) * len(chunks)) > 10:
                examples = counted(len(self), "example")
                say(f"Passing {examples} through the backbone will take about {duration(left)}.")


@functools.lru_cache(1)
def _known(*_: Any) -> dict[Any, np.ndarray]:
    """The latest backbone's tokens by their examples' checksums, for further folds and the twin."""
    return {}


class _Encoder:
    def __init__(self, learner: Learner, frozen: Frozen) -> None:
        model, input, change = learner.model, learner.input, learner.augmentation
        checksum = functools.reduce(lambda x, y: zlib.crc32(y.data, x), jax.tree.leaves(frozen), 0)
        side = getattr(model, "backbone_side", None)
        self._tokens = _known(checksum, side, model.dtype, repr(input.scale))
        self._at_once = _TEXTS_AT_ONCE if isinstance(input, TextInput) else _IMAGES_AT_ONCE

        @jax.jit
        def encode(own: Frozen, seen: jax.Array) -> Any:
            return model.apply(own, input.scale.normalized(seen), method="encode")

        @jax.jit
        def augmented(stored: jax.Array, numbers: jax.Array) -> jax.Array:
            return input.augmented(change, jax.vmap(jax.random.key)(numbers), stored)

        self._encode = functools.partial(encode, jax.device_put(frozen))
        self._seen, self._augmented = jax.jit(input.seen), augmented
        try:
            self.shape = jax.eval_shape(
                self._encode, np.zeros((1, *input.scale.input_shape))
            ).shape[1:]
        except (KeyError, TypeError) as error:
            raise CapsjaxError(
                f"These weights are not those of {model.backbone}: {error}"
            ) from error

    def plain(self, stored: np.ndarray, _: np.ndarray) -> list[np.ndarray]:
        keys = [checksum_of(x.tobytes()) for x in stored]
        return self._remembered(keys, stored, lambda x: self._encode(self._seen(x)))

    def changed(self, stored: np.ndarray, numbers: np.ndarray) -> list[np.ndarray]:
        """`numbers` seed the changes."""
        seen = np.concatenate(
            [self._augmented(x[None], k[None]) for x, k in zip(stored, numbers, strict=True)]
        )
        return self._remembered([checksum_of(x.tobytes()) for x in seen], seen, self._encode)

    def _remembered(self, keys: list, inputs: np.ndarray, encode: Callable) -> list[np.ndarray]:
        if new := [k for k, key in enumerate(keys) if key not in self._tokens]:
            tokens = in_batches(encode, inputs[new], self._at_once, always_full=True)
            self._tokens.update(zip((keys[k] for k in new), tokens, strict=True))
        return [self._tokens[key] for key in keys]
