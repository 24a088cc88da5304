"""Table 1 of the 2017 paper: iterations and the decoder, beside a CNN, over several seeds."""

import dataclasses
import functools
import itertools
from typing import Any

from capsjax import cli
from capsjax.analysis import Gallery
from capsjax.config import option
from capsjax.data import first
from capsjax.models import MODELS
from capsjax.studies import Request, Study, load_requested
from capsjax.studies.comparison import Comparison, ComparisonConfig, comparison
from capsjax.studies.published import matching
from capsjax.studies.recipes import OFFICIAL, PAPER, QUICK, own_rates
from experiments.mnist import TABLE_1


@dataclasses.dataclass(frozen=True)
class SweepConfig(ComparisonConfig):
    """The sweep. Widening it later keeps the runs that are done."""

    seeds: int = option(3, "Runs of each row, with successive seeds.", at_least=1, identity=False)
    iterations: tuple[int, ...] = option(
        (1, 3), "The routing iterations to compare, such as 1,2,3,4,5.", at_least=1, identity=False
    )
    train_sizes: tuple[int, ...] = option(
        (), "Repeat the table for these numbers of training examples.", at_least=1, identity=False
    )


def variants(request: Request[SweepConfig]) -> list[dict[str, Any]]:
    """The settings of each row. A flag that the user gave fixes that axis."""
    config, given = request.config, request.given
    iterations = [given["routing_iters"]] if "routing_iters" in given else config.iterations
    decoders = [given["reconstruction"]] if "reconstruction" in given else [False, True]
    capsules = [
        {"routing_iters": count, "reconstruction": decoder}
        for count, decoder in itertools.product(sorted(set(iterations or [3])), decoders)
    ]
    return [
        {"model": model} | settings
        for model in config.models
        for settings in (capsules if MODELS.spec(model).has_capsules else [{}])
    ]


def train_row(study: Comparison, variant: dict[str, Any], size: int) -> tuple[dict[str, Any], Any]:
    """Trains one variant on the first `size` examples with each seed, and sums it up in a row."""
    config = study.request.config
    name = variant["model"]
    if "routing_iters" in variant:
        name += f"-{variant['routing_iters']}" + "-decoder" * variant["reconstruction"]
    is_whole = size == len(study.dataset.train)
    dataset = dataclasses.replace(study.dataset, train=first(study.dataset.train, size))
    settings = variant | ({} if is_whole else {"train_examples": size})
    pool = study.repeat(f"{name}-{size}-seed", config.seeds, dataset, **settings)
    published = matching(TABLE_1, config.override(**variant)) if is_whole else None
    row = {
        "model": variant["model"],
        "iterations": variant.get("routing_iters"),
        "decoder": variant.get("reconstruction"),
        "examples": size,
        "parameters": pool.members[0].result["parameters"],
        "seeds": config.seeds,
        "mean_error": 1 - pool.mean("accuracy"),
        "error_deviation": pool.deviation("accuracy"),
        "published_error": published and published.error,
        "published_error_deviation": published and published.deviation,
    }
    return row, pool


def draw(rows: list[dict[str, Any]], gallery: Gallery) -> None:
    from capsjax.analysis import sweeps

    caption = "Test error: the mean over seeds, with their standard deviation."
    gallery.add("errors", sweeps.error_curves(rows), caption)


def run(request: Request[SweepConfig]) -> dict[str, Any]:
    request, dataset = load_requested(request)
    whole = len(dataset.train)
    sizes = sorted({min(size, whole) for size in request.config.train_sizes or [whole]})
    with comparison(request, dataset) as study:
        trained = [train_row(study, each, size) for size in sizes for each in variants(request)]
        rows = [row for row, _ in trained]
        # The paper's own model stands for the study, if it is among the rows.
        ranks = [
            (
                x["examples"],
                x["iterations"] == 3,
                bool(x["decoder"]),
                x["model"] == request.config.network.model,
            )
            for x in rows
        ]
        _, pool = trained[ranks.index(max(ranks))]
        main = f"{pool.name}-{request.config.training.seed}"
        figures = pool.tests.result("test_") | {"comparison": rows}
        figures["notes"] = [
            f"The test figures are means over the seeds of {main.partition('-seed')[0]}."
        ]
        return study.conclude(figures, functools.partial(draw, rows), main=main)


TABLE = {"shift": 2, "baseline": "cnn"}
# An eighth as wide, since there are ten runs.
SHORT = {
    "conv_channels": 32,
    "primary_types": 4,
    "decoder_sizes": (64, 128),
    "seeds": 2,
    "batch_size": 64,
    "steps": 500,
}

STUDY = Study(
    name="table1",
    summary=__doc__,
    config=SweepConfig,
    presets={"quick": QUICK | TABLE | SHORT, "paper": PAPER | TABLE, "official": OFFICIAL | TABLE},
    run=run,
    adjustments=own_rates(capsnet=9e-3, cnn=3e-3),
    published=TABLE_1,
    published_data="mnist",
)

if __name__ == "__main__":
    cli.main(STUDY)
