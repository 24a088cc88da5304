"""The options of training, and the optimiser that they describe."""

import contextlib
import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from capsjax.config import Config, option
from capsjax.errors import CapsjaxError
from capsjax.training.muon import muon

# Adam at its full rate any sooner can saturate a new network for good.
_SHORTEST_WARMUP = 30
# Far above any real use. Past them, merely listing one dispatch's examples takes minutes.
_LARGEST_BATCH = 2**22
_LONGEST_DISPATCH = 10**6
# By this share of its length, a cosine schedule is below a tenth of its peak.
_COOLED = 0.8


class Restart(NamedTuple):
    """Where a run was made longer, and the learning rate that it had come down to."""

    step: int
    rate: float


@dataclasses.dataclass(frozen=True)
class TrainingConfig(Config):
    """How long, how fast, and how often to look."""

    steps: int | None = option(
        None, "Train for this many updates.", at_least=1, identity=False, replaces="epochs"
    )
    epochs: float | None = option(
        None, "Train for this many passes over the data.", above=0, identity=False, replaces="steps"
    )
    batch_size: int = option(128, "Examples in a step, over all devices.", at_least=1)
    accumulate: int = option(
        1, "Split each step into this many parts, to save memory.", at_least=1, identity=False
    )
    learning_rate: float = option(1e-3, "The peak learning rate.", above=0)
    schedule: str = option(
        "cosine", "How the learning rate falls.", choices=("cosine", "exponential", "constant")
    )
    warmup_steps: int = option(0, "Steps over which the learning rate rises.", at_least=0)
    decay_rate: float = option(0.96, "Factor of the exponential schedule.", above=0, at_most=1)
    decay_steps: int = option(2000, "Steps in which it falls by that factor.", at_least=1)
    min_learning_rate: float = option(0.0, "The floor of the schedule.", at_least=0)
    weight_decay: float = option(0.0, "Decoupled weight decay, as in AdamW.", at_least=0)
    seed: int = option(0, "Seeds weights, order and augmentation.", at_least=0, at_most=2**31 - 1)
    matmul_precision: str = option(
        "default",
        "Of float32 products. By default GPUs use TF32 and TPUs bfloat16.",
        choices=("default", "high", "highest"),
    )
    patience: int | None = option(
        None,
        "Stop after this many validations without a better result; 0 never stops. A cosine "
        "schedule gains most as its rate falls, so it stops only in its last fifth.",
        at_least=0,
        identity=False,
    )
    stop_at: float | None = option(None, "Stop once the validation result is this good.")
    log_every: int = option(10, "Steps between lines of metrics.", at_least=1, identity=False)
    checkpoint_every: int = option(
        500, "Steps between checkpoints, each with a validation.", at_least=1, identity=False
    )
    steps_per_dispatch: int | None = option(
        None,
        "Steps in one call to the devices. By default 1 on a CPU, else up to 50.",
        at_least=1,
        identity=False,
    )
    profile: bool = option(False, "Write a JAX trace of a few early steps.", identity=False)
    clip_norm: float = option(
        0.0, "Scale the gradients down to at most this global norm; 0 never does.", at_least=0
    )
    ema_decay: float = option(
        0.0,
        "Evaluate a moving average of the weights with this decay, such as 0.999; 0 keeps none.",
        at_least=0,
        at_most=0.999999,
    )
    muon: bool = option(False, "Update the kernels of convolutions with Muon in place of Adam.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None and self.epochs is not None:
            raise CapsjaxError("Give --steps or --epochs, not both.")
        if self.batch_size > _LARGEST_BATCH:
            raise CapsjaxError(
                f"--batch_size={self.batch_size} is more than the {_LARGEST_BATCH:,} examples that "
                "one step can take. Use a smaller one, such as 128."
            )
        if (self.steps_per_dispatch or 1) > _LONGEST_DISPATCH:
            raise CapsjaxError(
                f"--steps_per_dispatch={self.steps_per_dispatch} is more than the "
                f"{_LONGEST_DISPATCH:,} steps that one call can take. Leave it out, or try 50."
            )

    def ignored(self) -> dict[str, str]:
        unread = () if self.schedule == "exponential" else ("decay_rate", "decay_steps")
        floor = ("min_learning_rate",) if self.schedule == "constant" else ()
        return dict.fromkeys((*unread, *floor), f"--schedule={self.schedule}")

    def first_step_to_give_up(self, total_steps: int) -> int:
        """From here on, `patience` may end a run of this length."""
        return math.ceil(_COOLED * total_steps) if self.schedule == "cosine" else 0

    def precision_scope(self) -> contextlib.AbstractContextManager:
        """A context in which products have `matmul_precision`."""
        if self.matmul_precision == "default":
            return contextlib.nullcontext()
        return jax.default_matmul_precision(self.matmul_precision)

    def total_steps(self, examples: int) -> int:
        """The length of the run, on a training set of this size."""
        if self.epochs is not None:
            return math.ceil(self.epochs * examples / self.batch_size)
        if self.steps is None:
            raise CapsjaxError("Give the length of the run with --steps or --epochs.")
        return self.steps

    def learning_rates(
        self, total_steps: int | jax.Array, restart: Restart | None = None
    ) -> optax.Schedule:
        """The schedule: a function from the number of updates done to the next one's rate.

        After a `restart` it warms up again, from the rate that it had.
        """

        def rate(step: jax.typing.ArrayLike) -> jax.Array:
            step, total, warmup = (
                jnp.asarray(x, jnp.float32) for x in (step, total_steps, self.warmup_steps)
            )
            decay = jnp.ones(())
            if self.schedule == "cosine":
                # A short run warms up for only a quarter of its length, as long as that is safe.
                warmup = jnp.minimum(warmup, jnp.maximum(total // 4, _SHORTEST_WARMUP))
                fraction = jnp.clip((step - warmup) / jnp.maximum(total - warmup, 1), 0, 1)
                decay = (1 + jnp.cos(jnp.pi * fraction)) / 2
            elif self.schedule == "exponential":
                decay = self.decay_rate ** (step / self.decay_steps)
            warmth = jnp.minimum(1, (step + 1) / jnp.maximum(warmup, 1))
            planned = warmth * jnp.maximum(self.learning_rate * decay, self.min_learning_rate)
            if restart is None:
                return planned
            half_of_the_rest = jnp.maximum((total - restart.step) // 2, 1)
            length = jnp.minimum(jnp.maximum(warmup, _SHORTEST_WARMUP), half_of_the_rest)
            share = jnp.clip((step - restart.step + 1) / (length + 1), 0, 1)
            return jnp.minimum(planned, restart.rate + share * (planned - restart.rate))

        return rate

    def optimizer(self, total_steps: int) -> optax.GradientTransformation:
        """The optimiser of a run of this length."""
        return self.optimizer_at(self.learning_rates(total_steps))

    def optimizer_at(self, rates: optax.Schedule) -> optax.GradientTransformation:
        """Adam with its default moments, or Muon, at these rates."""
        return (muon if self.muon else optax.adamw)(rates, weight_decay=self.weight_decay)
