"""What a file in `experiments/` declares, and what one call of it asks for."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from capsjax.config import Config, Settings
from capsjax.console import keeping_warnings, warn
from capsjax.errors import CapsjaxError
from capsjax.registry import Choosing, Spec
from capsjax.storage.directory import Description, RunDirectory
from capsjax.studies.published import Published, differences, matching

C = TypeVar("C", bound=Config)


@dataclasses.dataclass(frozen=True)
class Study(Generic[C]):
    """An experiment.

    Attributes:
        name: that of its module and of its runs.
        summary: the top of its help.
        config: the class of its options.
        presets: for each name, the options that differ from the class's defaults.
        run: carries out a request, and returns the contents of `result.json`.
        adjustments: pairs of a condition and further settings, such as one model's learning rate
            in this study. A condition may name the preset too.
        published: the papers' figures, the main one first.
        published_data: the name that a run on the papers' data gives it, if not the study's.
        program: what runs it, if it is not a module in `experiments/`.
        builds_on: for a preset, another whose `preset_overrides` of models and rules it takes.
    """

    name: str
    summary: str
    config: type[C]
    presets: Mapping[str, Settings]
    run: Callable[["Request[C]"], dict[str, Any]]
    adjustments: Sequence[tuple[Settings, Settings]] = ()
    published: Sequence[Published] = ()
    published_data: str | None = None
    program: str | None = None
    builds_on: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def request(
        self,
        preset: str = "quick",
        workdir: str | os.PathLike | None = None,
        command: str | None = None,
        **given: Any,
    ) -> "Request[C]":
        """The preset with the `given` options on top."""
        workdir = os.fspath(workdir) if workdir else None
        return Request(self, self.resolve(preset, given), preset, given, workdir, command)

    def resolve(self, preset: str, above: Settings) -> C:
        """The options of a run. Each of these layers overrides those before it.

        1. The built-in defaults, and then the `defaults` of the chosen model, rule and so on.
        2. The preset.
        3. The `overrides` of what was chosen, and the study's `adjustments`.
        4. `above`: what is inherited from another run, fitted to the data, or given as flags.
        """
        if preset not in self.presets:
            raise CapsjaxError(f"--preset must be one of {', '.join(self.presets)}, not {preset}.")
        config = self.config().override(**self.presets[preset])
        # A model may bring a rule with it, so the rule is known only after the model's overrides.
        for spec in _chosen_specs(config.override(**above)):
            config = type(config).from_dict({**config.to_dict(), **spec.overrides})
        specs, config = _chosen_specs(config.override(**above)), self.config()
        base = self.builds_on.get(preset, preset)
        layers = [
            *(spec.defaults for spec in specs),
            self.presets[preset],
            *(spec.overrides for spec in specs),
            *(spec.preset_overrides.get(base, {}) for spec in reversed(specs)),
        ]
        known = {field.name for field, _ in config.options(unchosen=True)}
        for layer in layers:
            config = config.override(**{name: x for name, x in layer.items() if name in known})
        for condition, settings in self.adjustments:
            if (
                condition.items()
                <= (config.override(**above).to_dict() | {"preset": preset}).items()
            ):
                config = config.override(**settings)
        return config.override(**above)

    def __call__(self, **options: Any) -> dict[str, Any]:
        """Runs the study from Python, with its flags as keywords."""
        with keeping_warnings():
            return self.run(self.request(**options))


@dataclasses.dataclass(frozen=True)
class Request(Generic[C]):
    """One call of a study.

    Attributes:
        study: which.
        config: its resolved options.
        preset: where they started.
        given: those that the user set.
        workdir: the run directory, if the user named one.
        command: the command line, if there was one.
        supplied: options inherited from another run or fitted to the data. `given` ones win.
    """

    study: Study[C]
    config: C
    preset: str
    given: Settings
    workdir: str | None
    command: str | None
    supplied: Settings = dataclasses.field(default_factory=dict)

    def variant(self, workdir: str | os.PathLike | None, **settings: Any) -> "Request[C]":
        """This request in another directory, as if the user had given these options too."""
        given, workdir = {**self.given, **settings}, os.fspath(workdir) if workdir else None
        return dataclasses.replace(self, given=given, workdir=workdir).supplying({})

    def supplying(self, settings: Settings) -> "Request[C]":
        """This request with these options too, wherever it has none given or supplied yet."""
        supplied = {**settings, **self.supplied}
        config = self.study.resolve(self.preset, {**supplied, **self.given})
        return dataclasses.replace(self, config=config, supplied=supplied)

    def warn_of_ignored_flags(self) -> None:
        """Names each option that the user gave and that has no effect."""
        for name, choice in self.config.ignored().items():
            if name in self.given:
                warn(f"--{name} has no effect with {choice}.")

    def published(self, steps: int, dataset: str) -> dict[str, Any] | None:
        """The paper's figure for this run, and any reasons not to compare the two."""
        study = self.study
        if not study.published:
            return None
        figure = matching(study.published, self.config) or study.published[0]
        preset = "official" if self.preset == "official" else "paper"
        reference = study.request(preset, **figure.settings).config
        reasons = differences(
            self.config, reference, steps, dataset, study.published_data or study.name
        )
        return {"error": figure.error, "source": figure.source, "differences": reasons}

    def description(self, **details: Any) -> Description:
        """What the run's `config.json` is to hold."""
        launch = {"preset": self.preset, "command": self.command}
        return Description(self.study.name, self.config, launch | details)

    @property
    def directory(self) -> str:
        """The user's run directory, or else the default one."""
        return self.directory_for(None)

    def directory_for(self, data_fingerprint: str | None) -> str:
        """`directory`, with a default that also depends on the data if their fingerprint is given.

        Flags without effect do not count. Format 1 counted them, and such a run is still found.
        """
        if self.workdir:
            return self.workdir

        def name(config: Config) -> str:
            by_options = Description(self.study.name, config).default_workdir
            digest = hashlib.sha256(f"{by_options} {data_fingerprint}".encode()).hexdigest()
            return f"runs/{self.study.name}-{digest[:8]}" if data_fingerprint else by_options

        ignored = self.given.keys() & self.config.ignored().keys()
        if not ignored or RunDirectory(name(self.config)).read_config():
            return name(self.config)
        effective = {key: x for key, x in self.given.items() if key not in ignored}
        usual = self.study.resolve(self.preset, {**self.supplied, **effective}).to_dict()
        return name(self.config.override(**{key: usual[key] for key in ignored & usual.keys()}))


def _chosen_specs(config: Config) -> list[Spec]:
    sections = [config, *(x for _, x in config.entries() if isinstance(x, Config))]
    return [spec for x in sections if isinstance(x, Choosing) for spec in x.chosen_specs()]
