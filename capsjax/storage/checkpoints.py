"""Orbax checkpoints, with checksums that tell a damaged one from a good one.

One process reads and writes them, as NumPy arrays, so they belong to no set of devices.
"""

import contextlib
import dataclasses
import json
import os
import pathlib
import re
import tempfile
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from etils import epath

from capsjax.console import warn
from capsjax.errors import CapsjaxError
from capsjax.storage import arrays
from capsjax.storage.files import is_remote, read_file, reading, write_file, write_json, writing

_MANIFEST = "manifest.json"
_CONTENTS = {_MANIFEST, "variables", "optimizer", "_CHECKPOINT_METADATA", "commit_success.txt"}


@dataclasses.dataclass(frozen=True)
class Progress:
    """Where training stands, beyond what the arrays say.

    Attributes:
        step: the number of updates done.
        best_step: the checkpoint that did best on the validation split, if there is one.
        best_score: its figure there.
        validations_since_best: for stopping early.
        stopped_early: whether validation ended the run.
        seconds_per_step: the median, without compilation.
        training_seconds: the time in training steps, over all starts.
        step_bytes: the memory that a step needs on each device, by XLA's account.
        extended_at: the step at which the run was last made longer. Its checkpoint is kept.
    """

    step: int = 0
    best_step: int | None = None
    best_score: float | None = None
    validations_since_best: int = 0
    stopped_early: bool = False
    seconds_per_step: float | None = None
    training_seconds: float = 0.0
    step_bytes: int | None = None
    extended_at: int | None = None


class Checkpoints:
    """The folder `checkpoints/`: one subfolder a step.

    While a step is being written or deleted, a file `STEP.partial` stands beside it and readers
    ignore it. That needs no renaming, which object stores cannot do atomically. Anything else in
    the folder, such as a copy of a checkpoint, is the user's and is never deleted.
    """

    def __init__(self, directory: epath.Path) -> None:
        self.directory = directory

    def steps(self) -> list[int]:
        """The finished checkpoints, oldest first."""
        names = self._names()
        return sorted(int(x) for x in names if _is_step(x) and f"{x}.partial" not in names)

    def save(self, progress: Progress, trees: dict[str, Any]) -> None:
        """Writes `{name: pytree of NumPy arrays}`. A failure leaves earlier checkpoints alone."""
        folder = self.directory / str(progress.step)
        if not self._may_delete(progress.step):
            raise CapsjaxError(
                f"{folder} was not written by this run, which needs that name for a checkpoint. "
                "Rename it, and run the same command again."
            )
        with self._unfinished(progress.step), _staged(folder) as local, writing(folder):
            arrays.write(local, trees)
            checksums = {}
            for path in sorted(filter(pathlib.Path.is_file, local.rglob("*"))):
                name, data = path.relative_to(local).as_posix(), path.read_bytes()
                checksums[name] = zlib.crc32(data)
                if is_remote(folder):
                    write_file(folder / name, data)
                else:
                    with path.open("ab") as file:
                        os.fsync(file.fileno())
            manifest = {"progress": dataclasses.asdict(progress), "crc32": checksums}
            write_json(folder / _MANIFEST, manifest)

    def keep_only(self, steps: Collection[int | None]) -> None:
        """Deletes every other checkpoint, and the remains of unfinished ones."""
        names = {name.removesuffix(".partial") for name in self._names()}
        for step in {int(name) for name in names if _is_step(name)} - set(steps):
            if self._may_delete(step):
                with self._unfinished(step):
                    pass

    def latest(self) -> Progress | None:
        """The newest checkpoint that is whole, with a warning for each damaged one after it."""
        steps = self.steps()
        for step in reversed(steps):
            if progress := self._verified(step):
                if step != steps[-1]:
                    warn(f"Falling back to the checkpoint of step {step}.")
                return progress
        if steps:
            raise CapsjaxError(
                f"Every checkpoint in {self.directory} is damaged. Restore one from a backup, "
                "or move the folder away to start again."
            )
        return None

    def chosen_step(self, latest: Progress) -> int:
        """The checkpoint that stands for the run: the best on validation, or else the latest."""
        if latest.best_step in (None, latest.step):
            return latest.step
        if best := self._verified(latest.best_step):
            return best.step
        warn(f"The best checkpoint is lost, so that of step {latest.step} is used.")
        return latest.step

    def load(self, step: int, names: Collection[str]) -> dict[str, Any]:
        """The named pytrees of one checkpoint, as nested dictionaries of NumPy arrays."""
        folder = self.directory / str(step)
        with _staged(folder) as local:
            if is_remote(folder):
                for name in json.loads(_part(folder, _MANIFEST))["crc32"]:
                    if name.partition("/")[0] in names:
                        write_file(epath.Path(local / name), _part(folder, name))
            return arrays.read(local, names)

    def _names(self) -> set[str]:
        with reading(self.directory), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return {path.name for path in self.directory.iterdir()}
        return set()

    def _may_delete(self, step: int) -> bool:
        """Whether the folder of this step's name is missing, empty, or a run's own work."""
        names, folder = self._names(), self.directory / str(step)
        if str(step) not in names or f"{step}.partial" in names:
            return True
        with contextlib.suppress(ValueError, KeyError, TypeError):
            return json.loads(_part(folder, _MANIFEST))["progress"]["step"] == step
        with reading(folder):  # a damaged checkpoint, or a folder of the user's
            return folder.is_dir() and {x.name for x in folder.iterdir()} <= _CONTENTS

    def _verified(self, step: int) -> Progress | None:
        folder = self.directory / str(step)
        try:
            manifest = json.loads(_part(folder, _MANIFEST))
            for name, checksum in manifest["crc32"].items():
                if zlib.crc32(_part(folder, name)) != checksum:
                    raise ValueError(f"{name} fails its checksum")
            progress = Progress(**manifest["progress"])
            if progress.step != step:
                raise ValueError(f"it is a copy of step {progress.step}")
            return progress
        except CapsjaxError:
            raise  # what cannot be read just now may well be whole
        except (ValueError, KeyError, TypeError) as error:
            warn(f"The checkpoint {folder} is damaged: {str(error).rstrip('.')}.")
            return None

    @contextlib.contextmanager
    def _unfinished(self, step: int) -> Iterator[None]:
        """Empties the step's place, and hides it from readers until the block succeeds."""
        marker = self.directory / f"{step}.partial"

        def clear() -> None:
            for path in self.directory.iterdir():
                is_orbax_draft = path.name.startswith(f"{step}.orbax-checkpoint-tmp")
                if (path.name == str(step) or is_orbax_draft) and path.is_dir():
                    path.rmtree(missing_ok=True)

        write_file(marker, b"")
        with writing(self.directory):
            clear()
            try:
                yield
            except CapsjaxError:
                # Give a full disk its space back. Orbax's other threads may still be writing, and
                # what they leave is hidden by the marker until the next start deletes it.
                with contextlib.suppress(OSError):
                    clear()
                raise
            marker.unlink(missing_ok=True)


def _is_step(name: str) -> bool:
    """Whether `name` is a step as a run writes it, and not, say, `004`."""
    return bool(re.fullmatch("0|[1-9][0-9]*", name))


def _part(folder: epath.Path, name: str) -> bytes:
    if (data := read_file(folder / name)) is None:
        raise ValueError(f"{name} is missing")
    return data


@contextlib.contextmanager
def _staged(folder: epath.Path) -> Iterator[pathlib.Path]:
    """A local path for Orbax: `folder` itself, or a temporary one if that is in an object store."""
    if not is_remote(folder):
        yield pathlib.Path(folder)
        return
    with tempfile.TemporaryDirectory(prefix="capsjax-") as temporary:
        yield pathlib.Path(temporary, folder.name)
