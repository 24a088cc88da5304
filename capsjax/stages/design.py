"""The runs of a comparison on a user's data: their recipes, folds and seeds, and their plans."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from capsjax.config import Settings
from capsjax.console import counted
from capsjax.errors import CapsjaxError
from capsjax.models import MODELS
from capsjax.recipe import Recipe
from capsjax.stages.planning import Plan, choose
from capsjax.stages.reading import read
from capsjax.stages.request import Request
from capsjax.storage.directory import RunDirectory

_OF_THE_LENGTH = ("steps", "checkpoint_every", "spread_steps")
# If recipes differed in these, their figures would not be of the same test.
_SHARED = {"dataset", "data_dir", "labels", "label_column", "ignore_labels", "task", "preset"}
_SHARED |= {"folds", "fold", "seed", "seeds", "baseline", "workdir", "eval_examples"}
_SHARED |= {"split_seed", "split_column", "group_column", "test_fraction"}


class Design:
    """Plans the first run of each recipe at once, so that a mistake in any is found early.

    Args:
        request: the settings that all share.
        recipes: each one's own. By default those of a stored study, or else the model,
            and with `--baseline` its twin too.
        seeds: by default successive ones.

    Attributes:
        first: the plan of the first recipe's first run.
        whole, details: the request and the `config.json` of the directory that holds the runs.
    """

    def __init__(
        self,
        request: Request[Recipe],
        recipes: Mapping[str, Settings] | None,
        seeds: Sequence[int] | None,
    ) -> None:
        stored = request.stored or {}
        recipes = stored.get("recipes") if recipes is None else recipes
        if not seeds and len(stored.get("seeds", ())) == request.config.evidence.seeds:
            seeds = stored["seeds"]
        config, self._request, self._are_named = request.config, request, recipes is not None
        self.has_folds = bool(config.data.folds and not config.data.fold)
        every_fold = range(1, (config.data.folds or 0) + 1)
        self.folds: Sequence[int | None] = every_fold if self.has_folds else [config.data.fold]
        start = config.training.seed
        self.seeds = list(seeds or range(start, start + config.evidence.seeds))
        if len(set(self.seeds)) < len(self.seeds):
            raise CapsjaxError(f"The seeds {self.seeds} repeat, and so would their runs.")
        self.recipes = (
            _checked(recipes, config) if recipes is not None else {config.network.model: {}}
        )
        self._directory = RunDirectory(request.workdir) if request.workdir else None
        self._tested: dict[int | None, list[str]] = {}

        self.first = self._planned(next(iter(self.recipes)), self.folds[0], self.seeds[0])
        if recipes is None:  # the data have now chosen the model
            self.recipes = _with_its_twin(self.first.request.config, config.evidence.baseline)
        main, *others = self.recipes
        self._waiting = {self._folder(main, self.folds[0], self.seeds[0]): self.first}
        for name in others:
            run = name, self.folds[0], self.seeds[0]
            self._waiting[self._folder(*run)] = self._planned(*run)
        self._refuse_ignored_settings()

        several = dataclasses.replace(request.study, name=request.study.name_of_several or "")
        own = {**self.first.request.supplied, **(self.recipes[main] if recipes else {})}
        whole = dataclasses.replace(request, study=several).supplying(own)
        self._directory = RunDirectory(whole.directory_for(self.first.task.data_fingerprint))
        self.whole = dataclasses.replace(whole, workdir=str(self._directory))
        self.details = self._details()

    def plan(self, name: str, fold: int | None, seed: int) -> Plan:
        """That of one run, in its own folder."""
        assert self._directory
        folder = self._folder(name, fold, seed)
        plan = self._waiting.pop(folder, None)
        workdir = str(self._directory.path / folder)
        if not plan or (self._request.study.run_in(workdir) and not plan.request.stored):
            plan = self._planned(name, fold, seed)
        return plan._replace(request=dataclasses.replace(plan.request, workdir=workdir))

    def _planned(self, name: str, fold: int | None, seed: int) -> Plan:
        workdir = self._directory.path / self._folder(name, fold, seed) if self._directory else None
        one_run = {"seeds": 1, "baseline": False, "fold": fold, "seed": seed}
        request, sibling = self._request.variant(workdir, **self.recipes[name], **one_run), None
        if self._request.stored and not request.stored:
            request, sibling = self._like_those_begun(request, name, fold)
        typed = (request.stored or {}).get("typed", {}) if self._are_named else {}
        if dropped := sorted(request.study.lent(typed).keys() - request.given.keys()):
            raise CapsjaxError(
                f"The recipe {name} has been trained in {self._directory} with --{dropped[0]}, "
                "which it now lacks. Give it a new name, or pass another --workdir."
            )
        plan = choose(read(request, sibling))
        assert plan.data
        lines = (x for x in plan.data.splits.lines if x["split"] == "test")
        tested = [x["example"] for x in sorted(lines, key=lambda x: x["position"])]
        if self._tested.setdefault(fold, tested) != tested:
            raise CapsjaxError(
                f"The recipe {name} reads the data so that other examples are tested, and its "
                "figures could not be compared. Give all the recipes those settings."
            )
        return plan

    def _like_those_begun(
        self, request: Request[Recipe], name: str, fold: int | None
    ) -> tuple[Request[Recipe], RunDirectory | None]:
        """A new run of a stored study has the choices and the splits of those that are there."""
        assert self._directory and self._request.stored
        runs = (
            RunDirectory(self._directory.path / x) for x in self._request.stored.get("runs", ())
        )
        begun = [(stored["config"], run) for run in runs if (stored := run.read_config())]
        begun.sort(key=lambda each: each[0]["fold"] != fold)
        pattern = rf"{re.escape(_as_folder(name))}(-fold\d+)?-seed\d+"
        same = [each for each in begun if re.fullmatch(pattern, each[1].path.name)]
        if same:
            settings = request.study.lent(same[0][0])
            own = () if settings["fold"] == fold else _OF_THE_LENGTH  # those follow from its size
            request = request.supplying({k: x for k, x in settings.items() if k not in own})
        # A named recipe may read the data in its own way, such as at another size.
        return request, next((run for _, run in (same if self._are_named else begun)), None)

    def _refuse_ignored_settings(self) -> None:
        """A shared one must have an effect on some recipe, and a recipe's own on that one."""
        requests = [plan.request for plan in self._waiting.values()]
        unused = set.intersection(*({*x.config.ignored()} for x in requests))
        new = self._request.given.keys() - (self._request.stored or {}).get("typed", {}).keys()
        for request, own in zip(requests, self.recipes.values(), strict=True):
            request.refuse_ignored_flags(among={*own, *(unused & new)})

    def _folder(self, name: str, fold: int | None, seed: int) -> str:
        return f"{_as_folder(name)}{f'-fold{fold}' * bool(fold)}-seed{seed}"

    def _details(self) -> dict[str, Any]:
        folders = [
            [self._folder(name, fold, seed) for fold in self.folds for seed in self.seeds]
            for name in self.recipes
        ]
        runs, first = [folder for each in folders for folder in each], self.first
        splits = f"{len(self.folds)} folds" if self.has_folds else "one split"
        design = f"{splits}, {counted(len(self.seeds), 'seed')}"
        if others := list(self.recipes)[1:]:
            design += f", and the same for {'the baseline ' * (not self._are_named)}"
            design += " and ".join(others)
        summary = first.details["summary"] | {"Study": f"{counted(len(runs), 'run')}: {design}"}
        return {
            **first.learner.details(),
            "dataset": first.dataset.name,
            "data_fingerprint": first.task.data_fingerprint,
            "class_names": first.dataset.class_names,
            "title": first.details["title"],
            "summary": summary,
            "main_run": runs[0],
            "runs": runs,
            "ensemble": folders[0],
            "seeds": [int(seed) for seed in self.seeds],
            "recipes": self.recipes if self._are_named else None,
        }


def _checked(recipes: Mapping[str, Settings], shared: Recipe) -> dict[str, Settings]:
    if not recipes:
        raise CapsjaxError("`recipes` is empty. Name at least one, as {'default': {}}.")
    if shared.evidence.baseline:
        raise CapsjaxError("Name the baseline among the `recipes`, and leave --baseline out.")
    if len({_as_folder(name).casefold() for name in recipes}) < len(recipes):
        raise CapsjaxError("The recipes' names must differ in more than case and punctuation.")
    for name, settings in recipes.items():
        if fixed := sorted(_SHARED & settings.keys()):
            raise CapsjaxError(
                f"The recipe {name} sets --{fixed[0]}, which all must share. Pass it to `compare`."
            )
    return {name: shared.converted(settings) for name, settings in recipes.items()}


def _with_its_twin(config: Recipe, baseline: bool) -> dict[str, Settings]:
    model, spec = config.network.model, MODELS.spec(config.network.model)
    if baseline and not spec.has_capsules:
        raise CapsjaxError(f"--model={model} is itself a baseline. Leave one flag out.")
    return {name: {"model": name} for name in (model, *[spec.twin] * baseline)}


def _as_folder(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:100]
