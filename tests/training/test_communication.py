"""What a step of each built-in model sends between the devices, and to the host."""

import collections
import math
import re

import jax
import numpy as np
import pytest

from capsjax.stages import encoding
from capsjax.training import parallel
from capsjax.training.engine import Engine
from tests import models

MOST_METRICS = 16


class Lowered(Exception):
    pass


def stop_at_the_program(lowering):
    raise Lowered(lowering._stage.as_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", models.NAMES)
def test_a_step_reduces_the_gradients_once_and_gathers_nothing(name, tmp_path, monkeypatch):
    plan, frozen = models.planned(name, tmp_path)
    task = encoding.on_tokens(plan, frozen) if frozen else plan.task
    engine = Engine(task, plan.request.config.training)
    monkeypatch.setattr(parallel._Uncached, "compile", stop_at_the_program)
    with pytest.raises(Lowered) as stopped:
        engine.start(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), engine.shapes))
    (program,) = stopped.value.args
    assert jax.device_count() == 2 and "sdy.manual_computation" in program
    assert not re.search(
        "all_gather|all_to_all|collective_permute|callback|outfeed|stablehlo.send", program
    )
    types = re.findall(r"(?s)stablehlo.all_reduce.*?}\) : \((.*?)\) ->", program)
    shapes = re.findall(r"tensor<((?:\d+x)*)", " ".join(types))
    reduced = collections.Counter(math.prod(map(int, x.split("x")[:-1])) for x in shapes)
    variables = dict(engine.shapes.variables)
    gradients = collections.Counter(x.size for x in jax.tree.leaves(variables.pop("params")))
    statistics = sum(x.size for x in jax.tree.leaves(variables))
    assert not gradients - reduced
    # Batch statistics are summed on the way forward, and their cotangents on the way back.
    assert sum((reduced - gradients).elements()) <= 2 * statistics + MOST_METRICS
