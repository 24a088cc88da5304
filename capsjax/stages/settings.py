"""How defaults, a preset, a stored run and typed flags become the options of one run."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from capsjax.config import Config, Settings
from capsjax.models import NetworkConfig
from capsjax.registry import Choosing, Spec
from capsjax.storage.files import as_path, is_remote

C = TypeVar("C", bound=Config)
Adjustments = Sequence[tuple[Settings, Settings]]


def resolved(
    kind: type[C],
    preset: str,
    base: str,
    start: Settings,
    adjustments: Adjustments,
    above: Settings,
) -> C:
    """The options of a run. Each of these layers overrides those before it.

    1. The built-in defaults, and then the `defaults` of the chosen model, rule and so on.
    2. `start`, the settings of the `preset`.
    3. The `overrides` of what was chosen, their `preset_overrides` for `base`, and `adjustments`.
    4. `above`.
    """
    config = kind().override(**start)
    # A model may bring a rule with it, so the rule is known only after the model's overrides.
    for spec in _chosen_specs(config.override(**above)):
        if spec.overrides:
            config = kind.from_dict({**config.to_dict(), **spec.overrides})
    config = config.override(**above)
    specs, model = _chosen_specs(config), known(config, {"model": config.to_dict().get("model")})
    layers = [
        *(spec.defaults for spec in specs),
        start,
        *(spec.overrides for spec in specs),
        *(spec.preset_overrides.get(base, {}) for spec in reversed(specs)),
    ]
    config = kind().override(**known(config, stacked(config, *layers)) | model)
    for condition, settings in adjustments:
        if condition.items() <= (config.override(**above).to_dict() | {"preset": preset}).items():
            config = config.override(**settings)
    return config.override(**above)


def model_chosen_by(config: Config, typed: Iterable[str]) -> Settings:
    """`model`, if some of these flags have no effect, and just one other model has them."""
    unused = config.ignored().keys() & set(typed)
    models = (x.model_for(unused) for x in config.sections() if isinstance(x, NetworkConfig))
    return next(({"model": model} for model in models if model), {})


def stacked(config: Config, *layers: Settings) -> dict[str, Any]:
    """These settings, the later over the earlier. `epochs` hides `steps` too, and the reverse."""
    replaces = {x.name: x.metadata.get("replaces") for x, _ in config.options(unchosen=True)}
    found: dict[str, Any] = {}
    for layer in layers:
        hidden = {replaces.get(name) for name, x in layer.items() if x is not None}
        found = {name: x for name, x in found.items() if name not in hidden} | dict(layer)
    return found


def known(config: Config, settings: Settings) -> dict[str, Any]:
    """Those of the settings that `config` has options for."""
    names = {field.name for field, _ in config.options(unchosen=True)}
    return {name: x for name, x in settings.items() if name in names}


def with_absolute_paths(config: Config, typed: Settings, data_dir: Any) -> dict[str, Any]:
    """The settings, each path meaning the same from any folder. `labels` may be in the data."""
    paths = {x.name for x, _ in config.options(unchosen=True) if x.metadata.get("is_path")}
    found = {name: os.fspath(x) for name, x in typed.items() if x and name in paths}
    local = {name: str(as_path(x)) for name, x in found.items() if not is_remote(x)}
    data_dir = found.get("data_dir", data_dir)
    if "labels" in local and data_dir and not os.path.exists(local["labels"]):
        within = as_path(data_dir) / found["labels"]
        local["labels"] = str(within) if within.exists() else local["labels"]
    return {**typed, **found, **local}


def _chosen_specs(config: Config) -> list[Spec]:
    sections = [config, *config.sections()]
    return [spec for x in sections if isinstance(x, Choosing) for spec in x.chosen_specs()]
