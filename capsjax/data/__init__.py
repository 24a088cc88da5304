"""Data sets: where they come from, their file formats, their order and their augmentation."""

from capsjax.data.augmentation import AugmentationConfig, augment
from capsjax.data.examples import Arrays, Dataset, Examples, first, labels_of
from capsjax.data.labelled import Labelled
from capsjax.data.preprocessing import Preprocessing
from capsjax.data.sources import DataConfig, load_dataset

__all__ = [
    "Arrays",
    "AugmentationConfig",
    "DataConfig",
    "Dataset",
    "Examples",
    "Labelled",
    "Preprocessing",
    "augment",
    "first",
    "labels_of",
    "load_dataset",
]
