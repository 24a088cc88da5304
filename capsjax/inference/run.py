"""A trained model, and the things that can be asked of it."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from capsjax.data import Preprocessing
from capsjax.data.own import SourceConfig
from capsjax.errors import CapsjaxError
from capsjax.inference import scoring, splits
from capsjax.inference.export import write_export
from capsjax.inference.inputs import BATCH_SIZE, Framing, read_batches
from capsjax.models import Classification, TransformingAutoencoder
from capsjax.routing import Routed
from capsjax.storage.files import as_path


class Prediction(NamedTuple):
    """What a classifier makes of `N` images.

    Attributes:
        labels: `[N]`, the index of the highest score.
        scores: `[N, J]`.
        poses: `[N, J, E]`, or None if the model has no capsules.
    """

    labels: np.ndarray
    scores: np.ndarray
    poses: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Run:
    """A trained model, and what it takes to use it.

    Attributes:
        model: the Flax module.
        variables: its variables, as NumPy arrays.
        config: the run's settings, by the names of their flags.
        class_names: in the order of the scores.
        preprocessing: from stored pixels to the model's input. None if the run recorded none.
        framing: prepares each image file before it is resized. Arrays are taken as they are.
        data_fingerprint: the count and a checksum of the examples that it was trained on.
    """

    model: nn.Module
    variables: Mapping[str, Any]
    config: Mapping[str, Any]
    class_names: list[str]
    preprocessing: Preprocessing | None
    framing: Framing | None = None
    data_fingerprint: str | None = None

    @property
    def has_decoder(self) -> bool:
        """Whether the model can draw an image from its capsules."""
        return hasattr(self.model, "decode") and getattr(self.model, "reconstruction", True)

    def predict(self, images: ArrayLike) -> Prediction:
        """Classifies images `[N, H, W, C]`, as stored in the training set: usually uint8."""
        images = self._checked(np.asarray(images))
        # Batches are filled up to a power of two, so that few sizes are ever compiled.
        size = min(BATCH_SIZE, 1 << max(len(images) - 1, 0).bit_length())
        parts = []
        for start in range(0, max(len(images), 1), size):
            batch = images[start : start + size]
            padding = [(0, size - len(batch))] + [(0, 0)] * (batch.ndim - 1)
            parts.append(self._compiled(self._device_variables, np.pad(batch, padding)))
        scores, poses = jax.tree.map(lambda *rows: np.concatenate(rows)[: len(images)], *parts)
        return Prediction(scores.argmax(-1), scores, poses)

    def predict_files(
        self, paths: Sequence[str | os.PathLike], *, skip_unreadable: bool = False
    ) -> Iterator[tuple[list[str], Prediction]]:
        """Classifies image files, folders and `.npz` arrays. It yields them batch by batch."""
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        shape, layout = self._recorded_preprocessing().image_shape, self.config.get("layout")
        for names, images in read_batches(paths, shape, layout, skip_unreadable, self.framing):
            yield names, self.predict(images)

    def evaluate(
        self,
        data_dir: str | os.PathLike | None = None,
        *,
        split: str | None = None,
        threshold: float | None = None,
        eval_examples: int | None = None,
        **source: Any,
    ) -> dict[str, Any]:
        """The `accuracy` on labelled data, and a row of precision and recall for each of `classes`.

        Args:
            data_dir: as for `capsjax train`.
            split: "train", "validation", "test" or "all". By default test, else validation, else
                all. On the data that the run was trained on, these are the splits that it made.
            threshold: scores above it are predicted, and not the highest alone.
            eval_examples: score only this many, drawn at random.
            source: that command's other flags for data, such as `labels` or `dataset`.
        """
        shape = self._recorded_preprocessing().image_shape
        config = SourceConfig().override(data_dir=data_dir and os.fspath(data_dir), **source)
        split, labelled = splits.read_split(config, split, self.config, self.data_fingerprint)
        decoded = splits.decoded_sample(labelled, eval_examples, config, shape, self.framing)
        several = self.config.get("multi_label") or decoded.labelled.is_multi_label
        targets = decoded.labelled.targets(self.class_names, several or threshold is not None)
        examples = decoded.examples(np.arange(len(targets)), targets)
        chunks = np.split(np.arange(len(targets)), range(BATCH_SIZE, len(targets), BATCH_SIZE))
        scores = np.concatenate([self.predict(examples.batch(x)["image"]).scores for x in chunks])
        threshold = scoring.THRESHOLD if threshold is None else threshold
        return {
            "split": split,
            "examples": len(targets),
            "accuracy": scoring.accuracy(targets, scores, threshold),
            "classes": scoring.class_table(targets, scores, self.class_names, threshold),
        }

    def draw(self, poses: np.ndarray | None, labels: np.ndarray) -> np.ndarray:
        """The decoder's drawings, valued 0 to 1, of the capsules `labels` of `[..., J, E]`."""
        if not self.has_decoder:
            raise CapsjaxError("This model has no decoder, so it cannot draw.")
        return np.asarray(self._compiled_decoder(self._device_variables, poses, labels), np.float32)

    def export(self, folder: str | os.PathLike) -> None:
        """Writes the model as StableHLO, from stored images to `scores` and any `poses`."""

        def outputs(images: Array) -> dict[str, Array]:
            scores, poses = self._scores_and_poses(self._device_variables, images)
            return {"scores": scores} | ({} if poses is None else {"poses": poses})

        preprocessing = self._recorded_preprocessing()
        several = self.config.get("multi_label", False)
        write_export(
            as_path(folder), outputs, preprocessing, self.class_names, several, self.framing
        )

    def classify(self, variables: Mapping[str, Any], images: Array) -> Classification:
        """All of the model's outputs for stored images, as a pure function."""
        inputs = self.preprocessing(images) if self.preprocessing else images
        outputs = self.model.apply(variables, inputs)
        if isinstance(outputs, Routed):
            return Classification(outputs.activations, None, outputs.poses, outputs.couplings)
        if isinstance(outputs, Classification):
            return outputs
        if isinstance(outputs, Array):
            return Classification(outputs)
        raise CapsjaxError(
            "To predict, a model must return a Classification, a Routed or an array of scores, "
            f"but {type(self.model).__name__} returns a {type(outputs).__name__}."
        )

    @functools.cached_property
    def _device_variables(self) -> Mapping[str, Any]:
        return jax.device_put(self.variables)

    @functools.cached_property
    def _compiled(self) -> Any:
        return jax.jit(self._scores_and_poses)

    @functools.cached_property
    def _compiled_decoder(self) -> Any:
        return jax.jit(functools.partial(self.model.apply, method="decode"))

    def _scores_and_poses(self, variables: Mapping[str, Any], images: Array) -> Any:
        outputs = self.classify(variables, images)
        return jax.tree.map(lambda x: x.astype(jnp.float32), (outputs.scores, outputs.poses))

    def _recorded_preprocessing(self) -> Preprocessing:
        if isinstance(self.model, TransformingAutoencoder):
            raise CapsjaxError(
                "This run is an auto-encoder, which names no classes. From Python, call "
                "run.model.apply(run.variables, images, transformations)."
            )
        if self.preprocessing is None:
            raise CapsjaxError("This run records no input shape, so it takes only arrays.")
        return self.preprocessing

    def _checked(self, images: np.ndarray) -> np.ndarray:
        if self.preprocessing is None and not isinstance(self.model, TransformingAutoencoder):
            return images
        preprocessing = self._recorded_preprocessing()
        height, width, channels = preprocessing.image_shape
        # A single channel, and a signal's single row, need no axis.
        if [n for n in images.shape[1:] if n > 1] == [
            n for n in (height, width, channels) if n > 1
        ]:
            images = images.reshape(len(images), height, width, channels)
        if images.shape[1:] != (height, width, channels):
            raise CapsjaxError(
                f"This run takes images [N, {height}, {width}, {channels}], but got {images.shape}."
            )
        if (
            preprocessing.takes_bytes
            and images.dtype.kind == "f"
            and 0 < images.max(initial=0) <= 1
        ):
            raise CapsjaxError("This run takes pixels from 0 to 255, but these end at 1.")
        low, high = preprocessing.value_range
        if images.dtype == np.uint8 and images.max(initial=0) > 4 * max(-low, high):
            raise CapsjaxError(
                f"This run was trained on values from {low:g} to {high:g}, but these are 8-bit "
                "pixels. Pass arrays on its own scale."
            )
        return images
