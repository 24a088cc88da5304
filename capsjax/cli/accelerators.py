"""Starts JAX's back ends, and finds out why an accelerator is not among them."""

import contextlib
import logging
import pkgutil
from collections.abc import Iterator
from importlib import metadata, util

import jax

from capsjax.errors import CapsjaxError

_CANNOT_START = "Unable to initialize backend"


def installed_plugins() -> list[str]:
    """The modules with which JAX would drive an accelerator."""
    names = {entry.value for entry in metadata.entry_points(group="jax_plugins")}
    if package := util.find_spec("jax_plugins"):
        places = package.submodule_search_locations
        names |= {module.name for module in pkgutil.iter_modules(places, "jax_plugins.")}
    return sorted(names | ({"libtpu"} if util.find_spec("libtpu") else set()))


@contextlib.contextmanager
def starting() -> Iterator[list[str]]:
    """Starts the back ends by the end of the block, which may configure JAX or start them itself.

    If only the CPU starts, though there is an accelerator or a plugin for one, the list that this
    yields then holds the reasons. JAX logs them and keeps no other record.
    """
    reasons: list[str] = []
    records: list[logging.LogRecord] = []
    is_verbose = logging.root.isEnabledFor(logging.INFO)

    def keep(record: logging.LogRecord) -> bool:
        records.append(record)
        return is_verbose

    logger = logging.getLogger("jax._src.xla_bridge")
    level = logger.level
    logger.addFilter(keep)
    logger.setLevel(logging.INFO)
    try:
        yield reasons
        jax.devices()
    except RuntimeError as error:
        if _CANNOT_START not in str(error):
            raise
        lines = [*str(error).splitlines(), *_logged_reasons(records)]
        raise CapsjaxError(" ".join(lines)) from error
    finally:
        logger.removeFilter(keep)
        logger.setLevel(level)
    if jax.default_backend() != "cpu":  # no fault of the start, so they are passed on as they came
        for record in records:
            if record.levelno >= logging.WARNING and not is_verbose:
                logger.handle(record)
    elif jax.config.values["jax_platforms"] != "cpu":
        reasons += _logged_reasons(records) or [
            f"{name} is installed, but found no device." for name in installed_plugins()
        ]


def _logged_reasons(records: list[logging.LogRecord]) -> list[str]:
    reasons = []
    for record in records:
        text = record.getMessage()
        if record.exc_info:
            text += f": {record.exc_info[1]}"
        # Every machine without a TPU, or without a proxy's address, logs that it cannot start one.
        is_usual = "'proxy'" in text or ("'tpu'" in text and not util.find_spec("libtpu"))
        if record.levelno >= logging.WARNING or (_CANNOT_START in text and not is_usual):
            reasons.append(" ".join(text.split()))
    return reasons
