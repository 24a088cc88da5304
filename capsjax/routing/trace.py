"""Routing with every iteration kept, for looking inside."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from capsjax.routing.dynamic import dynamic_routing
from capsjax.routing.implicit import Votes
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import checked_options, checked_temperature, tempered, without_padding
from capsjax.routing.outputs import checked_output_mask, closed_logits
from capsjax.routing.votes import Routed


class Trace(NamedTuple):
    """The state of routing after each of `R` iterations.

    Attributes:
        poses: `[R, ..., J, E]`.
        activations: `[R, ..., J]`.
        couplings: `[R, ..., I, J]`, those that produced the poses.
        logits: `[R, ..., I, J]`, whose softmax is the couplings.
    """

    poses: Array
    activations: Array
    couplings: Array
    logits: Array


def takes_iterations(rule: Callable[..., Routed]) -> bool:
    """Whether `rule` has an argument called `iterations`."""
    return "iterations" in inspect.signature(rule).parameters


@boolean_masks
def takes_votes(rule: Callable[..., Routed]) -> bool:
    """Whether `rule` annotates its first argument as `Votes`, and so needs no array of them."""
    try:
        first = next(iter(inspect.signature(rule, eval_str=True).parameters.values()))
    except NameError:  # its annotations are for a type checker alone
        return False
    return Votes in (first.annotation, *get_args(first.annotation))


def trace_routing(
    rule: Callable[..., Routed], votes: ArrayLike, iterations: int = 3, **options: Any
) -> Trace:
    """Traces any `rule(votes, **options)`, by running it for 1, 2, ... `iterations` if it has any.

    A rule need not have logits, so these are the logarithms of its couplings. They differ from its
    own by at most a constant for each input, which a softmax ignores.
    """
    if takes_iterations(rule):
        last = rule(votes, iterations=iterations, **options)
        rounds = [*(rule(votes, iterations=n, **options) for n in range(1, iterations)), last]
    else:
        rounds = [rule(votes, **options)]
    poses, activations, couplings = (jnp.stack(each) for each in zip(*rounds, strict=True))
    logits = jnp.log(jnp.maximum(couplings, jnp.finfo(couplings.dtype).tiny))
    return Trace(poses, activations, couplings, logits)


@boolean_masks
def trace_dynamic_routing(votes: ArrayLike, iterations: int = 3, **options: Any) -> Trace:
    """Traces `dynamic_routing`, whose options it takes, with the paper's own logits `b_ij`.

    With a `temperature`, they are divided by it, so that their softmax is still the couplings.

    >>> trace = trace_dynamic_routing(jnp.ones((6, 10, 16)), iterations=4)
    >>> trace.logits.shape, trace.poses.shape
    ((4, 6, 10), (4, 10, 16))
    """
    trace = trace_routing(dynamic_routing, votes, iterations, **options)
    *_, mask = checked_options(jnp.shape(votes), iterations, mask=options.get("mask"))
    votes = without_padding(jnp.asarray(votes), mask)
    queries = jnp.cumsum(trace.poses, 0) - trace.poses
    logits = jnp.einsum("...ije,r...je->r...ij", votes, queries, precision=options.get("precision"))
    if (prior := options.get("prior")) is not None:
        logits += without_padding(jnp.broadcast_to(prior, logits.shape), mask)
    temperature = checked_temperature(options.get("temperature", 1))
    output_mask = checked_output_mask(options.get("output_mask"), (*logits.shape, 1))
    return trace._replace(logits=closed_logits(tempered(logits, temperature), output_mask))
