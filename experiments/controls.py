"""Does routing help? A capsule network beside equal couplings, a temperature, and a CNN.

Every row is tuned alike, by short runs on held-out training digits, and then run with each seed.
"""

import dataclasses
from typing import Any

import numpy as np

from capsjax import cli
from capsjax.analysis import Gallery, probes
from capsjax.config import option
from capsjax.data import Arrays, Dataset, Examples
from capsjax.data.generated import affine
from capsjax.data.generated.multimnist import MultiMnist
from capsjax.errors import CapsjaxError
from capsjax.studies import Request, Study, load_requested
from capsjax.studies.comparison import Comparison, ComparisonConfig, comparison
from capsjax.studies.recipes import PAPER, QUICK, SMALL

PUBLISHED = "as published"
HIDDEN_SIDE, TRACED, TIMING_TURNS = 12, 64, 5
Settings = dict[str, Any]
# The published algorithm, started so that its logits might grow by themselves.
OTHER_STARTS: dict[str, Settings] = {
    "official start": {"official": True},
    "long votes": {"routing_gain": 8.0},
}


@dataclasses.dataclass(frozen=True)
class ControlsConfig(ComparisonConfig):
    """The problem, and the search. Adding seeds or rows later keeps the finished runs."""

    problem: str = option(
        "overlap",
        "The test digits. For a small training set, take plain ones and --train_examples.",
        choices=("overlap", "affine", "occlusion", "plain"),
    )
    seeds: int = option(3, "Runs of each row, with successive seeds.", at_least=1, identity=False)
    rates: tuple[float, ...] = option(
        (1e-3, 3e-3, 9e-3), "The learning rates that each row tries.", above=0
    )
    temperatures: tuple[float, ...] = option(
        (1 / 4, 1 / 16, 1 / 64), "The routing temperatures to try.", above=0
    )
    search_steps: int = option(400, "The length of each of those trials.", at_least=1)
    equal_time: bool = option(
        True, "Also train the controls for as long as routing takes.", identity=False
    )
    other_starts: bool = option(
        False, "Also start the paper's network from two other initialisations.", identity=False
    )


def occluded(digits: Examples) -> Arrays:
    """Each digit behind a black square, in the same place every time."""
    batch = digits.batch(np.arange(len(digits)))
    images = batch["image"].copy()
    corners = np.random.default_rng(0).integers(
        images.shape[1] - HIDDEN_SIDE + 1, size=(len(images), 2)
    )
    for image, (top, left) in zip(images, corners, strict=True):
        image[top : top + HIDDEN_SIDE, left : left + HIDDEN_SIDE] = 0
    return Arrays(batch | {"image": images})


def data_sets(problem: str, digits: Dataset) -> tuple[Dataset, Dataset]:
    """One that is scored on held-out training digits, for the search, and one for the test."""
    if digits.validation is None:
        raise CapsjaxError("The search needs held-out digits: pass --validation_examples.")
    train, scored, classes = digits.train, [digits.validation, digits.test], len(digits.class_names)
    if problem == "overlap":
        train = MultiMnist(train, classes, partners=1000, seed=0)
        scored = [MultiMnist(each, classes, partners=1, seed=1) for each in scored]
    elif problem == "affine":
        train, scored = affine.centred(train), [affine.transformed(each) for each in scored]
    elif problem == "occlusion":
        scored = [occluded(each) for each in scored]
    held_out, test = (
        Dataset(f"{digits.name}_{problem}", digits.class_names, train, x) for x in scored
    )
    return held_out, test


def folder(row: str, suffix: str) -> str:
    return f"{row.replace(' ', '-')}-{suffix}"


def tuned(study: Comparison, held_out: Dataset) -> dict[str, Settings]:
    """Each row's settings, with the rate, and for one the temperature, that did best."""
    config = study.request.config

    def best(row: str, settings: Settings, name: str, values: tuple[float, ...]) -> Settings:
        def accuracy(trial: Settings) -> float:
            label = f"search-{trial['learning_rate']:g}-{trial.get('routing_temperature', 1):g}"
            short = {"steps": config.search_steps, "epochs": None, "figures": False}
            return study.train(folder(row, label), held_out, **trial | short).result[
                "test_accuracy"
            ]

        return max((settings | {name: value} for value in values), key=accuracy)

    rows: dict[str, Settings] = {PUBLISHED: {}, "equal couplings": {"routing": "uniform"}}
    rows |= {model: {"model": model} for model in config.models[1:]}
    rows |= OTHER_STARTS if config.other_starts else {}
    rows = {row: best(row, x, "learning_rate", config.rates) for row, x in rows.items()}
    tempered = best("tempered", rows[PUBLISHED], "routing_temperature", config.temperatures)
    return rows | {"tempered": best("tempered", tempered, "learning_rate", config.rates)}


def train_row(study: Comparison, row: str, settings: Settings, budget: str) -> dict[str, Any]:
    """Trains one row with each seed, and sums it up."""
    config = study.request.config
    pool = study.repeat(folder(row, f"{budget}-seed"), config.seeds, figures=False, **settings)
    first = pool.members[0]
    figures = {
        "row": row,
        "equal_in": budget,
        "learning_rate": settings["learning_rate"],
        "temperature": settings.get("routing_temperature"),
        "steps": first.result["steps"],
        "mean_error": 1 - pool.mean("accuracy"),
        "error_deviation": pool.deviation("accuracy"),
    }
    if config.problem == "overlap":
        figures["error_per_digit"] = 1 - pool.mean("part_accuracy")
    if probes.has_routing(first.run):
        figures["entropy"] = probes.routing_diagnostics(first.run, study.dataset.test)["entropy"]
        if first.run.config["routing"] == "dynamic":
            traced = study.dataset.test.batch(np.arange(min(len(study.dataset.test), TRACED)))
            figures["winning_logit"] = probes.look_inside(first.run, traced["image"]).winning_logit
    return figures


def run(request: Request[ControlsConfig]) -> dict[str, Any]:
    request, digits = load_requested(request)
    config = request.config
    if (
        "routing_temperature" in config.network.ignored()
        or not config.rates
        or not config.temperatures
    ):
        raise CapsjaxError(
            "This study needs dynamic routing, some --rates and some --temperatures."
        )
    if config.other_starts and config.network.model != "capsnet":
        raise CapsjaxError("--other_starts are initialisations of --model=capsnet alone.")
    held_out, dataset = data_sets(config.problem, digits)
    with comparison(request, dataset) as study:
        rows = tuned(study, held_out)
        table = [train_row(study, row, settings, "steps") for row, settings in rows.items()]
        if config.equal_time:
            untimed = ("tempered", *OTHER_STARTS)
            timed = {row: (held_out, x) for row, x in rows.items() if row not in untimed}
            _, *controls = study.steps_in_equal_time(timed, TIMING_TURNS).items()
            for row, steps in controls:
                table.append(
                    train_row(study, row, rows[row] | {"steps": steps, "epochs": None}, "time")
                )
        main = folder("tempered", f"steps-seed-{config.training.seed}")

        def draw(gallery: Gallery) -> None:
            from capsjax.analysis import plots, segmentation

            errors = {f"{x['row']}, equal {x['equal_in']}": 100 * x["mean_error"] for x in table}
            gallery.add("errors", plots.bars({"test error, %": errors}), "Means over the seeds.")
            if config.problem == "overlap":
                segmentation.draw_couplings(gallery, study.runs[main].run, dataset.test)

        for name in [name for name in study.runs if "-seed-" not in name]:
            del study.runs[name]  # the trials have no place among the learning curves
        notes = ["The headline figure is that of the tempered network's first seed."]
        return study.conclude({"comparison": table, "notes": notes}, draw, main=main)


DIGITS = {"validation_examples": 2000, "shift": 2}

STUDY = Study(
    name="controls",
    summary=__doc__,
    config=ControlsConfig,
    presets={
        "quick": QUICK | SMALL | DIGITS | {"steps": 1200, "batch_size": 64},
        "paper": PAPER | DIGITS | {"search_steps": 5000},
    },
    run=run,
    adjustments=[
        (
            {"problem": "overlap"},
            {"baseline": "multimnist_cnn", "multi_label": True, "dropout": 0.0, "shift": 0},
        ),
        ({"problem": "affine"}, {"baseline": "affnist_cnn", "shift": affine.MARGIN}),
        ({"model": "deep"}, {"baseline": "deep_cnn"}),
    ],
)

if __name__ == "__main__":
    cli.main(STUDY)
