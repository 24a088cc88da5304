"""Classifies graphs of different sizes, which lie in one array, by routing their nodes.

A graph is a ring, a star or a random tree. The model is tested on larger ones than it has seen.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from capsjax import compute_votes, margin_loss
from capsjax.routing import segment_routing

GRAPHS, DEGREES, WIDTH = 60, 5, 16


def graphs(largest: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The edges `[2, edges]` in both directions, each node's graph, and each graph's class."""
    random, labels = np.random.default_rng(largest), np.arange(GRAPHS) % 3
    sizes, edges = random.integers(largest // 2, largest, GRAPHS), []
    for label, first, size in zip(
        labels, itertools.accumulate(sizes, initial=0), sizes, strict=False
    ):
        nodes = np.arange(size)
        others = [(nodes + 1) % size, 0 * nodes, (random.random(size) * nodes).astype(int)][label]
        edges.append(first + np.stack([nodes, others])[:, nodes != others])
    one_way = np.concatenate(edges, 1)
    return np.hstack([one_way, one_way[::-1]]), np.arange(GRAPHS).repeat(sizes), labels


def scores(params: dict[str, Array], edges: Array, graph_of: Array) -> Array:
    degrees = jnp.bincount(edges[0], length=len(graph_of))
    nodes = params["degrees"][jnp.minimum(degrees, DEGREES) - 1]
    nodes += jax.ops.segment_sum(nodes[edges[1]], edges[0], len(nodes)) / degrees[:, None]
    votes = compute_votes(jnp.tanh(nodes), params["weights"])
    return segment_routing(votes, graph_of, GRAPHS, average=True).activations


@jax.jit
def step(params: dict, state: optax.OptState, *batch: Array) -> tuple:
    gradient = jax.grad(lambda x: margin_loss(scores(x, *batch[:2]), batch[2]).mean())(params)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(params, updates), state


first, second = jax.random.split(jax.random.key(0))
params = {
    "degrees": jax.random.normal(first, (DEGREES, WIDTH)),
    "weights": 0.1 * jax.random.normal(second, (3, WIDTH, 4)),
}
optimizer, small = optax.adam(2e-2), graphs(largest=16)
state = optimizer.init(params)
for _ in range(100):
    params, state = step(params, state, *small)

*large, labels = graphs(largest=60)
accuracy = (jax.jit(scores)(params, *large).argmax(-1) == labels).mean()
print(f"Accuracy: {accuracy:.1%}")
