"""Learns objects in one pose and tests them in others, beside controls that get the same time."""

import dataclasses
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from capsjax import cli
from capsjax.analysis import Gallery, viewpoints
from capsjax.analysis.deletion import deletion_test
from capsjax.config import option
from capsjax.data import Arrays, DataConfig, Dataset, Examples, first, load_dataset
from capsjax.data.generated import affine
from capsjax.data.generated.viewpoints import scenes, scrambled, turned
from capsjax.errors import CapsjaxError
from capsjax.inference import Run
from capsjax.studies import ClassifierConfig, FinishedRun, Request, Study, load_requested
from capsjax.studies.comparison import Comparison, comparison
from capsjax.studies.recipes import BEST, SMALL

Settings = dict[str, Any]
CNN = BEST | {"model": "deep_cnn", "width": 32, "clip_norm": 0.0, "checkpoint_every": 100_000}
ROWS: dict[str, Settings] = {
    "equivariant": {},
    "equal couplings": {"routing": "uniform"},
    "pooled parts": {"model": "equivariant_cnn"},
    "CNN shown turns": CNN | {"rotation": 180, "shift": 2},
    "CNN shown affine maps": CNN | {"rotation": 25, "zoom": 0.2, "shift": affine.MARGIN},
}
BRIEFLY = {"steps": 500, "epochs": None, "batch_size": 64, "learning_rate": 3e-3, "muon": False}
EXPLAINED: dict[str, Settings] = {
    "equivariant": {},
    "capsnet": BRIEFLY | SMALL | {"model": "capsnet"},
    "deep": BRIEFLY | {"model": "deep"},
    "efficient": BRIEFLY | {"model": "efficient"},
    "matrix": BRIEFLY | {"model": "matrix", "batch_size": 16},
}
UNSEEN: dict[str, Callable[[Mapping[str, np.ndarray]], np.ndarray]] = {
    "azimuths": lambda views: np.abs(views["azimuth"] % 360 - 180) < 120,
    "elevations": lambda views: views["elevation"] > 30,
}
MAX_TURN, FOLDS, TIMING_TURNS = 90, 3, 2
Figures = dict[str, float]


@dataclasses.dataclass(frozen=True)
class ViewpointsConfig(ClassifierConfig):
    """The problem, and its data."""

    problem: str = option(
        "digits",
        "Digits in new poses, real objects from new views, or whether explanations are faithful.",
        choices=("digits", "objects", "explanations"),
    )
    seeds: int = option(3, "Runs of each row, with successive seeds.", at_least=1, identity=False)
    probes: int = option(
        1000, "Examples for each figure other than an error rate.", at_least=1, identity=False
    )
    fashion_dir: str | None = option(
        None, "Fashion-MNIST's IDX files, to test familiarity.", identity=False, is_path=True
    )
    views: str | None = option(
        None,
        "For objects: a .npz of images, labels, class_names, objects, azimuth and elevation.",
        identity=False,
        is_path=True,
    )

    def ignored(self) -> dict[str, str]:
        unread = ("fashion_dir", "probes") if self.problem == "objects" else ("views",)
        return self.ignored_by_all(ROWS.values()) | dict.fromkeys(
            unread, f"--problem={self.problem}"
        )


def images_of(examples: Examples) -> np.ndarray:
    return examples.batch(np.arange(len(examples)))["image"]


def predicted(run: Run, examples: Examples) -> dict[str, Any]:
    """For images of any size. None of these models needs the one that it learnt from."""
    scale = dataclasses.replace(
        run.input.scale, image_shape=images_of(first(examples, 1)).shape[1:]
    )
    resized = dataclasses.replace(run, preprocessing=scale)
    return resized.predictions(images_of(examples))


def error(run: Run, examples: Examples) -> float:
    labels = examples.batch(np.arange(len(examples)))["label"]
    return float((predicted(run, examples)["scores"].argmax(-1) != labels).mean())


def on_digits(run: Run, digits: Examples, count: int, fashion: Examples | None) -> Figures:
    """Every figure of one model but the error on turned digits, which is its own test."""
    some = first(digits, count)
    real, swapped = (predicted(run, affine.centred(x))["scores"] for x in (some, scrambled(some)))
    knows_poses = hasattr(run.model, "max_turn")
    told = (
        dataclasses.replace(run, model=run.model.clone(max_turn=MAX_TURN)) if knows_poses else run
    )
    figures = {
        "affine_error": error(told, affine.transformed(digits)),
        "scrambled_auc": viewpoints.separation(real.max(-1), swapped.max(-1)),
        "scene_accuracy": viewpoints.share_of_scenes(run, scenes(turned(digits), count)),
    }
    if knows_poses:
        figures["degrees_off"] = viewpoints.angle_error(run, images_of(some))
    if fashion:
        is_padded = run.input.scale.image_shape != images_of(first(some, 1)).shape[1:]
        both = [images_of(affine.translated(x) if is_padded else x) for x in (some, fashion)]
        usual, others = (signs_of_familiarity(run, x) for x in both)
        figures |= {
            f"fashion_by_{k}": viewpoints.separation(x, others[k]) for k, x in usual.items()
        }
    return figures


def signs_of_familiarity(run: Run, images: np.ndarray) -> dict[str, np.ndarray]:
    found = run.predictions(images)
    signs = {"features": found["familiarity"], "score": found["scores"].max(-1)}
    if run.has_decoder:
        drawn = run.draw(found["poses"], found["scores"].argmax(-1))
        signs["drawing"] = -np.square(drawn - images / 255).sum((1, 2, 3))
    return signs


def unseen_views(path: str | None, unseen: str, fold: int) -> Dataset:
    """Some objects from the seen views, to train on, and the others from the unseen ones."""
    names = ("images", "labels", "class_names", "objects", "azimuth", "elevation")
    try:
        with np.load(path or "") as file:
            views = {name: file[name] for name in names}
    except (OSError, KeyError, ValueError, TypeError) as fault:
        raise CapsjaxError(
            f"--views must be a .npz file with {', '.join(names)}: {fault}"
        ) from fault
    is_unseen, is_held = UNSEEN[unseen](views), views["objects"] % FOLDS == fold % FOLDS
    train, test = (
        Arrays({"image": views["images"][x], "label": views["labels"][x]})
        for x in (~is_unseen & ~is_held, is_unseen & is_held)
    )
    return Dataset(f"unseen_{unseen}", tuple(views["class_names"].tolist()), train, test)


def table(
    study: Comparison, rows: dict[str, Settings], figures_of: Callable[..., Figures]
) -> list[dict[str, Any]]:
    """The mean and the deviation over the seeds of `figures_of(row, seed, train)`."""
    config, summed = study.request.config, []
    for row, settings in rows.items():
        each = []
        for seed in range(config.training.seed, config.training.seed + config.seeds):

            def train(data: Dataset, own: Any = (row, seed, settings)) -> FinishedRun:
                name = f"{own[0].replace(' ', '-')}-{data.name}-seed-{own[1]}"
                return study.train(name, data, **own[2], seed=own[1], figures=False)

            each.append(figures_of(row, seed, train))
        columns = {name: [x[name] for x in each] for name in each[0]}
        summed.append({"row": row, **{k: statistics.mean(x) for k, x in columns.items()}})
        if len(each) > 1:
            summed.append({"row": "±", **{k: statistics.stdev(x) for k, x in columns.items()}})
    return summed


def in_equal_time(study: Comparison, data: Callable[[str], Dataset]) -> dict[str, Settings]:
    def brief(row: str) -> Dataset:
        return dataclasses.replace(data(row), test=first(data(row).test, 2), validation=None)

    steps = study.steps_in_equal_time({k: (brief(k), x) for k, x in ROWS.items()}, TIMING_TURNS)
    return {row: {**x, "steps": steps[row], "epochs": None} for row, x in ROWS.items()}


def run_objects(request: Request[ViewpointsConfig]) -> dict[str, Any]:
    def figures_of(row: str, seed: int, train: Callable[[Dataset], FinishedRun]) -> Figures:
        results = {x: train(unseen_views(request.config.views, x, seed)).result for x in UNSEEN}
        errors = {f"{name}_error": 1 - x["test_accuracy"] for name, x in results.items()}
        return {"seconds": results["azimuths"]["training_seconds"], **errors}

    dataset = unseen_views(request.config.views, "azimuths", 0)
    with comparison(request, dataset) as study:
        rows = in_equal_time(study, lambda _: dataset)
        return study.conclude({"comparison": table(study, rows, figures_of)})


def run(request: Request[ViewpointsConfig]) -> dict[str, Any]:
    if request.config.network.model != "equivariant":
        raise CapsjaxError("This study is of --model=equivariant and its own controls.")
    if request.config.problem == "objects":
        return run_objects(request)
    request, digits = load_requested(request)
    config, fashion = request.config, None
    some = images_of(first(digits.test, config.probes))
    if config.fashion_dir:
        place = DataConfig("fashion_mnist", config.fashion_dir, eval_examples=config.probes)
        fashion = load_dataset(place).test
    dataset = dataclasses.replace(digits, name=f"{digits.name}_turned", test=turned(digits.test))
    # A shift would push a digit off its own 28 pixels.
    padded = dataset.map(affine.centred)

    def data(row: str) -> Dataset:
        return padded if ROWS[row].get("shift") == affine.MARGIN else dataset

    def poses(row: str, seed: int, train: Callable[[Dataset], FinishedRun]) -> Figures:
        trained, _, result, *_ = train(data(row))
        own = {"seconds": result["training_seconds"], "turned_error": 1 - result["test_accuracy"]}
        return own | on_digits(trained, digits.test, config.probes, fashion)

    def faithfulness(row: str, seed: int, train: Callable[[Dataset], FinishedRun]) -> Figures:
        trained = train(dataclasses.replace(digits, test=first(digits.test, config.probes))).run
        return {f"accuracy_after_{k}": x for k, x in deletion_test(trained, some).items()}

    with comparison(request, dataset) as study:
        if config.problem == "explanations":
            return study.conclude({"comparison": table(study, EXPLAINED, faithfulness)})
        rows = table(study, in_equal_time(study, data), poses)

        def draw(gallery: Gallery) -> None:
            figure = viewpoints.turning(next(iter(study.runs.values())).run, some[:1])
            caption = "A test digit as it turns, with its capsule's pose and what that draws."
            gallery.add("turning", figure, caption)

        return study.conclude({"comparison": rows}, draw)


SHARED = {"model": "equivariant", "batch_size": 96, "validation_examples": 1000}
SHARED |= {"warmup_steps": 30, "log_every": 250, "checkpoint_every": 100_000}

STUDY = Study(
    name="viewpoints",
    summary=__doc__,
    config=ViewpointsConfig,
    presets={
        "quick": SHARED | {"steps": 1000, "seeds": 1, "probes": 200, "eval_examples": 2000},
        "paper": SHARED | {"steps": 12_000},
    },
    builds_on={"paper": "quick"},
    run=run,
    adjustments=[({"problem": x}, {"steps": 1000}) for x in ("objects", "explanations")],
)

if __name__ == "__main__":
    cli.main(STUDY)
