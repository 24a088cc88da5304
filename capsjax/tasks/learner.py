"""Joins a model, an input and a kind of task into a `Task` for the loop."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax import frames
from capsjax.data import AugmentationConfig, Dataset, Preprocessing
from capsjax.data.augmentation import mix
from capsjax.data.examples import Batch
from capsjax.errors import CapsjaxError
from capsjax.inputs import INPUTS, Input
from capsjax.losses import reconstruction_loss
from capsjax.models import AutoencoderConfig, Classification, NetworkConfig, build_model
from capsjax.models.classification import across_devices, classified
from capsjax.models.network import check_suits
from capsjax.registry import facts_of
from capsjax.routing import Routed
from capsjax.tasks import reuse
from capsjax.tasks.autoencoding import AutoencodingTask
from capsjax.tasks.base import TASKS, Predictions, TaskKind, selectable
from capsjax.tasks.classification import ClassificationTask, known_in
from capsjax.tasks.diagnosis import diagnosis
from capsjax.tasks.influence import numbers_in
from capsjax.tasks.segmentation import SegmentationTask
from capsjax.tasks.uncertainty import Scored
from capsjax.training.evaluation import FEATURES
from capsjax.training.programs import Program
from capsjax.training.task import Task, Variables

# Marks a prediction that was given a second axis, so that the loop does not report its mean.
_COLUMN = "[]"


@dataclasses.dataclass(frozen=True)
class Learner:
    """A model, with the input before it and the task after it.

    Attributes:
        reconstruction_weight: of the summed squared error of the decoder, if there is one.
    """

    model: nn.Module
    input: Input
    kind: TaskKind
    augmentation: AugmentationConfig = dataclasses.field(default_factory=AugmentationConfig)
    reconstruction_weight: float = 0.0005

    @property
    def preprocessing(self) -> Preprocessing:
        """From stored examples to the model's input."""
        return self.input.scale

    def task(self, dataset: Dataset) -> Task:
        """The task of learning `dataset`."""
        kind = self.kind
        selected_by = kind.settings.get("select_by") or kind.selection[0]
        if selected_by not in (directions := selectable(kind)):
            raise CapsjaxError(f"For this task, --select_by is one of {', '.join(directions)}.")
        return Task(
            init=self.program(Learner.init),
            objective=self.program(Learner.objective),
            train=dataset.train,
            measure=self.program(Learner.measure),
            validation=dataset.validation,
            test=dataset.test or None,
            selected_by=selected_by,
            higher_is_better=directions[selected_by],
            summarize=lambda results: numbers_in(kind.figures(self.predictions_in(results))),
            diagnose=diagnosis(kind, dataset) if isinstance(kind, ClassificationTask) else None,
            data_fingerprint=dataset.fingerprint,
            shrink_advice="lower --patch_size or --width"
            if kind.is_dense
            else "shrink the network, as with --conv_channels, --primary_types or --width",
        )

    def program(self, method: Callable[..., Any]) -> Program:
        """One of these methods, in a form whose compiled code learners of other data can share."""
        signature = type(self) is Learner and reuse.signature(self.model, self.input, self.kind)
        if not signature:
            return Program.of(getattr(self, method.__name__))

        def function(numbers: Any, *arguments: Any) -> Any:
            input, kind = reuse.with_numbers(self.input, self.kind, numbers)
            return method(dataclasses.replace(self, input=input, kind=kind), *arguments)

        own = method, self.augmentation, self.reconstruction_weight
        return Program((*own, signature), function, reuse.numbers_of(self.input, self.kind))

    def details(self) -> dict[str, Any]:
        """What `config.json` must hold for the run to be loaded."""
        input = INPUTS.name_of(type(self.input))
        # A study has no flags for the options of its input, so those are stored as facts.
        unflagged = (
            k for k, x in INPUTS.options(input).items() if x.name not in self.kind.settings
        )
        return {
            "task": TASKS.name_of(type(self.kind)),
            "task_facts": facts_of(self.kind),
            "input": input,
            "input_facts": facts_of(self.input) | {k: getattr(self.input, k) for k in unflagged},
            "preprocessing": dataclasses.asdict(self.preprocessing),
        }

    def init(self, key: Array) -> Variables:
        """The model's initial variables."""
        return self.model.init(key, jnp.zeros((1, *self.preprocessing.input_shape)))

    def objective(
        self, variables: Variables, batch: Batch, keys: Array, step: Array, axis_name: str
    ) -> tuple[Array, dict[str, Array], Variables]:
        """Augments a batch and scores the model on it, as an `Objective` does."""
        augmentation_keys, model_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        seen, targets = self.augmented(augmentation_keys, batch)
        batch = {**batch, "label": targets}
        mixed = mix(self.augmentation, augmentation_keys, seen)
        drawn = targets if known_in(targets) is None else jnp.maximum(targets, 0)
        outputs, changed = across_devices(self.model, axis_name).apply(
            variables,
            self.preprocessing.normalized(mixed.inputs if self.augmentation.mixup else seen),
            drawn if isinstance(self.kind, ClassificationTask) else None,  # the capsules to draw
            keys=model_keys,
            rngs={"routing": model_keys[0]},
            mutable=nn.DenyList(["params", "intermediates", "places"]),
        )
        decode = functools.partial(self.model.apply, variables, method="decode")
        scores = self._scores(outputs, seen, batch, step, decode)
        loss = scores.pop("loss")
        if self.augmentation.mixup:
            other, its_batch = jax.tree.map(lambda rows: rows[mixed.partners], (seen, batch))
            # The decoder has drawn the leading example's capsule, so it answers for that one alone.
            undrawn = dataclasses.replace(outputs, reconstructions=None)
            theirs = self._scores(undrawn, other, its_batch, step, decode)["loss"]
            loss = mixed.shares * loss + (1 - mixed.shares) * theirs
        return loss, scores, changed

    def augmented(self, keys: Array, batch: Batch) -> tuple[Array, Array]:
        """A training batch's examples after their random changes, and then its targets."""
        if isinstance(self.kind, SegmentationTask):
            return self.kind.moved(self.input, self.augmentation, keys, batch)
        return self.input.augmented(self.augmentation, keys, batch["image"]), batch["label"]

    def classify(self, variables: Variables, stored: Array) -> Classification:
        """All of the model's outputs for stored examples."""
        outputs = self.model.apply(variables, self.input(stored))
        if isinstance(outputs, Routed):
            return classified(outputs)
        if isinstance(outputs, Classification):
            return outputs
        if isinstance(outputs, Array):
            return Classification(outputs)
        raise CapsjaxError(
            "To predict, a model must return a Classification, a Routed or an array of scores, "
            f"but {type(self.model).__name__} returns a {type(outputs).__name__}."
        )

    def predictions(self, variables: Variables, stored: Array) -> Predictions:
        """The task's `predictions` for stored examples, any pose, and their `FEATURES`."""
        outputs = self.classify(variables, stored)
        found = self.kind.predictions(outputs) | {FEATURES: self._features(outputs, stored)}
        if outputs.frames is None or not isinstance(self.kind, ClassificationTask):
            return found
        best = outputs.scores.argmax(-1)[:, None, None]
        frame = jnp.take_along_axis(outputs.frames, best, 1)[:, 0]
        centre = (np.array([stored.shape[2:0:-1]], np.float32) - 1) / 2
        pose = {"angles": frames.angles(frame), "positions": frame[:, :2] + centre}
        return found | pose | {"sizes": jnp.exp(frame[:, 4])}

    def judged(self, predictions: Predictions, batch: Batch) -> tuple[dict, Predictions]:
        """The task's metrics of these predictions, and what it keeps of them."""
        return self.kind.metrics(predictions, batch["label"]), self.kind.kept(predictions, batch)

    def measure(self, variables: Variables, batch: Batch) -> dict[str, Array]:
        """Each example's metrics, losses and predictions. The model never sees a label."""
        seen, outputs = self.input.seen(batch["image"]), self.classify(variables, batch["image"])
        measured = self._scores(outputs, seen, batch, jnp.asarray(jnp.inf), None)
        for name, rows in self.kind.kept(self.kind.predictions(outputs), batch).items():
            measured |= {name: rows} if rows.ndim > 1 else {name + _COLUMN: rows[:, None]}
        return measured | {FEATURES: self._features(outputs, batch["image"])}

    def scored(self, measured: dict[str, np.ndarray], groups: np.ndarray | None = None) -> Scored:
        """The results of `measure` on a split. `groups` numbers each example's group."""
        return Scored.of(self.kind, measured, self.predictions_in(measured), groups)

    @staticmethod
    def predictions_in(measured: Mapping[str, np.ndarray]) -> Predictions:
        """The predictions among the results of `measure`."""
        return {
            name.removesuffix(_COLUMN): rows[:, 0] if name.endswith(_COLUMN) else rows
            for name, rows in measured.items()
            if rows.ndim > 1 and name != FEATURES
        }

    def _features(self, outputs: Classification, stored: Array) -> Array:
        """`[N, D]`: the model's, and the input's own level, contrast and sharpness."""
        own = next(
            x
            for x in (outputs.features, outputs.poses, outputs.logits, outputs.scores)
            if x is not None
        )
        own = own.astype(jnp.float32)
        if self.kind.is_dense and own.ndim > 2:
            own = own.mean(range(1, own.ndim - 1))
        features = [lax.collapse(own, 1) if own.ndim > 1 else own[:, None]]
        if stored.ndim > 3 and stored.shape[-2] > 1 and not hasattr(self.model, "takes_tokens"):
            values, sides = self.input(stored), range(1, stored.ndim - 1)
            slopes = [jnp.gradient(values, axis=x) for x in sides if values.shape[x] > 1]
            features += [
                values.mean(sides),
                values.std(sides),
                jnp.linalg.norm(jnp.array(slopes), axis=0).mean(sides),
            ]
        return jnp.concatenate(features, -1)

    def _scores(
        self,
        outputs: Classification,
        seen: Array,
        batch: Batch,
        step: Array,
        decode: Callable[..., Any] | None,
    ) -> dict[str, Array]:
        targets = batch["label"]
        scores = self.kind.metrics(self.kind.predictions(outputs), targets)
        scores |= self.kind.losses(outputs, targets, step)
        if pair := _drawn_and_wanted(decode, outputs, seen, batch):
            error = reconstruction_loss(*pair, axis=range(1, pair[1].ndim))
            scores["reconstruction_loss"] = error
            scores["loss"] += self.reconstruction_weight * error
        if "weight" in scores:
            scores["loss"] *= scores["weight"]
        return scores


def model_for(input: Input, kind: TaskKind) -> nn.Module:
    """The module that the task's `settings` describe."""
    if isinstance(kind, AutoencodingTask):
        return AutoencoderConfig.from_dict(kind.settings).build(kind.image_shape)
    network, shape = NetworkConfig.from_dict(kind.settings), input.scale.input_shape
    check_suits(network.model, shape, input.noun, is_dense=kind.is_dense)
    return build_model(network, shape, kind.capsules)


def _drawn_and_wanted(
    decode: Callable[..., Array] | None, outputs: Classification, seen: Array, batch: Batch
) -> tuple[Array, Array] | None:
    """The decoder's drawings, and what they should be. In evaluation `decode` is None."""
    if outputs.reconstructions is None:
        return None
    if "parts" not in batch:
        return outputs.reconstructions, seen
    if decode is None or outputs.poses is None:
        return None
    # Objects that overlap are each decoded from their own capsule, and held against their image.
    labels = batch["part_labels"]
    poses = jnp.repeat(outputs.poses[:, None], labels.shape[1], axis=1)
    return decode(poses, labels), batch["parts"].astype(jnp.float32) / 255
