"""Votes and routing, forward and backward, against plain JAX."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import plain_jax
from benchmarks.timing import Contender, check_same, compiled, print_heading, print_row, race
from capsjax import fused_dynamic_routing, squash
from capsjax.routing import votes_of
from examples.new_rule import sinkhorn_routing


def race_routing(dtype: str, rounds: int) -> None:
    """At the paper's sizes."""
    ours, plain = race(routing_contenders(128, 1152, 10, 3, dtype), rounds).values()
    columns = ("capsjax, ms", "Plain JAX, ms", "Speed-up", "capsjax, temporary MB", "Plain, MB")
    print_heading(f"Votes and routing, forward and backward, {dtype}", *columns)
    print_row(ours.summary, plain.summary, plain.over(ours), ours.megabytes, plain.megabytes)


def race_transformations(rounds: int) -> None:
    """The paper's layer under each transformation, and under a rule of one's own."""

    def loss(poses: jax.Array, weights: jax.Array) -> jax.Array:
        return fused_dynamic_routing(poses, weights).activations.sum()

    def both_ways(function: Callable[..., jax.Array]) -> Callable[..., Any]:
        return jax.grad(lambda *x: function(*x).sum(), (0, 1))

    poses, weights, _ = _arrays(128, 1152, 10, 3, "float32")
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Auto,))
    spread = [jax.NamedSharding(mesh, x) for x in (jax.P("batch"), jax.P())]
    functions: dict[str, Any] = {
        "A plain call": (both_ways(loss), poses, weights),
        "vmap over the examples": (both_ways(jax.vmap(loss, (0, None))), poses, weights),
        "vmap over four sets of weights": (
            *(both_ways(jax.vmap(loss, (None, 0))), poses),
            np.stack([weights] * 4),
        ),
        f"A batch sharded over {mesh.size} devices": (
            both_ways(loss),
            *jax.device_put([poses, weights], spread),
        ),
        "jvp": (lambda *x: jax.jvp(loss, x, x), poses, weights),
        "A Hessian-vector product": (lambda *x: jax.jvp(both_ways(loss), x, x), poses, weights),
        "The Sinkhorn example": (
            *(both_ways(lambda *x: sinkhorn_routing(votes_of(*x)).activations), poses),
            weights,
        ),
    }
    timings = race({name: compiled(*x) for name, x in functions.items()}, rounds)
    print_heading("Fused routing, whose votes would take 94 MB", "", "ms", "Ratio", "Temporary MB")
    for name, each in timings.items():
        print_row(name, each.summary, each.over(timings["A plain call"]), each.megabytes)


def _arrays(batch: int, inputs: int, classes: int, iterations: int, dtype: str) -> list[jax.Array]:
    random = np.random.default_rng(0)
    poses = squash(random.standard_normal((batch, inputs, 8), np.float32))
    # Many iterations of long votes would make the result hang on their rounding.
    deviation = np.float32(classes / np.sqrt(inputs * 16) / max(1, iterations / 5))
    weights = random.standard_normal((inputs, classes, 8, 16), np.float32) * deviation
    cotangent = random.standard_normal((batch, classes, 16), np.float32)
    return [jax.numpy.asarray(x, dtype) for x in (poses, weights, cotangent)]


def routing_contenders(
    batch: int, inputs: int, classes: int, iterations: int, dtype: str = "float32"
) -> dict[str, Contender]:
    """Fused and plain routing with their gradients, checked to agree."""
    arrays = _arrays(batch, inputs, classes, iterations, dtype)

    def contender(route: Callable[..., jax.Array]) -> Contender:
        def both_ways(poses: jax.Array, weights: jax.Array, cotangent: jax.Array) -> Any:
            outputs, backward = jax.vjp(lambda u, w: route(u, w, iterations), poses, weights)
            return outputs, backward(cotangent)

        return compiled(both_ways, *arrays)

    ours = contender(lambda *arguments: fused_dynamic_routing(*arguments).poses)
    plain = contender(plain_jax.route)
    check_same("Plain routing", ours.run(), plain.run(), dtype)
    return {"capsjax": ours, "Plain JAX": plain}
