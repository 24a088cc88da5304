"""`capsjax.fit`, and the run that it returns."""

import dataclasses
import json
import logging
import os
import signal
import tempfile
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import capsjax
from capsjax.errors import CapsjaxError
from capsjax.layers import register_rule
from capsjax.tasks import TaskKind
from capsjax.tasks.calibration import Calibration
from tests.helpers import assert_close, assert_identical, write_files
from tests.own.pictures import encoded
from tests.python.data import SMALL, TEXTS, blobs, compiling, pictures
from tests.tasks.commands import result_of, succeed

IMAGES, LABELS = pictures(40)
NEW, NEW_LABELS = pictures(6, seed=1)
pytestmark = pytest.mark.filterwarnings("ignore:The test is small")


def fitted(data=IMAGES, labels=LABELS, **settings):
    return capsjax.fit(data, labels, quiet=True, **SMALL | settings)


@pytest.fixture(scope="module")
def run():
    return fitted(labels=7 - 10 * LABELS)


def test_it_learns_and_answers_with_the_users_labels(run):
    answer = run.predict(NEW)
    assert answer.names.tolist() == (7 - 10 * NEW_LABELS).tolist()
    assert run.classes[answer.probabilities.argmax(1)].tolist() == answer.names.tolist()
    assert_close(answer.probabilities.sum(1), np.ones(6))
    labels, scores, poses = answer
    assert (labels.shape, scores.shape, poses.shape) == ((6,), (6, 2), (6, 2, 16))
    assert run.result["test_accuracy"] == 1 and len(repr(run)) < 400 and "100.00%" in repr(run)


@pytest.mark.parametrize(
    "classes", [(False, True), (0.0, 2.0), ("007", "7"), ("Cat", "cat"), ("nan", "=1+1")]
)
def test_labels_keep_their_type_even_in_a_saved_copy(classes, tmp_path):
    fitted(labels=[classes[k] for k in LABELS]).save(tmp_path / "copy")
    names = capsjax.load(tmp_path / "copy").predict(NEW).names.tolist()
    assert list(map(repr, names)) == [repr(classes[k]) for k in NEW_LABELS]


def test_it_leaves_no_file_and_changes_no_state(tmp_path, monkeypatch, capfd):
    def state():
        handlers = [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)]
        logs = logging.root.level, logging.root.handlers[:]
        return dict(os.environ), dict(jax.config.values), handlers, logs, warnings.filters[:]

    fitted().predict(NEW)  # some libraries add warning filters as they are imported
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before, images = state(), IMAGES.copy()
    kept = capsjax.fit(jnp.asarray(images), pd.Series(LABELS), **SMALL)
    assert not list(tmp_path.iterdir()) and state() == before and (images == IMAGES).all()
    said = "".join(capfd.readouterr())
    assert "Test accuracy" in said and "folds=5" in said
    assert "--" not in said and str(tmp_path) not in said + repr(kept)


def test_arrays_give_the_run_that_the_command_gives(run, command):
    np.savez("data.npz", x=IMAGES, y=7 - 10 * LABELS)
    flags = capsjax.config.as_flags(SMALL)
    succeed(command, "train", "--data_dir=data.npz", *flags, "--workdir=run", "--nofigures")
    assert_identical(capsjax.load("run").variables, run.variables)
    assert_identical(fitted("data.npz", None).variables, run.variables)
    assert capsjax.load("run").result == result_of("run")


def test_predict_takes_one_example_any_size_and_files(run, tmp_path):
    large = np.array(Image.fromarray(NEW[1]).resize((30, 24)).convert("RGB"))
    write_files(tmp_path, {"a.png": encoded(large)})
    path = tmp_path / "a.png"
    expected = next(run.predict_files([path]))[1].scores
    for one in (large, [large], Image.fromarray(large), path, str(path), [str(path)], tmp_path):
        assert_close(run.predict(one).scores, expected)
    assert run.predict(NEW[0]).names.tolist() == [7]
    assert run.predict([NEW[0], large]).names.tolist() == [7, -3]
    assert run.predict(NEW[:0]).probabilities.shape == (0, 2)


def test_evaluate_takes_the_same_and_never_scores_what_was_learnt(run):
    assert run.evaluate(NEW, 7 - 10 * NEW_LABELS)["accuracy"] == 1
    assert run.evaluate(NEW[..., None], 10 * NEW_LABELS - 3)["accuracy"] == 0
    assert run.evaluate(NEW[0], 7)["examples"] == 1
    own = run.evaluate(IMAGES, 7 - 10 * LABELS)
    assert (own["split"], own["examples"]) == ("test", run.result["test_examples"])
    with pytest.raises(CapsjaxError, match="does not keep them"):
        run.evaluate()


def test_a_saved_copy_is_whole_and_replaces_no_other_run(run, tmp_path):
    run.save(tmp_path / "copy")
    run.save(tmp_path / "copy")
    capsjax.load(tmp_path / "copy").save(tmp_path / "again")
    copy = capsjax.load(tmp_path / "again")
    assert copy.result == json.loads(json.dumps(run.result))
    assert_identical(copy.predict(NEW).probabilities, run.predict(NEW).probabilities)
    with pytest.raises(CapsjaxError, match="holds another run"):
        fitted(seed=1).save(tmp_path / "copy")
    longer = fitted(labels=7 - 10 * LABELS, workdir=tmp_path / "copy", steps=42, figures=False)
    assert longer.result["steps"] == 42 and (tmp_path / "copy/report.html").exists()
    with pytest.raises(CapsjaxError, match="started on other data"):
        fitted(NEW, 7 - 10 * NEW_LABELS, workdir=tmp_path / "copy")


def test_other_data_of_the_same_shapes_compile_nothing_and_learn_their_own_scale(run):
    run.predict(NEW)
    dim = pictures(40, seed=2)[0] // 4
    with compiling() as compiled:
        other = fitted(dim, 1 - LABELS, seed=5)
        answer = other.predict(NEW // 4)
    assert not compiled and answer.names.tolist() == (1 - NEW_LABELS).tolist()
    plain = other.classify(other.variables, NEW[..., None] // 4)
    assert_close(answer.scores, plain.scores, 1e-4)
    with compiling() as compiled:
        fitted(m_plus=0.8)
    assert compiled


def test_a_users_own_code_is_compiled_anew(own_registries):
    scale = [1.0]

    @register_rule("scaled")
    def scaled(votes):
        return capsjax.uniform_routing(scale[0] * votes)

    first = fitted(routing="scaled", steps=1).result["test_loss"]
    scale[0] = 0.1
    assert fitted(routing="scaled", steps=1).result["test_loss"] != first


def test_a_frame_is_a_table_whose_columns_are_found_by_name():
    rows, _ = blobs(100)
    frame = pd.DataFrame(rows, columns=["a", "b", "c"]).assign(price=1e9 + rows[:, 0] * 3.5)
    run = capsjax.fit(frame, "price", steps=100, batch_size=16, learning_rate=0.02, quiet=True)
    values = run.predict(frame[["c", "b", "a"]])["values"]
    assert np.abs(values[:, 0] - frame.price).mean() < 1.5 and run.result["test_r2"] > 0.9
    assert_identical(run.predict(frame.iloc[3])["values"], values[3:4])
    assert run.evaluate(frame, "price")["r2"] == pytest.approx(run.result["test_r2"], 1e-4)


def test_texts_with_several_labels():
    texts, labels = TEXTS
    lists = [[x, "even"] if k % 2 else [x] for k, x in enumerate(labels)]
    run = capsjax.fit(texts, lists, steps=60, batch_size=8, learning_rate=0.02, quiet=True)
    assert run.predict("awful bad number 99").names.tolist() == [["down", "even"]]
    assert (run.predict(texts[:2]).probabilities > 0.5).tolist() == [[0, 0, 1], [1, 1, 0]]


def test_masks_of_different_sizes():
    images = [np.pad(x, 2 * (k % 3), "edge") for k, x in enumerate(IMAGES[:12])]
    masks = [5 * (x > 100).astype(np.uint8) for x in images]
    settings = {"model": "unet", "width": 4, "steps": 40, "learning_rate": 0.02, "quiet": True}
    run = capsjax.fit(images, masks, **settings)
    found = run.predict(images[:3])["mask"]
    assert all((x == y).mean() > 0.9 for x, y in zip(found, masks, strict=False))
    assert run.predict(images[1])["mask"].shape == (1, 16, 16)
    assert run.evaluate(images, masks)["dice"] == pytest.approx(run.result["test_dice"])


def test_it_can_train_on_every_example_and_keep_groups_whole(tmp_path):
    whole = fitted(validation_fraction=0, test_fraction=0, workdir=tmp_path / "all")
    assert "test_accuracy" not in whole.result and whole.evaluate(NEW, NEW_LABELS)["accuracy"] == 1
    lines = fitted(groups=np.arange(40) // 4).splits_of_its_data().lines
    assert len({(x["group"], x["split"]) for x in lines}) == 10


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"labels": LABELS[:5]}, "40 examples, but `labels` 5"),
        ({"labels": None}, "no `labels`"),
        ({"data": "nowhere", "labels": None}, "data='/.*nowhere' does not exist"),
        ({"data": "nowhere"}, "take their labels and groups from a table"),
        ({"data_dir": "."}, "says again where the data are"),
        ({"stpes": 3}, "Did you mean steps"),
        ({"steps": "many"}, "`steps` takes a whole number, not 'many'"),
        ({"steps": 2.5}, "takes a whole number"),
        ({"steps": 0}, "must be at least 1"),
        ({"flip": "no"}, "takes True or False"),
        ({"dropout": 0.1}, "`dropout` has no effect with model='capsnet'"),
        ({"model": "nothing"}, "no model called 'nothing'"),
        ({"preset": "nothing"}, "must be one of best, quick"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_input_raises_one_clear_error(arguments, words):
    with pytest.raises(CapsjaxError, match=words) as caught:
        fitted(**arguments)
    assert "--" not in str(caught.value).replace("(--plugins)", "")


def test_calibration_finds_the_true_slope_and_is_never_certain():
    random = np.random.default_rng(0)
    scores = random.random((4000, 4))
    chances = Calibration(4.0).probabilities(scores, False)
    present = random.multinomial(1, chances) > 0
    assert Calibration.learnt(scores, present, False).slope == pytest.approx(4, 0.06)
    chances = Calibration(2.0, -1.0).probabilities(scores, True)
    found = Calibration.learnt(scores, random.random(scores.shape) < chances, True)
    assert found == pytest.approx((2, -1), 0.06)
    easy = 0.1 + 0.8 * np.eye(3)
    assert Calibration.learnt(easy, easy > 0.5, False).probabilities(easy, False).max() < 0.81


def test_a_task_with_a_hook_that_nothing_calls_is_refused():
    with pytest.raises(CapsjaxError, match="defines `shares`"):
        dataclasses.dataclass(type("Own", (TaskKind,), {"shares": ("hits",)}))
