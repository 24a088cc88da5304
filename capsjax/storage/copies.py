"""A run's files in memory, and a copy of them in another directory."""

from collections.abc import Iterator, Mapping

from etils import epath

from capsjax.errors import CapsjaxError
from capsjax.storage.directory import RUNS_OWN, RunDirectory
from capsjax.storage.files import read_file, reading, write_file


def files_of(directory: RunDirectory) -> dict[str, bytes]:
    """The run's own files by their relative paths, with only the checkpoints that it needs."""
    latest = directory.checkpoints.latest()
    steps = {latest.step, directory.checkpoints.chosen_step(latest)} if latest else set()
    names = [x for x in RUNS_OWN if x != "checkpoints"] + [f"checkpoints/{x}" for x in steps]
    with reading(directory.path):
        return dict(each for name in names for each in _below(directory.path, name))


def write_copy(files: Mapping[str, bytes], directory: RunDirectory) -> None:
    """Refuses to replace another run. `result.json` comes last, as it marks a run as finished."""
    if not directory.read_config() and directory.path.is_dir() and any(directory.path.iterdir()):
        raise CapsjaxError(f"{directory} is not empty. Save the run in a folder of its own.")
    # What is already there may be an earlier copy of this run, finished or not.
    if any(read_file(directory.path / name) not in (None, x) for name, x in files.items()):
        raise CapsjaxError(f"{directory} holds another run. Save this one elsewhere.")
    for name in sorted(files, key=lambda x: (x != "config.json", x.endswith("result.json"))):
        write_file(directory.path / name, files[name])


def _below(folder: epath.Path, name: str) -> Iterator[tuple[str, bytes]]:
    if (folder / name).is_dir():
        for path in (folder / name).iterdir():
            yield from _below(folder, f"{name}/{path.name}")
    elif (data := read_file(folder / name)) is not None:
        yield name, data
