"""Clipping, averaged weights, and optimisers that want the loss."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from capsjax.inference import load
from capsjax.storage.directory import RunDirectory
from capsjax.storage.logs import read_metrics
from capsjax.training import Task, train
from tests import processes
from tests.helpers import assert_close, assert_identical
from tests.training.tasks import CONFIG, INPUTS, TARGETS, Regressor, regression

START = np.float32([1, 1, 1])
WHOLE = (INPUTS[:16], TARGETS[:16])
CONSTANT = CONFIG.override(schedule="constant")


def errors(params, batch):
    return jnp.logaddexp(0, 1 + (batch[0] @ params - batch[1]) ** 2)


def full_batch(optimizer):
    """A task whose every batch is all of its examples, so that a plain loop can repeat it."""
    return Task(
        init=lambda _: {"params": {"w": START}},
        objective=lambda variables, batch, *_: (errors(variables["params"]["w"], batch), {}, {}),
        train=WHOLE,
        optimizer=optimizer and (lambda _: optimizer),
    )


def mean_error(params):
    return errors(params, WHOLE).mean()


def plain_loop(optimizer, steps):
    """The parameters after each step, on one device."""

    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(mean_error)(params)
        extra = {"value": value, "grad": grad, "value_fn": mean_error}
        updates, state = optimizer.update(grad, state, params, **extra)
        return (params + updates, state), params + updates

    return np.asarray(jax.lax.scan(step, (START, optimizer.init(START)), length=steps)[1])


@pytest.mark.parametrize("own", [None, optax.sgd(0.5)], ids=["default", "own"])
def test_clipping_is_optaxs_and_logs_the_norm_before_it(tmp_path, own):
    # Between the first and the last norm, so that some steps are clipped and some are not.
    config = CONSTANT.override(steps=8, clip_norm=3.0, learning_rate=0.5)
    trained = train(full_batch(own), config, tmp_path)
    clipped = optax.chain(optax.clip_by_global_norm(3.0), own or optax.adam(0.5))
    assert_close(trained.variables, plain_loop(clipped, 8)[-1], 1e-4)
    norms = [record["gradient_norm"] for record in read_metrics(tmp_path)]
    assert norms[0] == pytest.approx(np.linalg.norm(jax.grad(mean_error)(START)), rel=1e-5)
    assert norms[0] > 3 > norms[-1]


WANT_THE_LOSS = {
    "polyak": optax.polyak_sgd(f_min=1.0),
    "momo": optax.contrib.momo(),
    # Its best loss is still infinite at the checkpoint of step 4.
    "plateau": optax.chain(optax.sgd(0.1), optax.contrib.reduce_on_plateau(accumulation_size=5)),
    "backtracking": optax.chain(
        optax.sgd(3.0), optax.scale_by_backtracking_linesearch(10, store_grad=True)
    ),
    "lbfgs": optax.lbfgs(),
}


@pytest.mark.parametrize(
    ("name", "accumulate"), [*((name, 2) for name in WANT_THE_LOSS), ("lbfgs", 1)]
)
def test_an_optimiser_gets_the_global_batchs_loss(tmp_path, name, accumulate):
    optimizer, config = WANT_THE_LOSS[name], CONSTANT.override(steps=4, accumulate=accumulate)
    trained = train(full_batch(optimizer), config, tmp_path)
    assert_close(trained.variables, plain_loop(optimizer, 4)[-1], 1e-3)


def test_a_line_search_sees_the_same_value_and_gradient_as_the_step(tmp_path):
    def update(updates, state, params, *, value, grad, value_fn):
        again, slope = jax.value_and_grad(value_fn)(params)
        return jax.tree.map(lambda x: -0.1 * x * again / value, slope), state

    through_value_fn = optax.GradientTransformationExtraArgs(lambda _: (), update)
    config = CONSTANT.override(steps=4, accumulate=2)
    searched, plain = (
        train(regression(optimizer=lambda _, x=x: x), config, tmp_path / str(index)).variables
        for index, x in enumerate([through_value_fn, optax.sgd(0.1)])
    )
    assert_close(searched, plain, 1e-4)


def test_the_average_forgets_the_start_and_then_decays_as_asked(tmp_path):
    path, expected = plain_loop(optax.sgd(0.05), 12), np.zeros(3)
    for step, params in enumerate(path):
        decay = min(0.4, step / (step + 9))
        expected = decay * expected + (1 - decay) * params
    trained = train(full_batch(optax.sgd(0.05)), CONSTANT.override(ema_decay=0.4), tmp_path)
    assert_close(trained.variables, expected)
    stored = trained.directory.checkpoints.load(12, ["optimizer"])["optimizer"]
    assert_close(stored["unaveraged.params.w"], path[-1])


def test_the_average_is_what_is_validated_tested_and_loaded(tmp_path):
    config = CONFIG.override(ema_decay=0.9)
    trained, plain = (
        train(regression(), config, tmp_path),
        train(regression(), CONFIG, tmp_path / "x"),
    )
    assert_identical(load(tmp_path, model=Regressor()).variables, trained.variables)
    for name, split in {"validation_loss": slice(100, 123), "test_loss": slice(123, None)}.items():
        loss = np.mean((Regressor().apply(trained.variables, INPUTS[split]) - TARGETS[split]) ** 2)
        assert trained.result[name] == pytest.approx(float(loss), rel=1e-5)
        assert plain.result[name] != pytest.approx(float(loss), rel=1e-3)
    losses = ([x["loss"] for x in read_metrics(each.directory.path)] for each in (trained, plain))
    assert next(losses) == pytest.approx(next(losses), rel=1e-5)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_batch_statistics_are_those_of_the_averaged_weights(tmp_path, accumulate):
    """The weights flip their sign at every step, so their average is much smaller than any."""
    flipping = optax.stateless(lambda _, params: jax.tree.map(lambda x: -2 * x, params))
    task = regression(optimizer=lambda _: flipping, validation=None)
    config = CONFIG.override(steps=60, checkpoint_every=60, batch_size=100, ema_decay=0.99)
    variables = train(task, config.override(accumulate=accumulate), tmp_path).variables
    variance = (INPUTS[:100] @ variables["params"]["Dense_0"]["kernel"]).var(0)
    assert_close(variables["batch_stats"]["BatchNorm_0"]["var"], variance, 0.2)


@pytest.mark.slow
def test_all_three_resume_exactly_and_do_not_depend_on_the_devices(tmp_path):
    def run(name, *flags, **options):
        flags += ("--clip_norm=1", "--ema_decay=0.9", "--line_search")
        return processes.run(
            "tests.training.tasks", f"--workdir={tmp_path / name}", *flags, forked=True, **options
        )

    def outcome(name):
        state = RunDirectory(tmp_path / name).checkpoints.load(12, ["variables", "optimizer"])
        return state["variables"], read_metrics(tmp_path / name), state["optimizer"]

    assert run("whole", devices=4).status == run("alone").status == 0
    run("killed", "--die_at=step:7", devices=4)
    assert "Resuming from step 4" in run("killed", devices=4).out
    assert_identical(outcome("killed"), outcome("whole"))
    assert_close(outcome("alone")[:2], outcome("whole")[:2], 1e-3)
