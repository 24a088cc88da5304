"""A small model of a user's own, with dropout and batch statistics, as a task for the loop.

`python -m tests.training.tasks` trains it with the real command line, for tests that need a
process. Its `--die_at` and `--signal` make it send itself a real signal at a chosen moment.
"""

import dataclasses
import functools
import os
import signal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from capsjax import cli
from capsjax.config import Config, option
from capsjax.studies import Study
from capsjax.training import Task, TrainingConfig, lifecycle, train
from capsjax.training.programs import Program
from capsjax.training.task_identity import task_fingerprint

INPUTS = np.random.default_rng(0).standard_normal((150, 3)).astype(np.float32)
TARGETS = INPUTS @ np.float32([1, -2, 0.5])


class Regressor(nn.Module):
    normalized: bool = True

    @nn.compact
    def __call__(self, inputs, keys=None, axis_name=None):
        hidden = nn.Dense(8, use_bias=False, kernel_init=nn.initializers.normal(0.5))(inputs)
        if self.normalized:
            hidden = nn.BatchNorm(keys is None, momentum=0.5, axis_name=axis_name)(hidden)
        if keys is not None:
            hidden *= jax.vmap(lambda key: jax.random.bernoulli(key, 0.9, (8,)))(keys) / 0.9
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(jnp.tanh(hidden))[:, 0]


def regression(normalized=True, **changes):
    model = Regressor(normalized)

    def objective(variables, batch, keys, step, axis_name):
        outputs, changed = model.apply(variables, batch[0], keys, axis_name, mutable="batch_stats")
        return (outputs - batch[1]) ** 2, {"error": abs(outputs - batch[1])}, changed

    def measure(variables, batch):
        return {"loss": (model.apply(variables, batch[0]) - batch[1]) ** 2}

    task = Task(
        init=lambda key: model.init(key, INPUTS[:1]),
        objective=objective,
        train=(INPUTS[:100], TARGETS[:100]),
        measure=measure,
        validation=(INPUTS[100:123], TARGETS[100:123]),
        test=(INPUTS[123:], TARGETS[123:]),
    )
    return dataclasses.replace(task, **changes)


@functools.cache
def compiled_once():
    """`regression()`, whose runs share their compiled code as those of a built-in model do."""
    task = regression()
    programs = {
        name: dataclasses.replace(Program.of(getattr(task, name)), signature=(Regressor, name))
        for name in ("init", "objective", "measure")
    }
    return dataclasses.replace(task, **programs)


def remember_fingerprints(monkeypatch):
    """That of `compiled_once()` is then traced only once for each configuration."""

    def fingerprint(task, config, shapes):
        if task is not compiled_once():
            return task_fingerprint(task, config, shapes)
        if config not in _FINGERPRINTS:
            _FINGERPRINTS[config] = task_fingerprint(task, config, shapes)
        return _FINGERPRINTS[config]

    monkeypatch.setattr(lifecycle, "task_fingerprint", fingerprint)


_FINGERPRINTS = {}
CONFIG = TrainingConfig(
    steps=12, batch_size=16, learning_rate=0.05, log_every=1, checkpoint_every=4
)


@dataclasses.dataclass(frozen=True)
class Settings(Config):
    training: TrainingConfig = CONFIG
    die_at: str = option("", "MOMENT:COUNT.", identity=False)
    signal: str = option("SIGKILL", "What to send.", identity=False)
    line_search: bool = option(False, "Use an optimiser that wants the loss.")


def searching(schedule):
    return optax.chain(optax.sgd(0.5, momentum=0.5), optax.scale_by_backtracking_linesearch(5))


def arm(moment, count, number):
    """Sends the signal just before the `count`th call of a function of the library's."""
    from capsjax.storage import checkpoints, directory
    from capsjax.training.engine import Engine

    owner, name = {
        "step": (Engine, "advance"),
        "save": (checkpoints.Checkpoints, "save"),
        "manifest": (checkpoints, "write_json"),
        "prune": (checkpoints.Checkpoints, "keep_only"),
        "result": (directory.RunDirectory, "write_result"),
    }[moment]
    original, calls = getattr(owner, name), []

    def wrapper(*arguments):
        calls.append(None)
        if len(calls) == count:
            os.kill(os.getpid(), number)
        return original(*arguments)

    setattr(owner, name, wrapper)


def run(request):
    config = request.config
    if config.die_at:
        moment, count = config.die_at.split(":")
        arm(moment, int(count), signal.Signals[config.signal])
    task = regression(optimizer=searching if config.line_search else None)
    return train(task, config.training, request.directory).result


if __name__ == "__main__":
    cli.main(Study("regression", "A test.", Settings, {"quick": {}}, run))
