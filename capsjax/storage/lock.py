"""Keeps a second run out of a directory, without letting a killed run keep anyone out."""

import contextlib
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from etils import epath

from capsjax.console import say
from capsjax.errors import CapsjaxError
from capsjax.storage.files import (
    is_remote,
    make_directory,
    read_file,
    waits_for_store,
    write_file,
    writing,
)

RENEWAL_SECONDS = 5.0
_MISSED_RENEWALS = 3
_RELEASE_SECONDS = 10


class InUse(CapsjaxError):
    """Another run holds the directory."""

    def __init__(self, directory: epath.Path) -> None:
        super().__init__(
            f"Another run is using {directory}. Wait for it, or pass another --workdir."
        )


@contextlib.contextmanager
def exclusive(directory: epath.Path) -> Iterator[Callable[[], None]]:
    """Holds `directory`, and yields a function that raises if it has been lost since."""
    make_directory(directory)
    with contextlib.ExitStack() as held:
        if not is_remote(directory) and _lock_file(directory, held):
            yield lambda: None  # the system holds it until this process ends
        else:
            yield held.enter_context(_lease(directory))


def _lock_file(directory: epath.Path, held: contextlib.ExitStack) -> bool:
    """Takes the system's lock. False if this file system has none, as some clusters' do not."""
    if sys.platform == "win32":
        return False
    import fcntl

    with writing(directory):
        file = held.enter_context((directory / ".lock").open("ab"))
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InUse(directory) from None
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _lease(directory: epath.Path) -> Iterator[Callable[[], None]]:
    """A file that its holder keeps rewriting. One that stops changing is a dead run's."""
    path, name = directory / ".lease", uuid.uuid4().hex

    def read() -> str:
        return (read_file(path) or b"").decode(errors="replace")

    def renew() -> None:
        write_file(path, f"{name} {time.time()}".encode())

    def check() -> None:
        if not read().startswith(name):
            raise InUse(directory)

    def keep_renewing() -> None:
        # A renewal that arrived long after its check could overwrite a successor's lease.
        waits_for_store.set(False)
        while not released.wait(RENEWAL_SECONDS):
            # A store's hiccup must not end the renewals; `check` reports a lost lease.
            with contextlib.suppress(Exception):
                check()
                renew()
        with contextlib.suppress(OSError, CapsjaxError):
            check()
            path.unlink()

    if earlier := read():
        say(f"Checking whether the run that holds {directory} is alive.")
        for _ in range(_MISSED_RENEWALS):
            time.sleep(RENEWAL_SECONDS)
            if read() not in (earlier, ""):
                raise InUse(directory)
    renew()
    time.sleep(RENEWAL_SECONDS / 5)  # of two that start together, the later writer wins
    check()
    released = threading.Event()
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield check
    finally:
        released.set()
        renewer.join(_RELEASE_SECONDS)  # if the store is away, the lease just runs out
