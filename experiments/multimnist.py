"""Overlapping digits: a CapsNet and a CNN name both digits, and the CapsNet draws them apart."""

import dataclasses
from typing import Any

from capsjax import cli
from capsjax.analysis import Gallery, probes
from capsjax.config import option
from capsjax.data import Dataset, first
from capsjax.data.generated.multimnist import MultiMnist
from capsjax.studies import Published, Request, Study, load_requested
from capsjax.studies.comparison import ComparisonConfig, comparison
from capsjax.studies.recipes import BEST, DEEPER, PAPER, QUICK, SMALL, own_rates
from capsjax.training import parallel


@dataclasses.dataclass(frozen=True)
class OverlapConfig(ComparisonConfig):
    """The pairs."""

    partners: int = option(1000, "Training images made from each digit.", at_least=1)
    test_partners: int = option(
        1000, "Test images made from each test digit.", at_least=1, identity=False
    )
    equal_time: bool = option(
        False, "Train the baseline again, for as long as the model took.", identity=False
    )


def overlapping(digits: Dataset, config: OverlapConfig) -> Dataset:
    """Pairs from within each split. They are the same whatever the run's seed."""
    classes = len(digits.class_names)
    test = MultiMnist(digits.test, classes, config.test_partners, seed=1)
    return Dataset(
        f"multi{digits.name}",
        digits.class_names,
        train=MultiMnist(digits.train, classes, config.partners, seed=0),
        test=first(test, config.data.eval_examples),
        validation=digits.validation and MultiMnist(digits.validation, classes, 1, seed=2),
    )


def run(request: Request[OverlapConfig]) -> dict[str, Any]:
    request, digits = load_requested(request, whole_test=True)
    dataset = overlapping(digits, request.config)
    with comparison(request, dataset) as study:
        main, *baselines = [study.train(model, model=model) for model in request.config.models]
        for baseline in baselines if request.config.equal_time else []:
            pace = baseline.result["steps"] / baseline.result["training_seconds"]
            own_count = max(1, round(pace * main.result["training_seconds"]))
            steps = parallel.gathered(own_count)[0]  # each host has its own clock
            model = baseline.run.config["model"]
            study.train(f"{model}-for-{steps}-steps", model=model, steps=steps, epochs=None)

        def draw(gallery: Gallery) -> None:
            from capsjax.analysis.segmentation import draw_couplings, draw_segmentation

            if main.run.has_decoder:
                draw_segmentation(gallery, main.run, dataset.test)
            if probes.has_routing(main.run):
                draw_couplings(gallery, main.run, dataset.test)

        rows = [
            row | {"accuracy_per_digit": fitted.result["test_part_accuracy"]}
            for row, fitted in zip(study.rows(), study.runs.values(), strict=True)
        ]
        return study.conclude({"comparison": rows}, draw)


PAIRS = {"baseline": "multimnist_cnn", "multi_label": True, "dropout": 0.0}
TWINNED = {"baseline": "deep_cnn", "steps": 12_000, "test_partners": 10}
NARROW = SMALL | PAIRS | {"batch_size": 64}

STUDY = Study(
    name="multimnist",
    summary=__doc__,
    config=OverlapConfig,
    presets={
        "quick": QUICK | NARROW | {"steps": 1200, "test_partners": 1},
        "best": BEST | DEEPER | PAIRS | TWINNED,
        "paper": PAPER | PAIRS | {"decay_steps": 20_000},
    },
    run=run,
    adjustments=own_rates(capsnet=3e-3, multimnist_cnn=9e-3),
    published=[Published(0.052, settings={"model": "capsnet", "routing_iters": 3})],
)

if __name__ == "__main__":
    cli.main(STUDY)
