"""Intervals and verdicts keep their stated coverage, with a rare class and with few examples."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

from capsjax.stages.pooling import Pool, compared, verdict
from capsjax.stages.running import FinishedRun
from capsjax.tasks import TASKS, Scored, TaskKind, Trials
from capsjax.tasks.estimate import paired_flips
from tests.tasks.simulated import DESIGNS, SEGMENTATION, Classes, classified, coverage


def answers(right, labels=None, groups=None):
    """The test of a classifier of two classes, which is `right` where that is true."""
    labels = np.arange(len(right)) % 2 if labels is None else labels
    return classified(np.eye(2)[np.where(right, labels, 1 - labels)], labels, groups)


def result(*folds, kind=None):
    return Trials(kind or Classes(), [folds], len(folds)).result()


def exact(right, count):
    return list(stats.binomtest(right, count).proportion_ci())


def pool(*folds, name="model"):
    by_fold = [[FinishedRun(None, None, {}, None, scored)] for scored in folds]
    return Pool(name, Classes(), by_fold, len(folds))


def dice(values):
    counts = np.ones((len(values), 3, 2))
    counts[:, 0, 1], counts[np.isnan(values)] = values, 0
    return Scored.of(SEGMENTATION, {}, {"counts": counts, "case": np.arange(len(values))})


@pytest.mark.parametrize(
    "title",
    [
        "5 positives and 195 negatives",
        "20 examples",
        "10 groups of 7",
        "3 seeds that differ",
        "5 folds, each of 1 positive and 19 negatives",
        "Dice of 10 cases",
        "20 Laplace errors",
    ],
)
def test_intervals_hold_the_truth_and_are_not_far_wider_than_the_figures_vary(title):
    draws = 60
    for name, found in coverage(DESIGNS[title], draws).items():
        assert found.held >= stats.binom.ppf(0.01, draws, 0.95) / draws, name
        assert found.width < 3, name


@pytest.mark.parametrize("positives", [1, 2, 5, 12])
def test_a_rare_class_is_covered_whatever_its_recall(positives):
    """Every outcome is weighed by its chance, so no draws are needed."""
    labels, hits = np.repeat([1, 0], [positives, 195]), np.arange(positives + 1)
    found = [result(answers((np.arange(len(labels)) < k) | (labels == 0), labels)) for k in hits]
    for recall in np.linspace(0.01, 0.99, 50):
        f1s = 2 * recall / (1 + recall), 390 / (390 + positives * (1 - recall))
        truth = dict.fromkeys(("balanced_accuracy", "auc"), (1 + recall) / 2)
        for name, true in (truth | {"macro_f1": np.mean(f1s)}).items():
            lows, highs = np.array([x[f"{name}_interval"] for x in found]).T
            held = stats.binom.pmf(hits, positives, recall) @ ((lows <= true) & (true <= highs))
            assert held >= 0.95, (name, recall)


def test_five_of_five_shows_only_the_recall_that_five_can():
    found = result(answers(np.ones(200, bool), np.repeat([1, 0], [5, 195])))
    expected = [(exact(5, 5)[0] + 1) / 2, 1]
    assert found["balanced_accuracy_interval"] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(("right", "count"), [(0, 2), (1, 2), (3, 10), (29, 30), (9990, 10_000)])
def test_an_accuracy_gets_clopper_and_pearsons(right, count):
    found = result(answers(np.arange(count) < right))["accuracy_interval"]
    assert found == pytest.approx(exact(right, count), abs=1e-4)


def test_folds_that_agree_say_no_more_than_their_examples():
    found = result(*(answers(np.arange(60) < right) for right in (54, 54, 54, 54, 55)))
    assert found["accuracy_interval"] == pytest.approx(exact(271, 300), abs=1e-4)


def test_folds_that_disagree_get_about_nadeau_and_bengios():
    rights = np.array([400, 440, 500, 560, 600])
    low, high = result(*(answers(np.arange(1000) < x) for x in rights))["accuracy_interval"]
    reach = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 1 / 4) * np.var(rights / 1000, ddof=1))
    assert reach < (high - low) / 2 < 1.1 * reach


def test_folds_that_lack_the_rare_class_do_not_hide_that_it_is_missed():
    folds = [np.arange(20) < positives for positives in (1, 1, 0, 0, 0)]
    found = result(*(answers(~labels, 1 * labels) for labels in folds))
    assert found["balanced_accuracy"] == 0.5


def test_each_folds_scores_are_ranked_on_their_own_scale():
    labels = np.arange(10) % 2
    found = result(*(classified(np.eye(2)[labels] + offset, labels) for offset in (0, 5)))
    assert found["auc"] == found["auc_interval"][1] == 1


def test_like_evidence_from_groups_gets_like_intervals():
    place, groups = np.arange(70), np.arange(70) // 7
    even = place % 7 > 0
    tests = [even, even & (place != 1), place >= 0, place > 0]
    ends = [result(answers(right, groups=groups))["accuracy_interval"] for right in tests]
    assert ends[0] == pytest.approx(ends[1], abs=0.02) and ends[2] == pytest.approx(
        ends[3], abs=0.03
    )
    assert ends[0][0] < exact(60, 70)[0] and ends[0][1] > exact(60, 70)[1]


def test_copies_in_a_group_count_once_and_one_group_has_no_interval():
    right = np.repeat(np.arange(40) < 30, 3)
    found = result(answers(right, groups=np.arange(120) // 3))["accuracy_interval"]
    assert found == pytest.approx(exact(30, 40), abs=1e-4)
    assert "accuracy_interval" not in result(answers(right, groups=np.zeros(120, int)))


def test_cases_without_the_object_do_not_narrow_the_interval_of_dice():
    kind, values = SEGMENTATION, np.array([0.8, 0.85, 0.93, 0.95])
    alone, among = (result(dice(x), kind=kind) for x in (values, np.append(values, [np.nan] * 60)))
    assert among["dice_interval"] == pytest.approx(alone["dice_interval"], abs=0.01)


def test_a_steady_small_lead_in_dice_is_shown():
    random = np.random.default_rng(0)
    values = random.uniform(0.7, 0.9, 30)
    own, other = (
        Trials(SEGMENTATION, [[dice(x)]]) for x in (values + random.normal(0.02, 0.01, 30), values)
    )
    assert own.interval_less(other, "dice") == pytest.approx([0.017, 0.025], abs=0.005)


def test_a_plugins_figure_gets_about_students_interval_on_many_examples():
    @dataclasses.dataclass(frozen=True)
    class Own(TaskKind):
        def figures(self, kept):
            return {"level": kept["x"].mean()}

    x = np.random.default_rng(0).normal(size=3000)
    found = result(Scored.of(Own(), {"mean": x, "same": np.ones(3000)}, {"x": x}), kind=Own())
    width = np.ptp(stats.ttest_1samp(x, 0).confidence_interval())
    assert np.ptp(found["mean_interval"]) == pytest.approx(1.1 * width, rel=0.1)
    assert np.ptp(found["level_interval"]) == pytest.approx(1.1 * width, rel=0.25)
    assert "same_interval" not in found


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_an_errors_interval_is_the_same_in_any_units(scale):
    def interval(scale):
        targets, errors = scale * np.random.default_rng(0).normal(size=(2, 12, 1))
        kind, kept = TASKS["regression"](), {"targets": targets, "less_offsets": targets + errors}
        own, other = (
            Trials(kind, [[Scored.of(kind, {}, kept | {"less_offsets": targets + k * errors})]])
            for k in (1, 2)
        )
        return np.array([*own.interval("rmse"), *own.interval_less(other, "rmse")]) / scale

    assert interval(scale) == pytest.approx(interval(3), rel=1e-4) and interval(scale)[0] > 0


@pytest.mark.parametrize("count", [14, 100, 10_000])
def test_a_difference_leaves_out_0_just_where_mcnemars_exact_test_rejects(count):
    for wins, losses in ((x, y) for x in range(14) for y in range(4) if 0 < x + y <= count):
        low, high = paired_flips(wins, losses, count)
        assert (low > 0) == (stats.binomtest(wins, wins + losses).pvalue < 0.05)
        assert low < (wins - losses) / count <= high


@pytest.mark.parametrize("folds", [1, 2])
@pytest.mark.parametrize(
    ("lead", "words"),
    [
        (0, "do not show"),
        (4, "do not show"),
        (6, "ours is better"),
        (-6, "twin is better"),
    ],
)
def test_the_verdict_is_that_of_the_interval(lead, words, folds):
    own, baseline = (
        pool(*(answers(np.arange(k, 100, folds) < right) for k in range(folds)), name=name)
        for name, right in (("ours", 90), ("twin", 90 - lead))
    )
    assert words in verdict(own, baseline)
    low, high = compared(own, baseline)["difference_accuracy_interval"]
    assert (low < 0 < high) == (words == "do not show")


def test_a_lead_in_a_few_groups_is_not_shown_however_many_examples_they_hold():
    groups = np.arange(400) // 100
    own, other = (pool(answers(np.arange(400) % 100 < x, groups=groups)) for x in (90, 70))
    assert "do not show" in verdict(own, other)
