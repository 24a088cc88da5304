"""Joins a model, an input and a kind of task into a `Task` for the loop."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.data import AugmentationConfig, Dataset, Preprocessing
from capsjax.data.augmentation import mix
from capsjax.data.examples import Batch
from capsjax.errors import CapsjaxError
from capsjax.inputs import INPUTS, Input
from capsjax.losses import reconstruction_loss
from capsjax.models import Classification
from capsjax.models.classification import across_devices
from capsjax.registry import facts_of
from capsjax.tasks.base import TASKS, Predictions, TaskKind
from capsjax.tasks.uncertainty import Scored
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
        selected_by = self.kind.settings.get("select_by") or self.kind.selection[0]
        if selected_by not in (selectable := self.kind.selectable):
            raise CapsjaxError(f"For this task, --select_by is one of {', '.join(selectable)}.")
        return Task(
            init=self.init,
            objective=self.objective,
            train=dataset.train,
            measure=self.measure,
            validation=dataset.validation,
            test=dataset.test,
            selected_by=selected_by,
            higher_is_better=selectable[selected_by],
            summarize=lambda results: self.kind.figures(self.predictions_in(results)),
            diagnose=self.kind.diagnosis(dataset),
            data_fingerprint=dataset.fingerprint,
            shrink_advice="shrink the network, as with --conv_channels, --primary_types or --width",
        )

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
        seen, targets = self.kind.augmented(self.input, self.augmentation, augmentation_keys, batch)
        batch = {**batch, "label": targets}
        mixed = mix(self.augmentation, augmentation_keys, seen)
        outputs, changed = across_devices(self.model, axis_name).apply(
            variables,
            self.preprocessing.normalized(mixed.inputs if self.augmentation.mixup else seen),
            self.kind.drawn_capsules(batch["label"]),
            keys=model_keys,
            mutable=nn.DenyList(["params", "intermediates"]),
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

    def measure(self, variables: Variables, batch: Batch) -> dict[str, Array]:
        """Each example's metrics, losses and predictions. The model never sees a label."""
        seen = self.input.seen(batch["image"])
        outputs = self.model.apply(variables, self.preprocessing.normalized(seen))
        assert isinstance(outputs, Classification)
        measured = self._scores(outputs, seen, batch, jnp.asarray(jnp.inf), None)
        for name, rows in self.kind.kept(self.kind.predictions(outputs), batch).items():
            measured |= {name: rows} if rows.ndim > 1 else {name + _COLUMN: rows[:, None]}
        return measured

    def scored(self, measured: dict[str, np.ndarray], groups: np.ndarray | None = None) -> Scored:
        """The results of `measure` on a split. `groups` numbers each example's group."""
        return Scored.of(self.kind, measured, self.predictions_in(measured), groups)

    @staticmethod
    def predictions_in(measured: Mapping[str, np.ndarray]) -> Predictions:
        """The predictions among the results of `measure`."""
        return {
            name.removesuffix(_COLUMN): rows[:, 0] if name.endswith(_COLUMN) else rows
            for name, rows in measured.items()
            if rows.ndim > 1
        }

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
        if pair := self.kind.reconstruction(decode, outputs, seen, batch):
            error = reconstruction_loss(*pair, axis=range(1, pair[1].ndim))
            scores["reconstruction_loss"] = error
            scores["loss"] += self.reconstruction_weight * error
        if (weights := self.kind.weights(targets)) is not None:
            scores["loss"] *= weights
        return scores
