"""The estimators, by scikit-learn's own checks and in its tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from capsjax.sklearn import CapsuleClassifier, CapsuleRegressor
from tests.python.data import SMALL, TEXTS, blobs, compiling, pictures


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [CapsuleClassifier, CapsuleRegressor])
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(steps=60, batch_size=16, learning_rate=0.02), on_fail=None)
    failures = {x["check_name"]: x["exception"] for x in results if x["status"] == "failed"}
    assert not failures and sum(x["status"] == "passed" for x in results) > 45


def test_a_search_sets_any_setting_within_a_pipeline():
    rows, labels = blobs()
    pipeline = make_pipeline(StandardScaler(), CapsuleClassifier(steps=40, batch_size=8))
    grid = {"capsuleclassifier__split_seed": np.arange(2)}
    search = GridSearchCV(pipeline, grid, cv=2).fit(
        pd.DataFrame(rows), np.array(["y", "x"])[labels]
    )
    assert search.best_score_ > 0.9 and search.classes_.tolist() == ["x", "y"]
    chosen = search.best_estimator_[-1]
    assert chosen.run_.config["split_seed"] == clone(chosen).get_params()["split_seed"]
    copy = pickle.loads(pickle.dumps(search))
    frame = pd.DataFrame(rows)
    np.testing.assert_array_equal(copy.predict_proba(frame), search.predict_proba(frame))
    with pytest.raises(ValueError, match="Invalid parameter 'widht'"):
        chosen.set_params(widht=3)


def test_later_folds_compile_nothing_and_print_nothing(capfd):
    images, labels = pictures(40)
    classifier = CapsuleClassifier(**SMALL)
    classifier.fit(images[:20], labels[:20]).predict(images[20:])
    with compiling() as compiled:
        scores = cross_val_score(classifier, images, labels, cv=2)
    assert scores.min() > 0.9 and not compiled and capfd.readouterr() == ("", "")


def test_texts_and_pictures_of_any_size_pass_through():
    texts, labels = TEXTS
    fitted = CapsuleClassifier(steps=30, batch_size=8).fit(pd.Series(texts), labels)
    assert fitted.score(texts, labels) == 1
    images, labels = pictures(20)
    ragged = [np.pad(x, k % 2, "edge") for k, x in enumerate(images)]
    assert CapsuleClassifier(**SMALL, image_size=12).fit(ragged, labels).score(images, labels) > 0.9
