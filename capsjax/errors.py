"""The error that a command reports in a line or two, without a traceback."""

import importlib
from types import ModuleType


class CapsjaxError(ValueError):
    """A fault that the user can mend. The message names the cause and, if any, the remedy."""


class MissingExtra(CapsjaxError, ImportError):
    """An optional package is not installed, which is no fault of the file that needs it."""


EXTRAS = {
    "flatbuffers": "export",
    "fsspec": "cloud",
    "gcsfs": "cloud",
    "imagecodecs": "tiff",
    "nibabel": "medical",
    "onnx": "export",
    "openpyxl": "tables",
    "pandas": "tables",
    "pillow_heif": "heif",
    "pyarrow": "tables",
    "pydicom": "medical",
    "sentencepiece": "text",
    "SimpleITK": "medical",
    "sklearn": "sklearn",
    "tensorboardX": "tensorboard",
    "tifffile": "tiff",
    "tokenizers": "text",
}
"""The extra that brings each optional package, by the name under which that is imported."""


def import_extra(module: str, purpose: str) -> ModuleType:
    """A package that only some users need. If it is missing, the error says how to install it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        name = {"sklearn": "scikit-learn"}.get(package, package)
        remedy = f"Run `pip install {name}`"
        if package in EXTRAS:
            remedy += f", or install capsjax with its extra: pip install '.[{EXTRAS[package]}]'"
        raise MissingExtra(f"{purpose} needs {name}. {remedy}.") from error
