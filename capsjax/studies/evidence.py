"""A study of a user's data over folds and seeds, perhaps beside a baseline, in one directory."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from capsjax.analysis.gallery import Gallery, figures_of_task
from capsjax.console import counted, say, warn
from capsjax.data import Examples, labels_of
from capsjax.errors import CapsjaxError
from capsjax.inference import load
from capsjax.models import MODELS
from capsjax.storage.directory import RunDirectory
from capsjax.studies.finishing import kept_warnings, record, run_directory
from capsjax.studies.planning import OwnConfig, Plan, make_plan, train_plan
from capsjax.studies.pooling import Member, Pool, compared, verdict
from capsjax.studies.study import Request
from capsjax.studies.summary import doubt_size, doubt_test_split, say_summary
from capsjax.tables import as_table
from capsjax.tasks.uncertainty import headline_table
from capsjax.training import parallel

SEVERAL = "study"
"""The name of such a directory, which keeps it apart from that of a single run."""
_OF_THE_LENGTH = ("steps", "checkpoint_every", "spread_steps")
_ONE_RUN = {"seeds": 1, "baseline": False}


class _Slot(NamedTuple):
    """One run of the study. `fold` is None if there is one split."""

    model: str
    fold: int | None
    seed: int

    @property
    def name(self) -> str:
        return f"{self.model}{f'-fold{self.fold}' * bool(self.fold)}-seed{self.seed}"


def run_evidence(request: Request[OwnConfig]) -> dict[str, Any]:
    """Trains or resumes every run, and writes one result and one report for them all."""
    data = request.config.data
    stored = request.stored or {}
    place = RunDirectory(request.directory).path / stored["main_run"] if "runs" in stored else None
    first = make_plan(request.variant(place, **_ONE_RUN, fold=data.fold or (data.folds and 1)))
    whole = dataclasses.replace(request, study=dataclasses.replace(request.study, name=SEVERAL))
    whole = whole.supplying(first.request.supplied)
    whole = dataclasses.replace(whole, workdir=whole.directory_for(first.task.data_fingerprint))
    slots = _slots(whole.config)
    models = list(dict.fromkeys(slot.model for slot in slots))
    summary = first.summary | {"Study": f"{counted(len(slots), 'run')}: {_design(whole.config)}"}
    whole.refuse_ignored_flags()
    say_summary(summary)
    if not _has_folds(whole.config):
        doubt_test_split(first.data)
    details = {
        **first.learner.details(),
        "dataset": first.data.dataset.name,
        "data_fingerprint": first.task.data_fingerprint,
        "class_names": first.data.dataset.class_names,
        "title": first.title,
        "summary": summary,
        "main_run": slots[0].name,
        "runs": [slot.name for slot in slots],
        "ensemble": [slot.name for slot in slots if slot.model == models[0]],
    }
    with run_directory(whole, **details) as directory:
        members = {
            slot: _train(request, slot, directory, first if slot == slots[0] else None)
            for slot in slots
        }
        pools = [
            Pool(
                model,
                first.learner.kind,
                [members[x] for x in slots if x.model == model],
                data.folds,
            )
            for model in models
        ]
        result = _result(whole.config, pools)
        parallel.from_leader(lambda: directory.write_config(whole.description(**details)))
        draw = _drawing(directory, pools, first.data.dataset.test, details["task"])
        named = _renamed(result, "test_", first.task.prefix)
        record(directory, named, draw if whole.config.output.figures else None)
    _say_result(result, pools[0], directory)
    return named | kept_warnings()


def _has_folds(config: OwnConfig) -> bool:
    return bool(config.data.folds and not config.data.fold)


def _slots(config: OwnConfig) -> list[_Slot]:
    models, spec = [config.network.model], MODELS.spec(config.network.model)
    if config.evidence.baseline:
        if not spec.has_capsules:
            raise CapsjaxError(f"--model={models[0]} is itself a baseline. Leave one flag out.")
        models.append(spec.twin)
    folds = range(1, (config.data.folds or 0) + 1) if _has_folds(config) else [config.data.fold]
    seeds = range(config.training.seed, config.training.seed + config.evidence.seeds)
    return [_Slot(*each) for each in itertools.product(models, folds, seeds)]


def _design(config: OwnConfig) -> str:
    parts = [f"{config.data.folds} folds" if _has_folds(config) else "one split"]
    parts += [counted(config.evidence.seeds, "seed")]
    twin = MODELS.spec(config.network.model).twin
    return ", ".join(parts + [f"and the same for the baseline {twin}"] * config.evidence.baseline)


def _train(
    request: Request[Any], slot: _Slot, directory: RunDirectory, plan: Plan | None
) -> Member:
    say(f"\n{slot.name}")
    own = request.variant(directory.path / slot.name, **_ONE_RUN, **slot._asdict())
    if own.stored and not (plan and plan.request.stored):
        plan = None
    plan = plan or (_like_the_others(own, slot, directory) if request.stored else make_plan(own))
    plan = plan._replace(request=dataclasses.replace(plan.request, workdir=own.workdir))
    test = plan.data.dataset.test
    if slot.fold and plan.task.test is plan.task.validation:
        raise CapsjaxError(
            f"The run of --init_from learnt all of fold {slot.fold}. Pass fewer --folds."
        )
    finished = train_plan(plan)
    for warning in finished.result.get("warnings", []):  # those of a run that finished earlier
        warn(warning)
    scored = plan.learner.scored(finished.measure(test), plan.data.test_groups)
    result = _renamed(finished.result, plan.task.prefix, "test_")
    return Member(slot.name, slot.fold, result, scored, labels_of(test))


def _like_the_others(request: Request[Any], slot: _Slot, directory: RunDirectory) -> Plan:
    """The plan of a run in a stored study, with the splits and the choices of those begun."""
    runs = (RunDirectory(directory.path / name) for name in directory.require_config()["runs"])
    begun = [(stored["config"], run) for run in runs if (stored := run.read_config())]
    begun.sort(key=lambda each: each[0]["fold"] != slot.fold)
    if same := next((config for config, _ in begun if config["model"] == slot.model), None):
        own = () if same["fold"] == slot.fold else _OF_THE_LENGTH  # which follow from its examples
        kept = {name: x for name, x in request.study.lent(same).items() if name not in own}
        request = request if request.stored else request.supplying(kept)
    return make_plan(request, begun[0][1] if begun else None)


def _renamed(result: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    """Without a test split, the figures that a study pools are those of validation."""
    return {name.replace(old, new): x for name, x in result.items()}


def _result(config: OwnConfig, pools: list[Pool]) -> dict[str, Any]:
    own = pools[0]
    result: dict[str, Any] = own.result() | {"notes": [*own.members[0].result.get("notes", ())]}
    result |= {x: own.members[0].result[x] for x in own.members[0].result.keys() & {"pretrained"}}
    result |= {"folds": len(own.by_fold), "seeds": config.evidence.seeds}
    if len(own.members) > 1:
        over = "Each example is tested once for each seed. " * _has_folds(config)
        result["notes"].append(
            f"{over}The figures are those of {len(own.members)} runs, each tested alone."
            + " Tables of classes and curves are of the first seed." * (config.evidence.seeds > 1)
        )
    if _has_folds(config):
        groups = own.units if own.units < result["test_examples"] else None
        doubt_size(own.kind, result["test_examples"], groups)
    if len(pools) > 1 and own.headlines:
        result |= compared(*pools)
        result["notes"].append(verdict(*pools))
    return result | {"runs": [row for pool in pools for row in pool.rows()]}


def _drawing(
    directory: RunDirectory, pools: list[Pool], test: Examples, task: str
) -> Callable[[Gallery], None]:
    def draw(gallery: Gallery) -> None:
        from capsjax.analysis import curves

        own = pools[0]
        if values := {name: {x.model: x.values(name) for x in pools} for name in own.headlines}:
            caption = (
                "A dot is a run, and a bar the mean. Lines join runs of the same fold and seed."
            )
            gallery.add("each_run", curves.of_each_run(values), caption)
        run = load(directory.path / own.members[0].name)
        if draw_pooled := figures_of_task(task, pooled=True):
            draw_pooled(gallery, run, own.predictions())
        elif draw_first := figures_of_task(task):
            draw_first(gallery, run, test, own.members[0].scored.kept)

    return draw


def _say_result(result: dict[str, Any], own: Pool, directory: RunDirectory) -> None:
    lines = ["", as_table(result["runs"]), "", headline_table(own.kind, result)]
    say("\n".join([*lines, *result["notes"], f"Study directory: {directory} (see report.html)"]))
