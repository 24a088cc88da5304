"""Trains an ensemble of CapsNets on 24×24 crops of CIFAR-10, with leaky routing and 64 types."""

import dataclasses

from capsjax import cli
from capsjax.config import option
from capsjax.studies import ClassifierConfig, Published, Study, run_ensemble
from capsjax.studies.published import SABOUR
from capsjax.studies.recipes import BEST, OFFICIAL, PAPER, QUICK, SMALL


@dataclasses.dataclass(frozen=True)
class EnsembleConfig(ClassifierConfig):
    """The ensemble."""

    ensemble: int = option(
        1, "Models, with successive seeds, whose scores are averaged.", at_least=1, identity=False
    )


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
    run=run_ensemble,
    published=[Published(0.106, f"{SABOUR}, an ensemble of 7", {"ensemble": 7})],
)

if __name__ == "__main__":
    cli.main(STUDY)
