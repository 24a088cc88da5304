"""The ROC and precision-recall curves are scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics

from capsjax.analysis import curves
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


def test_the_drawn_curves_and_their_areas():
    present, scores = ranking(7, (60, 2))
    roc, precise = curves.of_each_class(present, scores, ["a", "b"]).axes
    pair = present[:, 1], scores[:, 1]
    rates = metrics.roc_curve(*pair, drop_intermediate=False)[:2]
    precision, recall, _ = metrics.precision_recall_curve(*pair)
    np.testing.assert_allclose(roc.lines[1].get_data(), rates)
    np.testing.assert_allclose(precise.lines[1].get_data(), (recall[::-1], precision[::-1]))
    assert roc.lines[1].get_label() == f"{metrics.roc_auc_score(*pair):.3f} b"
    assert precise.lines[1].get_label() == f"{metrics.average_precision_score(*pair):.3f} b"


def test_nothing_is_drawn_of_one_class_or_of_scores_that_are_no_numbers():
    present, scores = ranking(7, (60, 2))
    assert curves.of_each_class(np.ones_like(present), scores, ["a", "b"]) is None
    assert curves.of_each_class(present, np.nan * scores, ["a", "b"]) is None
