"""Classification, with one label for each example or several."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from capsjax.config import Settings
from capsjax.data import Dataset
from capsjax.data.examples import Batch, labels_of, select
from capsjax.data.labelled import Labelled
from capsjax.losses import logistic_loss, multi_hot, spread_loss
from capsjax.models import Classification
from capsjax.order import example_indices
from capsjax.registry import Spec, fact
from capsjax.tasks import class_figures
from capsjax.tasks.base import SHARE, TASKS, Predictions, TaskKind
from capsjax.tasks.calibration import Calibration, best_threshold
from capsjax.tasks.class_losses import LossConfig, class_weights_of

THRESHOLD = 0.5
"""Where an example may have any number of labels, those that score above this are predicted."""

_SAMPLED_EXAMPLES = 1024


class _Arrays(NamedTuple):
    labels: np.ndarray
    scores: np.ndarray
    poses: np.ndarray | None


class Prediction(_Arrays):
    """What a classifier makes of `N` examples. It unpacks as `labels, scores, poses`.

    Attributes:
        names: `[N]`, each one's label as the user gave it. If an example may have other than one
            label, as in a multi-label run, each entry is a list of them.
        probabilities: `[N, J]`, calibrated on the validation split, in the order of `Run.classes`.
        labels: `[N]`, the index of the highest score, or booleans `[N, J]` for several labels.
        scores: `[N, J]`. For capsules, their lengths.
        poses: `[N, J, E]`, or None if the model has no capsules.
        paths: `[N]`, each one's file, if `predict` was given a path.
        familiarity: `[N]`, from 0 to 1: the share of held-out examples that are no more like the
            training data than this one. None for a run that was trained without it.
        angles: `[N]`, how far the object is turned from the way that its class usually lay in
            training, in degrees anticlockwise. It and the next two are None unless the model is
            `equivariant`.
        positions: `[N, 2]`, its centre as `(x, y)`, in the pixels of the image that was given.
        sizes: `[N]`, as a multiple of its class's usual share of the image.
    """

    names: np.ndarray
    probabilities: np.ndarray
    paths: np.ndarray | None = None
    familiarity: np.ndarray | None = None
    angles: np.ndarray | None = None
    positions: np.ndarray | None = None
    sizes: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Prediction(names={np.array2string(self.names, threshold=20, separator=', ')})"


@TASKS.register("classification", Spec(options={}))
@dataclasses.dataclass(frozen=True)
class ClassificationTask(TaskKind):
    """Targets are class numbers `[N]` or multi-hot rows `[N, J]`.

    In rows of int8, −1 marks a label that is unknown. It counts in no loss and no figure.

    Attributes:
        threshold: if given, the classes that score above it are predicted, and each may have its
            own. Otherwise an example with `k` labels is given the `k` classes that score highest.
        labels_per_example: `k`, if it is the same for all training examples.
        class_weights: multiply the loss of each class's examples, and their say in validation.
        label_values: each class as the user gave it in Python, if that was not its name.
        top_k: the number of classes that `columns` names.
        calibration: from scores to probabilities.
    """

    reported: ClassVar = {
        **dict.fromkeys(("accuracy", "balanced_accuracy", "macro_f1"), SHARE),
        "auc": SHARE._replace(is_ranking=True),
        "average_precision": SHARE._replace(is_ranking=True, is_headline=False),
    }
    threshold: float | tuple[float, ...] | None = fact(None)
    labels_per_example: int | None = fact(None)
    class_weights: tuple[float, ...] | None = fact(None, is_traced=True)
    label_values: tuple[Any, ...] = fact(())
    top_k: int = 1
    calibration: Calibration = dataclasses.field(default_factory=Calibration, kw_only=True)

    def learnt_from(self, labelled: Labelled) -> Self:
        values = (labelled.label_values.get(name, name) for name in self.class_names)
        return dataclasses.replace(
            self,
            threshold=THRESHOLD if labelled.is_multi_label else None,
            label_values=tuple(values) if labelled.label_values else (),
        )

    def targets(self, labelled: Labelled) -> np.ndarray:
        return labelled.targets(self.class_names, labelled.is_multi_label or self.has_several)

    def fitted(self, dataset: Dataset) -> Self:
        labels = sampled_labels(dataset)
        counts = np.unique((labels > 0).sum(-1)).tolist() if labels.ndim > 1 else [1]
        weights = self.settings.get("class_weights")
        weights = None if weights == "equal" else weights
        return dataclasses.replace(
            self,
            labels_per_example=counts[0] if len(counts) == 1 else None,
            class_weights=weights
            and class_weights_of(weights, self.class_names, _counts(dataset, self.class_names)),
        )

    def data_settings(self) -> Settings:
        return {"multi_label": True} if self.has_several else {}

    @property
    def selection(self) -> tuple[str, bool]:
        name = "accuracy" if self.threshold is None else "f1"
        return f"weighted_{name}" if self.class_weights else name, True

    @property
    def classes(self) -> np.ndarray:
        """The labels as the user gave them, in the order of the scores."""
        values = self.label_values or self.class_names
        return np.array(values, None if len(set(map(type, values))) == 1 else object)

    def decide(self, scores: Any, targets: Any = None) -> Array:
        """Whether each class of `[..., J]` is predicted. Any `targets` tell only how many are."""
        several = targets is not None and targets.shape == scores.shape
        count = (targets > 0).sum(-1, keepdims=True) if several else self.labels_per_example
        if self.threshold is not None:
            return scores > np.array(self.threshold, np.float32, ndmin=scores.ndim)
        if (several and self.labels_per_example == 1) or (targets is None and count is None):
            return scores > THRESHOLD
        return _ranks(scores) < (1 if count is None else count)

    def losses(self, outputs: Classification, targets: Array, step: Array) -> dict[str, Array]:
        config, scores = LossConfig.from_dict(self.settings), outputs.scores.astype(jnp.float32)
        present, known = multi_hot(targets, scores.shape).astype(jnp.float32), known_in(targets)
        if known is not None:  # an absent class with so low a score costs nothing
            present, scores = present * known, jnp.where(known, scores, -1)
        if outputs.logits is not None:
            logits = outputs.logits.astype(jnp.float32)
            if targets.ndim > 1:
                each = optax.sigmoid_binary_cross_entropy(logits, present)
                return {"loss": each.sum(-1, where=known)}
            smooth = optax.smooth_labels(present, config.label_smoothing)
            return {"loss": optax.softmax_cross_entropy(logits, smooth)}
        if config.class_loss == "spread":
            loss = spread_loss(scores, present, margin=config.spread_at(step))
        elif config.class_loss == "logistic":
            loss = logistic_loss(scores, present, down_weight=config.down_weight)
        else:
            loss = config.margin(scores, present)
        return {f"{config.class_loss}_loss": loss, "loss": loss}

    def metrics(self, predictions: Predictions, targets: Array) -> dict[str, Array]:
        predicted = self.decide(predictions["scores"], targets)
        present = multi_hot(targets, predicted.shape) > 0
        if (known := known_in(targets)) is not None:
            predicted &= known
        metrics = {"accuracy": jnp.all(predicted == present, -1).astype(jnp.float32)}
        if self.threshold is not None:
            either = predicted.sum(-1) + present.sum(-1)
            metrics["f1"] = jnp.where(either > 0, 2 * (predicted & present).sum(-1) / either, 1)
        if (weights := self.example_weights(targets)) is not None:
            metrics |= {f"weighted_{name}": weights * x for name, x in metrics.items()}
            metrics["weight"] = weights
        return metrics

    def example_weights(self, targets: Array) -> Array | None:
        """The mean of the `class_weights` of each one's labels."""
        if self.class_weights is None:
            return None
        present = multi_hot(targets, (len(targets), len(self.class_weights))).astype(jnp.float32)
        present = jnp.maximum(present, 0)
        counts = present.sum(-1)
        return jnp.where(counts > 0, present @ jnp.array(self.class_weights) / counts, 1)

    def kept(self, predictions: Predictions, batch: Batch) -> Predictions:
        kept = super().kept(predictions, batch) | {"targets": batch["label"]}
        if isinstance(self.threshold, tuple):  # which differ between the folds that are pooled
            kept["predicted"] = self.decide(predictions["scores"])
        return kept

    def figures(self, kept: Predictions) -> dict[str, Any]:
        if (present := _present_in(kept)) is None:
            return {}
        scores, known = kept["scores"], known_in(kept["targets"])
        outcomes = present, self._predicted_in(kept)
        return {
            **class_figures.figures(*outcomes, scores, known),
            "classes": class_figures.rows(self.class_names, *outcomes),
        }

    def calibrated_on(self, kept: Predictions) -> Calibration | None:
        """The `calibration` that suits what was `kept` of held-out examples."""
        if (present := _present_in(kept)) is None or not np.isfinite(kept["scores"]).all():
            return None
        if (known := known_in(kept["targets"])) is not None:
            return Calibration.learnt(kept["scores"][known, None], present[known, None], True)
        return Calibration.learnt(kept["scores"], present, self.has_several)

    def tuned_on(self, kept: Predictions, calibration: Calibration) -> Settings:
        """Any fields that held-out examples choose: a `threshold` for each class."""
        if self.threshold is None or (present := _present_in(kept)) is None:
            return {}
        scores, known = kept["scores"], known_in(kept["targets"])
        chances = calibration.probabilities(scores, True)
        columns = zip(scores.T, chances.T, present.T, strict=True)
        rows = np.ones_like(present) if known is None else known
        found = (
            best_threshold(*(x[k] for x in each)) for each, k in zip(columns, rows.T, strict=True)
        )
        return {"threshold": [THRESHOLD if x is None else x for x in found]}

    def by_class(self, kept: Predictions) -> dict[str, np.ndarray]:
        if (present := _present_in(kept)) is None:
            return {}
        return {"recall": np.where(present, self._predicted_in(kept), np.nan)}

    def cases(self, kept: Predictions) -> dict[str, Any]:
        if (present := _present_in(kept)) is None:
            return {}
        predicted, known = self._predicted_in(kept), known_in(kept["targets"])
        chances = self.calibration.probabilities(kept["scores"], self.has_several)
        if self.has_several:  # that of the whole answer
            each = np.where(predicted, chances, 1 - chances)
            probability = each.prod(1, where=True if known is None else known)
        else:
            probability = chances.max(1)
        names = np.array(self.class_names, object)
        truth, answer = ([";".join(names[row]) for row in x] for x in (present, predicted))
        right = (present == predicted).all(1).astype(int)
        return {"truth": truth, "answer": answer, "probability": probability, "right": right}

    def answers(self, predictions: Predictions) -> Prediction:
        scores, classes = predictions["scores"], self.classes
        labels = np.asarray(self.decide(scores)) if self.has_several else scores.argmax(-1)
        answer = Prediction(labels, scores, predictions.get("poses"))
        if self.has_several:
            answer.names = np.fromiter((classes[row].tolist() for row in labels), object)
        else:
            answer.names = classes[labels] if len(classes) else labels
        answer.probabilities = self.calibration.probabilities(scores, self.has_several)
        for name in predictions.keys() & {"familiarity", "angles", "positions", "sizes"}:
            setattr(answer, name, predictions[name])
        return answer

    def columns(self, prediction: Predictions) -> dict[str, Any]:
        scores, cells = prediction["scores"], dict[str, Any]()
        ranked = np.argsort(-scores, kind="stable")
        (chances,) = self.calibration.probabilities(scores[None], self.has_several)
        for rank, label in enumerate(ranked[: self.top_k], 1):
            suffix = f"_{rank}" if rank > 1 else ""
            cells[f"label{suffix}"] = self.class_names[label]
            cells[f"score{suffix}"] = float(scores[label])
            cells[f"probability{suffix}"] = float(chances[label])
        if self.has_several:
            predicted = self.decide(scores)
            cells["labels"] = ";".join(self.class_names[k] for k in ranked if predicted[k])
        if "angles" in prediction:
            pose = *prediction["positions"], prediction["angles"], prediction["sizes"]
            cells |= dict(zip(("x", "y", "angle", "size"), map(float, pose), strict=True))
        return cells

    def export_notes(self) -> dict[str, Any]:
        notes = super().export_notes() | {"multi_label": self.has_several}
        return notes | ({} if self.threshold is None else {"threshold": self.threshold})

    def _predicted_in(self, kept: Predictions) -> np.ndarray:
        """`[N, J]`, and false where the label is unknown."""
        targets, known = kept["targets"], known_in(kept["targets"])
        found = kept["predicted"] if "predicted" in kept else self.decide(kept["scores"], targets)
        return np.asarray(found if known is None else found & known)

    @property
    def has_several(self) -> bool:
        """Whether an example may have other than one label."""
        if self.threshold is not None:
            return True
        return (self.labels_per_example or 1) > 1 or bool(self.settings.get("multi_label"))


def presence(targets: np.ndarray, classes: int) -> np.ndarray:
    """`[N, J]`, true where an example has the class."""
    return targets > 0 if targets.ndim > 1 else targets[:, None] == np.arange(classes)


def known_in(targets: Any) -> Any:
    """`[N, J]`, false where a label is unknown. None if these targets cannot have such."""
    return targets >= 0 if targets.ndim > 1 and targets.dtype == np.int8 else None


def _present_in(kept: Predictions) -> np.ndarray | None:
    """None for a subclass with targets of its own sort."""
    scores, targets = kept["scores"], kept.get("targets")
    if targets is None or targets.shape not in (scores.shape, scores.shape[:1]):
        return None
    return presence(targets, scores.shape[-1])


def _ranks(scores: Any) -> Any:
    """Each score's place, from 0 for the highest. Of two equal ones, the first wins."""
    return (-scores).argsort(axis=-1, stable=True).argsort(axis=-1, stable=True)


def sampled_labels(dataset: Dataset) -> np.ndarray:
    """Those of training examples that are spread over the whole set."""
    count = len(dataset.train)
    indices = example_indices(0, np.arange(min(count, _SAMPLED_EXAMPLES)), count)
    return labels_of(select(dataset.train, indices))


def _counts(dataset: Dataset, names: tuple[str, ...]) -> np.ndarray:
    labels = labels_of(dataset.train)
    return (labels > 0).sum(0) if labels.ndim > 1 else np.bincount(labels, minlength=len(names))
