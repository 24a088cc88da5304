"""The one training loop, which any Flax model can use."""

from capsjax.training.callbacks import CALLBACKS, Callback, CallbackMaker
from capsjax.training.config import TrainingConfig
from capsjax.training.evaluation import Evaluator
from capsjax.training.lifecycle import Conclude, Trained, Trainer, started, train
from capsjax.training.signals import Interrupted
from capsjax.training.task import Objective, Task

__all__ = [
    "CALLBACKS",
    "Callback",
    "CallbackMaker",
    "Conclude",
    "Evaluator",
    "Interrupted",
    "Objective",
    "Task",
    "Trained",
    "Trainer",
    "TrainingConfig",
    "started",
    "train",
]
