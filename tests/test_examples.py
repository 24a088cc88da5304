import runpy

import pytest

from scripts import check_accelerator


@pytest.mark.parametrize(
    "name", ["plain_jax", "flax_nnx", "with_equinox", "padded_sequences", "capsule_head", "graphs"]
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


def test_the_accelerators_check_keeps_every_stages_output_and_fails_if_one_does(tmp_path):
    stages = {"First": "capsjax nothing", "Second": "capsjax --version"}
    with pytest.raises(SystemExit, match=r"These failed: First\.$"):
        check_accelerator.main(tmp_path / "runs/report.md", stages)
    first, second = (tmp_path / "runs/report.md").read_text().split("## Second")
    assert "no command 'nothing'" in first and "FAILED" in first
    assert "capsjax 0." in second and "Passed" in second
