"""What an example is: how it gets from a file to the model, and back to a picture."""

from capsjax.inputs.array_files import ArrayFileInput
from capsjax.inputs.base import INPUTS, Input, InputSpec, input_for
from capsjax.inputs.image import ImageInput
from capsjax.inputs.radiograph import DicomInput
from capsjax.inputs.signal import SignalInput
from capsjax.inputs.table import TableInput
from capsjax.inputs.text import TextInput
from capsjax.inputs.volume import VolumeInput

__all__ = [
    "INPUTS",
    "ArrayFileInput",
    "DicomInput",
    "ImageInput",
    "Input",
    "InputSpec",
    "SignalInput",
    "TableInput",
    "TextInput",
    "VolumeInput",
    "input_for",
]
