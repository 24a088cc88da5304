"""Compiles the training step, keeps its state on the devices, and feeds it batches."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from capsjax.console import counted
from capsjax.data.examples import Arrays, Batch, as_examples
from capsjax.errors import CapsjaxError
from capsjax.order import example_indices
from capsjax.training import memory, parallel
from capsjax.training.batch_loss import Metrics
from capsjax.training.config import Restart, TrainingConfig
from capsjax.training.programs import Program, shared
from capsjax.training.step import State, optimizer_of, update
from capsjax.training.task import Task

# Arrays up to this size live on the devices, and a step is fed only its examples' indices.
LARGEST_RESIDENT_BYTES = 2**29
_MOST_SPARE_BYTES = 2**25
_MOST_STEPS_PER_DISPATCH = 50
_EXAMPLES_AHEAD = 4096
# The peak that shuffling takes on the host, for each example that is fed.
_SHUFFLING_BYTES = 80


class Engine:
    """Advances a task's state. Making one checks sizes, but allocates and compiles nothing.

    Attributes:
        total_steps: the length of the run.
        shapes: the `State`, as shapes and types.
        steps_per_dispatch: the most steps that one call to the devices takes.
        step: the number of updates dispatched.
        run: takes the steps on the devices. `start` sets it, and `arguments` makes its inputs.
        step_bytes: the memory that `run` needs on each device. `start` sets it.
    """

    def __init__(self, task: Task, config: TrainingConfig) -> None:
        _check_divisible(config)
        self._task, self._config = task, config
        self._examples = as_examples(task.train)
        if not len(self._examples):
            raise CapsjaxError("There are no training examples.")
        self.total_steps = config.total_steps(len(self._examples))
        self._start, self._objective = Program.of(task.init), Program.of(task.objective)
        self._optimizer_at = task.optimizer and Program.of(task.optimizer)
        # The code depends on none of these, so runs that differ in them share it.
        alike = config.override(seed=0, log_every=1, checkpoint_every=1, patience=None)
        self._alike = alike.override(steps=1)
        of_state = TrainingConfig(steps=1, muon=config.muon, ema_decay=config.ema_decay)
        of_state = alike.override(steps=self.total_steps) if task.optimizer else of_state
        self._init = shared(_initialiser, self._start, of_state, self._optimizer_at)
        self.shapes: State = self._init.eval_shape(self._start.numbers, config.seed)
        weights = memory.bytes_of((self.shapes, self.shapes.variables["params"]))
        memory.check_fits(f"Training {self.parameters:,} parameters", weights, task.shrink_advice)

        most = (
            1 if jax.default_backend() == "cpu" else min(_MOST_STEPS_PER_DISPATCH, config.log_every)
        )
        self.steps_per_dispatch = config.steps_per_dispatch or most
        self.step = 0
        self._resident: Batch | None = None
        if isinstance(self._examples, Arrays) and self._examples.nbytes <= LARGEST_RESIDENT_BYTES:
            self._resident = jax.tree.map(_rounded_up, self._examples.arrays)
        self._one_fed = self._fed(np.zeros(1, np.int64))
        self._positions = parallel.local_positions(config.batch_size)
        self._order = 0, np.zeros((0, 0, 0), np.int64)

    @property
    def parameters(self) -> int:
        """The number of trained values."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.shapes.variables["params"]))

    def initial_state(self) -> State:
        """The state at step 0, on the host."""
        state = jax.device_get(self._init(self._start.numbers, self._config.seed))
        if self._task.start_from:
            variables = self._task.start_from(state.variables)
            average = None if state.average is None else variables
            state = state._replace(variables=variables, average=average)
        return state

    def trace(self) -> None:
        """Traces the objective on one device's share of a batch. Nothing is compiled or run."""
        share = self._positions.shape[1] // self._config.accumulate
        batch = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((share, *x.shape[1:]), x.dtype),
            self._examples.batch(np.zeros(1, np.int64)),
        )

        def objective(variables: Any, batch: Batch) -> Any:
            keys = jax.random.split(jax.random.key(0), share)
            return self._objective(variables, batch, keys, jnp.int32(0), parallel.AXIS)

        jax.make_jaxpr(objective, axis_env=[(parallel.AXIS, 1)])(self.shapes.variables, batch)

    def start(self, state: State, restart: Restart | None = None) -> None:
        """Puts `state`, and the data if they are small, on the devices, and compiles the step."""
        self._check_feed_fits()
        self.run = shared(_stepper, self._objective, self._alike, self._optimizer_at, restart)
        self.step = int(state.step)
        self._state, self._fixed = parallel.replicate(
            (state, (self._objective.numbers, self._resident, np.float32(self.total_steps)))
        )
        # Zeros stand in for the batches, which are not read until the step is known to fit.
        leading = (len(self._positions), self.steps_per_dispatch, self._positions.shape[1])
        batches = jax.tree.map(
            lambda x: np.broadcast_to(np.zeros((), x.dtype), (*leading, *x.shape[1:])),
            self._one_fed,
        )
        compiled = self.run.lower(*self._arguments_with(batches, 0)).compile()
        self.step_bytes = memory.bytes_to_run(compiled)
        memory.check_fits(
            f"A step of {self._config.batch_size:,} examples",
            self.step_bytes,
            f"raise --accumulate, lower --batch_size, or {self._task.shrink_advice}",
        )

    def advance(self, count: int, signal: int = 0) -> tuple[Metrics, Array]:
        """Dispatches `count` steps, without waiting for them.

        Returns:
            Each step's metrics, and the largest `signal` that any host passed, by which hosts
            agree to stop. Both are on the devices; `parallel.to_host` fetches them.
        """
        self._state, metrics, signals = self.run(*self.arguments(count, signal))
        self.step += count
        return metrics, signals

    def arguments(self, count: int, signal: int = 0) -> tuple[Any, ...]:
        """The inputs with which `run` takes the next `count` steps, on this host's examples."""
        indices = self._next_indices(count)
        flat = self._fed(indices.ravel())
        batches = jax.tree.map(lambda x: x.reshape(*indices.shape, *x.shape[1:]), flat)
        return self._arguments_with(batches, signal)

    def state(self) -> State:
        """The state after all dispatched steps, on the host."""
        return parallel.to_host(self._state)

    def _next_indices(self, count: int) -> np.ndarray:
        """`[devices, count, share]`. Working out many steps' takes hardly longer than one's."""
        first, known = self._order
        if not first <= self.step <= first + known.shape[1] - count:
            steps = self.step + np.arange(max(count, _EXAMPLES_AHEAD // self._positions.size))
            places = steps[None, :, None] * self._config.batch_size + self._positions[:, None, :]
            first, known = (
                self.step,
                example_indices(self._config.seed, places, len(self._examples)),
            )
            self._order = first, known
        return known[:, self.step - first : self.step - first + count]

    def _fed(self, indices: np.ndarray) -> Batch:
        """What the host sends: the examples, or their indices if the devices hold the data."""
        if self._resident is not None:
            return indices.astype(np.int32)
        return self._examples.batch(indices)

    def _arguments_with(self, batches: Batch, signal: int) -> tuple[Any, ...]:
        devices = len(self._positions)
        seeds, signals = (np.full(devices, x, np.int32) for x in (self._config.seed, signal))
        return self._state, self._fixed, batches, self._positions, seeds, signals

    def _check_feed_fits(self) -> None:
        size, steps = self._config.batch_size, self.steps_per_dispatch
        each = memory.bytes_of(self._one_fed) + _SHUFFLING_BYTES
        if steps > 1:
            memory.check_fits(
                f"Feeding {steps:,} steps of {size:,} examples at once",
                steps * size // jax.device_count() * each,
                "lower --steps_per_dispatch or --batch_size",
            )


def _initialiser(init: Program, config: TrainingConfig, optimizer_at: Any) -> Any:
    optimizer = optimizer_of(optimizer_at, config, config.learning_rates(config.total_steps(0)))

    def initial_state(numbers: Any, seed: Array) -> State:
        variables = dict(init.function(numbers, jax.random.fold_in(jax.random.key(seed), 0)))
        average = variables if config.ema_decay else None
        return State(jnp.int32(0), variables, optimizer.init(variables["params"]), average)

    # It runs once, so compiling it well would cost more than it saves.
    return jax.jit(initial_state, compiler_options={"xla_backend_optimization_level": 1})


def _stepper(
    program: Program, config: TrainingConfig, optimizer_at: Any, restart: Restart | None
) -> Any:
    def take_steps(
        state: State, fixed: Any, batches: Batch, positions: Array, seed: Array, signal: Array
    ) -> tuple[State, Metrics, Array]:
        (numbers, data, total_steps), key = fixed, jax.random.fold_in(jax.random.key(seed), 1)
        rates = config.learning_rates(total_steps, restart)
        optimizer = optimizer_of(optimizer_at, config, rates)
        objective = functools.partial(program.function, numbers)

        def take_step(state: State, fed: Batch) -> tuple[State, Metrics]:
            batch = fed if data is None else jax.tree.map(lambda x: x[fed], data)
            after, metrics = update(objective, optimizer, config, state, batch, key, positions)
            return after, metrics | {"learning_rate": rates(state.step)}

        state, metrics = lax.scan(take_step, state, batches)
        return state, metrics, lax.pmax(signal, parallel.AXIS)

    # On a CPU donation makes the step slower.
    return parallel.on_every_device(take_steps, donate_first=jax.default_backend() != "cpu")


def _rounded_up(examples: np.ndarray) -> np.ndarray:
    """With a few unused rows, so that folds of nearly one size need only one compiled step."""
    multiple = max(64, 1 << max(len(examples).bit_length() - 4, 0))
    spare = min(-len(examples) % multiple, _MOST_SPARE_BYTES // max(examples[:1].nbytes, 1))
    return np.pad(examples, [(0, spare)] + [(0, 0)] * (examples.ndim - 1))


def _check_divisible(config: TrainingConfig) -> None:
    parts = jax.device_count() * config.accumulate
    if config.batch_size % parts:
        between = counted(jax.device_count(), "device")
        if config.accumulate > 1:
            between += f" with --accumulate={config.accumulate}"
        raise CapsjaxError(
            f"--batch_size={config.batch_size} does not divide evenly over {between}. "
            f"Use a multiple of {parts}, such as {(config.batch_size // parts + 1) * parts}."
        )
