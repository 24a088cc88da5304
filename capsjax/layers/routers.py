"""Routers: small modules that own a routing rule's parameters and give all rules one call."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Initializer
from jax import Array

from capsjax import routing
from capsjax.activations import layer_norm
from capsjax.errors import CapsjaxError
from capsjax.routing import Routed, Trace
from capsjax.routing.implicit import Votes, votes_of
from capsjax.routing.masks import boolean_masks
from capsjax.routing.options import Softmax
from capsjax.routing.trace import takes_iterations, takes_votes

Rule = Callable[..., Routed]
Shape = tuple[int, ...]


class Router(nn.Module):
    """The base of all routers. A subclass defines `rule`.

    Attributes:
        iterations: of the rule, if it takes any.
        sums_votes: whether an output grows with the number of votes, as it does before a squash.
        averages: whether the rule takes `average`, which stops that.
    """

    iterations: int = 3
    sums_votes: ClassVar[bool] = True
    averages: ClassVar[bool] = False

    def rule(self, shape: Shape, dtype: jnp.dtype) -> Rule:
        """The pure function of the votes, with its parameters bound, for votes `[I, J, E]`."""
        raise NotImplementedError(f"{type(self).__name__} must define `rule`.")

    @boolean_masks
    def __call__(
        self,
        votes: Array | Votes,
        *,
        activations: Array | None = None,
        prior: Array | None = None,
        mask: Array | None = None,
        softmax: Softmax | None = None,
        output_mask: Array | None = None,
        **more: Any,
    ) -> Routed:
        """Routes `[..., I, J, E]`. The inputs' `activations` go only to a rule that takes them.

        Any `more`, such as `gates` or `initial`, goes to the rule as it is. One that takes a `key`
        gets it from the random stream `routing`, or without that a fixed one.
        """
        more |= {"mask": mask, "output_mask": output_mask}
        rule = self._bound(votes, activations=activations, prior=prior, softmax=softmax, **more)
        if isinstance(votes, Votes) and not takes_votes(rule):
            votes = votes.array()
        return rule(votes, iterations=self.iterations) if takes_iterations(rule) else rule(votes)

    @boolean_masks
    def trace(self, votes: Array, **context: Any) -> Trace:
        """The same call, with every iteration kept."""
        return routing.trace_routing(self._bound(votes, **context), votes, self.iterations)

    def from_poses(self, poses: Array, weights: Array, **context: Any) -> Routed:
        """Votes and routes. A rule that can do without the votes overrides this."""
        return self.from_votes(votes_of(poses, weights), **context)

    def from_votes(self, votes: Votes, **context: Any) -> Routed:
        """Routes votes that have not been made, and makes them only if the rule needs that."""
        is_overridden = type(self).__call__ is not Router.__call__
        # Initialisation needs only the shapes, and stored votes are the quicker to trace.
        return self(votes.array() if is_overridden or self.is_initializing() else votes, **context)

    @nn.nowrap
    def prepare(self, poses: Array) -> Array:
        """The inputs as the rule wants them before they vote."""
        return poses

    @nn.nowrap
    def for_any_inputs(self) -> "Router":
        """This router, or an unbound copy without the parameters that fix the number of inputs."""
        return self

    @nn.nowrap
    def with_sharpness(self, sharpness: float) -> "Router":
        """This router, or for a rule that can, a copy whose activations are this decided."""
        return self

    @nn.nowrap
    def vote_gain(self, inputs: float, outputs: float) -> float:
        """How much longer than its input a vote should start, for outputs as long as inputs."""
        # A sum starts with 1/J of each of I independent votes.
        return outputs / math.sqrt(inputs) if self.sums_votes else 1.0

    def _bound(self, votes: Array | Votes, **context: Any) -> functools.partial[Routed]:
        if votes.ndim < 3:
            raise ValueError(f"Expected votes [..., I, J, E], but got {votes.shape}.")
        rule = self.rule(votes.shape[-3:], votes.dtype)
        takes = inspect.signature(rule).parameters
        given = {name: value for name, value in context.items() if value is not None}
        if "activations" not in takes:
            given.pop("activations", None)
        if "key" in takes:
            given["key"] = (
                self.make_rng("routing") if self.has_rng("routing") else jax.random.key(0)
            )
        if missing := given.keys() - takes.keys():
            raise CapsjaxError(f"This layer needs a routing rule that takes `{min(missing)}`.")
        return functools.partial(rule, **given)

    def _parameter(self, name: str, init: Initializer, shape: Shape, dtype: jnp.dtype) -> Array:
        return self.param(name, init, shape, jnp.float32).astype(dtype)


class DynamicRouter(Router):
    """Routing by agreement.

    Attributes:
        leaky, stop_gradient, temperature: as for `dynamic_routing`.
        bias_init: if given, a learned bias precedes the squash.
        fused: whether to route without storing the votes.
    """

    leaky: bool = False
    stop_gradient: bool = False
    bias_init: Initializer | None = None
    fused: bool = True
    temperature: float = 1.0
    averages: ClassVar[bool] = True

    def rule(self, shape: Shape, dtype: jnp.dtype) -> Rule:
        return functools.partial(routing.dynamic_routing, **self._options(shape[1:], dtype))

    def trace(self, votes: Array, **context: Any) -> Trace:
        context.pop("activations", None)
        options = self._options(votes.shape[-2:], votes.dtype)
        return routing.trace_dynamic_routing(votes, self.iterations, **context, **options)

    def from_poses(self, poses: Array, weights: Array, **context: Any) -> Routed:
        if not self.fused or self.is_initializing() or "initial" in context:  # which is refused
            return self(routing.compute_votes(poses, weights), **context)
        context.pop("activations", None)
        options = self._options(weights.shape[1::2], weights.dtype)
        return routing.fused_dynamic_routing(poses, weights, self.iterations, **context, **options)

    def from_votes(self, votes: Votes, **context: Any) -> Routed:
        return (
            super().from_votes(votes, **context) if self.fused else self(votes.array(), **context)
        )

    @nn.compact
    def _options(self, shape: Shape, dtype: jnp.dtype) -> dict[str, Any]:
        bias = self.bias_init and self._parameter("bias", self.bias_init, shape, dtype)
        return {
            "bias": bias,
            "leaky": self.leaky,
            "stop_gradient": self.stop_gradient,
            "temperature": self.temperature,
        }


class UniformRouter(Router):
    """Equal couplings. It has no use for `iterations`."""

    averages: ClassVar[bool] = True

    def rule(self, shape: Shape, dtype: jnp.dtype) -> Rule:
        return routing.uniform_routing


class AttentionRouter(Router):
    """Self-attention routing, in one pass.

    Attributes:
        learn_offsets: whether each pair has a learned `b_ij`. That fixes the number of inputs, so
            `SetCapsules` turns it off.
    """

    learn_offsets: bool = True
    averages: ClassVar[bool] = True

    @nn.compact
    def rule(self, shape: Shape, dtype: jnp.dtype) -> Rule:
        if not self.learn_offsets:
            return routing.attention_routing
        offsets = self._parameter("offsets", nn.initializers.zeros, shape[:2], dtype)
        return functools.partial(routing.attention_routing, offsets=offsets)

    @nn.nowrap
    def for_any_inputs(self) -> Router:
        return self.clone(learn_offsets=False, parent=None)


class InvertedRouter(Router):
    """Inverted dot-product routing on normalised inputs. A learned readout gives activations."""

    sums_votes: ClassVar[bool] = False

    @nn.compact
    def rule(self, shape: Shape, dtype: jnp.dtype) -> Rule:
        small = nn.initializers.normal(0.3 / math.sqrt(shape[-1]))
        return functools.partial(
            routing.inverted_routing,
            readout=self._parameter("readout", small, shape[-1:], dtype),
            readout_bias=self._parameter("readout_bias", nn.initializers.constant(-1), (), dtype),
        )

    @nn.nowrap
    def prepare(self, poses: Array) -> Array:
        return layer_norm(poses)


class EMRouter(Router):
    """EM routing, with learned costs.

    Attributes:
        inverse_temperature, variance_floor, normalize_mass, assignment_temperature: as for
            `em_routing`. The floor is lower here, as a layer sets the scale of its votes.
    """

    inverse_temperature: float = 1.0
    variance_floor: float = 0.01
    normalize_mass: bool = True
    assignment_temperature: float = 16.0
    sums_votes: ClassVar[bool] = False

    @nn.compact
    def rule(self, shape: Shape, dtype: jnp.dtype) -> Rule:
        return functools.partial(
            routing.em_routing,
            beta_a=self._parameter("beta_a", nn.initializers.zeros, shape[1:2], dtype),
            beta_u=self._parameter("beta_u", nn.initializers.zeros, shape[1:2], dtype),
            inverse_temperature=self.inverse_temperature,
            variance_floor=self.variance_floor,
            normalize_mass=self.normalize_mass,
            assignment_temperature=self.assignment_temperature,
        )

    @nn.nowrap
    def with_sharpness(self, sharpness: float) -> Router:
        return self.clone(inverse_temperature=sharpness)


class FunctionRouter(Router):
    """Any function as a rule.

    Attributes:
        function: takes the votes, and by name any of `iterations`, `activations`, `prior`, `mask`,
            `output_mask`, `softmax`, `gates`, `initial` and `key`.
        params_init: if given, `params_init(key, (I, J, E))` makes the function's `params`.
    """

    function: Rule = routing.dynamic_routing
    params_init: Callable[[Array, Shape], Any] | None = None

    @nn.compact
    def rule(self, shape: Shape, dtype: jnp.dtype) -> Rule:
        if self.params_init is None:
            return self.function
        return functools.partial(self.function, params=self.param("rule", self.params_init, shape))
