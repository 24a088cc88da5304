"""The models of a study's folds and seeds, which predict together."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from capsjax.console import say
from capsjax.data.own import OWN
from capsjax.errors import CapsjaxError
from capsjax.inference.run import Run
from capsjax.inference.splits import SplitReader
from capsjax.tasks import Predictions
from capsjax.tasks.uncertainty import Trials

_OF_THE_SCORING = ("split", "threshold", "eval_examples")


@dataclasses.dataclass(frozen=True)
class Ensemble(Run):
    """A `Run` whose answers are the mean of its `members`'. Its other attributes are the first's.

    It gives no poses and no drawings, as each model has a space of poses of its own.
    """

    members: Sequence[Run] = ()

    @classmethod
    def of(cls, members: Sequence[Run]) -> "Ensemble":
        """They must take the same stored examples, as the runs of one study do."""
        fields = {x.name: getattr(members[0], x.name) for x in dataclasses.fields(Run)}
        return cls(**fields, members=members)

    @property
    def has_decoder(self) -> bool:
        return False

    def evaluate(self, data_dir: str | os.PathLike | None = None, **options: Any) -> dict[str, Any]:
        """As for a `Run`. On the data of the folds, each model is scored on its own test."""
        folds = {member.config.get("fold") for member in self.members}
        if len(folds) == 1 or not self._are_its_own(data_dir, options):
            return super().evaluate(data_dir, **options)
        if options.get("split") == "all":
            raise CapsjaxError("These models learnt those data. --split=test scores each one once.")
        say("These are the study's own data, so each model is scored alone, on its own fold.")
        options["split"] = options.get("split") or "test"
        by_seed: dict[int, list] = {}
        for member in self.members:
            _, task, scored, _ = member._test(data_dir, **options)
            by_seed.setdefault(member.config["seed"], []).append(scored)
        tests = Trials(task, list(by_seed.values()), self.config["folds"])
        counted = {"split": options["split"], "examples": len(tests.joined[0].units)}
        # The folds' other splits overlap, so their examples are not independent.
        return counted | (tests.result() if options["split"] == "test" else tests.figures)

    def _are_its_own(self, data_dir: str | os.PathLike | None, options: dict[str, Any]) -> bool:
        given = {"data_dir": data_dir, "labels": options.get("labels")}
        if options.get("dataset", OWN) not in (OWN, self.config.get("dataset")):
            return False
        if all(
            not path or os.path.realpath(path) == os.path.realpath(self.config.get(name) or "")
            for name, path in given.items()
        ):
            return True
        source = {k: x for k, x in options.items() if k not in _OF_THE_SCORING}
        return self._reader.is_as_trained(source | {"data_dir": data_dir and os.fspath(data_dir)})

    @property
    def _reader(self) -> SplitReader:
        has_folds = len({member.config.get("fold") for member in self.members}) > 1
        return dataclasses.replace(super()._reader, tests_none_of_its_own=has_folds)

    @functools.cached_property
    def _device_variables(self) -> Any:
        return [member._device_variables for member in self.members]

    def _predictions(self, variables: Any, examples: Array) -> Predictions:
        each = [
            x._predictions(own, examples) for x, own in zip(self.members, variables, strict=True)
        ]
        stacked = jax.tree.map(lambda *rows: jnp.stack(rows), *each)
        return self.task.combined({name: x for name, x in stacked.items() if name != "poses"})
