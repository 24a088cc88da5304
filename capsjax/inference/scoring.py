"""A trained model's answers for labelled examples, held against their targets."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from capsjax.data import Examples
from capsjax.data.examples import Batch
from capsjax.data.patches import Patches, cut
from capsjax.tasks import Learner, Predictions, Scored, SegmentationTask
from capsjax.training.programs import jitted

Forward = Callable[[np.ndarray], Predictions]


def scored(
    learner: Learner, forward: Forward, examples: Examples, groups: np.ndarray | None, at_once: int
) -> Scored:
    """A segmentation is scored by the very masks that `predict` would give."""
    task, judge = learner.kind, jitted(learner.program(Learner.judged))

    def judged(answer: Callable[[np.ndarray, Batch], Predictions]) -> Any:
        parts = []
        for chunk in np.split(np.arange(len(examples)), range(at_once, len(examples), at_once)):
            batch = examples.batch(chunk)
            parts.append(jax.device_get(judge(answer(chunk, batch), batch)))
        return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    if isinstance(task, SegmentationTask) and isinstance(examples, Patches):
        masks = task.whole(examples.cases, lambda patches, _: forward(patches)["scores"])
        metrics, kept = judged(lambda chunk, _: _cut(masks, examples, chunk, task.capsules))
        steps = getattr(learner.input, "steps", ())
        each = [task.distances(*pair, steps) for pair in zip(masks, examples.masks, strict=True)]
        kept["distances"] = np.array(each)[kept["case"]]
    else:
        metrics, kept = judged(lambda _, batch: forward(batch["image"]))
    return Scored.of(task, metrics, kept, groups)


def _cut(masks: list[np.ndarray], patches: Patches, chunk: np.ndarray, classes: int) -> Predictions:
    """The predictions of some patches, from those of their whole cases."""
    places = ((patches.labels[k], patches.tiles[k].box) for k in chunk)
    found = np.stack([cut(masks[case][..., None], box) for case, box in places])
    return {"classes": found[..., 0], "scores": (found == np.arange(classes)).astype(np.float32)}
