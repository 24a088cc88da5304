"""Trains the paper's smaller CapsNet on the house numbers of SVHN, without the extra split."""

from capsjax import cli
from capsjax.studies import ClassifierConfig, Published, Study, run_classifier
from capsjax.studies.recipes import PAPER, QUICK

SVHN = {
    "dataset": "svhn",
    "conv_channels": 64,
    "primary_types": 16,
    "primary_size": 6,
    "class_size": 8,
}

STUDY = Study(
    name="svhn",
    summary=__doc__,
    config=ClassifierConfig,
    presets={"quick": QUICK | SVHN | {"steps": 1000}, "paper": PAPER | SVHN},
    run=run_classifier,
    published=[Published(0.043)],
)

if __name__ == "__main__":
    cli.main(STUDY)
