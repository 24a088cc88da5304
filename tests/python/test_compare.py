"""`capsjax.compare`."""

import numpy as np
import pytest

import capsjax
from capsjax.errors import CapsjaxError
from capsjax.training.engine import Engine
from tests.helpers import assert_identical
from tests.python.data import SMALL, pictures
from tests.tasks.commands import result_of

IMAGES, LABELS = pictures(40)
RECIPES = {"ours": {}, "barely/trained": {"steps": 1}}
pytestmark = pytest.mark.filterwarnings("ignore:The test is small")


def compared(**arguments):
    return capsjax.compare(IMAGES, LABELS, quiet=True, **{"recipes": RECIPES} | SMALL | arguments)


@pytest.fixture(scope="module")
def comparison():
    return compared(folds=2, seeds=[3, 8], groups=np.arange(40) // 4)


def test_the_table_has_a_row_for_each_recipe(comparison):
    table = comparison.table
    assert table.index.tolist() == list(RECIPES) and table.test_examples.tolist() == [40, 40]
    assert table.steps.tolist() == [40, 1] and table.seeds.tolist() == [2, 2]
    ours, other = table.test_accuracy
    assert ours == comparison.result["test_accuracy"] == 1 and other < 1
    assert table.difference_accuracy.iloc[1] == pytest.approx(other - ours)
    assert "barely/trained" in repr(comparison)


def test_all_recipes_have_the_same_folds_and_seeds(comparison):
    ours, other = (
        [(x.config["seed"], x.result["test_fingerprint"]) for x in run.members]
        for run in comparison.runs.values()
    )
    assert ours == other and [seed for seed, _ in ours] == [3, 8, 3, 8] and len(set(ours)) == 4
    lines = comparison.run.members[0].splits_of_its_data().lines
    assert len({(x["group"], x["fold"]) for x in lines}) == 10


def test_a_recipes_ensemble_predicts_scores_and_saves(comparison, tmp_path):
    run = comparison.runs["ours"]
    run.save(tmp_path / "copy")
    copy = capsjax.load(tmp_path / "copy")
    assert_identical(copy.predict(IMAGES).probabilities, run.predict(IMAGES).probabilities)
    assert run.predict(IMAGES).names.tolist() == LABELS.tolist()
    assert run.evaluate(IMAGES, LABELS)["examples"] == 40
    assert copy.result["test_accuracy"] == 1 and repr(copy).startswith("Ensemble of 4")


def test_in_a_workdir_it_resumes_and_takes_more_recipes(tmp_path, monkeypatch):
    first = compared(workdir=tmp_path, recipes={"ours": {}}, figures=False)
    steps, advance = [], Engine.advance
    monkeypatch.setattr(Engine, "advance", lambda *x: steps.append(1) or advance(*x))
    both = compared(workdir=tmp_path, figures=False)
    assert len(steps) == 1 and both.result == result_of(tmp_path)
    assert both.table.test_loss["ours"] == first.table.test_loss["ours"]
    assert "barely/trained" in (tmp_path / "report.html").read_text()
    with pytest.raises(CapsjaxError, match=r"`m_plus` is 0.9 there"):
        compared(workdir=tmp_path, recipes={"ours": {"m_plus": 0.5}})


def test_fit_with_seeds_gives_their_ensemble():
    run = capsjax.fit(IMAGES, LABELS, seeds=2, quiet=True, **SMALL)
    assert [x.config["seed"] for x in run.members] == [0, 1] and run.result["seeds"] == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"recipes": {}}, "is empty"),
        ({"recipes": ["deep"]}, "maps names to settings"),
        ({"recipes": {"a": {}, "b": {"modle": "deep"}}}, "Did you mean model"),
        ({"recipes": {"a": {}, "b": {"model": "text"}}}, "cannot take images"),
        ({"recipes": {"a": {}, "b": {"dropout": 0.1}}}, "`dropout` has no effect"),
        ({"recipes": {"a": {}, "b": {"split_seed": 1}}}, "which all must share"),
        ({"recipes": {"a b": {}, "a/b": {}}}, "must differ"),
        ({"dropout": 0.1}, "`dropout` has no effect"),
        ({"seeds": [1, 1]}, "repeat"),
        ({"seeds": []}, "at least 1"),
        ({"folds": 1}, "at least 2"),
        ({"validation_fraction": 0, "test_fraction": 0}, "need held-out examples"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_mistake_is_refused_before_anything_trains(arguments, words, monkeypatch):
    monkeypatch.setattr(Engine, "start", None)
    with pytest.raises(CapsjaxError, match=words):
        compared(**arguments)
