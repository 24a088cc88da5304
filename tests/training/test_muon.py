"""`--muon`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capsjax.stages.transfer import _slowing
from capsjax.studies import ClassifierConfig
from capsjax.training import Task, TrainingConfig, train
from tests.helpers import assert_close, assert_identical

CONFIG = TrainingConfig(steps=6, batch_size=8, learning_rate=0.01, schedule="constant", muon=True)
MUON = CONFIG.optimizer(6)
SHAPES = {
    "stem": {"kernel": (3, 3, 4, 6), "bias": (6,)},
    "signal": {"kernel": (5, 4, 6)},
    "dense": {"kernel": (6, 3)},
    "routed": {"weights": (2, 3, 4, 5)},
}


def drawn(seed):
    random = np.random.default_rng(seed)
    return {
        layer: {name: np.float32(random.normal(size=shape)) for name, shape in shapes.items()}
        for layer, shapes in SHAPES.items()
    }


@functools.partial(jax.jit, static_argnums=0)
def _first_update(optimizer, gradients, params):
    return optimizer.update(gradients, optimizer.init(params), params)[0]


def first_update(optimizer, gradients):
    return jax.device_get(_first_update(optimizer, gradients, drawn(0)))


@pytest.mark.parametrize("layer", ["stem", "signal"])
def test_a_kernel_moves_alike_in_its_gradients_strong_and_weak_directions(layer):
    gradients = drawn(1)
    gradients[layer]["kernel"] *= np.geomspace(1, 30, 6, dtype=np.float32)
    update = first_update(MUON, gradients)[layer]["kernel"].reshape(-1, 6)
    left, _, right = np.linalg.svd(gradients[layer]["kernel"].reshape(-1, 6), full_matrices=False)
    full_step = 0.01 * 0.2 * np.sqrt(len(update))
    # Five Newton-Schulz steps leave the singular values between 0.68 and 1.21.
    np.testing.assert_allclose(-left.T @ update @ right.T / full_step, np.eye(6), atol=0.33)


def test_other_parameters_take_adams_step_which_ignores_the_gradients_size():
    gradients = drawn(1)
    updates = first_update(MUON, gradients)
    for layer, name in [("stem", "bias"), ("dense", "kernel"), ("routed", "weights")]:
        along = -updates[layer][name] * np.sign(gradients[layer][name])
        assert along.min() > 0.01 and along.min() == pytest.approx(along.max(), rel=1e-3)


def test_every_parameter_decays():
    nothing = jax.tree.map(np.zeros_like, drawn(0))
    updates = first_update(CONFIG.override(weight_decay=0.5).optimizer(6), nothing)
    assert_close(updates, jax.tree.map(lambda x: -0.005 * x, drawn(0)))


@pytest.mark.parametrize("share", [0, 0.25])
def test_a_backbone_gets_its_share_of_the_same_update(share):
    config = ClassifierConfig(training=CONFIG).override(model="deep")
    expected = first_update(MUON, drawn(1))
    expected["stem"] = jax.tree.map(lambda x: share * x, expected["stem"])
    slowed = _slowing(config, share)(CONFIG.learning_rates(6))
    assert_close(first_update(slowed, drawn(1)), expected)


def test_it_resumes_exactly(tmp_path):
    def objective(variables, batch, *_):
        return batch * sum(jnp.sum(x**2) for x in jax.tree.leaves(variables)), {}, {}

    task = Task(lambda _: {"params": drawn(0)}, objective, np.arange(16, dtype=np.float32))
    whole = train(task, CONFIG, tmp_path / "whole").variables
    half = train(task, CONFIG.override(steps=3), tmp_path / "halves").variables
    assert_identical(train(task, CONFIG, tmp_path / "halves").variables, whole)
    assert not np.allclose(half["params"]["stem"]["kernel"], whole["params"]["stem"]["kernel"])
