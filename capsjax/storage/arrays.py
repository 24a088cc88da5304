"""Named pytrees of NumPy arrays in a local folder. This is the only file that knows of Orbax.

It uses Orbax's older interface, as the newer one needs every process of a cluster to take part.
"""

import concurrent.futures
import errno
import functools
import logging
import os
import pathlib
import threading
import warnings
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, TypeVar

import jax
from etils import epath

T = TypeVar("T")
_ONE_AT_A_TIME = threading.Lock()  # Orbax numbers its operations with one global counter


def write(folder: pathlib.Path, trees: Mapping[str, Any]) -> None:
    """Makes `folder`, with a subfolder for each tree. Any failure is an `OSError`."""

    def save(orbax: ModuleType) -> None:
        alone = orbax.options.MultiprocessingOptions()
        if jax.process_count() > 1:
            alone = orbax.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})
        registry = orbax.DefaultCheckpointHandlerRegistry()
        for name in trees:
            handler = orbax.PyTreeCheckpointHandler(multiprocessing_options=alone)
            registry.add(name, orbax.args.PyTreeSave, handler)
        composite = orbax.CompositeCheckpointHandler(
            handler_registry=registry, composite_options=orbax.CompositeOptions(alone)
        )
        items = {name: orbax.args.PyTreeSave(tree) for name, tree in trees.items()}
        with orbax.Checkpointer(composite, multiprocessing_options=alone) as checkpointer:
            checkpointer.save(folder, args=orbax.args.Composite(**items))

    try:
        _apart(save)
    except (OSError, ValueError) as error:
        raise OSError(_cause(error)) from error
    # Orbax's markers hold the absolute path, which a run that is passed on should not give away.
    for marker in folder.rglob("commit_success.txt"):
        marker.write_bytes(b"")


def read(folder: pathlib.Path, names: Collection[str]) -> dict[str, Any]:
    """The named trees, as nested dictionaries."""

    def load(orbax: ModuleType) -> dict[str, Any]:
        return {x: orbax.PyTreeCheckpointHandler().restore(epath.Path(folder / x)) for x in names}

    return _apart(load)


def _apart(work: Callable[[ModuleType], T]) -> T:
    """Calls `work` with Orbax, and keeps that from changing the process.

    Orbax unsets the event loop of the thread that calls it. It logs through absl, which configures
    the root logger unless that has a handler.
    """
    placeholder = logging.NullHandler()
    with _ONE_AT_A_TIME:
        logging.root.addHandler(placeholder)
        try:
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                return thread.submit(work, _orbax()).result()
        finally:
            logging.root.removeHandler(placeholder)


@functools.cache
def _orbax() -> ModuleType:
    with warnings.catch_warnings():  # what it imports adds filters
        import orbax.checkpoint
    return orbax.checkpoint


def _cause(error: Exception) -> str:
    """The system's own words, which TensorStore buries in a page of detail."""
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)
    known = (words for words in map(os.strerror, codes) if words in str(error))
    return next(known, str(error).partition("\n")[0][:200])
