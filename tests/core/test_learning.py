"""Each rule learns as a bare function, with nothing but its defaults."""

import jax
import numpy as np
import optax
import pytest

import capsjax
from capsjax.routing import compute_matrix_votes
from examples import digits
from tests.helpers import normal


def accuracy_after_training(scores, weights, loss, steps):
    optimizer = optax.adam(2e-2)

    @jax.jit
    def step(weights, state, patches, labels):
        def objective(weights):
            found = scores(weights, patches)
            return loss(found, labels).mean(), (found.argmax(-1) == labels).mean()

        gradient, accuracy = jax.grad(objective, has_aux=True)(weights)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(weights, updates), state, accuracy

    state, accuracies = optimizer.init(weights), []
    for batch in digits.batches(steps, 16):
        weights, state, accuracy = step(weights, state, *batch)
        accuracies.append(accuracy)
    return np.mean(accuracies[-10:])  # each was taken before the step on its batch


@pytest.mark.parametrize("name", ["dynamic", "uniform", "attention", "inverted", "em"])
def test_one_layer_learns(name):
    def scores(weights, patches):
        votes = capsjax.compute_votes(capsjax.squash(patches), weights)
        return getattr(capsjax, f"{name}_routing")(votes).activations

    loss = capsjax.spread_loss if name == "em" else capsjax.margin_loss
    accuracy = accuracy_after_training(scores, normal(49, 10, 16, 16) / 10, loss, 40)
    assert accuracy > 0.35  # chance is 0.1


def test_a_stack_of_em_layers_learns():
    def scores(weights, poses):
        activations = capsjax.length(capsjax.squash(poses))
        for matrices in weights:
            votes = compute_matrix_votes(poses, matrices)
            poses, activations, _ = capsjax.em_routing(votes, activations=activations)
        return activations

    weights = [normal(49, 8, 4, 4) / 2, normal(8, 10, 4, 4) / 2]
    accuracy = accuracy_after_training(scores, weights, capsjax.spread_loss, 60)
    assert accuracy > 0.35  # chance is 0.1
