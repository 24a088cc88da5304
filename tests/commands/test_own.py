"""`capsjax train`, `predict`, `evaluate` and `export`, on a user's own files."""

import csv
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image

from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.models import MODELS, NetworkConfig, build_model
from capsjax.storage.directory import RunDirectory
from tests import processes
from tests.helpers import assert_close, assert_identical, npz_bytes, write_files
from tests.own.pictures import class_files, picture

NAMES = ("=1+1", "<b>猫 $x^$", "dog")
SMALL = ("--conv_channels=4", "--primary_types=2", "--batch_size=8", "--learning_rate=0.02")
SMALL += ("--decoder_sizes=8", "--nofused")
FIRST = (*SMALL, "--steps=30", "--schedule=constant", "--warmup_steps=0", "--flip")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("own"), class_files(NAMES, 10, "pets/"))
    outcome = processes.succeed(
        "capsjax", "train", "--data_dir=pets", *FIRST, cwd=folder, devices=2
    )
    (workdir,) = folder.glob("runs/train-*")
    return outcome, workdir, folder / "pets"


def test_it_says_what_it_chose_and_learns(trained):
    outcome, workdir, _ = trained
    for words in (
        "--conv_kernel=4",
        "24 training, 3 validation, 3 test",
        "colour images of 12×12",
        "100.00%",
    ):
        assert words in outcome.out
    (warning,) = outcome.err.splitlines()
    assert "The test is small, only 3 examples" in warning
    page = (workdir / "report.html").read_text()
    assert "Precision" in page
    assert "&lt;b&gt;猫" in page


def test_a_streamed_run_resumes_to_the_same_weights(trained, command):
    _, workdir, pets = trained
    flags = ("train", f"--data_dir={pets}", *FIRST, "--memory_mb=0", "--workdir=run", "--nofigures")
    assert command("capsjax", *flags, "--steps=11").status == 0
    assert "Resuming from step 11" in command("capsjax", *flags).out
    weights = (RunDirectory(x).checkpoints.load(30, ["variables"]) for x in ("run", workdir))
    assert_close(*weights, 1e-4)  # Adam magnifies any difference in rounding


def test_predictions_keep_names_as_text(trained, command, tmp_path):
    _, workdir, pets = trained
    flags = ("--output=out.csv", "--top_k=2", "--poses", "--reconstructions=drawn")
    outcome = command("capsjax", "predict", f"--workdir={workdir}", *flags, "--threshold=0.4", pets)
    assert outcome.status == 0, outcome.err
    with open("out.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    best = ["label", "score", "probability"]
    assert list(rows[0])[:8] == ["path", *best, *(f"{x}_2" for x in best), "labels"]
    assert len(rows) == 30
    for row in rows:
        assert row["label"] == row["labels"] == row["path"].split("/")[-2].replace("=", "'=")
        pose = [float(row[f"pose_{k}"]) for k in range(16)]
        assert np.linalg.norm(pose) == pytest.approx(float(row["score"]), abs=1e-5)
    assert Image.open(rows[0]["reconstruction"]).size == (12, 12)

    Image.fromarray(picture(2, 99, size=50)).save("large.JPG")
    assert " dog " in command("capsjax", "predict", f"--workdir={workdir}", "large.JPG").out


def test_evaluation_counts_each_class(trained, command, tmp_path):
    swapped = class_files(NAMES[:2], 3, first=10) | class_files(
        NAMES[2:], 1, first=13
    )  # that dog is red
    write_files(tmp_path / "new", swapped)
    flags = (f"--workdir={trained[1]}", "--data_dir=new", "--output=scores.json")
    assert "85.71% on 7 examples" in command("capsjax", "evaluate", *flags).out
    rows = json.loads((tmp_path / "scores.json").read_text())["classes"]
    found = {row["class"]: (row["precision"], row["recall"]) for row in rows}
    assert found == {NAMES[0]: (0.75, 1), NAMES[1]: (1, 1), NAMES[2]: (None, 0)}

    run = load(trained[1])
    assert [x["examples"] for x in run.evaluate(trained[2], split="test")["classes"]] == [1, 1, 1]
    assert all(
        x["examples"] for x in run.evaluate(trained[2], split="all", eval_examples=10)["classes"]
    )


def test_held_out_examples_are_found_among_others(trained, tmp_path):
    run, data = load(trained[1]), shutil.copytree(trained[2], tmp_path / "copy")
    (data / "dog/0-broken.png").write_bytes(b"")
    splits = ("train", "validation", "test")
    counts = [run.evaluate(data, split=x, skip_unreadable=True)["examples"] for x in splits]
    assert counts == [24, 3, 3]
    Image.fromarray(picture(2, 99)).save(data / "dog/0-broken.png")
    assert [run.evaluate(data, split=x)["examples"] for x in ("test", None)] == [3, 4]
    with pytest.raises(CapsjaxError, match="one of train, validation, test, all, not val"):
        run.evaluate(data, split="val")


def test_skipping_fails_only_if_nothing_is_left(trained, tmp_path):
    files = {"good.npz": npz_bytes(x=picture(0, 0)[None]), "bad.png": b""}
    paths = [write_files(tmp_path, files) / name for name in files]
    assert len(list(load(trained[1]).predict_files(paths, skip_unreadable=True))) == 1
    with pytest.raises(CapsjaxError, match="None of the images"):
        list(load(trained[1]).predict_files(paths[1:], skip_unreadable=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict --workdir=nowhere a.png", "no run in"),
        ("predict --workdir={} gone.png", "gone.png does not exist"),
        ("predict --workdir={}", "Name the files"),
        ("evaluate --workdir={} --data_dir=.", "no folders of images"),
        ("train", "Say where the data are"),
        ("train --data_dir={}/../../pets --class_weights=eel=2", "not 'eel=2'"),
        ("train --data_dir=. --freeze_stem", "needs --init_from"),
    ],
)
def test_a_mistake_gets_a_line_or_two(trained, command, arguments, message):
    outcome = command("capsjax", *arguments.format(trained[1]).split())
    assert (outcome.status, message in outcome.err) == (1, True), outcome.err
    assert len(outcome.err.splitlines()) <= 2


def test_the_export_gives_the_same_scores_without_capsjax(trained, command, tmp_path):
    assert command("capsjax", "export", f"--workdir={trained[1]}", "--output=model").status == 0
    images = np.stack([picture(k % 3, k) for k in range(9)])
    np.save("images.npy", images)
    script = """
import json, pathlib, sys, jax, numpy as np
model = jax.export.deserialize(bytearray(pathlib.Path("model/model.jaxexport").read_bytes()))
scores = [model.call(np.load("images.npy")[:count])["scores"].tolist() for count in (1, 9)]
assert "capsjax" not in sys.modules and "flax" not in sys.modules
print(json.dumps(scores))
"""
    one, nine = map(np.array, json.loads(subprocess.check_output([sys.executable, "-c", script])))
    run = load(trained[1])
    expected = run.predict(images).scores
    assert_close((one, nine), (expected[:1], expected), 1e-4)
    assert json.loads((tmp_path / "model/model.json").read_text())["class_names"] == run.class_names


def test_a_new_run_starts_from_a_frozen_stem_with_new_classes(trained, command, tmp_path):
    write_files(tmp_path / "new", class_files(("a", "b"), size=30))
    flags = (f"--init_from={trained[1]}", "--freeze_stem", "--steps=2", "--nofigures")
    outcome = command("capsjax", "train", "--data_dir=new", "--workdir=run", *flags)
    assert outcome.status == 0, outcome.err
    old, new = (load(each).variables["params"] for each in (trained[1], "run"))
    assert_identical(new["conv"], old["conv"])
    assert (
        0 < np.abs(new["primary"]["conv"]["kernel"] - old["primary"]["conv"]["kernel"]).max() < 0.01
    )
    assert new["routed"]["weights"].shape[1] == 2


def test_signals_with_several_labels_and_class_weights(command, tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=(200, 2))
    tones = np.sin(np.array([[0.2], [1.5]]) * np.arange(128) + 6 * random.random((200, 2, 1)))
    signals = 1000 * (labels[..., None] * tones).sum(1)
    write_files(tmp_path, {"tones.npz": npz_bytes(x=signals, y=labels)})
    flags = ("--conv_channels=8", "--primary_types=2", "--decoder_sizes=8", "--nofused")
    flags += (
        "--batch_size=16",
        "--learning_rate=0.005",
        "--steps=150",
        "--class_weights=balanced",
        "--shift=3",
        "--workdir=run",
    )
    outcome = command("capsjax", "train", "--data_dir=tones.npz", *flags)
    assert outcome.status == 0, outcome.err
    assert "Validation weighted_f1" in outcome.out
    assert RunDirectory("run").read_result()["test_accuracy"] > 0.9
    prediction = load("run").predict(signals)
    assert prediction.labels.dtype == bool and np.mean(prediction.labels == labels) > 0.95
    np.testing.assert_array_equal(prediction.labels, prediction.scores > 0.5)
    write_files(tmp_path, {"one.npz": npz_bytes(x=signals[0])} | class_files(count=1))
    assert "one.npz[0]" in command("capsjax", "predict", "--workdir=run", "one.npz").out
    assert "takes signals" in command("capsjax", "predict", "--workdir=run", "cat").err


@pytest.mark.parametrize("classes", [2, 100])
@pytest.mark.parametrize("shape", [(8, 8, 1), (64, 64, 3), (224, 149, 3), (1, 16_000, 1)])
def test_any_input_gets_a_small_network(shape, classes):
    model = build_model(
        NetworkConfig.from_dict(MODELS.spec("capsnet").fit(shape, classes, {})), shape, classes
    )
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, *shape), np.float32))
    assert sum(x.size for x in jax.tree.leaves(shapes)) < 8e6
    assert 16 <= len(shapes["params"]["routed"]["weights"]) <= 512
