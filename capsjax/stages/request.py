"""What a command or a call asks for: its settings, above a preset or a stored run."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, TypeVar

from capsjax.config import Config, Settings
from capsjax.console import keeping_warnings
from capsjax.data.memory import InMemory
from capsjax.errors import CapsjaxError
from capsjax.recipe import PRESETS, Recipe
from capsjax.stages.settings import known, model_chosen_by, resolved, stacked, with_absolute_paths
from capsjax.storage.directory import Description, RunDirectory

C = TypeVar("C", bound=Config)
# These are asked of one start, and a later one does not inherit them.
_OF_ONE_START = ("profile", "offline")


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
        published: the papers' figures, each a `Published`, the main one first.
        published_data: the name that a run on the papers' data gives it, if not the study's.
        program: what runs it, if it is not a module in `experiments/`.
        builds_on: for a preset, another whose `preset_overrides` of models and rules it takes.
        name_of_several: what it calls a directory of several runs, if that is not its `name`.
        default_preset: the one that a new run takes if none is named.
    """

    name: str
    summary: str
    config: type[C]
    presets: Mapping[str, Settings]
    run: Callable[["Request[C]"], dict[str, Any]] | None = None
    adjustments: Sequence[tuple[Settings, Settings]] = ()
    published: Sequence[Any] = ()
    published_data: str | None = None
    program: str | None = None
    builds_on: Mapping[str, str] = dataclasses.field(default_factory=dict)
    name_of_several: str | None = None
    default_preset: str = "quick"

    def request(
        self,
        preset: str | None = None,
        workdir: str | os.PathLike | None = None,
        command: str | None = None,
        **given: Any,
    ) -> "Request[C]":
        """The `given` options, on top of the run in `workdir` if there is one, or else the preset.

        Raises:
            CapsjaxError: if any of them conflicts with that run.
        """
        workdir = os.fspath(workdir) if workdir else None
        stored = self.run_in(workdir)
        given = self.config().converted(given)
        given = with_absolute_paths(
            self.config(), given, stored and stored["config"].get("data_dir")
        )
        if not stored:
            if (preset := preset or self.default_preset) not in self.presets:
                names = ", ".join(self.presets)
                raise CapsjaxError(f"--preset must be one of {names}, not {preset}.")
            return Request(self, self.config(), preset, given, workdir, command).supplying({})
        if preset not in (None, its := stored.get("preset", "quick")):
            raise CapsjaxError(
                f"{workdir} holds a run with other settings: --preset is {its} there but {preset} "
                "here.\nLeave it out to resume that run, or pass another --workdir."
            )
        typed = {name: x for name, x in stored.get("typed", {}).items() if x is not None}
        given = stacked(self.config(), self.lent(typed), given)
        request = Request(self, self.config(), its, given, workdir, command, stored=stored)
        return request.supplying({}).checked()

    def resolve(self, preset: str, above: Settings) -> C:
        """The options of the preset, with those `above` it. A stored run's preset may be gone."""
        base, start = self.builds_on.get(preset, preset), self.presets.get(preset, {})
        return resolved(self.config, preset, base, start, self.adjustments, above)

    def run_in(self, workdir: str | None) -> Settings | None:
        """The `config.json` in `workdir`, if it holds a run of this study."""
        stored = RunDirectory(workdir).read_config() if workdir else None
        is_own = stored and stored["experiment"] in (self.name, self.name_of_several)
        return stored if is_own else None

    def lent(self, stored: Settings) -> dict[str, Any]:
        """Those of a run's settings that a later start takes from it."""
        return {k: x for k, x in known(self.config(), stored).items() if k not in _OF_ONE_START}

    def __call__(self, **options: Any) -> dict[str, Any]:
        """Runs the study from Python, with its flags as keywords."""
        assert self.run
        with keeping_warnings():
            return self.run(self.request(**options))


@dataclasses.dataclass(frozen=True)
class Request(Generic[C]):
    """One call of a study.

    Attributes:
        study: which.
        config: its resolved options.
        preset: where they started.
        given: those that the user set, now or at an earlier start of the run.
        workdir: the run directory, if the user named one.
        command: the command line, if there was one.
        supplied: options inherited from another run or fitted to the data. `given` ones win.
        stored: the `config.json` in `workdir`, if a run is there. Only `given` options win over it.
        shared: what a new run in a stored study has of it, in place of today's defaults.
        examples: the data, if they were given in Python and not by their place.
        is_temporary: whether `workdir` is deleted afterwards, so that the run must hold its files.
        began: when it was made, by `time.monotonic`, unless it is one of a study's several runs.
    """

    study: Study[C]
    config: C
    preset: str
    given: Settings
    workdir: str | None
    command: str | None
    supplied: Settings = dataclasses.field(default_factory=dict)
    stored: Settings | None = None
    shared: Settings = dataclasses.field(default_factory=dict)
    examples: InMemory | None = None
    is_temporary: bool = False
    began: float | None = dataclasses.field(default_factory=time.monotonic, compare=False)

    def variant(self, workdir: str | os.PathLike | None, **settings: Any) -> "Request[C]":
        """This request in another directory, as if the user had given these options too."""
        given = stacked(self.config, self.given, self.config.converted(settings))
        workdir = os.fspath(workdir) if workdir else None
        place: Any = {"workdir": workdir, "stored": self.study.run_in(workdir), "began": None}
        other = dataclasses.replace(self, given=given, shared=self._unlike_today, **place)
        return other.supplying({}).checked()

    def supplying(self, settings: Settings) -> "Request[C]":
        """This request with these options too, wherever it has none given or supplied yet."""
        study, supplied = self.study, {**settings, **self.supplied}
        kept = study.lent(self.stored["config"]) if self.stored else self.shared
        above = stacked(self.config, supplied, kept, self.given)
        config = study.resolve(self.preset, above)
        is_open = "model" not in {*above, *study.presets.get(self.preset, {})}
        if is_open and (model := model_chosen_by(config, self.given)):
            config = study.resolve(self.preset, {**model, **above})
        return dataclasses.replace(self, config=config, supplied=supplied)

    def checked(self) -> "Request[C]":
        """This request, unless it conflicts with the run in its directory."""
        if self.stored and self.workdir:
            RunDirectory(self.workdir).check_same_settings(self.stored, self.config)
        return self

    def refuse_ignored_flags(self, among: Collection[str] | None = None) -> None:
        """Names each option that the user gave, perhaps `among` some only, that has no effect."""
        # A run that has begun with such a flag is still resumed by its own command.
        new = self.given.keys() - (self.stored or {}).get("typed", {}).keys()
        new = new if among is None else new & {*among}
        faults = [
            f"--{k} has no effect with {x}" for k, x in self.config.ignored().items() if k in new
        ]
        if faults:
            raise CapsjaxError(f"{'; '.join(sorted(faults))}. Leave that out.")

    def description(self, **details: Any) -> Description:
        """What the run's `config.json` is to hold."""
        before = self.stored or {}
        launch = {
            "preset": self.preset,
            "command": self.command,
            "typed": dict.fromkeys(before.get("typed", ())) | dict(self.given),
            "chosen": sorted({*before.get("chosen", ()), *self.supplied}),
        }
        return Description(self.study.name, self.config, launch | details)

    @property
    def settled(self) -> Settings:
        """The options that no rule may choose any more."""
        return {**self.supplied, **self.shared, **self.given}

    @functools.cached_property
    def directory(self) -> str:
        """The user's run directory, or else the default one."""
        return self.directory_for(None)

    def directory_for(self, data_fingerprint: str | None) -> str:
        """`directory`, with a default that also depends on the data if they have a fingerprint."""
        return self.workdir or self.description(data_fingerprint=data_fingerprint).default_workdir

    @property
    def _unlike_today(self) -> Settings:
        """The stored settings that the same flags and the same data would no longer give."""
        if not self.stored:
            return self.shared
        then = self.study.lent(self.stored["config"])
        chosen = {name: x for name, x in then.items() if name in self.stored.get("chosen", ())}
        today = self.study.resolve(self.preset, stacked(self.config, chosen, self.given)).to_dict()
        return {k: x for k, x in self.config.to_dict().items() if k in then and x != today.get(k)}


OWN_DATA = Study(
    name="train",
    summary="Trains a model on your own data, with the recipe that suits them.",
    config=Recipe,
    presets=PRESETS,
    builds_on={"best": "quick"},
    program="capsjax train",
    name_of_several="study",
    default_preset="best",
)
"""That of `capsjax.fit`, `capsjax.compare` and `capsjax train`."""
