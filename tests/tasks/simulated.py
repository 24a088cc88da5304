"""Made-up models whose true figures are known, and how often the intervals hold those.

`python -m tests.tasks.simulated DRAWS` prints the coverage of every design.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from capsjax.tables import as_table
from capsjax.tasks import TASKS, ClassificationTask, TaskKind, class_figures
from capsjax.tasks.base import headlines
from capsjax.tasks.classification import presence
from capsjax.tasks.uncertainty import Scored, Trials

SEGMENTATION = TASKS["segmentation"](class_names=("background", "object"))


class Classes(ClassificationTask):
    """Without the average precision, which has no interval and would take most of the time."""

    def figures(self, kept):
        present = presence(kept["targets"], kept["scores"].shape[1])
        predicted = np.asarray(self.decide(kept["scores"], kept["targets"]))
        return class_figures._influences(present, predicted, kept["scores"])


def classified(scores, labels, groups=None):
    right = {"accuracy": 1.0 * (scores.argmax(1) == labels)}
    return Scored.of(Classes(), right, {"scores": scores, "targets": labels}, groups)


def classifiers(counts, skill, group=1, likeness=0.0, hidden=0.0):
    """A `group` of examples of one class has the share `likeness` of its noise in common.

    The share `hidden` of the last class looks just like the first.
    """

    def draw(random, times, lucks):
        labels = np.repeat(np.tile(np.arange(len(counts)), times), np.tile(counts, times))
        groups, shape = np.arange(len(labels)) // group, (len(labels), len(counts))

        def noise():
            shared = random.normal(size=shape)[groups]
            return likeness**0.5 * shared + (1 - likeness) ** 0.5 * random.normal(size=shape)

        is_hidden = random.random(len(labels))[groups] < hidden
        hardness, truth = 0.8 * noise(), np.eye(len(counts))[np.where(is_hidden, 0, labels)]
        scores = (hardness + 0.6 * noise() + skill * luck * truth for luck in lucks)
        return [classified(x, labels, groups) for x in scores]

    return Classes(), draw


def regressors(count, noise):
    def draw(random, times, lucks):
        targets, shared = random.normal(size=(count * times, 1)), noise(random, (count * times, 1))
        errors = [(0.4 * shared + 0.2 * noise(random, shared.shape)) / luck for luck in lucks]
        return [
            Scored({"mae": abs(x[:, 0])}, {"less_offsets": targets + x, "targets": targets}, units)
            for x in errors
            for units in [np.arange(len(targets))]
        ]

    return TASKS["regression"](), draw


def segmenters(count, missed):
    """Both models wholly miss the object in a share of the cases."""

    def draw(random, times, lucks):
        cases = np.arange(count * times)
        errors = np.where(random.random(len(cases)) < missed, 9, random.beta(3, 17, len(cases)))
        found = []
        for luck in lucks:
            counts = np.ones((len(cases), 3, 2))
            counts[:, 0, 1] = np.maximum(1 - errors * random.gamma(9, 1 / 9, len(cases)) / luck, 0)
            found.append(Scored({}, {"counts": counts, "case": cases}, cases))
        return found

    return SEGMENTATION, draw


@dataclasses.dataclass(frozen=True)
class Design:
    """`models` draw one fold's test. `luck` is the deviation of a seed's skill."""

    models: tuple[TaskKind, Callable]
    folds: int = 1
    seeds: int = 1
    luck: float = 0.0

    def tests(self, random, times=1):
        """A model, and a baseline of 0.85 times its skill."""
        kind, draw = self.models
        lucks = np.outer([1, 0.85], np.ones(self.seeds)).ravel()
        lucks *= 1 + self.luck * random.normal(size=len(lucks))
        folds = [draw(random, times, lucks) for _ in range(self.folds)]
        halves = (slice(self.seeds), slice(self.seeds, None))
        return [Trials(kind, list(zip(*folds, strict=True))[half], self.folds) for half in halves]

    @functools.cached_property
    def truth(self):
        """Each figure of the model and of the baseline, on some 100,000 examples."""
        random = np.random.default_rng(0)
        one, repeats = dataclasses.replace(self, folds=1), 200 if self.luck else 1
        times = 100_000 // repeats // len(one.tests(random)[0].joined[0].units)
        found = [one.tests(random, max(times, 1)) for _ in range(repeats)]
        return {
            name: np.mean([[x.figures[name] for x in tests] for tests in found], 0)
            for name in headlines(self.models[0], found[0][0].figures)
        }


class Coverage(NamedTuple):
    """`width` is the median interval's, over that of the middle 95% of the figures themselves."""

    held: float
    width: float


def normal(random, shape):
    return random.normal(size=shape)


def laplace(random, shape):
    return random.laplace(size=shape)


DESIGNS = {
    "5 positives and 195 negatives": Design(classifiers([195, 5], 2.0)),
    "the same, nearly all right": Design(classifiers([195, 5], 3.0)),
    "10 positives, a fifth of them hidden": Design(classifiers([90, 10], 4.0, hidden=0.2)),
    "20 examples": Design(classifiers([10, 10], 1.8)),
    "20 classes of 2 examples": Design(classifiers([2] * 20, 3.0)),
    "1,000 examples": Design(classifiers([600, 300, 100], 2.0)),
    "10 groups of 7": Design(classifiers([49, 21], 1.8, group=7, likeness=0.6)),
    "10 groups, each all right or all wrong": Design(classifiers([35, 35], 2.0, 7, 1.0)),
    "2 seeds that differ": Design(classifiers([500, 500], 1.5), seeds=2, luck=0.2),
    "3 seeds that differ": Design(classifiers([180, 20], 1.8), seeds=3, luck=0.2),
    "5 folds, each of 1 positive and 19 negatives": Design(classifiers([19, 1], 2.0), folds=5),
    "Dice of 10 cases": Design(segmenters(10, missed=0.1)),
    "20 normal errors": Design(regressors(20, normal)),
    "20 Laplace errors": Design(regressors(20, laplace)),
    "50 errors of Student's t5": Design(regressors(50, lambda r, s: r.standard_t(5, s))),
    "8 normal errors": Design(regressors(8, normal)),
    "5 folds of 6 normal errors": Design(regressors(6, normal), folds=5),
}


def coverage(design, draws):
    """That of each figure, and of its paired difference."""
    random, found = np.random.default_rng(draws), {}
    for _ in range(draws):
        own, baseline = design.tests(random)
        for name, (ours, theirs) in design.truth.items():
            value, lead = own.figures[name], own.figures[name] - baseline.figures[name]
            found.setdefault(name, []).append([ours, value, *own.interval(name)])
            row = [ours - theirs, lead, *own.interval_less(baseline, name)]
            found.setdefault(f"difference in {name}", []).append(row)
    return {name: _summed_up(*np.transpose(rows)) for name, rows in found.items()}


def _summed_up(truth, values, lows, highs):
    spread = np.ptp(np.quantile(values, [0.025, 0.975]))
    return Coverage(np.mean((lows <= truth) & (truth <= highs)), np.median(highs - lows) / spread)


if __name__ == "__main__":
    for title, each in DESIGNS.items():
        rows = [{title: k, **x._asdict()} for k, x in coverage(each, int(sys.argv[1])).items()]
        print(as_table(rows), end="\n\n", flush=True)
