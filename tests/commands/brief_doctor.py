"""A plugin that leaves out the doctor's slow checks, and adds one that fails on process 1."""

import jax

from capsjax.doctor import job, numerics

numerics.checks = lambda: {"Arithmetic": lambda: str(1 / (1 - jax.process_index()))}
job.training_step = lambda config: "left out"
