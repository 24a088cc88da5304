"""Trains an ensemble of CapsNets on 24×24 crops of CIFAR-10, with leaky routing and 64 types."""

import dataclasses
from typing import Any

import numpy as np

from capsjax import cli
from capsjax.config import option
from capsjax.data import labels_of
from capsjax.studies import ClassifierConfig, Published, Request, Study, load_requested
from capsjax.studies.comparison import comparison
from capsjax.studies.published import SABOUR
from capsjax.studies.recipes import BEST, OFFICIAL, PAPER, QUICK, SMALL
from capsjax.tasks import Scored, Trials


@dataclasses.dataclass(frozen=True)
class EnsembleConfig(ClassifierConfig):
    """The ensemble."""

    ensemble: int = option(
        1, "Models, with successive seeds, whose scores are averaged.", at_least=1, identity=False
    )


def run(request: Request[EnsembleConfig]) -> dict[str, Any]:
    request, dataset = load_requested(request)
    labels, first_seed = labels_of(dataset.test), request.config.training.seed
    scores, accuracies = [], []
    with comparison(request, dataset) as study:
        for seed in range(first_seed, first_seed + request.config.ensemble):
            member = study.train(f"seed-{seed}", seed=seed)
            scores.append(member.measure(dataset.test)["scores"])
            kept = {"scores": np.mean(scores, 0), "targets": labels}
            right = kept["scores"].argmax(-1) == labels
            accuracies.append(float(right.mean()))
        rows = [
            row | {"ensemble_accuracy": x} for row, x in zip(study.rows(), accuracies, strict=True)
        ]
        figures = {"ensemble": len(rows), "comparison": rows}
        if len(rows) > 1:
            task = member.run.task
            figures |= Trials(task, [[Scored.of(task, {"accuracy": right}, kept)]]).result("test_")
            figures |= {x: sum(row[x] for row in rows) for x in ("parameters", "training_seconds")}
            figures["notes"] = ["Validation, routing and the curves are those of the first model."]
        return study.conclude(figures, is_ensemble=True)


CIFAR = {"dataset": "cifar10", "crop": 24, "leaky": True}
FULL = CIFAR | {"primary_types": 64, "steps": 600_000, "ensemble": 7}
AUTHORS_INPUT = {"flip": True, "brightness": 63 / 255, "contrast": 0.8, "standardize": True}
SHORT = {"primary_types": 16, "steps": 1000, "ensemble": 2, "flip": True, "standardize": True}
VARIED = {
    "dataset": "cifar10",
    "flip": True,
    "shift": 4,
    "erase": 12,
    "brightness": 0.1,
    "contrast": 0.2,
}
WIDE_WITH_ADAM = {"width": 64, "muon": False, "learning_rate": 4e-3}

STUDY = Study(
    name="cifar10",
    summary=__doc__,
    config=EnsembleConfig,
    presets={
        "quick": QUICK | SMALL | CIFAR | SHORT,
        "best": BEST | VARIED | WIDE_WITH_ADAM | {"epochs": 55.0},
        "paper": PAPER | FULL,
        "official": OFFICIAL | FULL | AUTHORS_INPUT | {"padding": "SAME", "reconstruction": False},
    },
    run=run,
    published=[Published(0.106, f"{SABOUR}, an ensemble of 7", {"ensemble": 7})],
)

if __name__ == "__main__":
    cli.main(STUDY)
