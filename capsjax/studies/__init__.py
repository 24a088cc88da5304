"""The papers' studies: a configuration, its presets, and the function that runs it."""

from capsjax.recipe import ClassifierConfig
from capsjax.stages.repeating import record, run_directory
from capsjax.stages.request import Request, Study
from capsjax.stages.running import FinishedRun
from capsjax.studies.classifier import run_classifier, train_classifier
from capsjax.studies.data import load_requested
from capsjax.studies.ensemble import run_ensemble
from capsjax.studies.published import Published

__all__ = [
    "ClassifierConfig",
    "FinishedRun",
    "Published",
    "Request",
    "Study",
    "load_requested",
    "record",
    "run_classifier",
    "run_directory",
    "run_ensemble",
    "train_classifier",
]
