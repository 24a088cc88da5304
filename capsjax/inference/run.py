"""A trained model, and the things that can be asked of it."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from capsjax.data import Preprocessing
from capsjax.data.own import SourceConfig
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError
from capsjax.inference import splits
from capsjax.inference.batches import BATCH_SIZE, read_batches
from capsjax.inference.export import write_export
from capsjax.inputs import INPUTS, Input, input_for
from capsjax.inputs.image import Framing
from capsjax.models import Classification
from capsjax.models.classification import has_decoder
from capsjax.registry import restored
from capsjax.routing import Routed
from capsjax.storage.files import as_path
from capsjax.storage.outputs import Outputs
from capsjax.storage.splits import StoredSplits
from capsjax.tasks import TASKS, Predictions, TaskKind
from capsjax.tasks.classification import THRESHOLD
from capsjax.tasks.uncertainty import Scored, Trials
from capsjax.training import TrainingConfig

_MOST_PIXELS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True)
class Run:
    """A trained model, and what it takes to use it.

    Attributes:
        model: the Flax module.
        variables: its variables, as NumPy arrays.
        config: the run's settings, by the names of their flags.
        class_names: in the order of the scores.
        preprocessing: from stored examples to the model's input. None if the run recorded none.
        framing: prepares each image file before it is resized. Arrays are taken as they are.
        data_fingerprint: the count and a checksum of the examples that it was trained on.
        details: the rest of its `config.json`, which names its task and its input, and the
            `directory` that it is in.
    """

    model: nn.Module
    variables: Mapping[str, Any]
    config: Mapping[str, Any]
    class_names: list[str]
    preprocessing: Preprocessing | None
    framing: Framing | None = None
    data_fingerprint: str | None = None
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def task(self) -> TaskKind:
        """What the model was trained to do."""
        facts = {"class_names": self.class_names, **self._kinds["task_facts"]}
        return restored(TASKS, self._kinds["task"], self.config, settings=self.config, **facts)

    @functools.cached_property
    def input(self) -> Input:
        """What its examples are."""
        fields = {"preprocessing": self.preprocessing, **self._kinds["input_facts"]}
        fields |= {"framing": self.framing} if self.framing else {}
        return restored(INPUTS, self._kinds["input"], self.config, **fields)

    @property
    def has_decoder(self) -> bool:
        """Whether the model can draw an image from its capsules."""
        return has_decoder(self.model)

    def predict(self, images: ArrayLike) -> Any:
        """The answers for `[N, H, W, C]`, as stored in the training set: usually uint8.

        A run on text takes strings, and a segmentation takes a list of examples of any sizes.
        A classifier gives a `Prediction`. Other tasks give their arrays by name.
        """
        return self.task.packaged(self.predictions(images))

    def predict_files(
        self, paths: Sequence[str | os.PathLike], *, skip_unreadable: bool = False
    ) -> Iterator[tuple[list[str], Any]]:
        """`predict` for files, folders and `.npz` arrays. It yields names and answers."""
        for names, examples in self.read_files(paths, skip_unreadable=skip_unreadable):
            yield names, self.predict(examples)

    def read_files(
        self, paths: Sequence[str | os.PathLike], *, skip_unreadable: bool = False
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        """The names and the stored examples that `predict_files` works on."""
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        self.task.asked()
        trained = SourceConfig.from_dict(self.config)
        how = {name: getattr(trained, name) for name in ("layout", "text_column", "input_columns")}
        options = Options(**how, skip_unreadable=skip_unreadable)
        return read_batches(paths, self.input, options)

    def predictions(self, examples: ArrayLike) -> Predictions:
        """`predict`, with the arrays by name whatever the task."""
        self.task.asked()
        return self.task.predict(self.input, examples, self._forward)

    def evaluate(
        self,
        data_dir: str | os.PathLike | None = None,
        *,
        split: str | None = None,
        threshold: float | None = None,
        eval_examples: int | None = None,
        **source: Any,
    ) -> dict[str, Any]:
        """The task's metrics on labelled data.

        A classifier gives its `accuracy`, and a row of precision and recall for each of `classes`.

        Args:
            data_dir: as for `capsjax train`. By default, the data that the run was trained on.
            split: "train", "validation", "test" or "all". By default test, else validation, else
                all, but never an example that the run learnt from. On the data that it was trained
                on, these are the splits that it made.
            threshold: scores above it are predicted, and not the highest alone.
            eval_examples: score only this many, drawn at random.
            source: that command's other flags for data, such as `labels` or `dataset`.
        """
        counted, task, scored, targets = self._test(
            data_dir, split, threshold, eval_examples, **source
        )
        return counted | Trials(task, [[scored]]).result() | task.conclusions(scored.kept, targets)

    def _test(
        self,
        data_dir: str | os.PathLike | None,
        split: str | None = None,
        threshold: float | None = None,
        eval_examples: int | None = None,
        **source: Any,
    ) -> tuple[dict[str, Any], TaskKind, Scored, np.ndarray]:
        task = self.task.asked(**{} if threshold is None else {"threshold": threshold})
        if ignored := source.get("ignore_labels"):  # a task leaves out the pixels of masks itself
            ignored = (*(task.settings.get("ignore_labels") or ()), *ignored)
            task = dataclasses.replace(task, settings={**task.settings, "ignore_labels": ignored})
        source["data_dir"] = data_dir and os.fspath(data_dir)
        split, decoded = self._reader.read(source, split, eval_examples)
        targets = task.targets(decoded.labelled)
        examples = task.examples(decoded, np.arange(len(targets)), targets, "test")
        parts, size = [], self._batch_size
        for chunk in np.split(np.arange(len(examples)), range(size, len(examples), size)):
            batch = examples.batch(chunk)
            predictions = self._forward(batch["image"])
            scored = task.metrics(predictions, jax.numpy.asarray(batch["label"]))
            parts.append(jax.device_get((scored, task.kept(predictions, batch))))
        metrics, kept = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
        counted = {"split": split, "examples": len(targets)}
        groups = np.unique(decoded.labelled.groups, return_inverse=True)[1]
        return (
            counted,
            task,
            Scored.of(task, metrics, kept, groups if len(groups) else None),
            targets,
        )

    def splits_of_its_data(self) -> StoredSplits | None:
        """The split of each example, if the run was trained on a user's data."""
        return self._reader.stored_splits({})

    def draw(self, poses: np.ndarray | None, labels: np.ndarray) -> np.ndarray:
        """The decoder's drawings, valued 0 to 1, of the capsules `labels` of `[..., J, E]`."""
        if not self.has_decoder:
            raise CapsjaxError("This model has no decoder, so it cannot draw.")
        with self._precision():
            drawings = self._compiled_decoder(self._device_variables, poses, labels)
        return np.asarray(drawings, np.float32)

    def export(
        self,
        folder: str | os.PathLike,
        *,
        overwrite: bool = False,
        batch_size: int | None = None,
        platform: str | None = None,
    ) -> None:
        """Writes the model as StableHLO, from stored examples to its `predictions`.

        Args:
            folder: where the files go.
            overwrite: whether to replace files there that no export wrote, or that were edited.
            batch_size: fixes the batch, as IREE needs. By default a batch may have any size.
            platform: "cpu", "cuda" or "tpu". By default all three, or the CPU for a fixed batch.
        """
        notes = self.task.asked().export_notes() | self.input.export_notes()
        outputs = Outputs("export", overwrite=overwrite, fills_folder=True)
        outputs = outputs.sparing(self.config, self.details.get("directory"))
        function = functools.partial(self._predictions, self._device_variables)
        write_export(as_path(folder), outputs, function, self.input, notes, batch_size, platform)

    def classify(self, variables: Mapping[str, Any], images: Array) -> Classification:
        """All of the model's outputs for stored examples, as a pure function."""
        with self._precision():
            outputs = self.model.apply(variables, self.input(images))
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

    @property
    def _reader(self) -> splits.SplitReader:
        return splits.SplitReader(self.input, self.task, self.details)

    @property
    def _batch_size(self) -> int:
        """A power of two, which is lower for large examples."""
        shape = self.preprocessing.image_shape[:-1] if self.preprocessing else ()
        return min(
            BATCH_SIZE, 1 << (max(_MOST_PIXELS_AT_ONCE // math.prod(shape), 1).bit_length() - 1)
        )

    def _forward(self, stored: np.ndarray) -> Predictions:
        # Batches are filled up to a power of two, so that few sizes are ever compiled.
        size = min(self._batch_size, 1 << max(len(stored) - 1, 0).bit_length())
        parts = []
        for start in range(0, max(len(stored), 1), size):
            batch = stored[start : start + size]
            padding = [(0, size - len(batch))] + [(0, 0)] * (batch.ndim - 1)
            parts.append(self._compiled(self._device_variables, np.pad(batch, padding)))
        return jax.tree.map(lambda *rows: np.concatenate(rows)[: len(stored)], *parts)

    @functools.cached_property
    def _kinds(self) -> dict[str, Any]:
        """A model that a bare `train` call trained is taken for a classifier of arrays."""
        input = input_for(self.preprocessing.image_shape) if self.preprocessing else "array"
        several = {"threshold": THRESHOLD} if self.config.get("multi_label") else {}
        task = {"task": "classification", "task_facts": several or {"labels_per_example": 1}}
        own = {"task_facts": {}} if "task" in self.details else task
        return {"input": input, "input_facts": {}, **own, **self.details}

    @functools.cached_property
    def _device_variables(self) -> Mapping[str, Any]:
        return jax.device_put(self.variables)

    @functools.cached_property
    def _compiled(self) -> Any:
        return jax.jit(self._predictions)

    @functools.cached_property
    def _compiled_decoder(self) -> Any:
        return jax.jit(functools.partial(self.model.apply, method="decode"))

    def _predictions(self, variables: Mapping[str, Any], examples: Array) -> Predictions:
        return self.task.predictions(self.classify(variables, examples))

    def _precision(self) -> Any:
        trained_with = self.config.get("matmul_precision", "default")
        return TrainingConfig(matmul_precision=trained_with).precision_scope()
