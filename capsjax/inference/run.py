"""A trained model, and the things that can be asked of it."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from capsjax.data import Examples, Preprocessing
from capsjax.data.own import SourceConfig
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError
from capsjax.inference import objects, scoring, splits
from capsjax.inference.batches import (
    BATCH_SIZE,
    Sizes,
    are_places,
    in_batches,
    read_batches,
    sizes_of,
    stored_examples,
)
from capsjax.inference.describing import described
from capsjax.inference.explaining import shares_of_places
from capsjax.inference.export import FORMATS, as_onnx, as_stablehlo
from capsjax.inference.familiarity import Reference
from capsjax.inference.hoisting import Hoisted
from capsjax.inference.objects import Found, Search
from capsjax.inputs import INPUTS, ImageInput, Input, TableInput, input_for
from capsjax.inputs.image import Framing
from capsjax.keywords import called_from
from capsjax.models import MODELS, Classification
from capsjax.models.classification import has_decoder
from capsjax.registry import restored
from capsjax.storage.copies import files_of, write_copy
from capsjax.storage.directory import FAMILIARITY, RunDirectory
from capsjax.storage.files import as_path, read_file
from capsjax.storage.outputs import Outputs
from capsjax.storage.splits import StoredSplits
from capsjax.tasks import (
    TASKS,
    AutoencodingTask,
    ClassificationTask,
    Learner,
    Predictions,
    RegressionTask,
    SegmentationTask,
    TaskKind,
)
from capsjax.tasks.calibration import USUAL_SLOPE, Calibration
from capsjax.tasks.classification import THRESHOLD, Prediction
from capsjax.tasks.dividing import examples_at
from capsjax.tasks.preparing import data_or_place
from capsjax.tasks.uncertainty import Scored, Trials
from capsjax.training import TrainingConfig, parallel
from capsjax.training.evaluation import FEATURES
from capsjax.training.programs import Program

_MOST_PIXELS_AT_ONCE = 2**20
_EXPLAINED_AT_ONCE = 16


@dataclasses.dataclass(frozen=True, repr=False)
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
            `directory` that it is in, with the last `step` there.
        result: the contents of its `result.json`, which are empty until it has finished.
        files: those of its directory, if it was trained without one.
        reference: what `familiarity` is measured against, if the run stored one.
    """

    model: nn.Module
    variables: Mapping[str, Any]
    config: Mapping[str, Any]
    class_names: list[str]
    preprocessing: Preprocessing | None
    framing: Framing | None = None
    data_fingerprint: str | None = None
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    result: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    files: Mapping[str, bytes] | None = None
    reference: Reference | None = None

    @functools.cached_property
    def task(self) -> TaskKind:
        """What the model was trained to do."""
        facts = {"class_names": self.class_names, **self._kinds["task_facts"]}
        facts |= self.result.get("tuned", {})
        task = restored(TASKS, self._kinds["task"], self.config, settings=self.config, **facts)
        if isinstance(task, ClassificationTask):
            return dataclasses.replace(task, calibration=self._calibration(task))
        return task

    @functools.cached_property
    def input(self) -> Input:
        """What its examples are."""
        fields = {"preprocessing": self.preprocessing, **self._kinds["input_facts"]}
        fields |= {"framing": self.framing} if self.framing else {}
        return restored(INPUTS, self._kinds["input"], self.config, **fields)

    @property
    def classes(self) -> np.ndarray:
        """The labels as the user gave them, in the order of the scores."""
        task = self.task
        return task.classes if isinstance(task, ClassificationTask) else np.array(self.class_names)

    @property
    def has_decoder(self) -> bool:
        """Whether the model can draw an image from its capsules."""
        return has_decoder(self.model)

    @called_from("python")
    def predict(self, data: Any) -> Any:
        """The answers for whatever `fit` takes, or for one example, resized as in training.

        A classifier gives a `Prediction`. Other tasks give their arrays by name: regression its
        `values`, and segmentation a `mask` for each example. Each has a `familiarity`, and given
        a path `paths` too. It warns if many inputs are unlike the training data.
        """
        self.asked()
        examples, sizes, names = self._examples(data, self.input)
        found = self.predictions(examples, sizes)
        if self.reference and "familiarity" in found:
            self.reference.warn_if_unlike(found["familiarity"])
        answer = self.task.answers(found)
        if names is None:
            return answer
        if isinstance(answer, Prediction):
            answer.paths = names
        return answer | {"paths": names} if isinstance(answer, dict) else answer

    @called_from("python")
    def explain(self, data: Any) -> np.ndarray:
        """`[N, H, W]`: the share that each place of each image gave to its predicted class.

        It is read from the votes and the couplings, with no gradient, and each map sums to 1.
        `data` is as for `predict`, and the maps have the size that the run brings its images to.
        """
        self.asked()
        return self.explanations(self._examples(data, self.input)[0])

    @called_from("python")
    def objects(
        self,
        scenes: Any,
        *,
        threshold: float = objects.THRESHOLD,
        most: int = objects.MOST,
        side: float | None = None,
    ) -> list[list[Found]]:
        """For an `equivariant` model: the objects in each scene, the best first.

        Args:
            scenes: as for `predict`, but of any size, as they are not resized.
            threshold: the score that an object must pass.
            most: the limit on the objects of a scene.
            side: how many of a scene's pixels the longer side of a training image would span. By
                default as many as it has, so that the objects are as large as in training.
        """
        finder = self.finder(threshold, most, side)
        return [finder(scene) for scene in self._examples(scenes, self.scene_input)[0]]

    def predict_files(
        self, paths: Sequence[str | os.PathLike], *, skip_unreadable: bool = False
    ) -> Iterator[tuple[list[str], Any]]:
        """`predict` for files, folders and `.npz` arrays. It yields names and answers."""
        for names, examples in self.read_files(paths, skip_unreadable=skip_unreadable):
            yield names, self.task.answers(self.predictions(examples, sizes_of(names)))

    def read_files(
        self,
        paths: Sequence[str | os.PathLike],
        *,
        skip_unreadable: bool = False,
        input: Input | None = None,
        **how: Any,
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        """The names and the stored examples that `predict_files` works on.

        `how` may give a table's `encoding` or its `decimal` mark. An `input` replaces the run's.
        """
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        self.asked()
        options = self._reading._replace(skip_unreadable=skip_unreadable, **how)
        return read_batches(paths, input or self.input, options)

    def predictions(self, examples: Any, sizes: Sizes | None = None) -> Predictions:
        """The task's arrays by name, for examples that have the stored size.

        Any `positions` are in the pixels of the `sizes` that the examples were resized from.
        """
        if isinstance(task := self.asked(), SegmentationTask):
            return task.segmented(self.input, examples, self._with_familiarity)
        found = self._with_familiarity(self.input.checked(np.asarray(examples)))
        if "positions" in found and sizes and isinstance(self.input, ImageInput):
            found["positions"] = self.input.unresized(found["positions"], np.array(sizes))
        return task.answers(found) if isinstance(task, RegressionTask) else found

    def explanations(self, examples: Any) -> np.ndarray:
        """`explain`, for examples that have the stored size."""
        if not isinstance(self.task, ClassificationTask) or not isinstance(self.input, ImageInput):
            raise CapsjaxError("Only a run that classifies images can explain its predictions.")
        size = self.input.scale.image_shape[:2]

        def shares(stored: Any) -> Array:
            return shares_of_places(self.model, self._device_variables, self.input(stored), size)

        with self._precision():
            return in_batches(shares, self.input.checked(np.asarray(examples)), _EXPLAINED_AT_ONCE)

    def finder(
        self, threshold: float | None, most: int, side: float | None
    ) -> Callable[[np.ndarray], list[Found]]:
        """`objects`, as a function of one scene that `scene_input` has read."""
        if not isinstance(self.task, ClassificationTask) or not hasattr(self.model, "objects"):
            raise CapsjaxError(
                "Only a classifier that was trained with --model=equivariant can find objects."
            )
        search = Search.of(threshold=threshold, most=most, side=side)
        return objects.finder(
            self.model, self._device_variables, self.scene_input, self.classes, search
        )

    @functools.cached_property
    def scene_input(self) -> Input:
        """Its input, but leaving each image at its own size."""
        return dataclasses.replace(self.input, keeps_size=True)

    @called_from("python")
    def evaluate(
        self,
        data: Any = None,
        labels: Any = None,
        *,
        groups: Any = None,
        split: str | None = None,
        threshold: float | None = None,
        eval_examples: int | None = None,
        **source: Any,
    ) -> dict[str, Any]:
        """The task's metrics on labelled data, with their intervals.

        A classifier gives its `accuracy`, and a row of precision and recall for each of `classes`.

        Args:
            data, labels, groups: as for `fit`. By default, the files that the run was trained on.
            split: "train", "validation", "test" or "all". By default test, else validation, else
                all, but never an example that the run learnt from. On the data that it was trained
                on, these are the splits that it made.
            threshold: scores above it are predicted, and not the highest alone.
            eval_examples: score only this many, drawn at random.
            source: other settings for reading data, such as `label_column` or `dataset`.
        """
        task = self.asked(**{} if threshold is None else {"threshold": threshold})
        if ignored := source.get("ignore_labels"):  # a task leaves out the pixels of masks itself
            ignored = (*(task.settings.get("ignore_labels") or ()), *ignored)
            task = dataclasses.replace(task, settings={**task.settings, "ignore_labels": ignored})
        given, place = data_or_place(data, labels, groups)
        return self._evaluated(task, splits.TestData(source | place, given), split, eval_examples)

    def scored(
        self, examples: Examples, groups: np.ndarray | None = None, task: TaskKind | None = None
    ) -> Scored:
        """`evaluate`, for stored examples and in detail. `groups` numbers each one's group."""
        learner = Learner(self.model, self.input, task or self.task)
        return scoring.scored(learner, self.forward, examples, groups, self._batch_size)

    def forward(self, stored: np.ndarray) -> Predictions:
        """The task's `predictions` for stored examples or patches, unchecked."""
        return _without_features(self._in_batches(stored))

    def save(self, path: str | os.PathLike) -> None:
        """Writes a copy of the run that `load` opens. It never replaces another run."""
        parallel.from_leader(lambda: write_copy(self._files(), RunDirectory(path)))

    def asked(self, **options: Any) -> TaskKind:
        """Its task under options of `predict` or `evaluate`, such as `threshold`."""
        if isinstance(self.task, AutoencodingTask):
            raise CapsjaxError(
                "This run is an auto-encoder, which names no classes. From Python, call "
                "run.model.apply(run.variables, images, transformations)."
            )
        if unknown := options.keys() - vars(self.task).keys():
            raise CapsjaxError(f"--{min(unknown)} does not apply to this run's task.")
        return dataclasses.replace(self.task, **options) if options else self.task

    def kept_in(
        self,
        directory: RunDirectory,
        step: int,
        result: Mapping[str, Any],
        is_temporary: bool = False,
    ) -> Self:
        """This run, as `directory` has it at `step`. It takes the files of a temporary one."""
        stored = read_file(directory.path / FAMILIARITY) if result else None
        run = dataclasses.replace(
            self, result=result, reference=Reference.from_bytes(stored) if stored else None
        )
        if is_temporary:
            return dataclasses.replace(run, files=files_of(directory))
        details = {**self.details, "directory": str(directory), "step": step}
        return dataclasses.replace(run, details=details)

    def splits_of_its_data(self) -> StoredSplits | None:
        """The split of each example, if the run was trained on a user's data."""
        return self._reader.stored_splits(splits.TestData())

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
        format: str = "stablehlo",
        overwrite: bool = False,
        batch_size: int | None = None,
        platform: str | None = None,
    ) -> list[str]:
        """Writes the model, from stored examples to its `predictions`, and gives the files' names.

        Args:
            folder: where the files go.
            format: "stablehlo" or "onnx". The last two arguments are for StableHLO.
            overwrite: whether to replace files there that no export wrote, or that were edited.
            batch_size: fixes the batch, as IREE needs. By default a batch may have any size.
            platform: "cpu", "cuda" or "tpu". By default all three, or the CPU for a fixed batch.
        """
        task = self.asked()
        if format not in FORMATS:
            raise CapsjaxError(f"--format must be {' or '.join(FORMATS)}, not {format}.")
        if format == "onnx" and (batch_size or platform):
            raise CapsjaxError(
                "ONNX takes any batch anywhere. Leave out --batch_size and --platform."
            )
        outputs = Outputs("export", overwrite=overwrite, fills_folder=True)
        outputs = outputs.sparing(self.config, self.details.get("directory"))

        def function(examples: Array) -> Predictions:
            return _without_features(self._predictions(self._device_variables, examples))

        if format == "onnx":
            files = as_onnx(function, self.input, task)
        else:
            files = as_stablehlo(function, self.input, task, batch_size, platform)
        outputs.write({as_path(folder) / name: data for name, data in files.items()})
        return list(files)

    def classify(self, variables: Mapping[str, Any], images: Array) -> Classification:
        """All of the model's outputs for stored examples, as a pure function."""
        with self._precision():
            return self._learner.classify(variables, images)

    def __repr__(self) -> str:
        return described(self.model, self.input, self.task, self.details, self.result)

    def __getstate__(self) -> dict[str, Any]:
        """Without what it has compiled, so that scikit-learn can send it to another process."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _examples(self, data: Any, input: Input) -> tuple[Any, Sizes | None, np.ndarray | None]:
        """The stored examples, the sizes that they came in, and the names of any that are files."""
        if not are_places(data, input):
            return *stored_examples(data, input, self._reading), None
        paths, batches = zip(*self.read_files(data, input=input), strict=True)
        names = [name for batch in paths for name in batch]
        return [x for batch in batches for x in batch], sizes_of(names), np.array(names)

    def _evaluated(
        self, task: TaskKind, source: splits.TestData, split: str | None, count: int | None
    ) -> dict[str, Any]:
        split, scored = self._scored(task, source, split, count)
        counted = {"split": split, "examples": len(scored.units)}
        return counted | Trials(task, [[scored]]).result() | scored.tables(task)

    def _scored(
        self, task: TaskKind, source: splits.TestData, split: str | None, count: int | None
    ) -> tuple[str, Scored]:
        split, decoded = self._reader.read(source, split, count)
        targets = task.targets(decoded.labelled)
        examples = examples_at(np.arange(len(targets)), "test", decoded, task, targets)
        groups = np.unique(decoded.labelled.groups, return_inverse=True)[1]
        return split, self.scored(examples, groups if len(groups) else None, task)

    def _calibration(self, task: ClassificationTask) -> Calibration:
        if learnt := self.result.get("calibration"):
            return Calibration(**learnt)
        name, several = self.config.get("model", ""), task.has_several
        spec = MODELS.spec(name) if name in MODELS else None
        are_lengths = spec and spec.has_capsules and not spec.has_logits and not several
        return Calibration(USUAL_SLOPE) if are_lengths else Calibration()

    def _files(self) -> Mapping[str, bytes]:
        if self.files:
            return self.files
        if "directory" not in self.details:
            raise CapsjaxError("This model is of no run directory, so there is none to copy.")
        directory = RunDirectory(self.details["directory"])
        directory.require_config()
        latest = directory.checkpoints.latest()
        if not latest or latest.step != self.details["step"]:
            raise CapsjaxError(f"The run in {directory} has been trained since. Load it again.")
        return files_of(directory)

    @functools.cached_property
    def _reading(self) -> Options:
        trained = SourceConfig.from_dict(self.config)
        names = ("layout", "text_column", "input_columns", "categories", "decimal", "tidy_tables")
        how = {name: getattr(trained, name) for name in (*names, "folders_only", "modalities")}
        return Options(**how)

    @property
    def _reader(self) -> splits.SplitReader:
        return splits.SplitReader(self.input, self.task, self.details, self.files or {})

    @property
    def _learner(self) -> Learner:
        return Learner(self.model, self.input, self.task)

    @functools.cached_property
    def _batch_size(self) -> int:
        """A power of two, which is lower for large examples."""
        shape = self.preprocessing.image_shape[:-1] if self.preprocessing else ()
        return min(
            BATCH_SIZE, 1 << (max(_MOST_PIXELS_AT_ONCE // math.prod(shape), 1).bit_length() - 1)
        )

    def _with_familiarity(self, stored: np.ndarray) -> Predictions:
        found = self._in_batches(stored)
        known = (
            {"familiarity": self.reference.familiarity(found[FEATURES])} if self.reference else {}
        )
        return _without_features(found) | known

    def _in_batches(self, stored: np.ndarray) -> Predictions:
        # Rows of a table cost little, and in one size of batch they always round alike.
        always_full = isinstance(self.input, TableInput)
        with self._precision():
            return in_batches(self._compiled, stored, self._batch_size, always_full)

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
        with jax.ensure_compile_time_eval():  # they outlast any trace that first asks for them
            return jax.device_put(self.variables)

    @property
    def _program(self) -> Program:
        return self._learner.program(Learner.predictions)

    @functools.cached_property
    def _compiled(self) -> Hoisted:
        return Hoisted(self._program, self._device_variables)

    @functools.cached_property
    def _compiled_decoder(self) -> Any:
        return jax.jit(functools.partial(self.model.apply, method="decode"))

    def _predictions(self, variables: Mapping[str, Any], examples: Array) -> Predictions:
        with self._precision():
            return self._learner.predictions(variables, examples)

    @functools.cached_property
    def _precision(self) -> Callable[[], Any]:
        trained_with = self.config.get("matmul_precision", "default")
        return TrainingConfig(matmul_precision=trained_with).precision_scope


def _without_features(found: Predictions) -> Predictions:
    return {name: x for name, x in found.items() if name != FEATURES}
