"""Trains the CapsNet of "Dynamic Routing Between Capsules" (2017) on MNIST."""

import dataclasses
from typing import Any

from capsjax import cli
from capsjax.config import option
from capsjax.studies import (
    ClassifierConfig,
    Published,
    Request,
    Study,
    run_classifier,
    run_ensemble,
)
from capsjax.studies.published import SABOUR
from capsjax.studies.recipes import BEST, DEEPER, EFFICIENT, LONG, OFFICIAL, PAPER, QUICK, SMALL


@dataclasses.dataclass(frozen=True)
class MnistConfig(ClassifierConfig):
    """The ensemble."""

    ensemble: int = option(
        1, "Models, with successive seeds, whose scores are averaged.", at_least=1
    )


def run(request: Request[Any]) -> dict[str, Any]:
    return run_ensemble(request) if request.config.ensemble > 1 else run_classifier(request)


def _capsnet(iterations: int, decoder: bool, error: float, deviation: float) -> Published:
    settings = {"model": "capsnet", "routing_iters": iterations, "reconstruction": decoder}
    return Published(error, f"{SABOUR}, Table 1", settings, deviation)


TABLE_1 = (
    _capsnet(3, True, 0.0025, 0.00005),
    _capsnet(3, False, 0.0035, 0.00036),
    _capsnet(1, True, 0.0029, 0.00011),
    _capsnet(1, False, 0.0034, 0.00032),
    Published(0.0039, f"{SABOUR}, Table 1", {"model": "cnn"}),
)

DISTORTED = {"shift": 2, "rotation": 12.0, "zoom": 0.12}
WRINKLED = {"elastic": 0.7, "erase": 6}
# The pretrained model is for looking at, so its drawings count for more.
PRETRAINED = {"epochs": 15.0, "batch_size": 64, "reconstruction_weight": 0.002}

STUDY = Study(
    name="mnist",
    summary=__doc__,
    config=MnistConfig,
    presets={
        "quick": QUICK | {"shift": 2},
        "long": LONG | {"shift": 2, "epochs": 18.0},
        "efficient": EFFICIENT | DISTORTED | {"epochs": 18.0},
        "pretrained": LONG | SMALL | DISTORTED | PRETRAINED,
        "best": BEST | DEEPER | DISTORTED | WRINKLED | {"width": 32, "epochs": 36.0, "ensemble": 3},
        "paper": PAPER | {"shift": 2},
        "official": OFFICIAL | {"shift": 2},
    },
    run=run,
    published=TABLE_1,
)

if __name__ == "__main__":
    cli.main(STUDY)
