"""Votes and routing, forward and backward, against plain JAX."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import plain_jax
from benchmarks.timing import Contender, check_same, compiled, print_heading, print_row, race
from capsjax import fused_dynamic_routing, squash


def race_routing(dtype: str, rounds: int) -> None:
    """At the paper's sizes."""
    ours, plain = race(routing_contenders(128, 1152, 10, 3, dtype), rounds).values()
    columns = ("capsjax, ms", "Plain JAX, ms", "Speed-up", "capsjax, temporary MB", "Plain, MB")
    print_heading(f"Votes and routing, forward and backward, {dtype}", *columns)
    print_row(ours.summary, plain.summary, plain.over(ours), ours.megabytes, plain.megabytes)


def routing_contenders(
    batch: int, inputs: int, classes: int, iterations: int, dtype: str = "float32"
) -> dict[str, Contender]:
    """Fused and plain routing with their gradients, checked to agree."""
    random = np.random.default_rng(0)
    poses = squash(random.standard_normal((batch, inputs, 8), np.float32))
    # Many iterations of long votes would make the result hang on their rounding.
    deviation = np.float32(classes / np.sqrt(inputs * 16) / max(1, iterations / 5))
    weights = random.standard_normal((inputs, classes, 8, 16), np.float32) * deviation
    cotangent = random.standard_normal((batch, classes, 16), np.float32)
    arrays = [jax.numpy.asarray(x, dtype) for x in (poses, weights, cotangent)]

    def contender(route: Callable[..., jax.Array]) -> Contender:
        def both_ways(poses: jax.Array, weights: jax.Array, cotangent: jax.Array) -> Any:
            outputs, backward = jax.vjp(lambda u, w: route(u, w, iterations), poses, weights)
            return outputs, backward(cotangent)

        return compiled(both_ways, *arrays)

    ours = contender(lambda *arguments: fused_dynamic_routing(*arguments).poses)
    plain = contender(plain_jax.route)
    check_same("Plain routing", ours.run(), plain.run(), dtype)
    return {"capsjax": ours, "Plain JAX": plain}
