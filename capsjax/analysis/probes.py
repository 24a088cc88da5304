"""Questions to ask of a trained classifier. Each answer is arrays, to plot or to study.

`run` comes from `capsjax.inference.load`, and `images` are stored ones, `[N, H, W, C]`.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from capsjax.data import Examples
from capsjax.errors import CapsjaxError
from capsjax.inference import Run
from capsjax.models.classification import Routes
from capsjax.routing import Trace, coupling_entropy, coupling_variation, dead_capsules

PERTURBATIONS = np.linspace(-0.25, 0.25, 11)
_DIAGNOSED_EXAMPLES, _DIAGNOSED_AT_ONCE = 256, 32


def as_seen(run: Run, images: np.ndarray) -> np.ndarray:
    """The images as the decoder is to draw them: cropped, and valued 0 to 1."""
    return np.asarray(run.input.seen(jnp.asarray(images)))


def reconstructions(run: Run, images: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """Each image redrawn from the capsule of its label, by default the predicted one."""
    found = run.predictions(images)
    return run.draw(found.get("poses"), found["scores"].argmax(-1) if labels is None else labels)


def perturbations(run: Run, image: np.ndarray, offsets: np.ndarray = PERTURBATIONS) -> np.ndarray:
    """`[E, len(offsets), H, W, C]`: one image redrawn with each dimension of its capsule moved."""
    found = run.predictions(image[None])
    if "poses" not in found:
        raise CapsjaxError("This model has no capsules.")
    poses = found["poses"][0]
    moved = poses + np.eye(poses.shape[-1])[:, None, None, :] * offsets[:, None, None]
    return run.draw(moved.astype(np.float32), np.full(moved.shape[:2], found["scores"].argmax()))


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """How often each true class, a row, was given each label, a column.

    >>> confusion_matrix(np.array([0, 0, 1]), np.array([0, 1, 1]), 2).tolist()
    [[1, 1], [0, 1]]
    """
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def worst_mistakes(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The indices of the misclassified examples, those whose true class lost by most first."""
    lost_by = scores.max(-1) - scores[np.arange(len(labels)), labels]
    order = np.argsort(-lost_by, kind="stable")
    return order[scores.argmax(-1)[order] != labels[order]]


class Inside(NamedTuple):
    """The routing into the class capsules.

    Attributes:
        trace: every iteration, for `I` inputs.
        input_lengths: `[N, I]`, or for matrix capsules their activations.
        grid: the inputs' `(rows, columns, types)`.
    """

    trace: Trace
    input_lengths: np.ndarray
    grid: tuple[int, int, int]

    @property
    def coupling_maps(self) -> np.ndarray:
        """`[N, J, rows, columns]`: the share of each position's capsules that each class gets.

        It is a mean over the types, weighted by length, as a short capsule sends next to nothing.
        """
        weights = self.input_lengths.reshape(-1, *self.grid, 1) + 1e-12
        couplings = np.asarray(self.trace.couplings[-1]).reshape(*weights.shape[:-1], -1)
        return np.moveaxis((weights * couplings).sum(3) / weights.sum(3), -1, 1)

    @property
    def logit_changes(self) -> np.ndarray:
        """`[R − 1]`: the mean size of the change in the logits before each later iteration."""
        return np.abs(np.diff(self.trace.logits, axis=0)).mean((1, 2, 3))

    @property
    def winning_logit(self) -> float:
        """The inputs' mean logit for the longest class capsule, in the last iteration."""
        longest = np.argmax(self.trace.activations[-1], -1)
        logits = np.asarray(self.trace.logits[-1])
        return float(np.take_along_axis(logits, longest[:, None, None], -1).mean())


def look_inside(run: Run, images: np.ndarray, iterations: int | None = None) -> Inside:
    """Traces the last routed layer, if wanted for more `iterations` than it was trained with."""
    if not has_routing(run):
        raise CapsjaxError("This model has no routing to look at.")
    model = run.model.clone(routing_iters=iterations) if iterations else run.model
    sown = _sown(model, run.variables, run.input(jnp.asarray(images)))
    trace, lengths = jax.tree.map(lambda x: np.asarray(x, np.float32), sown)
    return Inside(trace, lengths.reshape(len(images), -1), lengths.shape[1:])


def has_routing(run: Run) -> bool:
    """Whether the model is one that `look_inside` can trace."""
    if not isinstance(run.model, Routes) or run.preprocessing is None:
        return False
    images = jax.ShapeDtypeStruct((1, *run.preprocessing.input_shape), jnp.float32)
    return _sown.eval_shape(run.model, run.variables, images) is not None


def routing_diagnostics(run: Run, examples: Examples) -> dict[str, Any]:
    """The routing into the class capsules on the first examples; see `capsjax.routing.diagnostics`.

    Entropy and variation are means over the inputs, weighted by activation, as a silent capsule's
    couplings mean nothing.
    """
    count = min(len(examples), _DIAGNOSED_EXAMPLES)
    chunks = np.split(np.arange(count), range(_DIAGNOSED_AT_ONCE, count, _DIAGNOSED_AT_ONCE))
    insides = (look_inside(run, examples.batch(chunk)["image"]) for chunk in chunks)
    parts = [(x.trace.couplings[-1], x.input_lengths, x.trace.activations[-1]) for x in insides]
    couplings, inputs, outputs = (np.concatenate(each) for each in zip(*parts, strict=True))
    entropy, variation, *dead = _diagnosed(couplings, inputs, outputs)
    return {
        "examples": count,
        "entropy": float(np.average(entropy, weights=inputs + 1e-12)),
        "variation": float(np.average(variation, weights=inputs.mean(0) + 1e-12)),
        "inputs": inputs.shape[1],
        "dead_inputs": int(np.sum(np.asarray(dead[0]))),
        "dead_outputs": int(np.sum(np.asarray(dead[1]))),
    }


@jax.jit
def _diagnosed(couplings: jax.Array, *activations: jax.Array) -> tuple[jax.Array, ...]:
    dead = map(dead_capsules, activations)
    return coupling_entropy(couplings), coupling_variation(couplings), *dead


@functools.partial(jax.jit, static_argnums=0)
def _sown(model: Any, variables: Any, images: jax.Array) -> tuple[Trace, jax.Array] | None:
    sown = model.apply(variables, images, mutable="intermediates")[1].get("intermediates", {})
    if not {"routed", "inputs"} <= sown.keys():
        return None
    return sown["routed"]["trace"][0], sown["inputs"][0]
