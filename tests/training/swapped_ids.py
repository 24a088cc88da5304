"""A plugin that numbers two hosts as a TPU pod may: otherwise than `jax.process_index` does."""

from jax._src import distributed

distributed.global_state.process_id = 1 - distributed.global_state.process_id
