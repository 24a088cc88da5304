"""Loads a study's data, and decides whether the bundled sample may stand in for MNIST."""

import jax

from capsjax.console import say
from capsjax.data import DataConfig, Dataset, load_dataset
from capsjax.data.sources import SAMPLE
from capsjax.data.tfds import Unreachable
from capsjax.stages.request import C, Request
from capsjax.storage.directory import RunDirectory


def load_requested(request: Request[C], *, whole_test: bool = False) -> tuple[Request[C], Dataset]:
    """The data set, and the request changed to name the one that was loaded.

    `whole_test` ignores `--eval_examples`, for a study that makes its own test set from this one.
    """
    data = DataConfig.from_dict(request.config.to_dict())
    data = data.override(eval_examples=None) if whole_test else data
    # A cluster job, or a user who chose the data, must never spend hours on a sample.
    is_open = request.preset == "quick" and "dataset" not in request.given and not data.data_dir
    if not is_open or data.dataset not in ("mnist", SAMPLE) or jax.process_count() > 1:
        return request, load_dataset(data)

    sampled = request.supplying({"dataset": SAMPLE})
    started_on = _dataset_of(request) or _dataset_of(sampled)
    if started_on == SAMPLE:
        reason = "This run was started without MNIST, and a run never changes its data."
        remedy = "start a new run with --dataset=mnist, or with --data_dir"
    else:
        try:
            return request, load_dataset(data)
        except Unreachable as error:
            if started_on:
                raise
            reason = str(error).splitlines()[0]
            remedy = "run it with a network, or pass --data_dir with the four IDX files"
    say(
        f"{reason}\nUsing {SAMPLE}, a sample of MNIST that ships with capsjax. "
        f"Its results are not MNIST results.\nFor the whole of MNIST, {remedy}."
    )
    return sampled, load_dataset(data.override(dataset=SAMPLE))


def _dataset_of(request: Request[C]) -> str | None:
    """The data set of the run that this request would resume, if there is one."""
    stored = RunDirectory(request.directory).read_config()
    return stored["config"].get("dataset") if stored else None
