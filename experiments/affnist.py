"""Trains on translated digits and tests on affine ones, beside an equally accurate CNN."""

import dataclasses
from typing import Any

import numpy as np

from capsjax import cli
from capsjax.analysis import Gallery
from capsjax.config import option
from capsjax.console import say, warn
from capsjax.data import Arrays, Dataset, Examples, first
from capsjax.data.formats.matlab import is_the_affnist_test, read_affnist
from capsjax.data.generated import affine
from capsjax.errors import CapsjaxError
from capsjax.storage.files import as_path
from capsjax.studies import Published, Request, Study, load_requested
from capsjax.studies.comparison import ComparisonConfig, comparison
from capsjax.studies.recipes import BEST, PAPER, QUICK, SMALL, own_rates


@dataclasses.dataclass(frozen=True)
class AffnistConfig(ComparisonConfig):
    """The affine test set."""

    affnist_dir: str | None = option(
        None,
        "A folder with affNIST's test.mat or test_batches. Else --data_dir is tried, and failing "
        "that such digits are generated.",
        identity=False,
        is_path=True,
    )


def affine_test_set(config: AffnistConfig, digits: Dataset) -> tuple[str, Examples]:
    """The real affNIST if it is at hand, or else digits made in its manner, and their name."""
    folder = config.affnist_dir or config.data.data_dir
    real = read_affnist(as_path(folder)) if folder else None
    ending = digits.name.removeprefix("mnist")
    if real:
        if not is_the_affnist_test(real):
            ending = f"_unofficial{ending}"
            warn(
                f"{folder} has {len(real['label']):,} digits that are not affNIST's 320,000 "
                "transformed test digits, so the result is not comparable with published ones."
            )
        return f"affnist{ending}", first(Arrays(real), config.data.eval_examples)
    if config.affnist_dir:
        raise CapsjaxError(f"{folder} holds neither affNIST's test.mat nor its test_batches.")
    say("Without affNIST's files (--affnist_dir), the affine test digits are generated.")
    return f"affnist_generated{ending}", affine.transformed(digits.test)


def run(request: Request[AffnistConfig]) -> dict[str, Any]:
    request, digits = load_requested(request)
    if digits.validation is None:
        raise CapsjaxError("This study matches validation accuracies: pass --validation_examples.")
    name, test = affine_test_set(request.config, digits)
    train, validation = affine.centred(digits.train), affine.translated(digits.validation)
    dataset = Dataset(name, digits.class_names, train, test, validation)
    translated = affine.translated(digits.test)
    with comparison(request, dataset) as study:
        model, *baselines = request.config.models
        target = study.train(model, model=model).result["validation_accuracy"]
        # A baseline may take longer, as it stops once it has caught up.
        steps = 2 * request.config.training.total_steps(len(train))
        catching_up: dict[str, Any] = {"stop_at": target, "steps": steps, "epochs": None}
        for baseline in baselines:
            study.train(f"{baseline}-to-{target:.4f}", model=baseline, **catching_up)
        rows = [
            row
            | {
                "validation_accuracy": fitted.result["validation_accuracy"],
                "translated_accuracy": float(fitted.measure(translated)["accuracy"].mean()),
            }
            for row, fitted in zip(study.rows(), study.runs.values(), strict=True)
        ]
        notes = [
            f"{row['run']} never reached the validation accuracy of {model}: no fair match."
            for row in rows
            if row["validation_accuracy"] < target
        ]

        def draw(gallery: Gallery) -> None:
            from capsjax.analysis import plots

            shown = np.arange(min(10, len(test), len(translated)))
            images = [examples.batch(shown)["image"] / 255 for examples in (translated, test)]
            caption = "Digits like those of training, and the affine ones of the test."
            gallery.add("digits", plots.image_grid(images, ["translated", "affine"]), caption)

        figures = {"translated_accuracy": rows[0]["translated_accuracy"], "comparison": rows}
        return study.conclude(figures | {"notes": notes}, draw)


CANVAS = {"shift": affine.MARGIN, "baseline": "affnist_cnn"}
SHORT = {"steps": 1000, "batch_size": 64, "validation_examples": 1000, "checkpoint_every": 50}
THREE_STAGES = {"baseline": "deep_cnn", "width": 32, "stage_strides": (2, 2, 2)}
MATCHED = {"steps": 3000, "validation_examples": 3000, "checkpoint_every": 1000}

STUDY = Study(
    name="affnist",
    summary=__doc__,
    config=AffnistConfig,
    presets={
        "quick": QUICK | SMALL | CANVAS | SHORT,
        "best": BEST | CANVAS | THREE_STAGES | MATCHED,
        # The paper stopped its CapsNet early, at this accuracy on translated digits.
        "paper": PAPER
        | CANVAS
        | {"validation_examples": 5000, "stop_at": 0.9923, "checkpoint_every": 500},
    },
    run=run,
    adjustments=own_rates(capsnet=3e-3, affnist_cnn=9e-3),
    published=[
        Published(0.21, settings={"model": "capsnet"}),
        Published(0.34, settings={"model": "affnist_cnn"}),
    ],
)

if __name__ == "__main__":
    cli.main(STUDY)
