"""Writes metrics and checkpoints during training. Only the leader does."""

import threading
import time
from collections.abc import Callable

from capsjax.console import warn
from capsjax.errors import CapsjaxError
from capsjax.storage import lock
from capsjax.storage.checkpoints import Progress
from capsjax.storage.directory import RunDirectory
from capsjax.storage.logs import MetricsLog, Record
from capsjax.training import saving
from capsjax.training.step import State

UPLOAD_SECONDS = 5.0
_CLOSING_SECONDS = 1.0  # if the store is away, the thread is left to give up by itself


class Recorder:
    """Writes each record and checkpoint at once, as suits a disk.

    The run is at `step`, and `saved` is its latest checkpoint.
    """

    def __init__(
        self, directory: RunDirectory, saved: Progress, step: int, check_lock: Callable[[], None]
    ) -> None:
        self._checkpoints, self._saved, self._check_lock = directory.checkpoints, saved, check_lock
        self._log = MetricsLog(directory.path, step)

    def log(self, records: list[Record]) -> None:
        """Adds lines of metrics."""
        self._log.write(records)

    def save(self, progress: Progress, state: State) -> None:
        """Adds a checkpoint, and deletes those that it makes needless."""
        self._check_lock()
        self._log.flush()
        saving.save_state(self._checkpoints, progress, state)
        # The one before stays too, with its best, in case the newest is ever damaged.
        kept = [step for each in (progress, self._saved) for step in (each.step, each.best_step)]
        self._check_lock()  # a save that waited out an outage may have outlived its lease
        self._checkpoints.keep_only([*kept, progress.extended_at])
        self._saved = progress

    def wait(self) -> None:
        """Returns once every checkpoint is in the directory."""

    def close(self) -> None:
        """Stops any writing in the background."""


class Uploader(Recorder):
    """Writes from a thread, so that training goes on while an object store is slow or away.

    Of the checkpoints that wait, only the newest and the best are kept. If writing has failed for
    too long, the next call raises the error.
    """

    def __init__(
        self, directory: RunDirectory, saved: Progress, step: int, check_lock: Callable[[], None]
    ) -> None:
        super().__init__(directory, saved, step, check_lock)
        self._changed = threading.Condition()
        self._records: list[Record] = []
        self._waiting: dict[Progress, State] = {}
        self._error: BaseException | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._keep_uploading, daemon=True)
        self._thread.start()

    def log(self, records: list[Record]) -> None:
        with self._changed:
            self._raise_any_error()
            self._records += records

    def save(self, progress: Progress, state: State) -> None:
        with self._changed:
            self._raise_any_error()
            best = {k: x for k, x in self._waiting.items() if k.step == progress.best_step}
            self._waiting = best | {progress: state}
            self._changed.notify_all()

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._error or not self._waiting)
            self._raise_any_error()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join(_CLOSING_SECONDS)

    def _raise_any_error(self) -> None:
        if self._error:
            raise self._error

    def _keep_uploading(self) -> None:
        try:
            while self._upload_patiently():
                pass
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _upload_patiently(self) -> bool:
        """Repeats `_upload` while it fails, even for lack of permission, which may come back."""
        from capsjax.storage import remote

        started, has_warned = time.monotonic(), False
        while True:
            try:
                return self._upload()
            except (CapsjaxError, OSError) as error:
                waited = time.monotonic() - started
                if isinstance(error, lock.InUse) or waited > remote.PATIENCE_SECONDS:
                    raise
                if not has_warned:
                    minutes = f"{remote.PATIENCE_SECONDS / 60:.0f} minutes"
                    warn(f"{error} Training goes on, and it is tried again for up to {minutes}.")
                has_warned = True
            time.sleep(remote.RETRY_SECONDS)

    def _upload(self) -> bool:
        """Writes the records and the oldest waiting checkpoint. False once it has been closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed, UPLOAD_SECONDS)
            if self._closed:
                return False
            records, self._records = self._records, []
            due = next(iter(self._waiting.items()), None)
        super().log(records)
        if due is None:
            self._check_lock()
            self._log.flush()
            return True
        super().save(*due)
        with self._changed:
            self._waiting.pop(due[0], None)
            self._changed.notify_all()
        return True
