"""Pictures that are each a DICOM file, such as radiographs and single slices."""

import dataclasses
from typing import ClassVar

import numpy as np
from etils import epath
from PIL import Image

from capsjax.data.formats.deep import DeepPicture
from capsjax.data.formats.images import Picture, UnreadableImage
from capsjax.data.labelled import FileType
from capsjax.data.scans import dicom
from capsjax.errors import CapsjaxError, MissingExtra
from capsjax.inputs.base import INPUTS, InputSpec
from capsjax.inputs.image import ImageInput


@INPUTS.register("dicom", InputSpec(claims=dicom.is_picture))
@dataclasses.dataclass(frozen=True)
class DicomInput(ImageInput):
    """Their values are in the scanner's units, and are scaled as those of any deep image are."""

    suffixes: ClassVar[tuple[str, ...]] = (".dcm",)

    def open(self, path: epath.Path) -> Picture:
        try:
            values = dicom.read_picture(path)
        except MissingExtra:
            raise
        except CapsjaxError as error:
            raise UnreadableImage(str(error)) from error
        values = values[..., 0] if values.shape[2] == 1 else values
        if values.dtype == np.uint8:
            return Image.fromarray(values)
        return DeepPicture(values.astype(np.float32))

    @property
    def file_type(self) -> FileType:
        return FileType(self.noun, dicom.is_picture, self.open)
