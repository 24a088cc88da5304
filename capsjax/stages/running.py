"""Carries out a plan: trains or resumes, tests, reports, and stores the result."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from capsjax.analysis import probes, words
from capsjax.analysis.layers import layer_table
from capsjax.data import Examples
from capsjax.data.examples import select
from capsjax.inference import Run
from capsjax.inference.familiarity import Reference
from capsjax.inference.loading import rebuild
from capsjax.inputs import INPUTS
from capsjax.models.network import FROZEN
from capsjax.order import example_indices
from capsjax.stages import encoding, examining, pacing, reporting
from capsjax.stages.planning import Plan, check_muon_has_kernels
from capsjax.storage.directory import FAMILIARITY, Description, RunDirectory
from capsjax.storage.files import write_file
from capsjax.tasks import TASKS, Learner, Scored, Trials
from capsjax.training import Evaluator, Trainer, parallel, started
from capsjax.training.evaluation import FEATURES
from capsjax.training.programs import Program, shared
from capsjax.training.task import Variables

# A run keeps these as they were at its first start.
_KEPT = {"input_facts", "pretrained"}
_PRETRAINED = "This model was pretrained ({}). Compare it only with others that were."
_NO_TEST_SPLIT = (
    "There is no test split, and so no test figure. The validation split chose the checkpoint, so "
    "its figures are a little optimistic."
)


class FinishedRun(NamedTuple):
    """A model that has been trained.

    Attributes:
        run: ready to predict.
        classifier: the model as it was trained, with its input and its task.
        result: the contents of its `result.json`.
        directory: where it is.
        scored: its test in detail, unless that was made at an earlier start.
        cases: a row for each tested example, if it is one of several runs.
    """

    run: Run
    classifier: Learner
    result: dict[str, Any]
    directory: RunDirectory
    scored: Scored | None = None
    cases: Sequence[examining.Case] = ()

    def measure(self, examples: Examples) -> dict[str, np.ndarray]:
        """Each example's metrics, losses and scores, computed on all devices."""
        batch_size = self.run.config["batch_size"] // self.run.config["accumulate"]
        measure = self.classifier.program(Learner.measure)
        return Evaluator(measure, batch_size)(self.run.variables, examples)


def carry_out(plan: Plan) -> FinishedRun:
    """Does what is left of the run in the plan's directory."""
    check_muon_has_kernels(plan)
    began, scored = plan.request.began or time.monotonic(), None
    frozen = encoding.frozen_variables(plan)
    task = encoding.on_tokens(plan, frozen) if frozen else plan.task
    directory = RunDirectory(plan.request.directory)
    if not parallel.from_leader(lambda: bool(directory.read_config() and directory.read_result())):
        parallel.from_leader(directory.check_replaces_nothing)
        encoding.encode_now(task.train, task.validation)
    if pacing.is_timed(plan.request):
        plan = plan._replace(request=pacing.within_its_time(plan.request, task, began))
    request = plan.request
    with started(task, request.config.training, directory.path, _description(plan)) as trainer:
        if frozen:
            parallel.from_leader(lambda: directory.write_backbone(frozen[FROZEN]))
        variables = trainer.train()
        stored = {"config": request.config.to_dict(), **trainer.description.details}
        run = rebuild(stored, {**variables, **frozen}, plan.learner.model)
        if not (result := reporting.earlier_result(request, trainer)):
            encoding.encode_now(task.test)
            run, scored = _examined(plan, trainer, run, variables)
            cases = examining.cases_of(plan, run, scored) if scored else []
            result = {**run.result, **examining.findings(cases, task.prefix)}
            _store_reference(trainer, variables)
            reporting.write_cases(directory, cases)
            draw = reporting.drawing(run, plan.dataset.test, scored, cases)
            reporting.report(request, directory, result, draw)
            trainer.finish(result)
    reporting.say_result(plan, result)
    run = run.kept_in(directory, result["steps"], result, request.is_temporary)
    return FinishedRun(run, plan.learner, result, directory, scored)


def _description(plan: Plan) -> Description:
    request, details = plan.request, plan.learner.details() | plan.details
    if weights := request.config.weights:
        details["pretrained"] = weights.name
    details |= {x: (request.stored or {})[x] for x in _KEPT & (request.stored or {}).keys()}
    description = request.description(
        dataset=plan.dataset.name,
        class_names=plan.dataset.class_names,
        **details,
        plugins=TASKS.plugin(details["task"]) | INPUTS.plugin(details["input"]),
        layers=shared(layer_table, Program.of(plan.task.init)),
    )
    splits = plan.data.splits if plan.data else None
    return dataclasses.replace(description, splits=splits, is_complete=True)


def _store_reference(trainer: Trainer, variables: Variables) -> None:
    """Writes what `familiarity` is measured against."""
    data: Any = trainer.task
    count = int(np.clip(16 * trainer.config.batch_size, 128, 1024))

    def features(examples: Examples) -> np.ndarray:
        some = example_indices(0, np.arange(min(len(examples), count)), len(examples))
        return trainer.measure(variables, select(examples, some), with_features=True)[FEATURES]

    train = features(data.train)
    held_out = data.validation or data.test
    train, others = (train, features(held_out)) if held_out else (train[::2], train[1::2])
    is_usable = len(others) and np.isfinite(train).all() and np.isfinite(others).all()
    path = trainer.directory.path / FAMILIARITY
    if is_usable:
        parallel.from_leader(lambda: write_file(path, Reference.of(train, others).as_bytes()))
    else:
        parallel.from_leader(lambda: path.unlink(missing_ok=True))


def _examined(
    plan: Plan, trainer: Trainer, run: Run, variables: Variables
) -> tuple[Run, Scored | None]:
    """The run with its `result`, and the test in detail."""
    (result, measured), task, scored, notes = trainer.test(variables), trainer.task, None, []

    def on_validation() -> dict[str, np.ndarray]:
        return (
            measured
            if task.test is task.validation
            else trainer.measure(variables, task.validation)
        )

    result |= examining.tuned_on_validation(plan, run, on_validation)
    run = dataclasses.replace(run, result=result)
    if measured:
        kind, scored = plan.learner.kind, examining.tested(plan, run, lambda: measured)
        result |= Trials(kind, [[scored]]).result(task.prefix) | scored.tables(kind)
        notes += [_NO_TEST_SPLIT] if task.test is task.validation else []
    if measured and reporting.wants_figures(plan.request):
        if probes.has_routing(run):
            result["routing_diagnostics"] = [probes.routing_diagnostics(run, plan.dataset.test)]
        if words.apply_to(run):
            result["words_of_each_class"] = words.words_of_each_class(run, plan.dataset.test)
    if pretrained := run.details.get("pretrained"):
        result["pretrained"] = pretrained
        notes.append(_PRETRAINED.format(pretrained))
    result |= {"notes": notes} | reporting.kept_warnings()
    return run, scored
