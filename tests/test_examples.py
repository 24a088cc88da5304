import runpy

import pytest


@pytest.mark.parametrize(
    "name", ["plain_jax", "flax_nnx", "with_equinox", "padded_sequences", "capsule_head"]
)
def test_it_learns(name, tmp_path, monkeypatch):
    if name == "flax_nnx":
        # NNX imports private names of JAX, so a new JAX can break it until Flax follows.
        pytest.importorskip("flax.nnx", exc_type=ImportError)
    monkeypatch.chdir(tmp_path)
    assert runpy.run_module(f"examples.{name}")["accuracy"] > 0.75


def test_sharding_leaves_the_gradient_as_it_is():
    example = runpy.run_module("examples.sharded")
    assert example["mesh"].size == 2
    assert example["difference"] < 1e-5
