"""The models that race: the studies' on the bundled digits, and the rest as `fit` sizes them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from capsjax.data import Arrays, AugmentationConfig, DataConfig, Dataset, load_dataset
from capsjax.data.generated import pairs
from capsjax.inference import Run
from capsjax.losses import reconstruction_loss
from capsjax.stages.calling import requested
from capsjax.stages.planning import choose
from capsjax.stages.reading import read
from capsjax.studies.classifier import build_classifier
from capsjax.tasks import Learner
from capsjax.tasks.autoencoding import Autoencoding
from capsjax.training import Task, TrainingConfig
from capsjax.training.task import Variables
from experiments import autoencoder, mnist


class Entry(NamedTuple):
    """A row of the tables.

    Attributes:
        twin: its class in `benchmarks.pytorch`.
        model, batch: as for their flags.
        shape: of an example. One side is the words of a text.
        preset: of `experiments.mnist`, if it trains on digits. Otherwise its data are noise.
    """

    twin: str
    model: str
    batch: int
    shape: tuple[int, ...] = (28, 28, 1)
    preset: str | None = None


MODELS = {
    "capsnet": Entry("papers.CapsNet", "capsnet", 128, preset="paper"),
    "efficient": Entry("papers.EfficientCapsNet", "efficient", 64, preset="efficient"),
    "matrix": Entry("papers.MatrixCapsNet", "matrix", 32, preset="quick"),
    "autoencoder": Entry("papers.ShiftAutoencoder", "autoencoder", 100, preset="paper"),
    "deep": Entry("residual.DeepCapsNet", "deep", 128, preset="quick"),
    "deep_cnn": Entry("residual.DeepConvNet", "deep_cnn", 128, preset="quick"),
    "resnet_96": Entry("residual.ResNetCapsules", "resnet", 32, (96, 96, 3)),
    "resnet_224": Entry("residual.ResNetCapsules", "resnet", 32, (224, 224, 3)),
    "unet_2d": Entry("unets.UNet", "unet", 8, (128, 128, 3)),
    "caps_unet_2d": Entry("unets.CapsUNet", "caps_unet", 8, (128, 128, 3)),
    "unet_3d": Entry("unets.UNet", "unet", 4, (32, 48, 32, 1)),
    "caps_unet_3d": Entry("unets.CapsUNet", "caps_unet", 4, (32, 48, 32, 1)),
    "text": Entry("text.TextCapsNet", "text", 64, (32,)),
    "cnn": Entry("papers.ConvNet", "cnn", 32, preset="paper"),
    "pooled_cnn": Entry("papers.ConvNet", "pooled_cnn", 32, preset="paper"),
    "multimnist_cnn": Entry("papers.ConvNet", "multimnist_cnn", 32, (36, 36, 1), "paper"),
    "affnist_cnn": Entry("papers.ConvNet", "affnist_cnn", 32, (40, 40, 1), "paper"),
}


@dataclasses.dataclass(frozen=True)
class Subject:
    """A model at its initial weights, ready to race.

    Attributes:
        data: the stored training examples, and their labels.
        shift: the most pixels that they are shifted by, which is their only augmentation.
        arguments: a batch as the twin's `loss` takes it.
        loss: the same loss here, as a function of the parameters. Its convolutions are exact, as
            Winograd's rounding would tip too many ReLUs for the gradients to be compared.
        run: for inference, unless it is an auto-encoder.
    """

    twin: str
    task: Task
    config: TrainingConfig
    variables: Variables
    data: dict[str, np.ndarray]
    shift: int
    arguments: tuple[np.ndarray, ...]
    loss: Callable[[Any], jax.Array]
    run: Run | None = None

    @property
    def inference_batch(self) -> int:
        """128 for the capsule networks of small inputs, and otherwise the batch of training."""
        is_small = self.data["image"][0].size <= 28 * 28 and "ConvNet" not in self.twin
        return 128 if is_small else self.config.batch_size


def subject(name: str, dtype: str) -> Subject:
    """One of `MODELS`."""
    entry = MODELS[name]
    if entry.model == "autoencoder":
        return _autoencoder(entry, dtype)
    learner, dataset, config = (_on_digits if entry.preset else _on_noise)(entry, dtype)
    variables = _variables(learner.init)
    data = dataset.train.batch(np.arange(min(len(dataset.train), 4096)))
    batch = {key: array[: entry.batch] for key, array in data.items()}
    certain: Any = {
        name: 0.0 for name in ("dropout", "token_dropout") if hasattr(learner.model, name)
    }
    plain = Learner(
        learner.model.clone(convolution="exact", **certain), learner.input, learner.kind
    )

    def loss(params: Any) -> jax.Array:
        keys = jax.random.split(jax.random.key(0), entry.batch)
        no_axis: Any = None
        changed = {**variables, "params": params}
        return plain.objective(changed, batch, keys, jnp.int32(0), no_axis)[0].mean()

    settings, names = dict(learner.kind.settings), list(dataset.class_names)
    scale, details = learner.preprocessing, learner.details()
    run = Run(learner.model, variables, settings, names, scale, details=details)
    arguments = (np.asarray(learner.input(batch["image"])), batch["label"])
    task, shift = learner.task(dataset), learner.augmentation.shift
    return Subject(entry.twin, task, config, variables, data, shift, arguments, loss, run)


def _digits(side: int) -> Dataset:
    dataset = load_dataset(DataConfig(dataset="mnist_sample"))
    data = dataset.train.batch(np.arange(len(dataset.train)))
    margin = ((side - 28) // 2,) * 2
    data["image"] = np.pad(data["image"], [(0, 0), margin, margin, (0, 0)])
    return dataclasses.replace(dataset, train=Arrays(data), test=Arrays(data))


def _on_digits(entry: Entry, dtype: str) -> tuple[Learner, Dataset, TrainingConfig]:
    settings: Any = {"model": entry.model, "batch_size": entry.batch, "dtype": dtype}
    config = mnist.STUDY.request(entry.preset, **settings, rotation=0.0, zoom=0.0).config
    dataset = _digits(entry.shape[0])
    return build_classifier(config, dataset), dataset, config.training


def _on_noise(entry: Entry, dtype: str) -> tuple[Learner, Dataset, TrainingConfig]:
    """Ten classes of image, three of pixel, or Banking77's number of intents."""
    random, settings = np.random.default_rng(0), {"batch_size": entry.batch, "dtype": dtype}
    count = {"text": 770, "resnet": 200}.get(entry.model, 8 * entry.batch)
    data: Any = random.integers(256, size=(count, *entry.shape), dtype=np.uint8)
    if entry.model == "text":
        words = ["".join(random.choice([*"abcdefghijklmnop"], 5)) for _ in range(3000)]
        data = [" ".join(random.choice(words, entry.shape)) for _ in range(count)]
        labels = np.arange(count) % 77
    elif entry.model == "resnet":
        labels, settings["image_size"] = np.arange(count) % 10, entry.shape[0]
    else:
        labels = data[..., 0] // 86
    with requested(data, labels, None, None, True, {"model": entry.model, **settings}) as request:
        plan = choose(read(request))
    learner = plan.learner
    if entry.model != "text":  # the twins only divide by 255
        scale = dataclasses.replace(learner.preprocessing, mean=(), deviation=())
        input = dataclasses.replace(learner.input, preprocessing=scale)
        learner = dataclasses.replace(learner, input=input, augmentation=AugmentationConfig())
    return learner, plan.dataset, plan.request.config.training


def _autoencoder(entry: Entry, dtype: str) -> Subject:
    config = autoencoder.STUDY.request(entry.preset, transform="shift", dtype=dtype).config
    model, train = config.network.build((28, 28, 1)), _digits(entry.shape[0]).train
    autoencoding = Autoencoding(model, pairs.shifted, train)
    variables = _variables(autoencoding.init)
    pair = jax.tree.map(lambda x: x[: entry.batch], autoencoding.training_pairs)

    def loss(params: Any) -> jax.Array:
        drawn: Any = model.apply({"params": params}, pair.source, pair.transformation)
        return reconstruction_loss(drawn, pair.target).mean()

    task = Task(autoencoding.init, autoencoding.objective, train)
    data = train.batch(np.arange(len(train)))
    return Subject(entry.twin, task, config.training, variables, data, 2, tuple(pair), loss)


def _variables(init: Callable[[jax.Array], Variables]) -> Variables:
    """The initial ones, but with biases off zero, as they are after one step.

    A zero bias on a black background puts ReLU at its kink, where rounding picks the gradient.
    """
    variables, random = jax.device_get(jax.jit(init)(jax.random.key(0))), np.random.default_rng(0)

    def moved(array: np.ndarray) -> np.ndarray:
        return (
            array
            if array.any()
            else random.choice(np.array([-0.01, 0.01], np.float32), array.shape)
        )

    return {**variables, "params": jax.tree.map(moved, variables["params"])}
