import re

import jax
import pytest

from capsjax.cli import cluster
from capsjax.data import sources
from capsjax.errors import CapsjaxError
from capsjax.storage.directory import RunDirectory
from capsjax.studies.data import load_requested
from experiments import controls
from experiments.mnist import STUDY


def test_help_lists_the_commands_own_flags_with_defaults(command):
    outcome = command(STUDY, "--helpfull")
    assert outcome.status == 0
    for words in (
        "--routing_iters=3",
        "--steps=300",
        "--[no]reconstruction",
        "--decoder_sizes=512,1024",
        "--coordinator",
    ):
        assert words in outcome.out
    assert "logtostderr" not in outcome.out


@pytest.mark.parametrize(
    ("program", "flag"),
    [((STUDY,), "routing_iters"), (("capsjax", "train"), "data_dir"), ((controls.STUDY,), "rates")],
)
def test_the_short_help_has_the_common_flags_and_a_studys_own(command, program, flag):
    short = command(*program, "--help").out
    shown = re.findall(r"^  --(?:\[no\])?(\w+)", short, re.MULTILINE)
    assert {flag, "workdir", "steps"} <= set(shown) and "--helpfull" in short
    assert len(shown) <= (21 if flag == "rates" else 15) and "coordinator" not in short


def test_help_shows_the_defaults_of_the_chosen_preset(command):
    assert "--steps=300000" in command(STUDY, "--preset=paper", "--help").out


MISTAKES = {
    "--routing_iters=0": "--routing_iters must be at least 1, not 0",
    "--routing_iters=three": "--routing_iters=three",
    "--routing_iter=3": "Did you mean: routing_iters",
    "--learning_rate=nan": "must be a finite number",
    "--learning_rate=-1": "must be above 0",
    "--decoder_sizes=a,b": "--decoder_sizes=a,b",
    "--dtype=int8": "must be one of float32, bfloat16",
    "--preset=fastest": "must be one of quick, long, efficient",
    "--steps=1 --epochs=1": "not both",
    "--model=transformer": "no model called 'transformer'",
    "--conv_kernel=21": "at least 29 pixels",
    "--batch_size=7": "does not divide evenly",
    "--primary_types=1000000": "--primary_types",
    "--data_dir=nowhere": "nowhere does not exist",
    "--workdir=/dev/null/run": "Cannot write /dev/null/run",
    "--dataset=mnist": "cannot be downloaded",
    "--preset=paper": "cannot be downloaded",
    "train": "Unexpected argument 'train'",
}


@pytest.mark.parametrize("flags", MISTAKES)
def test_a_mistake_gets_a_line_or_two(command, flags, tmp_path):
    outcome = command(STUDY, *flags.split())
    assert outcome.status == 1
    assert MISTAKES[flags] in outcome.err
    assert len(outcome.err.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_a_cluster_job_never_falls_back_to_the_sample(monkeypatch):
    assert load_requested(STUDY.request())[1].name == "mnist_sample"
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(CapsjaxError, match="cannot be downloaded"):
        load_requested(STUDY.request())


@pytest.mark.parametrize("workdir", [None, "mine"])
def test_a_run_keeps_its_data_set_whatever_the_network_does(tmp_path, monkeypatch, workdir):
    monkeypatch.chdir(tmp_path)
    request = STUDY.request(workdir=workdir)
    sampled, _ = load_requested(request)
    RunDirectory(sampled.directory).write_config(sampled.description())
    with monkeypatch.context() as patch:
        patch.setattr(sources, "cached", lambda *_: pytest.fail("it looked for the whole of MNIST"))
        assert load_requested(request)[0].directory == sampled.directory

    RunDirectory(request.directory).write_config(request.description())
    with pytest.raises(CapsjaxError, match="cannot be downloaded"):
        load_requested(request)


def test_half_a_cluster_is_refused():
    with pytest.raises(CapsjaxError, match="Give all of"):
        cluster.join(cluster.ClusterConfig(num_processes=2))
