"""Locks a run directory for a job, and checks that all its hosts are in the same run."""

import contextlib
import uuid
import zlib
from collections.abc import Callable, Iterator

import jax

from capsjax.errors import CapsjaxError
from capsjax.storage import lock
from capsjax.storage.directory import Description, RunDirectory
from capsjax.storage.files import write_file
from capsjax.training import parallel

# Hosts may also find their data in different places. Only the leader profiles.
_PER_HOST = ("offline", "profile")


@contextlib.contextmanager
def holding(directory: RunDirectory, description: Description) -> Iterator[Callable[[], None]]:
    """The leader locks the directory, and the other hosts prove that they are in the same run.

    It yields a function with which the leader can check that it still holds the lock.
    """
    checks: list[Callable[[], None]] = []
    parallel.from_leader(directory.check_replaces_nothing)  # before a lock is left in it
    with contextlib.ExitStack() as stack:
        parallel.from_leader(
            lambda: checks.append(stack.enter_context(lock.exclusive(directory.path)))
        )
        if jax.process_count() > 1:
            _check_hosts_share(directory)  # first, as a run there lends its settings
            _check_hosts_agree(description)
        yield checks[0] if checks else lambda: None


def _check_hosts_agree(description: Description) -> None:
    options = (x for x in description.config.options() if not x[0].metadata.get("is_path"))
    settings = {field.name: x for field, x in options if field.name not in _PER_HOST}
    mine = (settings, description.plugins, description.details.get("data_fingerprint"))
    checksums = parallel.gathered(zlib.crc32(repr(mine).encode()) // 2)
    if others := [str(index) for index, each in enumerate(checksums) if each != checksums[0]]:
        raise CapsjaxError(
            f"Process {', '.join(others)} has other flags or other data than process 0. "
            "Start every process with the same command."
        )


def _check_hosts_share(directory: RunDirectory) -> None:
    def leave_mark() -> str:
        name = f".shared-{uuid.uuid4().hex}"
        write_file(directory.path / name, b"")
        return name

    mark = directory.path / parallel.from_leader(leave_mark)
    seen = parallel.gathered(mark.exists())
    parallel.from_leader(mark.unlink)
    if not all(seen):
        blind = ", ".join(str(index) for index, sees in enumerate(seen) if not sees)
        raise CapsjaxError(
            f"The hosts do not share {directory}: process {blind} cannot see what process 0 "
            "writes.\nPass a --workdir on a shared file system, or an address such as gs://."
        )
