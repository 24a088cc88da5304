"""Every study for one step, and what each must get right."""

import importlib
import json
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest

from capsjax.analysis import boats, robustness
from capsjax.config import as_flags
from capsjax.inference import load
from capsjax.studies.comparison import Comparison
from capsjax.training.engine import Engine
from tests import processes
from tests.data import test_formats as formats
from tests.helpers import TINY, digits, idx_files, write_files

# Plain routing and `lax.conv` compile faster, and the fast paths have tests of their own.
SMALL = TINY | {
    "steps": 1,
    "batch_size": 4,
    "eval_examples": 10,
    "fused": False,
    "convolution": "lax",
}
NAMES = sorted(path.stem for path in processes.ROOT.glob("experiments/*.py"))


def study(name):
    return importlib.import_module(f"experiments.{name}").STUDY


@pytest.fixture
def run(command, tmp_path):
    def run(name, files=None, **settings):
        if files:
            settings["data_dir"] = write_files(tmp_path / "data", files)
        choices = {k: x for k, x in settings.items() if k in ("model", "reconstruction")}
        unread = study(name).request(**choices).config.ignored()
        small = {flag: x for flag, x in SMALL.items() if flag not in unread}
        outcome = command(study(name), *as_flags(small | settings), "--workdir=run")
        assert outcome.status == 0, outcome.err
        assert (tmp_path / "run/report.html").exists()
        return json.loads((tmp_path / "run/result.json").read_text())

    return run


@pytest.mark.slow
def test_the_controls_are_tuned_on_held_out_digits_and_tested_with_each_seed(run, tmp_path):
    search = {"rates": (1e-9, 0.02), "temperatures": 0.1, "search_steps": 12, "batch_size": 16}
    search["schedule"] = "constant"  # so that runs of any length share their compiled step
    result = run("controls", seeds=1, validation_examples=64, reconstruction=False, **search)
    rows = {(row["row"], row["equal_in"]): row for row in result["comparison"]}
    assert [name for name, budget in rows if budget == "time"] == [
        "equal couplings",
        "multimnist_cnn",
    ]
    assert rows["equal couplings", "steps"]["entropy"] == pytest.approx(1)
    assert rows["tempered", "steps"]["entropy"] < rows["as published", "steps"]["entropy"]
    assert (
        rows["tempered", "steps"]["winning_logit"] > rows["as published", "steps"]["winning_logit"]
    )
    assert all(row["error_per_digit"] <= row["mean_error"] for row in rows.values())

    def stored(name):
        return json.loads((tmp_path / "run" / name / "result.json").read_text())

    trials = {rate: stored(f"as-published-search-{rate:g}-1") for rate in search["rates"]}
    best = max(trials, key=lambda rate: trials[rate]["test_accuracy"])
    assert rows["as published", "steps"]["learning_rate"] == best
    assert (trials[best]["test_examples"], result["test_examples"]) == (64, 10)
    assert (tmp_path / "run/figures/couplings.png").exists()


def test_a_slow_spell_of_the_machine_does_not_change_what_equal_time_is():
    from experiments import controls

    costs, slowdowns = {"dynamic": 0.3, "uniform": 0.2}, chain([3, 1, 2, 2], repeat(1))

    def train(name, dataset, routing, **_):
        timed.runs[name] = None
        return SimpleNamespace(result={"seconds_per_step": costs[routing] * next(slowdowns)})

    timed = SimpleNamespace(
        train=train, runs={}, request=controls.STUDY.request("quick", steps=100)
    )
    rows = {x: (SimpleNamespace(train=[0]), {"routing": x}) for x in costs}
    assert Comparison.steps_in_equal_time(timed, rows, 5) == {"dynamic": 100, "uniform": 150}


def test_other_starts_are_for_the_papers_network_alone(command):
    outcome = command(study("controls"), "--other_starts", "--model=deep")
    assert outcome.status == 1 and "--model=capsnet alone" in outcome.err


@pytest.mark.parametrize("name", NAMES)
def test_every_study_has_valid_presets_and_help(command, name):
    assert {"quick", "paper"} <= set(study(name).presets)
    for preset in study(name).presets:
        assert study(name).request(preset).directory.startswith(f"runs/{name}-")
    assert "--preset=quick" in command(study(name), "--help").out


@pytest.mark.parametrize(
    ("name", "files", "settings", "input_shape"),
    [
        ("fashion_mnist", idx_files(digits()), {"model": "cnn"}, (28, 28, 1)),
        ("svhn", formats.SVHN, {"figures": False}, (32, 32, 3)),
        ("smallnorb", formats.NORB, {}, (32, 32, 2)),
    ],
    ids=["fashion_mnist", "svhn", "smallnorb"],
)
@pytest.mark.slow
def test_single_classifiers(run, name, files, settings, input_shape):
    result = run(name, files, **settings)
    assert (result["dataset"], result["steps"], result["test_examples"]) == (name, 1, 10)
    assert load("run").preprocessing.input_shape == input_shape


def test_cifar10_averages_its_members_scores(run):
    result = run("cifar10", formats.BINARY, ensemble=2, figures=False)
    members = [load(f"run/seed-{seed}") for seed in (0, 1)]
    assert members[0].model.leaky
    assert members[0].model.image_shape == (24, 24, 3)
    first, second = (member.predict(formats.COLOUR).scores for member in members)
    assert not np.allclose(first, second)
    assert result["test_accuracy"] == np.mean((first + second).argmax(-1) == formats.LABELS)
    ensemble = load("run")
    np.testing.assert_allclose(ensemble.predict(formats.COLOUR).scores, (first + second) / 2, 1e-4)
    again = ensemble.evaluate()
    for name in result.keys() - {"test_fingerprint"}:
        if name.startswith("test_"):
            assert result[name] == pytest.approx(again[name.removeprefix("test_")]), name
    assert "test_accuracy_interval" in result


def test_an_ensemble_of_mnist_never_replaces_a_single_run(run, command):
    run("mnist", figures=False)
    outcome = command(study("mnist"), "--ensemble=2", "--workdir=run")
    assert outcome.status == 1 and "--ensemble is 1 there but 2 here" in outcome.err


@pytest.mark.slow
def test_table1_sums_up_its_runs_and_widens_without_repeating_them(run, tmp_path, monkeypatch):
    settings = {"iterations": 1, "reconstruction": False, "seeds": 2, "figures": False}
    rows = run("table1", **settings)["comparison"]
    assert [(row["model"], row["published_error"]) for row in rows] == [
        ("capsnet", 0.0034),
        ("cnn", 0.0039),
    ]
    results = [
        json.loads(path.read_text()) for path in tmp_path.glob("run/capsnet-1-*/result.json")
    ]
    errors = [1 - result["test_accuracy"] for result in results]
    assert (rows[0]["mean_error"], rows[0]["error_deviation"]) == pytest.approx(
        (np.mean(errors), np.std(errors, ddof=1))
    )

    steps, advance = [], Engine.advance
    monkeypatch.setattr(Engine, "advance", lambda *x: steps.append(1) or advance(*x))
    wider = run(
        "table1",
        **settings | {"seeds": 1, "baseline": "none", "train_sizes": "20,10000", "figures": True},
    )
    assert [row["examples"] for row in wider["comparison"]] == [20, 10_000]
    assert len(steps) == 1
    assert (tmp_path / "run/figures/errors.png").exists()


def test_multimnist(run, tmp_path):
    result = run("multimnist")
    assert (result["dataset"], result["test_examples"]) == ("multimnist_sample", 10)
    assert [row["run"] for row in result["comparison"]] == ["capsnet", "multimnist_cnn"]
    assert all(row["accuracy_per_digit"] >= row["test_accuracy"] for row in result["comparison"])
    assert {"segmentation_failures", "couplings"} <= {
        x.stem for x in tmp_path.glob("run/figures/*")
    }
    assert load("run").predict(np.zeros((1, 36, 36, 1), np.uint8)).poses.shape == (1, 10, 16)


def test_a_baseline_can_have_as_much_time_as_the_model(run, monkeypatch):
    clocked = Comparison.train

    def with_a_slow_capsnet(self, name, **settings):
        fitted = clocked(self, name, **settings)
        fitted.result["training_seconds"] = 3.0 if name == "capsnet" else 1.0
        return fitted

    monkeypatch.setattr(Comparison, "train", with_a_slow_capsnet)
    *_, row = run("multimnist", equal_time=True, figures=False)["comparison"]
    assert (row["run"], row["steps"]) == ("multimnist_cnn-for-3-steps", 3)


def test_affnist_names_generated_digits_and_matches_the_baseline(run, tmp_path):
    result = run("affnist", validation_examples=20, figures=False)
    assert result["dataset"] == "affnist_generated_sample"
    baseline = tmp_path / "run" / result["comparison"][1]["run"]
    assert load(baseline).config["stop_at"] == result["validation_accuracy"]


def test_affnist_reads_the_real_files(run):
    files = idx_files(digits()) | {"test.mat": formats.AFFNIST}
    result = run("affnist", files, validation_examples=4, baseline="none")
    assert (result["dataset"], len(result["comparison"])) == ("affnist_unofficial", 1)


@pytest.mark.slow
def test_robustness(run, tmp_path):
    result = run("robustness")
    for change, (amounts, neutral) in robustness.CHANGES.items():
        for row in result["comparison"]:
            unchanged = result["accuracy_curves"][change][row["run"]][amounts.index(neutral)]
            assert unchanged == pytest.approx(row["test_accuracy"])
    assert (tmp_path / "run/figures/equivariance.png").exists()


@pytest.mark.parametrize(("second_way", "agreement"), [(1, 1), (-1, -1)])
def test_pose_movement(second_way, agreement):
    poses = np.array([[[1, 0], [2, 0]], [[1, 1e-4], [2, 2e-4 * second_way]], [[0, 1], [0, 3]]])
    turn, agreements = robustness.pose_movement(poses, 0, np.zeros(2, int))
    assert turn[[0, 2]] == pytest.approx([0, 90])
    assert agreements[1] == pytest.approx(agreement)


def test_boats_explains_the_false_house_away(command, tmp_path):
    assert command(study("boats"), "--workdir=run").status == 0
    first, last, _, scrambled = json.loads((tmp_path / "run/result.json").read_text())[
        "capsule_lengths"
    ]
    assert first["false house"] > 0.15
    assert last["false house"] < 0.05
    assert min(last["house"], last["boat"]) > 0.7
    assert scrambled["longest"] < 0.5
    roof, wall = (boats.predictions(part)[0] for part in boats.AMBIGUOUS[:2])
    np.testing.assert_allclose([roof[1], wall[1]], [boats.pose(0, 2)] * 2, atol=1e-6)


@pytest.mark.slow
def test_viewpoints_measures_each_claim_for_each_row_that_can_make_it(run, monkeypatch, tmp_path):
    from experiments import viewpoints

    kept = ("equivariant", "pooled parts")
    monkeypatch.setattr(viewpoints, "ROWS", {row: viewpoints.ROWS[row] for row in kept})
    monkeypatch.setattr(viewpoints, "TIMING_TURNS", 1)
    fashion = write_files(tmp_path / "fashion", idx_files(digits()))
    small = {"probes": 2, "validation_examples": 8, "part_channels": 2, "schedule": "constant"}
    capsules, pooled = run("viewpoints", fashion_dir=fashion, **small)["comparison"]
    assert capsules.keys() - pooled.keys() == {"degrees_off", "fashion_by_drawing"}
    assert capsules["fashion_by_features"] > 0.5  # that "Fashion-MNIST" is noise
    assert (tmp_path / "run/figures/turning.png").exists()


def test_unseen_views_are_of_unseen_objects(tmp_path):
    from experiments.viewpoints import unseen_views

    objects, azimuth = np.repeat(np.arange(6), 4), np.tile([0, 90, 180, 315], 6)
    images = np.stack([objects, azimuth], -1).reshape(-1, 1, 1, 2)
    views = {"images": images, "labels": objects % 2, "objects": objects, "azimuth": azimuth}
    np.savez(tmp_path / "views.npz", **views, elevation=0 * azimuth, class_names=["a", "b"])
    dataset = unseen_views(tmp_path / "views.npz", "azimuths", fold=1)
    train, test = (x.arrays["image"].reshape(-1, 2).T for x in (dataset.train, dataset.test))
    assert [set(x) for x in (*train, *test)] == [{0, 2, 3, 5}, {0, 315}, {1, 4}, {90, 180}]
    with pytest.raises(ValueError, match="--views must be"):
        unseen_views(None, "azimuths", 0)
