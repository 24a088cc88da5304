"""Published figures, and whether a run may be compared with them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from capsjax.config import Config
from capsjax.models import NetworkConfig
from capsjax.stages.request import Request

SABOUR = "Sabour, Frosst and Hinton (2017)"
# These choose how the same function is computed or which random numbers it gets.
_IMMATERIAL = {"seed", "fused", "convolution", "dtype", "matmul_precision", "validation_examples"}
_DATA = {"dataset", "train_examples"}


@dataclasses.dataclass(frozen=True)
class Published:
    """A test error from a paper.

    Attributes:
        error: as a fraction.
        source: who reports it, and for what.
        settings: how that run differs from the study's `paper` preset.
        deviation: over seeds, if it is given.
    """

    error: float
    source: str = SABOUR
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    deviation: float | None = None


def matching(figures: Sequence[Published], config: Config) -> Published | None:
    """The figure for exactly this variant of the model, if there is one."""
    settings = config.to_dict()
    return next((x for x in figures if x.settings.items() <= settings.items()), None)


def published_for(request: Request[Any], steps: int, dataset: str) -> dict[str, Any] | None:
    """The paper's figure for this run, and any reasons not to compare the two."""
    study = request.study
    if not study.published:
        return None
    figure = matching(study.published, request.config) or study.published[0]
    preset = "official" if request.preset == "official" else "paper"
    reference = study.request(preset, **figure.settings).config
    expected = study.published_data or study.name
    reasons = _differences(request.config, reference, steps, dataset, expected)
    return {"error": figure.error, "source": figure.source, "differences": reasons}


def _differences(
    config: Config, reference: Config, steps: int, dataset: str, expected: str
) -> list[str]:
    """Why a run of `steps` on `dataset` is not the `reference` run on the `expected` data."""
    ours, theirs = config.to_dict(), reference.to_dict()
    names = (
        (config.identity() | reference.identity()).keys() - _IMMATERIAL - config.ignored().keys()
    )
    # These may grow within a run, so they are no part of the identity.
    names |= {"ensemble", "test_partners"} & ours.keys()
    changed = {name for name in names if ours.get(name) != theirs.get(name)}
    network = changed & {field.name for field, _ in NetworkConfig().options(unchosen=True)}

    def listed(names: set[str]) -> str:
        return "; ".join(
            f"{name} {ours.get(name)}, not {theirs.get(name)}" for name in sorted(names)
        )

    reasons = []
    if steps < theirs["steps"]:
        reasons.append(f"a shorter schedule: {steps:,} steps, not {theirs['steps']:,}")
    if network:
        reasons.append(f"a smaller or different model: {listed(network)}")
    if dataset != expected:
        reasons.append(f"other data: {dataset}, not {expected}")
    for name, split in {"train_examples": "training", "eval_examples": "test"}.items():
        if ours.get(name):
            reasons.append(f"other data: at most {ours[name]:,} {split} examples")
    if rest := changed - network - _DATA:
        reasons.append(f"other settings: {listed(rest)}")
    return reasons
