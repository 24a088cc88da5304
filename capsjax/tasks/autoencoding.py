"""Redrawing an image as it would look after a known transformation."""

import dataclasses
import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.data.examples import Arrays, Batch, Examples, first
from capsjax.data.generated.pairs import Pair, PairMaker, fixed_pairs
from capsjax.errors import CapsjaxError
from capsjax.layers import Encoded
from capsjax.losses import reconstruction_loss
from capsjax.models import TransformingAutoencoder
from capsjax.registry import fact
from capsjax.tasks.base import TASKS, TaskKind
from capsjax.training.task import Task, Variables

_EXAMPLES_FOR_THE_MEAN = 2000


@TASKS.register("autoencoding")
@dataclasses.dataclass(frozen=True)
class AutoencodingTask(TaskKind):
    """The kind of an auto-encoder's run. Its examples are pairs, so `Autoencoding` trains it."""

    image_shape: tuple[int, int, int] = fact((28, 28, 1))

    def targets(self, labelled: Any) -> NoReturn:
        raise CapsjaxError("Train an auto-encoder with python -m experiments.autoencoder.")


@dataclasses.dataclass(frozen=True)
class Autoencoding:
    """A model, how to make its pairs, and its loss.

    The loss is the paper's summed squared error, plus `consistency` times the presence-weighted
    square of the difference between the target's poses and the source's transformed ones. If
    that is `relative`, it is divided by their squares: a matrix acts on poses of any scale, so they
    would otherwise just shrink.
    """

    model: TransformingAutoencoder
    make_pair: PairMaker
    train: Examples
    consistency: float = 0.0
    relative: bool = False

    def task(self, test: Examples, validation: Examples | None = None) -> Task:
        """The task, selected by the mean squared error on validation."""
        return Task(
            init=self.init,
            objective=self.objective,
            train=self.train,
            measure=self.measure,
            validation=validation and self.held_out(validation),
            test=self.held_out(test),
            selected_by="mse",
            shrink_advice="lower --capsules or --generation_sizes, or raise --field_stride",
        )

    def held_out(self, examples: Examples) -> Arrays:
        """A fixed `pair` of each example, with the transformation of the one before as `wrong`."""
        pair = fixed_pairs(self.make_pair, examples)
        return Arrays({"pair": pair, "wrong": np.roll(pair.transformation, 1, 0)})

    def init(self, key: Array) -> Variables:
        """The model's initial variables."""
        pair = jax.tree.map(lambda x: x[:1], self.training_pairs)
        return self.model.init(key, pair.source, pair.transformation)

    def objective(
        self, variables: Variables, batch: Batch, keys: Array, step: Array, axis_name: str
    ) -> tuple[Array, dict[str, Array], Variables]:
        """Makes a pair of each example, and redraws its source as its target."""
        pair = jax.vmap(self.make_pair)(keys, batch)
        poses, presences = self._encode(variables, pair.source)
        moved = self.model.act(poses, pair.transformation)
        drawn: Any = self.model.apply(variables, moved, presences, method="decode")
        loss, metrics = reconstruction_loss(drawn, pair.target), {"mse": _mse(drawn, pair.target)}
        if self.consistency:
            found = self._encode(variables, pair.target).poses
            mismatches = _squares(found - moved)
            if self.relative:
                mismatches /= _squares(found) + _squares(moved) + 1e-6
            # With a gradient, the presences would hide the capsules whose poses are wrong.
            metrics["pose_mismatch"] = _weighted(lax.stop_gradient(presences), mismatches)
            loss += self.consistency * metrics["pose_mismatch"]
        return loss, metrics, {}

    def measure(self, variables: Variables, batch: Batch) -> dict[str, Array]:
        """The error, those of three ways to have no skill, and the poses' weighted displacement."""
        source, target, transformation = batch["pair"]
        poses, presences = self._encode(variables, source)
        displacement = self._encode(variables, target).poses - poses
        mean = jnp.broadcast_to(self.training_pairs.target.mean(0), target.shape)
        return {
            "mse": _mse(self.model.apply(variables, source, transformation), target),
            "copy_mse": _mse(source, target),
            "wrong_transformation_mse": _mse(
                self.model.apply(variables, source, batch["wrong"]), target
            ),
            "mean_target_mse": _mse(mean, target),
            "displacement": _weighted(presences, displacement.astype(jnp.float32)),
        }

    @functools.cached_property
    def training_pairs(self) -> Pair:
        """A fixed pair of each of the first training examples."""
        with jax.ensure_compile_time_eval():
            return fixed_pairs(self.make_pair, first(self.train, _EXAMPLES_FOR_THE_MEAN))

    def _encode(self, variables: Variables, images: Array) -> Encoded:
        encoded: Any = self.model.apply(variables, images, method="encode")
        return encoded


def pose_r2(displacements: np.ndarray, shifts: np.ndarray) -> float:
    """How much of the variance of `shifts` `[N, 2]` is explained, on the worse axis, with no fit.

    >>> shifts = np.array([[-1, -1], [1, 1]])
    >>> pose_r2(shifts, shifts), pose_r2(shifts * np.array([1, 0.5]), shifts)
    (1.0, 0.75)
    """
    unexplained = np.square(displacements - shifts).mean(0)
    return float(np.min(1 - unexplained / np.maximum(shifts.var(0), 1e-12)))


def _mse(images: Any, targets: Array) -> Array:
    return reconstruction_loss(images, targets) / targets[0].size


def _squares(poses: Array) -> Array:
    """Each capsule's sum of squares, `[N, K]`."""
    return jnp.square(poses.astype(jnp.float32)).reshape(*poses.shape[:2], -1).sum(-1)


def _weighted(presences: Array, values: Array) -> Array:
    """The mean of `[N, K, ...]` over the capsules, weighted by their presences."""
    presences = presences.astype(jnp.float32)
    return jnp.einsum(
        "nk,nk...->n...", presences / (presences.sum(-1, keepdims=True) + 1e-9), values
    )
