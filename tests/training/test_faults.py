"""Each fault is named, and leaves the last good checkpoint as it was."""

import errno
import fcntl
import json
import os
import shutil
import signal

import jax.numpy as jnp
import pytest
from etils import epath

from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.storage import arrays, lock
from capsjax.storage.directory import RunDirectory
from capsjax.training import Interrupted, engine, memory, train
from tests.helpers import assert_close, assert_finite, assert_identical, write_files
from tests.training.tasks import (
    CONFIG,
    INPUTS,
    TARGETS,
    Regressor,
    compiled_once,
    regression,
    remember_fingerprints,
)

TASK = compiled_once()
CONSTANT = CONFIG.override(schedule="constant")


@pytest.fixture(autouse=True)
def traced_once(monkeypatch):
    remember_fingerprints(monkeypatch)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return train(TASK, CONSTANT, tmp_path_factory.mktemp("reference"))


@pytest.fixture(scope="module")
def eight_steps(tmp_path_factory):
    return train(TASK, CONSTANT.override(steps=8), tmp_path_factory.mktemp("eight"))


@pytest.fixture
def workdir(eight_steps, tmp_path):
    return shutil.copytree(eight_steps.directory.path, tmp_path / "run")


def assert_ends_like(reference, workdir):
    trained = train(TASK, CONSTANT, workdir)
    assert_identical(trained.variables, reference.variables)
    metrics = [(x.directory.path / "metrics.jsonl").read_bytes() for x in (trained, reference)]
    assert metrics[0] == metrics[1]


def contents(workdir):
    return {path: path.read_bytes() for path in workdir.rglob("*") if path.is_file()}


def flip_a_bit(folder):
    path = max(folder.glob("variables/**/d/*"), key=lambda path: path.stat().st_size)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "a bit": flip_a_bit,
    "a folder": lambda folder: shutil.rmtree(folder / "optimizer"),
    "the manifest": lambda folder: (folder / "manifest.json").write_text('{"progress"'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_newest_checkpoint_falls_back(reference, workdir, capsys, damage):
    DAMAGE[damage](workdir / "checkpoints/8")
    assert_ends_like(reference, workdir)
    out, err = capsys.readouterr()
    assert "checkpoints/8 is damaged" in err
    assert "Resuming from step 4" in out


def test_a_checkpoint_that_cannot_be_read_is_not_passed_over(workdir, monkeypatch):
    read_bytes = epath.Path.read_bytes

    def failing(path):
        if str(path).endswith("8/manifest.json"):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return read_bytes(path)

    monkeypatch.setattr(epath.Path, "read_bytes", failing)
    with pytest.raises(CapsjaxError, match=r"Cannot read .*8/manifest.json: Input/output error"):
        train(TASK, CONSTANT, workdir)


def test_if_all_are_damaged_nothing_is_overwritten_or_scored(workdir):
    for step in (4, 8):
        flip_a_bit(workdir / f"checkpoints/{step}")
    before = contents(workdir)
    with pytest.raises(CapsjaxError, match="Every checkpoint"):
        train(TASK, CONSTANT, workdir)
    with pytest.raises(CapsjaxError, match="Every checkpoint"):
        load(workdir, model=Regressor())
    assert contents(workdir) == before


def test_missing_weights_are_never_replaced_by_random_ones(workdir):
    with pytest.raises(CapsjaxError, match=r"no run in .*elsewhere"):
        load(workdir / "elsewhere")
    shutil.rmtree(workdir / "checkpoints")
    with pytest.raises(CapsjaxError, match="has no checkpoint"):
        load(workdir, model=Regressor())


def test_a_half_written_metrics_line_is_dropped(reference, workdir):
    with open(workdir / "metrics.jsonl", "a") as file:
        file.write('{"step": 9, "loss": 1.0}\n{"step": 10, "lo')
    assert_ends_like(reference, workdir)


@pytest.mark.parametrize("failing_write", [1, 3, 4, 6])
def test_a_full_disk(reference, workdir, monkeypatch, failing_write):
    calls, fsync = [], os.fsync

    def fill_up(descriptor):
        calls.append(None)
        if len(calls) > failing_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(CapsjaxError, match=r"Cannot write .*: No space left on device"):
            train(TASK, CONSTANT, workdir)
    assert RunDirectory(workdir).checkpoints.latest().step == 8
    assert_ends_like(reference, workdir)


def test_a_failure_to_clean_up_does_not_hide_a_full_disk(reference, workdir, monkeypatch):
    def fill_up(folder, _):
        folder.with_name(f"{folder.name}.orbax-checkpoint-tmp").mkdir()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def still_written_to(*_, **__):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY))

    with monkeypatch.context() as patch:
        patch.setattr(arrays, "write", fill_up)
        patch.setattr(type(RunDirectory(workdir).path), "rmtree", still_written_to)
        with pytest.raises(CapsjaxError, match=r"checkpoints/12: No space left on device"):
            train(TASK, CONSTANT, workdir)
    assert_ends_like(reference, workdir)
    assert not list(workdir.glob("checkpoints/12.*"))


@pytest.mark.parametrize(
    ("poison", "message"),
    [
        (lambda loss, step: loss + jnp.where(step == 9, jnp.nan, 0), "loss became nan at step 10"),
        (lambda loss, step: loss + jnp.where(step == 9, jnp.inf, 0), "loss became inf at step 10"),
        # The root of zero is finite, but its gradient is not.
        (lambda loss, step: loss + jnp.sqrt(loss * (step != 11)), "parameters became NaN"),
    ],
)
def test_a_diverged_model_is_never_saved(tmp_path, poison, message):
    workdir = tmp_path / "run"

    def objective(variables, batch, keys, step, axis_name):
        loss, *rest = regression().objective(variables, batch, keys, step, axis_name)
        return poison(loss, step), *rest

    with pytest.raises(CapsjaxError, match=f"{message}.*step 8 is intact"):
        train(regression(objective=objective), CONSTANT, workdir)
    assert RunDirectory(workdir).checkpoints.steps() == [4, 8]
    assert_finite(load(workdir, model=Regressor()).variables)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (
            {},
            {"seed": 1, "batch_size": 8},
            "--batch_size is 16 there but 8 here; --seed is 0 there",
        ),
        ({}, {"batch_size": 15}, "15 does not divide evenly over 2 devices.*such as 16"),
        ({}, {"accumulate": 3}, "2 devices with --accumulate=3"),
        ({"train": (INPUTS[1:101], TARGETS[1:101])}, {}, "never changes its data"),
        (
            {"normalized": False, "init": lambda key: {"params": {"other": jnp.ones(2)}}},
            {},
            "does not fit this model",
        ),
        ({"validation": None}, {"patience": 1}, "--validation_examples"),
    ],
)
def test_conflicts_are_refused_and_change_nothing(workdir, task, settings, message):
    before = contents(workdir)
    with pytest.raises(CapsjaxError, match=message):
        train(regression(**task), CONSTANT.override(**settings), workdir)
    assert contents(workdir) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"format_version": 99}), "format_version 99.*Upgrade"),
        ('{"name": "something else"}', "not written by capsjax"),
        ('{"format_ver', "Cannot read .*config.json"),
    ],
)
def test_a_newer_or_foreign_directory_is_refused(workdir, text, message):
    (workdir / "config.json").write_text(text)
    for attempt in (lambda: train(TASK, CONSTANT, workdir), lambda: load(workdir)):
        with pytest.raises(CapsjaxError, match=message):
            attempt()


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_second_run_is_refused(workdir, monkeypatch, has_locks):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "no locks here")

    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.3)
    if not has_locks:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    with (
        lock.exclusive(RunDirectory(workdir).path),
        pytest.raises(CapsjaxError, match="Another run"),
    ):
        train(TASK, CONSTANT, workdir)
    assert train(TASK, CONSTANT, workdir).result["steps"] == 12


def test_what_cannot_fit_is_refused_before_it_is_allocated(tmp_path, monkeypatch):
    huge = regression(init=lambda _: {"params": {"w": jnp.zeros((10**6, 10**6))}})
    with pytest.raises(CapsjaxError, match=r"16,000.0 GB.*\nTo make it fit, use a smaller model"):
        train(huge, CONFIG, tmp_path)
    monkeypatch.setattr(memory, "device_bytes", lambda: 10_000)
    with pytest.raises(CapsjaxError, match=r"A step of 4,096 examples.*\n.*--accumulate"):
        train(TASK, CONFIG.override(batch_size=4096), tmp_path)
    assert not (tmp_path / "config.json").exists()


def test_a_finished_run_is_left_alone_until_it_is_extended(workdir, eight_steps, capsys):
    before = contents(workdir)
    for steps in (8, 4):
        assert train(TASK, CONSTANT.override(steps=steps), workdir).result == eight_steps.result
        assert "already finished, at step 8" in capsys.readouterr().out
    assert contents(workdir) == before
    train(TASK, CONSTANT.override(log_every=2, accumulate=2), workdir)
    assert "from 8 to 12 steps. The learning rate at each step stays" in capsys.readouterr().out


def test_extending_a_cosine_run_says_what_happens_to_the_rate(tmp_path, capsys):
    for steps in (4, 8):
        train(TASK, CONFIG.override(steps=steps), tmp_path)
    assert "learning rate warms up again from 0, and" in capsys.readouterr().out


def test_a_brief_trial_that_is_extended_ends_like_a_run_planned_so(tmp_path, capsys):
    config = CONFIG.override(warmup_steps=30, checkpoint_every=120, log_every=120)
    task = regression(validation=None, test=None)
    for name, steps in [("extended", 10), ("extended", 120), ("planned", 120)]:
        train(task, config.override(steps=steps), tmp_path / name)
    assert "warms up again" not in capsys.readouterr().out
    extended, planned = (load(tmp_path / x, model=Regressor()) for x in ("extended", "planned"))
    assert_close(extended.variables, planned.variables)


def test_an_interrupted_extension_is_not_marked_as_finished(workdir, reference):
    def interrupt(record):
        if record["step"] == 9:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted, match="saved at step 10"):
        train(TASK, CONSTANT, workdir, callbacks=[interrupt])
    assert not (workdir / "result.json").exists()
    assert_ends_like(reference, workdir)


def test_a_finished_run_is_tested_and_concluded_only_once(workdir, eight_steps):
    (workdir / "result.json").unlink()
    calls = []

    def conclude(variables, tested):
        calls.append(len(tested["loss"]))
        return {}

    for _ in range(2):
        trained = train(TASK, CONSTANT.override(steps=8), workdir, conclude=conclude)
    assert (calls, trained.result) == ([27], eight_steps.result)


def test_only_what_the_run_wrote_is_deleted(reference, workdir):
    folder = workdir / "checkpoints"
    for name in ("4.bak", "4.best", "12.old", "004", "400"):
        shutil.copytree(folder / "4", folder / name)
    write_files(folder, {"2024/notes.txt": b"mine"})
    theirs = {
        path: data for path, data in contents(folder).items() if folder / "4" not in path.parents
    }
    write_files(folder, {"6.partial": b"", "6.orbax-checkpoint-tmp/variables": b"remains"})
    assert_ends_like(reference, workdir)
    assert theirs.items() <= contents(folder).items()
    assert not (folder / "4").exists() and not list(folder.glob("6*"))


def test_a_users_folder_in_a_checkpoints_place_is_not_overwritten(workdir):
    write_files(workdir, {"checkpoints/12/notes.txt": b"mine"})
    with pytest.raises(CapsjaxError, match=r"checkpoints/12 was not written by this run.*Rename"):
        train(TASK, CONSTANT, workdir)
    assert (workdir / "checkpoints/12/notes.txt").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 10**7}, "--batch_size=10000000 is more than.*such as 128"),
        ({"steps_per_dispatch": 10**8}, "--steps_per_dispatch=100000000 is more than.*Leave it"),
        ({"batch_size": 2**16, "steps_per_dispatch": 10**4}, "lower --steps_per_dispatch"),
        ({"batch_size": 2**22}, "A step of 4,194,304 examples"),
    ],
)
def test_absurd_sizes_are_refused_before_any_batch_is_made(
    tmp_path, monkeypatch, settings, message
):
    monkeypatch.setattr(memory, "device_bytes", lambda: 10**7)
    monkeypatch.setattr(engine, "example_indices", lambda *_: pytest.fail("It made a batch."))
    with pytest.raises(CapsjaxError, match=message):
        train(TASK, CONFIG.override(**settings), tmp_path)
