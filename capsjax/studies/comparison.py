"""What studies of several runs share: a directory above the runs, and its table and report."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from capsjax.analysis.gallery import Gallery
from capsjax.config import Config, Settings, option
from capsjax.console import say
from capsjax.data import Dataset
from capsjax.recipe import ClassifierConfig
from capsjax.stages.planning import Plan
from capsjax.stages.pooling import Pool
from capsjax.stages.repeating import carry_out_one, record, repeat, run_directory
from capsjax.stages.request import Request
from capsjax.stages.running import FinishedRun
from capsjax.storage.directory import RunDirectory, edited
from capsjax.storage.logs import read_metrics
from capsjax.studies.classifier import announce, plan_for
from capsjax.studies.published import published_for
from capsjax.tables import as_table
from capsjax.training import parallel

_BRIEF = {"steps": 30, "epochs": None, "figures": False}


@dataclasses.dataclass(frozen=True)
class BaselineConfig(Config):
    """The comparison."""

    baseline: str = option(
        "pooled_cnn", "The model to train beside --model, or none.", identity=False
    )


@dataclasses.dataclass(frozen=True)
class ComparisonConfig(ClassifierConfig):
    """The options of a classifier, and of the baseline beside it."""

    comparison: BaselineConfig = dataclasses.field(default_factory=BaselineConfig)

    @property
    def models(self) -> list[str]:
        """The model, and then the baseline if there is another."""
        return [
            x for x in dict.fromkeys([self.network.model, self.comparison.baseline]) if x != "none"
        ]

    def ignored(self) -> dict[str, str]:
        return self.ignored_by_all({"model": model} for model in self.models)


class Comparison:
    """A study's directory, in which each model has a run directory of its own."""

    def __init__(self, request: Request[Any], dataset: Dataset, directory: RunDirectory) -> None:
        self.request, self.dataset, self.directory = request, dataset, directory
        self.runs: dict[str, FinishedRun] = {}

    def train(self, name: str, dataset: Dataset | None = None, **settings: Any) -> FinishedRun:
        """Trains or resumes the run in the folder `name`: the study's, but for these settings."""
        self.runs[name] = carry_out_one(self._plan(name, dataset, settings))
        return self.runs[name]

    def repeat(
        self, name: str, seeds: int, dataset: Dataset | None = None, **settings: Any
    ) -> Pool:
        """`train` with successive seeds, each in the folder `name` with the seed after it."""
        start = self.request.config.training.seed

        def plan_of(_: Any, seed: int) -> Plan:
            return self._plan(f"{name}-{seed}", dataset, settings | {"seed": seed})

        pool = repeat(name, plan_of, range(start, start + seeds))
        self.runs |= {f"{name}-{x.run.config['seed']}": x for x in pool.members}
        return pool

    def steps_in_equal_time(
        self, rows: Mapping[str, tuple[Dataset, Settings]], turns: int
    ) -> dict[str, int]:
        """How many steps each row takes on its data while the first takes the study's.

        A shared machine's speed drifts, so the rows take turns, and each counts at its fastest.
        """
        paces = dict.fromkeys(rows, math.inf)
        for turn, (row, (data, settings)) in itertools.product(range(turns), rows.items()):
            name = f"{row.replace(' ', '-')}-timing-{turn}"
            timed = self.train(name, data, **{**settings, **_BRIEF})
            paces[row] = min(paces[row], timed.result["seconds_per_step"])
            del self.runs[name]
        first, (data, _) = next(iter(rows.items()))
        seconds = paces[first] * self.request.config.training.total_steps(len(data.train))
        return {row: max(1, round(seconds / pace)) for row, pace in paces.items()}

    def rows(self) -> list[dict[str, Any]]:
        """A row of the comparison for each run so far."""
        columns = ("parameters", "steps", "training_seconds", "test_accuracy")
        return [
            {"run": name, **{column: fitted.result[column] for column in columns}}
            for name, fitted in self.runs.items()
        ]

    def conclude(
        self,
        figures: Mapping[str, Any],
        draw: Callable[[Gallery], None] | None = None,
        *,
        main: str | None = None,
        is_ensemble: bool = False,
    ) -> dict[str, Any]:
        """Writes the result: the `main` run's (by default the first), and then `figures`.

        A `test_accuracy` among them is not that run's, so its other test figures are left out.
        The runs of an ensemble are loaded together.
        """
        main = main or next(iter(self.runs))
        result = self.runs[main].result
        if "test_accuracy" in figures:
            shared = ("test_examples", "test_fingerprint")
            result = {k: x for k, x in result.items() if k in shared or not k.startswith("test_")}
        result = {**result, **figures}
        stored = self.runs[main].directory

        def write() -> None:
            details = {name: stored.require_config()[name] for name in ("layers", "class_names")}
            details["task"] = self.runs[main].run.details["task"]
            published = published_for(self.request, result["steps"], self.dataset.name)
            folders = [each.directory.path.name for each in self.runs.values()]
            details |= {"main_run": stored.path.name, "runs": folders, "published": published}
            details |= {"ensemble": folders} if is_ensemble else {}
            self.directory.write_config(
                self.request.description(dataset=self.dataset.name, **details)
            )

        def draw_all(gallery: Gallery) -> None:
            from capsjax.analysis import plots

            if draw:
                draw(gallery)
            seed = self.request.config.training.seed
            firsts = {name: x for name, x in self.runs.items() if x.run.config["seed"] == seed}
            curves = {name: read_metrics(x.directory.path) for name, x in firsts.items()}
            caption = "Training (lines) and validation (dots), for one seed. Losses differ in kind."
            gallery.add("learning_curves", plots.learning_curves(curves), caption)

        parallel.from_leader(write)
        record(self.directory, result, draw_all if self.request.config.output.figures else None)
        say(f"\n{as_table(result['comparison'])}\nStudy directory: {self.directory}")
        for note in result.get("notes", []):
            say(note)
        return result

    def _plan(self, name: str, dataset: Dataset | None, settings: Settings) -> Plan:
        request = self.request.variant(self.directory.path / name, **settings)
        plugins = request.config.plugin_checksums()
        if request.stored and (names := edited(request.stored, plugins)):
            say(f"The code of the {names[0]} has changed, so {name} starts afresh.")
            place = self.directory.path / f"{name}-{'-'.join(x[:8] for x in plugins.values())}"
            request = self.request.variant(place, **settings)
        return plan_for(request, dataset or self.dataset)


@contextlib.contextmanager
def comparison(request: Request[Any], dataset: Dataset) -> Iterator[Comparison]:
    """Takes the study's directory, refusing one that is in use or holds another study."""
    request.refuse_ignored_flags()
    announce(dataset)
    with run_directory(request, dataset=dataset.name) as directory:
        yield Comparison(request, dataset, directory)
