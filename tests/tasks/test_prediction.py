"""`Prediction.labels` follows the run's own rule."""

import numpy as np
import pytest

from capsjax.tasks import TASKS

SCORES = np.float32([[0.9, 0.6, 0.7], [0.1, 0.4, 0.2]])


@pytest.mark.parametrize(
    ("name", "facts", "expected"),
    [
        ("classification", {"labels_per_example": 1}, np.array([0, 1])),
        ("classification", {"threshold": 0.5}, np.bool_([[1, 1, 1], [0, 0, 0]])),
        ("classification", {"threshold": 0.3}, np.bool_([[1, 1, 1], [0, 1, 0]])),
        ("overlap", {"labels_per_example": 2}, np.bool_([[1, 0, 1], [0, 1, 1]])),
    ],
)
def test_every_label_that_is_present_is_given(name, facts, expected):
    task = TASKS[name](class_names=("a", "b", "c"), **facts)
    for count in (2, 0):
        labels = task.answers({"scores": SCORES[:count]}).labels
        np.testing.assert_array_equal(labels, expected[:count], strict=True)
