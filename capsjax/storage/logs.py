"""The curves of a run: `metrics.jsonl`, and with tensorboardX the same for TensorBoard."""

import functools
import importlib.util
import json
import os
import struct
import time
import warnings
from types import ModuleType
from typing import Any

from etils import epath

from capsjax.storage.files import GrowingFile, read_file

Record = dict[str, Any]


def read_metrics(directory: epath.Path) -> list[Record]:
    """The whole lines of a run's `metrics.jsonl`. One that a kill cut short is left out."""
    records = []
    for line in (read_file(directory / "metrics.jsonl") or b"").splitlines():
        try:
            record = json.loads(line)
        except ValueError:
            continue
        if isinstance(record, dict) and "step" in record:
            records.append(record)
    return records


class MetricsLog:
    """Writes records. It first drops those after `step`, which the run is about to repeat."""

    def __init__(self, directory: epath.Path, step: int) -> None:
        kept = [record for record in read_metrics(directory) if record["step"] <= step]
        self._lines = GrowingFile(directory / "metrics.jsonl", b"".join(map(_line, kept)))
        self._events: GrowingFile | None = None
        self._directory = directory
        self._first_step = step + 1
        self._has_tensorboard = importlib.util.find_spec("tensorboardX") is not None

    def write(self, records: list[Record]) -> None:
        """Adds records, each with a `step` and any numbers."""
        if not records:
            return
        self._lines.append(b"".join(map(_line, records)))
        if not self._has_tensorboard:
            return
        if self._events is None:
            name = f"events.out.tfevents.{time.time_ns() // 1000}.capsjax"
            # A new session makes TensorBoard forget what an earlier start logged from here on.
            header = _event(file_version="brain.Event:2")
            header += _event(step=self._first_step, session_log={"status": "START"})
            self._events = GrowingFile(self._directory / "tensorboard" / name, header)
        self._events.append(b"".join(map(_scalars, records)))

    def flush(self) -> None:
        """Makes the records durable. A checkpoint must never be ahead of them."""
        self._lines.flush()
        if self._events is not None:
            self._events.flush()


def _line(record: Record) -> bytes:
    return (json.dumps(record) + "\n").encode()


def _scalars(record: Record) -> bytes:
    values = [{"tag": tag, "simple_value": x} for tag, x in record.items() if tag != "step"]
    return _event(step=record["step"], summary={"value": values})


def _event(**fields: Any) -> bytes:
    """One framed event. tensorboardX's own writer has a thread that hides a full disk."""
    tensorboard = _tensorboard()
    data = tensorboard.proto.event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
    checksum = tensorboard.record_writer.masked_crc32c
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", checksum(part)) for part in parts)


@functools.cache
def _tensorboard() -> ModuleType:
    """Imported late, as that takes seconds, and without the variable and filters that it adds."""
    was_set = "CRC32C_SW_MODE" in os.environ
    with warnings.catch_warnings():
        import tensorboardX.proto.event_pb2
        import tensorboardX.record_writer
    if not was_set:
        os.environ.pop("CRC32C_SW_MODE", None)
    return tensorboardX
