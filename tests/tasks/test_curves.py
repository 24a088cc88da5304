"""The ROC and precision-recall curves are scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from capsjax.tasks.class_figures import average_precision, figures, ranked_counts


def ranking(levels, shape=(60,)):
    """Labels, and noisy scores for them that take at most this many values."""
    random = np.random.default_rng(levels)
    true = random.random(shape) < 0.3
    scores = np.floor((0.3 * true + 0.7 * random.random(shape)) * levels) / levels
    return true, scores.astype(np.float32)


@pytest.mark.parametrize("levels", [1, 2, 7, 10**6])
def test_the_counts_and_the_average_precision_with_and_without_ties(levels):
    true, scores = ranking(levels)
    hits, misses = ranked_counts(true, scores)
    false_rate, true_rate, _ = metrics.roc_curve(true, scores, drop_intermediate=False)
    np.testing.assert_allclose(hits, true_rate[1:] * true.sum())
    np.testing.assert_allclose(misses, false_rate[1:] * (~true).sum())
    expected = metrics.average_precision_score(true, scores)
    assert average_precision(true, scores) == pytest.approx(expected)
    assert average_precision(true.astype(int), scores) == pytest.approx(expected)


def test_a_class_with_all_of_the_examples_or_none():
    scores = np.arange(3.0)
    assert [average_precision(np.full(3, x), scores) for x in (True, False)] == [1, 0]


def test_the_figure_is_the_mean_over_the_classes_that_have_a_curve():
    present, scores = ranking(7, (60, 4))
    present[:, 3] = False
    expected = metrics.average_precision_score(present[:, :3], scores[:, :3])
    assert figures(present, scores > 0.5, scores)["average_precision"] == pytest.approx(expected)
