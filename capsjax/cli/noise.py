"""The few warnings and logs of other libraries that tell a user nothing. All others are shown."""

import logging
import re
import warnings

# How each message starts.
_WARNINGS = (
    # For each letter of a class's name, in each figure. The report's tables have the names.
    r"Glyph \d+ .* missing from",
    r"Matplotlib currently does not support \w+ natively",
    # Parts of a workbook or an image that are not read, and a size that we limit ourselves.
    r"Workbook contains no (default style|stylesheet)|.* extension is not supported and will be",
    r"Palette images with Transparency|Image size \(\d+ pixels\) exceeds limit",
    # For each program. The command says once that the cache cannot be written.
    r"Error (reading|writing) persistent compilation cache entry.*: "
    r"(FileNotFound|NotADirectory|Permission|OS)Error: \[Errno (2|13|20|30)\]",
)
# The same, by the name of the logger.
_LOGS = {
    "matplotlib.font_manager": r"Matplotlib is building the font cache",
    # A traceback for each request that fails. The store waits, or reports the failure itself.
    "gcsfs": r"\w+ (out of retries on|non-retriable) exception",
    # Orbax's tracebacks of an error that it then raises, as on a full disk.
    "absl": r"\[process=.* _SignalingThread.run\(\) raised an exception",
    "asyncio": r"Task exception was never retrieved\n.*/orbax/",
}


def silence() -> None:
    """Hides those, and sends every other logged warning or error to standard error."""
    for message in _WARNINGS:
        warnings.filterwarnings("ignore", message, append=True)  # so that Python's -W still rules
    for name in _LOGS:
        logging.getLogger(name).addFilter(_is_news)
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    handler.addFilter(_is_not_yet_shown)
    logging.basicConfig(format="%(levelname)s from %(name)s: %(message)s", handlers=[handler])


def _is_news(record: logging.LogRecord) -> bool:
    return not re.match(_LOGS[record.name], record.getMessage())


def _is_not_yet_shown(record: logging.LogRecord) -> bool:
    """Some libraries, such as huggingface_hub, print their own logs and pass them on as well."""
    library = logging.getLogger(record.name.partition(".")[0])
    return library is logging.root or logging.StreamHandler not in map(type, library.handlers)
