"""One update of the parameters, as one device sees it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from capsjax.data.examples import Batch
from capsjax.training.batch_loss import BatchLoss, Metrics
from capsjax.training.config import TrainingConfig
from capsjax.training.task import Objective, Variables

# In a run's first steps, the average follows about the last 1 / (this + 1) of the steps so far.
_AVERAGE_WARMUP = 9


class State(NamedTuple):
    """All that changes in training.

    Attributes:
        step: the number of updates done.
        variables: those that the optimiser trains.
        optimizer: the optimiser's state.
        average: with `ema_decay`, the averaged parameters and the other collections that suit them.
    """

    step: Array
    variables: Variables
    optimizer: optax.OptState
    average: Variables | None = None

    @property
    def evaluated(self) -> Variables:
        """The variables that are validated, tested and loaded: the average, if there is one."""
        return self.variables if self.average is None else self.average


def optimizer_of(
    own: Callable[[optax.Schedule], Any] | None, config: TrainingConfig, rates: optax.Schedule
) -> optax.GradientTransformation:
    """A task's `own` optimiser, or else the default one, at these rates."""
    return (own or config.optimizer_at)(rates)


def update(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    config: TrainingConfig,
    state: State,
    batch: Batch,
    key: Array,
    positions: Array,
) -> tuple[State, Metrics]:
    """Takes one step. The metrics are means over the global batch.

    Args:
        objective, optimizer: what to minimise, and how.
        config: for `accumulate`, `clip_norm` and `ema_decay`.
        state: before the step.
        batch: this device's examples.
        key: the run's. Randomness derives from it, the step and `positions`, never the device.
        positions: the examples' places in the global batch.
    """
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, state.step), positions)
    loss = BatchLoss(objective, batch, keys, state.step, config.accumulate)
    params, others = _split(state.variables)
    gradients, metrics, new_others = loss.gradients(params, others)

    clipped = gradients
    if config.clip_norm:
        metrics["gradient_norm"] = optax.tree.norm(gradients).astype(jnp.float32)
        clipped, _ = optax.clip_by_global_norm(config.clip_norm).update(gradients, ())
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        clipped,
        state.optimizer,
        params,
        value=metrics["loss"],
        grad=gradients,
        value_fn=lambda params: loss.value(params, others),
    )
    params = optax.apply_updates(params, updates)

    average = state.average
    if average is not None:
        average = _moved_average(average, params, loss, config.ema_decay)
    return State(
        state.step + 1, {"params": params, **new_others}, optimizer_state, average
    ), metrics


def _moved_average(average: Variables, params: Any, loss: BatchLoss, decay: float) -> Variables:
    """`average` after a step that arrived at `params`."""
    # The first step has all the weight, so the initial parameters have no part in the average.
    weight = jnp.maximum(1 - decay, _AVERAGE_WARMUP / (_AVERAGE_WARMUP + loss.step))
    averaged, others = _split(average)
    averaged = jax.tree.map(
        lambda old, new: lax.convert_element_type(old + weight * (new - old), old.dtype),
        averaged,
        params,
    )
    # The trained network's batch statistics, averaged or not, are not the averaged network's.
    return {"params": averaged, **(loss.updated_collections(averaged, others) if others else {})}


def _split(variables: Variables) -> tuple[Any, Variables]:
    """The parameters, and the other collections."""
    others = {name: value for name, value in variables.items() if name != "params"}
    return variables["params"], others
