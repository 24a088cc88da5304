"""Trains the paper's MNIST network on Fashion-MNIST, for which the paper has no figure."""

from capsjax import cli
from capsjax.studies import ClassifierConfig, Study, run_classifier
from capsjax.studies.recipes import BEST, OFFICIAL, PAPER, QUICK

DATA = {"dataset": "fashion_mnist", "shift": 2}

STUDY = Study(
    name="fashion_mnist",
    summary=__doc__,
    config=ClassifierConfig,
    presets={
        "quick": QUICK | DATA,
        "best": BEST | DATA | {"flip": True, "erase": 10, "epochs": 18.0},
        "paper": PAPER | DATA,
        "official": OFFICIAL | DATA,
    },
    run=run_classifier,
)

if __name__ == "__main__":
    cli.main(STUDY)
