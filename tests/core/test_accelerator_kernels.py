"""The Pallas kernels, interpreted and lowered, and the trial that each must pass on a device."""

import itertools
import json
import re

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from capsjax import compute_votes, dynamic_routing, fused_dynamic_routing
from capsjax.doctor import numerics
from capsjax.errors import CapsjaxError
from capsjax.routing import trials
from capsjax.routing.loop import Shaping, routing_loop
from capsjax.routing.passes import Operands, Options
from capsjax.training import Task, TrainingConfig, train
from tests.core import interpreted
from tests.helpers import assert_close, normal

POSES, WEIGHTS = normal(4, 6, 2), normal(6, 3, 2, 4)


def on_a_gpu(*values):
    needs = pytest.mark.skipif(not interpreted.HAS_TRITON, reason="this JAX has no Triton")
    return pytest.param(*values, marks=needs)


@pytest.mark.parametrize("passes", [on_a_gpu("Gpu"), "Tpu"])
@settings(max_examples=5)
@given(
    batch=st.sampled_from([1, 17, 130]),
    sizes=st.tuples(*map(st.sampled_from, ([2, 5, 19], [2, 3, 10], [1, 8, 17], [1, 7, 16]))),
    options=st.builds(Options, st.integers(1, 4), st.booleans(), st.booleans(), st.none()),
    has_prior=st.booleans(),
)
@example(130, (70, 10, 8, 16), Options(), True)
def test_values_and_gradients_in_the_interpreter(passes, batch, sizes, options, has_prior):
    weights = normal(*sizes) / np.float32(np.sqrt(np.prod(sizes) / sizes[1]) / 2)
    prior = normal(batch, *sizes[:2]) if has_prior else None
    operands = Operands(normal(batch, *sizes[::2]), weights, prior)

    def ours(operands):
        return routing_loop(getattr(interpreted, passes), options)(operands, Shaping())[0]

    def plain(x):
        return dynamic_routing(compute_votes(*x[:2]), prior=x.prior, **options._asdict()).poses

    def both_ways(route, operands):
        poses, backward = jax.vjp(route, operands)
        return poses, backward(normal(*poses.shape))

    results = (jax.jit(both_ways, static_argnums=0)(f, operands) for f in (ours, plain))
    assert_close(*results, 2e-4)


@pytest.mark.parametrize(("backend", "platform"), [on_a_gpu("gpu", "cuda"), ("tpu", "tpu")])
@pytest.mark.parametrize("shape", [(128, 1152, 10, 8, 16), (6, 37, 5, 3, 7)])
def test_the_kernels_lower_on_every_device_of_a_mesh(backend, platform, shape):
    def loss(poses, weights):
        prior = poses[..., :1] if shape[0] == 6 else None
        return fused_dynamic_routing(poses, weights, prior=prior).activations.sum()

    kind = {"gpu": "NVIDIA H100", "tpu": "TPU v5 lite"}[backend]
    device = jax.sharding.AbstractDevice(kind, 1, backend)
    automatic = (jax.sharding.AxisType.Auto,)
    mesh = jax.sharding.AbstractMesh((2,), ("batch",), automatic, abstract_device=device)
    poses = jax.ShapeDtypeStruct(
        (*shape[:2], shape[3]), np.float32, sharding=jax.NamedSharding(mesh, jax.P("batch"))
    )
    with trials.untried(backend), jax.sharding.use_abstract_mesh(mesh):
        traced = jax.jit(jax.grad(loss, (0, 1))).trace(poses, jax.ShapeDtypeStruct(shape[1:], "f"))
        program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "routing_pool" in program and "routing_votes_backward" in program


@pytest.fixture
def device(monkeypatch):
    """Gives the CPU a kernel to try, and a clock that finds it faster or slower than JAX."""
    monkeypatch.delenv("CAPSJAX_NATIVE", raising=False)

    def install(kernel, seconds):
        monkeypatch.setattr(trials, "KERNELS", {"cpu": f"tests.core.interpreted:{kernel}"})
        monkeypatch.setattr(trials, "_trials", {})
        clock = itertools.cycle([[seconds], [0.002], [0.002]])
        monkeypatch.setattr(trials.timeit, "repeat", lambda *_, **__: next(clock))

    with jax.default_matmul_precision(None):
        yield install


@pytest.mark.parametrize(
    ("kernel", "seconds", "verdict"),
    [
        ("Tpu", 0.001, r"takes 1 ms and JAX 2 ms, .* so the kernel routes"),
        ("Right", 0.003, "so JAX routes"),
        ("Wrong", 0.001, "differ by 1e-02, so JAX routes"),
        ("Broken", 0.001, "cannot: NotImplementedError: no such instruction$"),
    ],
)
def test_only_a_kernel_that_agrees_and_is_faster_is_kept(device, kernel, seconds, verdict):
    device(kernel, seconds)
    gradient = jax.grad(lambda *x: fused_dynamic_routing(*x).activations.sum(), 1)
    plain = jax.grad(lambda *x: dynamic_routing(compute_votes(*x)).activations.sum(), 1)
    assert_close(jax.jit(gradient)(POSES, WEIGHTS), plain(POSES, WEIGHTS), 1e-4)
    (trial,) = trials._trials.values()
    assert re.search(verdict, str(trial))
    assert bool(trials.chosen_kernel(trials.Layer(WEIGHTS.shape), 4)) == (kernel == "Tpu")


def test_a_precision_that_is_asked_for_is_kept(device):
    device("Right", 0.001)
    assert (
        trials.chosen_kernel(trials.Layer(WEIGHTS.shape, Options(precision="highest")), 4) is None
    )
    with jax.default_matmul_precision("highest"):
        assert trials.chosen_kernel(trials.Layer(WEIGHTS.shape), 4) is None


def test_the_doctor_gives_both_times_and_fails_a_wrong_kernel(device):
    device("Right", 0.001)
    name, check = list(numerics.kernel_trials())[-1]
    assert name.startswith("Routing kernel") and "takes 1 ms and JAX 2 ms" in check()
    device("Wrong", 0.001)
    with pytest.raises(CapsjaxError, match="so JAX routes"):
        check()


def test_a_resumed_run_keeps_its_choice(device, tmp_path):
    def objective(variables, batch, *_):
        return fused_dynamic_routing(batch["x"], variables["params"]).activations.sum(-1), {}, {}

    task = Task(lambda _: {"params": jax.numpy.asarray(WEIGHTS)}, objective, {"x": POSES})
    for steps, seconds in [(1, 0.001), (2, 0.003)]:
        device("Right", seconds)
        train(task, TrainingConfig(steps=steps, batch_size=4), tmp_path)
        (stored,) = json.loads((tmp_path / "config.json").read_text())["kernel_trials"].values()
        assert stored["kernel_ms"] == 1
        assert trials.chosen_kernel(trials.Layer(WEIGHTS.shape), 4) is interpreted.Right


def test_a_host_of_a_cluster_holds_no_trial_alone_and_follows_the_leader(device, monkeypatch):
    device("Right", 0.001)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    layer = trials.Layer(WEIGHTS.shape)
    assert trials.chosen_kernel(layer, 4) is None
    with trials.choosing({}) as found:
        assert trials.chosen_kernel(layer, 4) is interpreted.Right
    trials.adopt({})
    assert trials.chosen_kernel(layer, 4) is None
    trials.adopt(json.loads(json.dumps(found)))
    assert trials.chosen_kernel(layer, 4) is interpreted.Right
