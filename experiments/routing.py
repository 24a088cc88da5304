"""Compares routing rules in one network at an equal budget, always beside uniform couplings."""

import dataclasses
import statistics
from typing import Any

import numpy as np

from capsjax import cli
from capsjax.analysis import Gallery, probes
from capsjax.config import option
from capsjax.data import Arrays, Examples
from capsjax.data.generated import pairs
from capsjax.errors import CapsjaxError
from capsjax.layers import ROUTERS
from capsjax.models import MODELS
from capsjax.studies import ClassifierConfig, Request, Study, load_requested
from capsjax.studies.comparison import Comparison, comparison
from capsjax.studies.recipes import PAPER, QUICK


@dataclasses.dataclass(frozen=True)
class RulesConfig(ClassifierConfig):
    """The comparison. Widening it later keeps the runs that are done."""

    rules: tuple[str, ...] = option(
        (), "The rules to compare with uniform. By default all that are registered.", identity=False
    )
    seeds: int = option(3, "Runs of each rule, with successive seeds.", at_least=1, identity=False)

    def ignored(self) -> dict[str, str]:
        rules = [self.network.routing, *(self.rules or ROUTERS.names())]
        return self.ignored_by_all({"routing": rule} for rule in rules)


def train_row(study: Comparison, rule: str, affine: Examples) -> dict[str, Any]:
    """Trains one rule with each seed, and sums it up."""
    pool = study.repeat(f"{rule}-seed", study.request.config.seeds, routing=rule, figures=False)
    fits = pool.members
    inside = probes.routing_diagnostics(fits[0].run, study.dataset.test)
    return {
        "rule": rule,
        "accuracy": pool.mean("accuracy"),
        "worst_accuracy": min(pool.values("accuracy")),
        "affine_accuracy": float(np.mean([fit.measure(affine)["accuracy"] for fit in fits])),
        "step_ms": 1e3 * statistics.median(fit.result["seconds_per_step"] for fit in fits),
        "step_mb": fits[0].result["step_bytes"] / 1e6,
        **{name: inside[name] for name in ("entropy", "variation")},
    }


def run(request: Request[RulesConfig]) -> dict[str, Any]:
    request, dataset = load_requested(request)
    config = request.config
    if not MODELS.spec(config.network.model).has_capsules:
        raise CapsjaxError(f"--model={config.network.model} has no routing to compare.")
    asked = [config.network.routing] if "routing" in request.given else []
    rules = list(dict.fromkeys([*([*asked, *config.rules] or ROUTERS.names()), "uniform"]))
    for rule in rules:
        ROUTERS[rule]  # a wrong name is refused before anything trains
    images = np.round(255 * pairs.fixed_pairs(pairs.warped, dataset.test).target).astype(np.uint8)
    affine = Arrays(dataset.test.batch(np.arange(len(images))) | {"image": images})
    with comparison(request, dataset) as study:
        rows = [train_row(study, rule, affine) for rule in rules]

        def draw(gallery: Gallery) -> None:
            from capsjax.analysis import plots

            columns = ("accuracy", "affine_accuracy", "step_ms", "step_mb")
            bars = {name: {row["rule"]: row[name] for row in rows} for name in columns}
            gallery.add("rules", plots.bars(bars), "Each rule's mean over the seeds.")

        notes = [
            "Affine test images are rotated, scaled, sheared and moved. Entropy is 1 for equal "
            "couplings, and variation 0 for couplings that ignore the image."
        ]
        return study.conclude({"comparison": rows, "notes": notes}, draw)


SHORT = {"conv_channels": 16, "primary_types": 4, "steps": 400, "batch_size": 32}

STUDY = Study(
    name="routing",
    summary=__doc__,
    config=RulesConfig,
    presets={
        "quick": QUICK | SHORT | {"shift": 2, "reconstruction": False, "learning_rate": 6e-3},
        "paper": PAPER | {"shift": 2},
    },
    run=run,
)

if __name__ == "__main__":
    cli.main(STUDY)
