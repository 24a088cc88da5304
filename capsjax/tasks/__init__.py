"""What a model is asked to do: its targets, loss, decision, metrics and output columns."""

from capsjax.tasks.autoencoding import AutoencodingTask
from capsjax.tasks.base import TASKS, Metric, Predictions, TaskKind, TaskSpec
from capsjax.tasks.classification import ClassificationTask, LossConfig
from capsjax.tasks.learner import Learner
from capsjax.tasks.overlap import OverlapTask
from capsjax.tasks.regression import RegressionTask
from capsjax.tasks.segmentation import SegmentationTask
from capsjax.tasks.uncertainty import Scored, Trials

__all__ = [
    "TASKS",
    "AutoencodingTask",
    "ClassificationTask",
    "Learner",
    "LossConfig",
    "Metric",
    "OverlapTask",
    "Predictions",
    "RegressionTask",
    "Scored",
    "SegmentationTask",
    "TaskKind",
    "TaskSpec",
    "Trials",
]
