import dataclasses
import json
import struct

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from tensorboardX.proto.event_pb2 import Event

from capsjax.data import Arrays
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.storage.logs import read_metrics
from capsjax.training import Evaluator, TrainingConfig, engine, parallel, train
from capsjax.training.display import Display
from tests.helpers import assert_close, assert_identical
from tests.training.tasks import CONFIG, INPUTS, TARGETS, Regressor, regression


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return train(regression(), CONFIG, tmp_path_factory.mktemp("reference"))


def losses(trained):
    return np.array([record["loss"] for record in read_metrics(trained.directory.path)])


def test_a_users_own_model_learns_and_leaves_a_whole_run(reference):
    assert losses(reference)[-3:].mean() < losses(reference)[:3].mean() / 2
    records = read_metrics(reference.directory.path)
    assert [record["step"] for record in records] == list(range(1, 13))
    assert [record["step"] for record in records if "validation_loss" in record] == [4, 8, 12]
    result = json.loads((reference.directory.path / "result.json").read_text())
    assert result == reference.result
    assert [result[key] for key in ("steps", "parameters", "devices", "test_examples")] == [
        12,
        49,
        2,
        27,
    ]
    assert 0 < result["seconds_per_step"] < result["training_seconds"]
    errors = Regressor().apply(reference.variables, INPUTS[123:]) - TARGETS[123:]
    assert result["test_loss"] == pytest.approx(float(np.mean(errors**2)), rel=1e-5)
    assert reference.variables["batch_stats"]["BatchNorm_0"]["mean"].any()


def test_the_run_loads_with_the_users_module(reference):
    assert_identical(
        load(reference.directory.path, model=Regressor()).variables, reference.variables
    )
    with pytest.raises(CapsjaxError, match=r"Cannot load .+ Pass yours as `model=`"):
        load(reference.directory.path)


def test_tensorboard_gets_the_curves(reference):
    (path,) = (reference.directory.path / "tensorboard").iterdir()
    data, curve = path.read_bytes(), []
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        values = Event.FromString(data[12 : 12 + size]).summary.value
        curve += [value.simple_value for value in values if value.tag == "loss"]
        data = data[16 + size :]
    assert curve == losses(reference).tolist()


def test_a_step_is_adam_on_the_mean_over_all_devices(tmp_path):
    def objective(variables, batch, keys, step, axis_name):
        return ((batch - variables["params"]["centre"][None]) ** 2).sum(-1), {}, {}

    start = {"centre": jnp.ones(3)}
    task = regression(
        init=lambda _: {"params": start},
        objective=objective,
        train=INPUTS[:16],
        validation=None,
        test=None,
    )
    config = CONFIG.override(steps=1)
    trained = train(dataclasses.replace(task, optimizer=optax.sgd), config, tmp_path / "sgd")
    assert_close(trained.variables["params"]["centre"], 1 - 0.05 * 2 * (1 - INPUTS[:16].mean(0)))
    assert_close(
        train(task, config, tmp_path / "adam").variables["params"]["centre"], np.full(3, 0.95)
    )


def test_accumulating_gives_the_same_result(tmp_path):
    whole, split = (
        train(
            regression(normalized=False), CONFIG.override(accumulate=parts), tmp_path / str(parts)
        )
        for parts in (1, 4)
    )
    assert_close((losses(split), split.variables), (losses(whole), whole.variables), 1e-4)


def test_streamed_data_give_the_same_result_and_only_small_data_stay_on_the_device(
    reference, tmp_path, monkeypatch
):
    monkeypatch.setattr(engine, "LARGEST_RESIDENT_BYTES", 0)
    sizes, batch = [], Arrays.batch
    monkeypatch.setattr(Arrays, "batch", lambda self, x: sizes.append(len(x)) or batch(self, x))
    assert_close(train(regression(), CONFIG, tmp_path).variables, reference.variables)
    assert sizes.count(16) > 12


def test_the_accelerators_way_gives_the_same_result_and_waits_only_to_log(
    reference, tmp_path, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    events, advance, to_host = [], engine.Engine.advance, parallel.to_host

    def dispatch(self, count, signal):
        before = self.arguments(count)[0].step
        results = advance(self, count, signal)
        events.append(count if before.is_deleted() else "not donated")
        return results

    monkeypatch.setattr(engine.Engine, "advance", dispatch)
    monkeypatch.setattr(parallel, "to_host", lambda tree: events.append("wait") or to_host(tree))
    config = CONFIG.override(steps_per_dispatch=5, log_every=10, checkpoint_every=100)
    trained = train(regression(), config, tmp_path)
    assert events[:6] == [5, 5, "wait", 1, 1, "wait"]
    assert_close(losses(trained), losses(reference)[[9, 11]])
    assert_close(trained.variables, reference.variables, 1e-4)


@pytest.mark.parametrize(("count", "batch_size"), [(10_000, 128), (1, 8), (13, 3)])
def test_evaluation_counts_every_example_once(count, batch_size):
    results = Evaluator(lambda _, batch: {"index": batch}, batch_size)({}, np.arange(count))
    assert results["index"].tolist() == list(range(count))


def rigged(scores):
    """A task whose validation score at step 4·n is `scores[n]`."""
    base = regression()

    def objective(variables, batch, keys, step, axis_name):
        *results, changed = base.objective(variables, batch, keys, step, axis_name)
        return *results, {**changed, "clock": {"step": step + 1}}

    def measure(variables, batch):
        return {"loss": jnp.full(len(batch[0]), jnp.array(scores)[variables["clock"]["step"] // 4])}

    init = lambda key: {**base.init(key), "clock": {"step": jnp.int32(0)}}  # noqa: E731
    return regression(init=init, objective=objective, measure=measure)


def test_validation_picks_the_checkpoint_and_only_it_and_the_latest_two_stay(tmp_path):
    trained = train(rigged([9.0, 5, 1, 3, 4, 2]), CONFIG.override(steps=20), tmp_path)
    assert (trained.result["best_step"], trained.result["test_loss"]) == (8, 1)
    assert load(tmp_path, model=Regressor()).variables["clock"]["step"] == 8
    assert trained.directory.checkpoints.steps() == [8, 16, 20]


@pytest.mark.parametrize(("option", "steps"), [({"patience": 2}, 16), ({"stop_at": 1.5}, 8)])
def test_stopping_early_is_final(tmp_path, option, steps):
    for _ in range(2):
        trained = train(rigged([9.0, 5, 1, 3, 4, 0]), CONFIG.override(steps=20, **option), tmp_path)
        assert (trained.result["steps"], trained.result["best_step"]) == (steps, 8)


def test_more_patience_goes_on_and_a_changed_test_set_is_tested(tmp_path):
    task, config = (
        rigged([9.0, 5, 1, 3, 4, 0]),
        CONFIG.override(steps=20, patience=1, schedule="constant"),
    )
    assert train(task, config, tmp_path).result["steps"] == 12
    config = config.override(patience=0)
    result = train(task, config, tmp_path).result
    assert result["best_step"] == 20
    changed = dataclasses.replace(task, test=(INPUTS[123:], -TARGETS[123:]))
    assert train(changed, config, tmp_path).result["test_fingerprint"] != result["test_fingerprint"]


def test_test_labels_have_no_say(reference, tmp_path):
    scrambled = train(regression(test=(INPUTS[123:], TARGETS[123:][::-1])), CONFIG, tmp_path)
    assert_identical(scrambled.variables, reference.variables)
    assert scrambled.result["test_loss"] > 2 * reference.result["test_loss"]


@pytest.mark.parametrize(
    ("changes", "shown"),
    [({}, ["a", "b"]), ({"selected_by": "c"}, ["c"]), ({"shown": ["c", "a"]}, ["c", "a"])],
)
def test_the_task_decides_what_the_progress_line_shows(changes, shown, capsys):
    with Display(regression(**changes), 0, 1) as display:
        display.show(1, dict.fromkeys(["step", "a", "b", "c", "learning_rate", "loss"], 1), 0)
    parts = capsys.readouterr().out.split(", ")[1:-1]
    assert [part.split()[0] for part in parts] == ["loss", *shown]


def test_profile_writes_a_trace(tmp_path):
    train(regression(), CONFIG.override(profile=True, steps=2), tmp_path)
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))


def test_schedules():
    cosine = TrainingConfig(learning_rate=1.0, warmup_steps=10).learning_rates(110)
    assert [cosine(step) for step in (0, 9, 60, 110)] == pytest.approx([0.1, 1, 0.5, 0], abs=1e-6)
    shortened = TrainingConfig(learning_rate=1.0, warmup_steps=300).learning_rates
    assert [shortened(steps)(0) for steps in (30, 200)] == pytest.approx([1 / 30, 1 / 50])
    official = TrainingConfig(schedule="exponential", min_learning_rate=1e-6).learning_rates(1)
    expected = [1e-3, 1e-3 * 0.96**0.5, 0.96e-3, 1e-6]
    assert [official(step) for step in (0, 1000, 2000, 10**6)] == pytest.approx(expected)
    assert TrainingConfig(epochs=3).total_steps(60_000) == 1407
