"""A run directory: what it is a run of, and its small files."""

import contextlib
import dataclasses
import glob
import hashlib
import io
import json
import os
import platform
import zipfile
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any

import numpy as np
from etils import epath

import capsjax
from capsjax.config import Config, Settings, as_text
from capsjax.errors import CapsjaxError
from capsjax.storage import migration, old_splits, splits
from capsjax.storage.checkpoints import Checkpoints
from capsjax.storage.files import as_path, is_remote, read_file, read_json, write_file, write_json
from capsjax.storage.splits import StoredSplits, Survey

FORMAT_VERSION = 3
FAMILIARITY, CASES, _BACKBONE = "familiarity.npz", "test_cases.csv", "backbone.npz"
RUNS_OWN = (
    *("config.json", "result.json", "metrics.jsonl", splits.FILE, FAMILIARITY, "report.html"),
    *("checkpoints", "figures", "tensorboard", CASES, _BACKBONE),
)


@dataclasses.dataclass(frozen=True)
class Description:
    """What `config.json` says about a run.

    Attributes:
        experiment: its name.
        config: all of its options.
        details: any other JSON values that readers need, such as class names.
        splits: the examples of each split, if the run made them of a user's data.
        is_complete: whether the options say all about the task. If not, its code is checked.
    """

    experiment: str
    config: Config
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    splits: StoredSplits | None = None
    is_complete: bool = False

    @property
    def plugins(self) -> dict[str, str]:
        """A checksum of the code of each plugin that the run uses."""
        return self.config.plugin_checksums() | self.details.get("plugins", {})

    @property
    def default_workdir(self) -> str:
        """The run in `runs/` that has these settings, or else a new `runs/NAME-HASH`.

        The plugins' code counts too, and so does any `data_fingerprint` among the details.
        """
        data = self.details.get("data_fingerprint")
        identity = json.dumps([self.config.identity(), self.plugins, data], sort_keys=True)
        name = f"runs/{self.experiment}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
        # A release that adds an option changes the hash, and must still find the run.
        for place in (name, *sorted(glob.glob(f"runs/{self.experiment}-{'[0-9a-f]' * 8}"))):
            with contextlib.suppress(CapsjaxError):
                stored = RunDirectory(place).require_config()
                is_same = not conflicts(stored, self.config) and not edited(stored, self.plugins)
                if is_same and data in (None, stored.get("data_fingerprint")):
                    return place
        return name


class RunDirectory:
    """The files of one run, on a disk or at an address such as `gs://bucket/run`."""

    def __init__(self, address: str | os.PathLike) -> None:
        self.path = as_path(address)
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def __str__(self) -> str:
        return str(self.path)

    def read_config(self) -> dict[str, Any] | None:
        """The contents of `config.json` in today's format, or None if no run has started here."""
        path = self.path / "config.json"
        stored = read_json(path)
        if stored is None:
            return None
        version = stored.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise CapsjaxError(
                f"{path} has format_version {version}, but capsjax {capsjax.__version__} reads "
                f"only up to {FORMAT_VERSION}. Upgrade capsjax."
            )
        if not isinstance(version, int) or not {"experiment", "config"} <= set(stored):
            raise CapsjaxError(f"{path} was not written by capsjax. Pass another --workdir.")
        return migration.migrated(stored, self.path)

    def require_config(self) -> dict[str, Any]:
        """The contents of `config.json`, which must exist."""
        if stored := self.read_config():
            return stored
        raise CapsjaxError(f"There is no run in {self}: it has no config.json.")

    def check_replaces_nothing(self) -> None:
        """Refuses a folder without a run in which a run would write over something."""
        if self.read_config():
            return
        places = (self.path / name for name in RUNS_OWN)
        if taken := [x.name for x in places if x.exists() and (not x.is_dir() or any(x.iterdir()))]:
            raise CapsjaxError(
                f"{self} has no config.json, so it is no run, but it has {', '.join(taken)}, "
                "which a run would replace. Pass another --workdir."
            )

    def check_same_run(self, description: Description) -> dict[str, Any] | None:
        """Refuses a directory that holds another run, and returns what it has stored."""
        stored = self.read_config()
        if stored is None:
            self.check_replaces_nothing()
            return None
        if stored["experiment"] != description.experiment:
            raise CapsjaxError(
                f"{self} holds a run of {stored['experiment']}, not of {description.experiment}. "
                "Pass another --workdir."
            )
        self.check_same_settings(stored, description.config)
        if names := edited(stored, description.plugins):
            raise CapsjaxError(
                f"The code of the {' and the '.join(names)} has changed since the run in {self} "
                "began. Pass another --workdir to train the new code."
            )
        if any(
            stored.get(x) != description.details.get(x) for x in ("dataset", "data_fingerprint")
        ):
            raise CapsjaxError(
                f"The run in {self} was started on other data or other weights, and a run never "
                "changes its data.\nCheck --data_dir and --init_from, or pass another --workdir."
            )
        return stored

    def check_same_settings(self, stored: Settings, config: Config) -> None:
        """Refuses, by name, each option that differs from the run's and may not."""
        if found := conflicts(stored, config):
            raise CapsjaxError(
                f"{self} holds a run with other settings: {'; '.join(found)}.\n"
                "Leave those out to resume it, or pass another --workdir."
            )

    def read_splits(self, surveys: Iterable[Survey] = ()) -> StoredSplits | None:
        """The examples of each split, if the run made its splits of a user's data.

        Args:
            surveys: of data that may be the run's. They are taken only as far as they are needed.
        """
        if found := StoredSplits.read(self.path):
            return found
        stored = self.require_config()
        if "migrated_from" not in stored or "split_seed" not in stored["config"]:
            return None
        return next(filter(None, (old_splits.recovered(stored, x) for x in surveys)), None)

    def listed_files(self) -> list[str]:
        """The files of the examples and masks of this run, or of this study's main run."""
        found = StoredSplits.read(self.path / self.require_config().get("main_run", ""))
        names = (
            x.get(key, "") for x in (found.lines if found else ()) for key in ("example", "mask")
        )
        return [name for name in names if os.path.isabs(name) or is_remote(name)]

    def write_config(self, description: Description) -> None:
        """Writes `config.json`, after any splits."""
        if description.splits:
            description.splits.write(self.path)
        versions = {name: metadata.version(name) for name in ("jax", "flax", "optax", "numpy")}
        versions |= {"capsjax": capsjax.__version__, "python": platform.python_version()}
        stored = {
            "format_version": FORMAT_VERSION,
            "experiment": description.experiment,
            "config": description.config.to_dict(),
            "ignored": sorted(description.config.ignored().keys() & description.config.to_dict()),
            **description.details,
            "plugins": description.plugins,
            "versions": versions,
        }
        write_json(self.path / "config.json", stored)

    def read_backbone(self) -> dict[str, np.ndarray]:
        """The weights of a frozen backbone, which no checkpoint repeats, if the run has one."""
        if (data := read_file(self.path / _BACKBONE)) is None:
            return {}
        try:
            return dict(np.load(io.BytesIO(data)))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise CapsjaxError(f"{self.path / _BACKBONE} is damaged: {error}") from error

    def write_backbone(self, weights: Any) -> None:
        """Stores them, unless it has. Runs in one folder share the file, if it can be linked."""
        if (path := self.path / _BACKBONE).exists():
            return
        np.savez(buffer := io.BytesIO(), **dict(sorted(weights.items())))
        data, beside = buffer.getvalue(), glob.escape(str(self.path.parent))
        for other in glob.iglob(f"{beside}/*/{_BACKBONE}"):
            with contextlib.suppress(OSError):
                own, theirs = os.stat(self.path), os.stat(other)
                is_alike = (theirs.st_uid, theirs.st_size) == (own.st_uid, len(data))
                if is_alike and as_path(other).read_bytes() == data:
                    return os.link(other, path)
        write_file(path, data)

    def read_result(self) -> dict[str, Any] | None:
        """The contents of `result.json`, or None if the run has never finished."""
        return read_json(self.path / "result.json")

    def write_result(self, result: Mapping[str, Any]) -> None:
        """Writes `result.json`."""
        write_json(self.path / "result.json", dict(result))


def conflicts(stored: Settings, config: Config) -> list[str]:
    """In words, how the options that define a run differ from those in its `config.json`."""
    then = {field.name: field.default for field, _ in config.options()} | stored["config"]
    now = config.identity()
    differing = [name for name in now if json.loads(json.dumps(then[name])) != now[name]]
    # Another model has other sizes too, which nobody asked for.
    causes = [name for name in differing if name in ("task", "input", "model", "routing")]
    return [
        f"--{x} is {_shown(then[x])} there but {_shown(now[x])} here" for x in causes or differing
    ]


def edited(stored: Settings, plugins: Mapping[str, str]) -> list[str]:
    """The plugins whose code is no longer what the run with this `config.json` used."""
    return [name for name, x in plugins.items() if stored.get("plugins", {}).get(name, x) != x]


def _shown(value: Any) -> str:
    return "unset" if value in (None, [], "") else as_text(value)


def is_a_run(folder: epath.Path) -> bool:
    """Whether a run is in `folder`, or is just starting there."""
    if not (folder / "config.json").exists():
        marks = [name for name in (".lock", ".lease") if (folder / name).exists()]
        return bool(marks) and all(path.name in marks for path in folder.iterdir())
    try:
        return bool(RunDirectory(folder).read_config())
    except CapsjaxError:  # that config.json is another program's
        return False


def run_that_owns(path: epath.Path) -> RunDirectory | None:
    """The run that has `path` among its own files, whether or not it has written it yet."""
    for place in (path, *path.parents):
        if place.name in (*RUNS_OWN, ".lock", ".lease") and is_a_run(place.parent):
            return RunDirectory(place.parent)
    return None
