"""The later models and rules, and a rule of one's own, through the commands."""

import json

import jax
import numpy as np
import pytest

from capsjax.cli import process
from capsjax.config import as_flags
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.layers import ROUTERS
from capsjax.models import EfficientCapsNet
from capsjax.storage.logs import read_metrics
from experiments import mnist, routing
from tests import processes
from tests.helpers import TINY, assert_close, assert_identical

SHORT = {"batch_size": 4, "eval_examples": 4, "figures": False}


def test_efficient_capsnet_has_the_papers_size():
    model = EfficientCapsNet(reconstruction=False)
    params = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 28, 28, 1)))["params"]
    assert sum(x.size for x in jax.tree.leaves(params)) == 161_824


@pytest.mark.parametrize(
    "model",
    [
        {"model": "efficient", "reconstruction": False},
        {"model": "matrix", "primary_types": 1, "routing_iters": 2, "spread_steps": 4},
    ],
    ids=lambda x: x["model"],
)
@pytest.mark.slow
def test_statistics_and_schedules_resume_exactly_and_ignore_the_devices(command, tmp_path, model):
    settings = SHORT | model | {"schedule": "constant", "log_every": 1}
    flags = as_flags(settings)
    for workdir, steps in [("whole", 4), ("resumed", 2), ("resumed", 4)]:
        outcome = command(mnist.STUDY, *flags, f"--workdir={workdir}", f"--steps={steps}")
        assert outcome.status == 0, outcome.err
    assert "Resuming from step 2" in outcome.out
    assert_identical(load("resumed").variables, load("whole").variables)

    flags += [f"--workdir={tmp_path}/alone", "--steps=4"]
    processes.succeed("experiments.mnist", *flags, forked=True)
    alone, whole = (
        np.array([line["loss"] for line in read_metrics(tmp_path / name)])
        for name in ("alone", "whole")
    )
    assert_close(alone, whole, 1e-3)
    if model["model"] == "efficient":
        assert_close(*(load(x).variables["batch_stats"] for x in ("alone", "whole")), 1e-2)


def test_a_rule_of_ones_own_is_compared_with_uniform_and_reloads(command, tmp_path, monkeypatch):
    built_in = {name: x for name, x in ROUTERS._entries.items() if name != "sinkhorn"}
    monkeypatch.setattr(ROUTERS, "_entries", dict(built_in))
    process.run_plugin(str(processes.ROOT / "examples/new_rule.py"))
    settings = TINY | SHORT | {"steps": 2, "seeds": 1, "rules": "sinkhorn", "figures": True}
    del settings["decoder_sizes"]
    outcome = command(routing.STUDY, *as_flags(settings), "--workdir=run")
    assert outcome.status == 0, outcome.err
    own, uniform = json.loads((tmp_path / "run/result.json").read_text())["comparison"]
    assert (own["rule"], uniform["rule"]) == ("sinkhorn", "uniform")
    assert uniform["variation"] < 1e-6 < own["variation"]
    assert uniform["entropy"] == pytest.approx(1)

    images = np.zeros((1, 28, 28, 1), np.uint8)
    assert load("run").predict(images).scores.shape == (1, 10)
    monkeypatch.setattr(ROUTERS, "_entries", built_in)
    with pytest.raises(CapsjaxError, match=r"no routing rule called 'sinkhorn'.*--plugins"):
        load("run")
