"""Examples whose masks are outlines in the JSON files of COCO or of LabelMe."""

import collections
import functools
import json
import re
from collections.abc import Sequence
from typing import Any

from etils import epath

from capsjax.console import counted, warn
from capsjax.data.formats import regions
from capsjax.data.formats.raw import check_room, explaining, size_of
from capsjax.data.labelled import FileType, Labelled, clean_name, listed
from capsjax.data.readers import drawing
from capsjax.data.readers.locating import Locator
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError
from capsjax.storage.files import reading

_LABELME = re.compile(rb'"shapes"\s*:\s*\[')
_COCO = re.compile(rb'"(segmentation|iscrowd)"\s*:')
_PEEKED_BYTES, _BYTES_FOR_EACH = 2**16, 8


def is_of_labelme(path: epath.Path) -> bool:
    """Whether a file has LabelMe's shapes."""
    return path.suffix.lower() == ".json" and bool(_LABELME.search(_glimpse(path)))


def is_of_coco(path: epath.Path) -> bool:
    """Whether a file has COCO's annotations."""
    return path.suffix.lower() == ".json" and bool(_COCO.search(_glimpse(path)))


def read_coco(
    paths: Sequence[epath.Path], root: epath.Path, kind: FileType, options: Options
) -> Labelled:
    """Every image that the files list. A crowd is of its class, and a bare box has no label."""
    sketches, locator = dict[epath.Path, drawing.Sketch](), Locator(kind, root)
    skipped, boxes = 0, 0
    paths = [x for x in paths if x.name.startswith("instances")] or paths  # not the keypoints
    for path in paths:
        with explaining(f"{path} as COCO's images, annotations and categories"):
            data, split = _parsed(path, options), drawing.split_of(path, root, by_name=True)
            names = {x["id"]: clean_name(str(x["name"])) for x in data["categories"]}
            found = collections.defaultdict[str, list](list)
            for each in data["annotations"]:
                name, outline = names[each["category_id"]], each.get("segmentation")
                if not outline or outline == [[]]:
                    x, y, width, height = each["bbox"]
                    outline = [x, y, x + width, y, x + width, y + height, x, y + height]
                    name, boxes = drawing.UNLABELLED, boxes + 1
                found[str(each["image_id"])].append(
                    (name, functools.partial(regions.of_coco, outline))
                )
            for image in data["images"]:
                example = drawing.located(locator, image["file_name"], path, split, options)
                if not example:
                    skipped += 1
                elif example in sketches and sketches[example].paths != (path,):
                    raise CapsjaxError(
                        f"Both {sketches[example].paths[0]} and {path} list {example.name}. Pass "
                        "the one to learn as --labels."
                    )
                else:
                    own = [
                        *(sketches[example].regions if example in sketches else ()),
                        *found[str(image["id"])],
                    ]
                    size = _size(image.get("height"), image.get("width"))
                    where = split or drawing.split_of(example, root)
                    sketches[example] = drawing.Sketch(example, where, (path,), own, size)
    if boxes and boxes >= sum(len(x.regions) for x in sketches.values()):
        raise CapsjaxError(f"{paths[0]} has only boxes, and segmentation needs outlines or masks.")
    if boxes:
        warn(
            f"{counted(boxes, 'object has', 'objects have')} only a box, whose pixels are ignored."
        )
    layout = f"{kind.noun}s and their outlines in {listed({path.name for path in paths})}"
    return drawing.of_listed(list(sketches.values()), skipped, layout, kind, options)


def read_labelme(
    paths: Sequence[epath.Path], root: epath.Path, kind: FileType, options: Options
) -> Labelled:
    """The image of each file. Later shapes cover earlier ones, as they do on the screen."""
    sketches, locator = dict[epath.Path, drawing.Sketch](), Locator(kind, root)
    for path in paths:
        with explaining(f"{path} as a file of LabelMe"):
            data, split = _parsed(path, options), drawing.split_of(path, root)
            written = str(data.get("imagePath") or path.stem)
            # Files are renamed and copied in pairs, and still name the image that they once had.
            beside = [x for x in locator.find(path.stem) if x.parent == path.parent]
            example = (
                beside[0]
                if len(beside) == 1
                else drawing.located(locator, written, path, split, options)
            )
            shapes = [
                (clean_name(str(x["label"])), functools.partial(regions.of_labelme, x))
                for x in data["shapes"]
            ]
            size = _size(data.get("imageHeight"), data.get("imageWidth"))
        if example in sketches:
            raise CapsjaxError(
                f"Both {sketches[example].paths[0]} and {path} are for {example}. Pass the folder "
                "of those to learn as --labels."
            )
        if example:
            where = drawing.split_of(example, root) or split
            sketches[example] = drawing.Sketch(example, where, (path,), shapes, size, True)
    layout = f"{kind.noun}s and their outlines in LabelMe's files"
    options = options._replace(missing_masks=options.missing_masks or "skip")
    found = drawing.with_unlisted(list(sketches.values()), root, kind, options)
    return drawing.of_listed(found, len(paths) - len(sketches), layout, kind, options)


def _glimpse(path: epath.Path) -> bytes:
    with reading(path), path.open("rb") as file:
        start = file.read(_PEEKED_BYTES)
        file.seek(max(size_of(path) // 2, len(start)))
        middle = file.read(_PEEKED_BYTES)
        file.seek(max(size_of(path) - _PEEKED_BYTES, file.tell()))
        return start + middle + file.read()


def _parsed(path: epath.Path, options: Options) -> Any:
    check_room(path, _BYTES_FOR_EACH * size_of(path), options.memory_mb)
    data = path.read_bytes()
    return json.loads(data.decode(options.encoding) if options.encoding else data)


def _size(height: Any, width: Any) -> tuple[int, ...]:
    return (int(height), int(width)) if height and width else ()
