"""Labels that are unknown count in no loss and no figure."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from capsjax.analysis import curves
from capsjax.data.memory import InMemory
from capsjax.data.own import OwnDataConfig, find_examples
from capsjax.models import Classification
from capsjax.tasks import ClassificationTask
from capsjax.tasks.influence import numbers_in


@pytest.mark.parametrize(
    ("rows", "missing", "expected"),
    [
        (
            ["1.0,0.0,-1.0", ",1.0,1.0", ",,", "0.0,,0.0"],
            None,
            [[1, 0, -1], [-1, 1, 1], [0, -1, 0]],
        ),
        (["1,0,-1", ",1,1"], (), [[1, 0, 0], [0, 1, 1]]),
        (["1,0,-1", ",1,1"], ("-1",), [[1, 0, -1], [0, 1, 1]]),
        (["1,-1,-1", "-1,1,1"], None, [[1, 0, 0], [0, 1, 1]]),
        (["1,,", ",1,1"], None, [[1, 0, 0], [0, 1, 1]]),
    ],
)
def test_what_each_cell_says(tmp_path, rows, missing, expected):
    lines = ["text,a,b,c", *(f"note {k},{row}" for k, row in enumerate(rows))]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    config = OwnDataConfig(data_dir=str(tmp_path / "t.csv"), missing_labels=missing)
    for given in (None, InMemory(pd.read_csv(config.data_dir))):
        found = find_examples(config, given=given).as_classes()
        assert found.targets("abc", True).tolist() == expected
        again = find_examples(config.override(**found.account.settings), given=given).as_classes()
        assert again.targets("abc", True).tolist() == expected
        count = np.sum(np.array(expected) < 0)
        assert (f"{count} unknown label" in str(found.account.passed_over)) == bool(count)


RANDOM = np.random.default_rng(0)
TARGETS = RANDOM.integers(-1, 2, (60, 3)).astype(np.int8)
SCORES = RANDOM.uniform(size=(60, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("loss", "logits"), [("margin", False), ("spread", False), ("margin", True)]
)
def test_an_unknown_label_has_no_gradient(loss, logits):
    kind = ClassificationTask(threshold=0.5, settings={"class_loss": loss})

    def total(scores):
        outputs = Classification(scores, scores if logits else None)
        return kind.losses(outputs, jnp.asarray(TARGETS), jnp.inf)["loss"].sum()

    gradient = np.asarray(jax.jit(jax.grad(total))(SCORES))
    assert not gradient[TARGETS < 0].any() and gradient[TARGETS >= 0].any()


def test_the_figures_are_those_of_the_known_labels():
    kind = ClassificationTask(threshold=0.5, class_names=tuple("abc"))
    found = numbers_in(kind.figures({"scores": SCORES, "targets": TARGETS}))
    known = [(y[y >= 0], x[y >= 0]) for y, x in zip(TARGETS.T, SCORES.T, strict=True)]
    for name, of in {
        "auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
        "macro_f1": lambda y, x: metrics.f1_score(y, x > 0.5),
        "balanced_accuracy": lambda y, x: metrics.balanced_accuracy_score(y, x > 0.5),
    }.items():
        assert found[name] == pytest.approx(np.mean([of(*x) for x in known]))
    figure = curves.of_each_class(TARGETS > 0, SCORES, "abc", TARGETS >= 0)
    assert figure.axes[0].lines[0].get_label() == f"{metrics.roc_auc_score(*known[0]):.3f} a"
    other = np.where(TARGETS < 0, 1 - SCORES, SCORES)
    each = [kind.metrics({"scores": x}, jnp.asarray(TARGETS)) for x in (SCORES, other)]
    assert all(np.array_equal(each[0][name], each[1][name]) for name in ("accuracy", "f1"))
    first, second = (kind.calibrated_on({"scores": x, "targets": TARGETS}) for x in (SCORES, other))
    assert first == second
