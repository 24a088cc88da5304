"""What a file in `experiments/` declares, and what one call of it asks for."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from capsjax.config import Config
from capsjax.errors import CapsjaxError
from capsjax.storage.directory import Description
from capsjax.studies.published import Published, differences, matching

C = TypeVar("C", bound=Config)
Settings = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Study(Generic[C]):
    """An experiment.

    Attributes:
        name: that of its module and of its runs.
        summary: the top of its help.
        config: the class of its options.
        presets: for each name, the options that differ from the class's defaults.
        run: carries out a request, and returns the contents of `result.json`.
        adjustments: pairs of a condition and further settings, for a model or the like that wants
            other defaults than its preset's. A condition may name the preset too. Any that the
            `config` class has as `ADJUSTMENTS` come first.
        published: the papers' figures, the main one first.
        published_data: the name that a run on the papers' data gives it, if not the study's.
        program: what runs it, if it is not a module in `experiments/`.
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

    def request(
        self,
        preset: str = "quick",
        workdir: str | os.PathLike | None = None,
        command: str | None = None,
        **given: Any,
    ) -> "Request[C]":
        """The preset with the `given` options on top."""
        if preset not in self.presets:
            raise CapsjaxError(f"--preset must be one of {', '.join(self.presets)}, not {preset}.")
        config = self.config().override(**self.presets[preset])
        for condition, settings in (*getattr(config, "ADJUSTMENTS", ()), *self.adjustments):
            chosen = config.override(**given).to_dict() | {"preset": preset}
            if condition.items() <= chosen.items():
                config = config.override(**settings)
        config = config.override(**given)
        return Request(
            self, config, preset, given, os.fspath(workdir) if workdir else None, command
        )

    def __call__(self, **options: Any) -> dict[str, Any]:
        """Runs the study from Python, with its flags as keywords."""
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
    """

    study: Study[C]
    config: C
    preset: str
    given: Settings
    workdir: str | None
    command: str | None

    def variant(self, workdir: str | os.PathLike | None, **settings: Any) -> "Request[C]":
        """This request in another directory, as if the user had given these options too."""
        return self.study.request(self.preset, workdir, self.command, **{**self.given, **settings})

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
        return self.workdir or self.description().default_workdir
