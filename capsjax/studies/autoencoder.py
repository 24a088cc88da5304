"""Trains and tests one transforming auto-encoder, and draws its figures."""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np

from capsjax.analysis.gallery import Gallery
from capsjax.analysis.layers import layer_table
from capsjax.config import Config, option
from capsjax.console import say
from capsjax.data import DataConfig, Dataset, Examples
from capsjax.data.examples import as_examples
from capsjax.data.generated import cars, pairs
from capsjax.errors import CapsjaxError
from capsjax.inference import Run
from capsjax.inference.loading import rebuild
from capsjax.models import AutoencoderConfig
from capsjax.recipe import OutputConfig
from capsjax.stages import reporting
from capsjax.stages.request import Request
from capsjax.studies.data import load_requested
from capsjax.tasks.autoencoding import Autoencoding, pose_r2
from capsjax.training import TrainingConfig, started

_MAKERS = {
    "shift": pairs.shifted,
    "affine": pairs.warped,
    "stereo": pairs.two_views,
    "lighting": pairs.relit,
}
_RENDERERS = {"stereo": cars.stereo_views, "lighting": cars.lit_views}
_BASELINES = ("copy_mse", "wrong_transformation_mse", "mean_target_mse")
_TEST_CARS = 500
# The splits' cars are numbered far apart, so that they never share one.
_FIRST_CAR = {"train": 0, "test": 2**40, "validation": 2**41}


@dataclasses.dataclass(frozen=True)
class PairsConfig(Config):
    """The pairs and the loss."""

    consistency: float = option(
        0.0,
        "Weight of the poses' disagreement between input and target. The paper has 0.",
        at_least=0,
    )
    cars: int = option(
        3000, "Car shapes to train on, for stereo and lighting.", at_least=1, at_most=1_000_000
    )
    image_size: int = option(96, "Side of the cars' images.", at_least=8, at_most=512)


@dataclasses.dataclass(frozen=True)
class AutoencoderRunConfig(Config):
    """All the options of an auto-encoder's run."""

    COMMON: ClassVar = (
        *("transform", "capsules", "consistency", "dataset", "data_dir", "cars", "image_size"),
        *("steps", "epochs", "batch_size", "learning_rate", "seed"),
    )
    network: AutoencoderConfig = dataclasses.field(default_factory=AutoencoderConfig)
    pairs: PairsConfig = dataclasses.field(default_factory=PairsConfig)
    training: TrainingConfig = dataclasses.field(default_factory=TrainingConfig)
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    output: OutputConfig = dataclasses.field(default_factory=OutputConfig)

    def ignored(self) -> dict[str, str]:
        transform = self.network.transform
        unread = ("data_dir",) if transform in _RENDERERS else ("cars", "image_size")
        no_kernels = {"muon": "an auto-encoder, which has no convolutions"}
        return super().ignored() | dict.fromkeys(unread, f"--transform={transform}") | no_kernels


def run_autoencoder(request: Request[AutoencoderRunConfig]) -> dict[str, Any]:
    """A study that is one auto-encoder."""
    request.refuse_ignored_flags()
    transform = request.config.network.transform
    if transform in _RENDERERS:
        dataset = _rendered_cars(request.config)
        image_shape = dataset.train.batch(np.zeros(1, int))["images"].shape[2:]
    else:
        request, dataset = load_requested(request)
        image_shape = dataset.image_shape
    config = request.config
    model = config.network.build(image_shape)
    autoencoding = Autoencoding(
        model,
        _MAKERS[transform],
        dataset.train,
        config.pairs.consistency,
        relative=transform != "shift",
    )
    task = autoencoding.task(dataset.test, dataset.validation)
    if transform in _RENDERERS:  # their pixels may round differently on other hardware
        task = dataclasses.replace(task, data_fingerprint=f"{len(dataset.train)}-rendered")
    unseen = as_examples(task.test).batch(np.arange(len(dataset.test)))["pair"]

    say(f"Data set: {dataset.name} ({len(dataset.train):,} training, {len(dataset.test):,} test)")
    description = request.description(
        dataset=dataset.name,
        task="autoencoding",
        task_facts={"image_shape": image_shape},
        input="array",
        image_shape=image_shape,
        layers=layer_table(autoencoding.init),
    )
    description = dataclasses.replace(description, is_complete=True)
    with started(task, config.training, request.directory, description) as trainer:
        run = rebuild({"config": config.to_dict(), **description.details}, trainer.train(), model)
        if not (result := reporting.earlier_result(request, trainer)):
            result, tested = trainer.test(run.variables)
            result |= {name: result.pop(f"test_{name}") for name in _BASELINES}
            if transform == "shift":
                result["pose_r2"] = pose_r2(tested["displacement"], unseen.transformation)
            if transform == "lighting":
                result["light_degrees"] = _light_error(run, dataset.test)
            result |= reporting.kept_warnings()
            draw = functools.partial(_draw, run, autoencoding.training_pairs, unseen)
            reporting.report(request, trainer.directory, result, draw)
            trainer.finish(result)
    say(f"{_summary(result)}\nRun directory: {trainer.directory} (see report.html)")
    return result


def _light_error(run: Run, test: Examples) -> float:
    from capsjax.analysis.autoencoders import light_error

    views = test.batch(np.arange(len(test)))
    return light_error(run, views["images"][:, 0] / 255, views["frames"][:, 0, :, 2])


def _draw(run: Run, seen: pairs.Pair, unseen: pairs.Pair, gallery: Gallery) -> None:
    from capsjax.analysis.autoencoders import draw_autoencoder

    draw_autoencoder(gallery, run, seen, unseen)


def _rendered_cars(config: AutoencoderRunConfig) -> Dataset:
    transform, data = config.network.transform, config.data
    if data.dataset != "cars":
        raise CapsjaxError(f"--transform={transform} renders its own cars, and takes no --dataset.")
    counts = {
        "train": min(config.pairs.cars, data.train_examples or config.pairs.cars),
        "test": min(_TEST_CARS, data.eval_examples or _TEST_CARS),
        "validation": data.validation_examples,
    }
    say(f"Rendering {sum(counts.values()):,} cars.")
    numbers = np.concatenate([_FIRST_CAR[name] + np.arange(x) for name, x in counts.items()])
    rendered = _RENDERERS[transform](numbers, config.pairs.image_size)
    places = np.split(np.arange(len(numbers)), np.cumsum(list(counts.values()))[:-1])
    training, test, validation = (as_examples(rendered.batch(x)) for x in places)
    return Dataset("cars", (), training, test, validation or None)


def _summary(result: dict[str, Any]) -> str:
    copying = result["copy_mse"] or float("nan")
    ratio = {name: result[name] / copying for name in ("test_mse", *_BASELINES)}
    lines = [
        f"Test MSE: {result['test_mse']:.5f} on {result['test_examples']:,} pairs, which is "
        f"{ratio['test_mse']:.3f} of that of copying the input",
        f"With a wrong transformation {ratio['wrong_transformation_mse']:.3f}; "
        f"the mean target {ratio['mean_target_mse']:.3f}",
    ]
    if "pose_r2" in result:
        lines.append(f"R² of the shift, read from the poses: {result['pose_r2']:.3f}")
    if "light_degrees" in result:
        lines.append(f"Angle between the poses and the light: {result['light_degrees']:.1f}°")
    return "\n".join(lines)
