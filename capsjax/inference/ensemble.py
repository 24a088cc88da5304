"""The models of a study's folds and seeds, which predict together."""

import dataclasses
import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from capsjax.console import say
from capsjax.data.own import OWN
from capsjax.errors import CapsjaxError
from capsjax.inference.run import Run
from capsjax.inference.splits import SplitReader, TestData
from capsjax.models import Classification
from capsjax.tasks import ClassificationTask, Predictions, TaskKind
from capsjax.tasks.calibration import Calibration
from capsjax.tasks.uncertainty import Trials
from capsjax.training.evaluation import FEATURES
from capsjax.training.programs import Program


@dataclasses.dataclass(frozen=True, repr=False)
class Ensemble(Run):
    """A `Run` whose answers are the mean of its `members`'. Its other attributes are the first's.

    It gives no poses and no drawings, as each model has a space of poses of its own. Its
    familiarity, and the objects that it finds in a scene, are its first member's.
    """

    members: Sequence[Run] = ()

    @classmethod
    def of(cls, members: Sequence[Run], result: Mapping[str, Any] | None = None) -> "Ensemble":
        """They must take the same stored examples, as the runs of one study do."""
        fields: Any = {x.name: getattr(members[0], x.name) for x in dataclasses.fields(Run)}
        return cls(**fields | {"result": result or {}}, members=members)

    @property
    def has_decoder(self) -> bool:
        return False

    def explanations(self, examples: Any) -> np.ndarray:
        return np.mean([member.explanations(examples) for member in self.members], 0)

    def finder(self, *options: Any) -> Any:
        return self.members[0].finder(*options)

    def __repr__(self) -> str:
        text = super().__repr__().replace("Run", f"Ensemble of {len(self.members)}", 1)
        first = self.details.get("directory", "")
        return text.replace(first, os.path.dirname(first))

    def _evaluated(
        self, task: TaskKind, source: TestData, split: str | None, count: int | None
    ) -> dict[str, Any]:
        """On the data of the folds, each model is scored on its own test."""
        if not self._has_folds or not self._are_its_own(source):
            return super()._evaluated(task, source, split, count)
        if split == "all":
            raise CapsjaxError("These models learnt those data. --split=test scores each one once.")
        say("These are the study's own data, so each model is scored alone, on its own fold.")
        split, by_seed = split or "test", dict[int, list]()
        for member in self.members:
            asked: Any = getattr(task, "threshold", None)
            own = {} if asked == getattr(self.task, "threshold", None) else {"threshold": asked}
            its_task = dataclasses.replace(member.task, settings=task.settings, **own)
            _, scored = member._scored(its_task, source, split, count)
            by_seed.setdefault(member.config["seed"], []).append(scored)
        tests = Trials(task, list(by_seed.values()), self.config["folds"])
        counted = {"split": split, "examples": len(tests.joined[0].units)}
        # The folds' other splits overlap, so their examples are not independent.
        return counted | (tests.result() if split == "test" else tests.figures)

    def _are_its_own(self, source: TestData) -> bool:
        if source.settings.get("dataset", OWN) not in (OWN, self.config.get("dataset")):
            return False
        places = {name: source.settings.get(name) for name in ("data_dir", "labels")}
        is_same_place = not source.given and all(
            not path or os.path.realpath(path) == os.path.realpath(self.config.get(name) or "")
            for name, path in places.items()
        )
        return is_same_place or self._reader.is_as_trained(source)

    def _files(self) -> dict[str, bytes]:
        """Each member in a folder of its own, as in a study."""
        by_folder = {f"member-{k}": member._files() for k, member in enumerate(self.members)}
        folders, first = list(by_folder), json.loads(by_folder["member-0"]["config.json"])
        config = first | {"main_run": folders[0], "runs": folders, "ensemble": folders}
        own = {"config.json": config, "result.json": self.result}
        files = {f"{x}/{name}": data for x in folders for name, data in by_folder[x].items()}
        return files | {name: json.dumps(x, indent=2).encode() for name, x in own.items()}

    @property
    def _has_folds(self) -> bool:
        return len({member.config.get("fold") for member in self.members}) > 1

    @property
    def _reader(self) -> SplitReader:
        return dataclasses.replace(super()._reader, tests_none_of_its_own=self._has_folds)

    def _calibration(self, task: ClassificationTask) -> Calibration:
        return Calibration(*np.median([x._calibration(task) for x in self.members], 0).tolist())

    @functools.cached_property
    def _device_variables(self) -> Any:
        return [member._device_variables for member in self.members]

    @property
    def _program(self) -> Program:
        return Program.of(self._predictions)

    def _predictions(self, variables: Any, examples: Array) -> Predictions:
        """Means, and votes where the answers are whole numbers."""
        each = [
            x._predictions(own, examples) for x, own in zip(self.members, variables, strict=True)
        ]
        stacked = {
            x: jnp.stack([own[x] for own in each]) for x in each[0] if x not in ("poses", FEATURES)
        }
        features = {FEATURES: each[0][FEATURES]}  # which the first's `reference` is for
        if self.task.is_dense:
            return self.task.predictions(Classification(stacked["scores"].mean(0))) | features
        joined = {
            name: x.mean(0) if jnp.issubdtype(x.dtype, jnp.floating) else _commonest(x)
            for name, x in stacked.items()
        }
        if "angles" in stacked:  # one model's pose, as the mean of poses that differ is none
            own = (stacked["scores"].argmax(-1) == joined["scores"].argmax(-1)[None]).argmax(0)
            rows = jnp.arange(len(own))
            joined |= {name: stacked[name][own, rows] for name in ("angles", "positions", "sizes")}
        return joined | features


def _commonest(answers: Array) -> Array:
    votes = (answers[:, None] == answers[None]).sum(0)
    return jnp.take_along_axis(answers, votes.argmax(0)[None], 0)[0]
