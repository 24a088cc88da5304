"""Examples whose masks are outlines in the JSON files of COCO or of LabelMe."""

import collections
import functools
import json
import re
from collections.abc import Sequence
from typing import Any

from etils import epath

from capsjax.console import counted, warn
from capsjax.data.formats.raw import check_room, explaining, size_of
from capsjax.data.labelled import FileType, Labelled, clean_name, listed
from capsjax.data.pairing import drawing, regions
from capsjax.data.pairing.drawing import Sketch
from capsjax.data.readers.locating import Locator
from capsjax.data.readers.options import Options
from capsjax.errors import CapsjaxError
from capsjax.storage.files import reading

_PEEKED_BYTES, _BYTES_FOR_EACH = 2**16, 8


def is_of_labelme(path: epath.Path) -> bool:
    """Whether a file has LabelMe's shapes."""
    return _mentions(path, rb'"shapes"\s*:\s*\[')


def is_of_coco(path: epath.Path) -> bool:
    """Whether a file has COCO's annotations."""
    return _mentions(path, rb'"(segmentation|iscrowd)"\s*:')


def read_coco(
    paths: Sequence[epath.Path], root: epath.Path, kind: FileType, options: Options
) -> Labelled:
    """Every image that the files list. A crowd is of its class, and a bare box has no label."""
    sketches, locator = list[Sketch](), Locator(kind, root)
    paths = [x for x in paths if x.name.startswith("instances")] or paths  # not the keypoints
    for path in paths:
        with explaining(f"{path} as COCO's images, annotations and categories"):
            data, split = _parsed(path, options), drawing.split_named_by(path, root)
            names = {x["id"]: clean_name(str(x["name"])) for x in data["categories"]}
            found = collections.defaultdict[str, list](list)
            for each in data["annotations"]:
                name, outline = names[each["category_id"]], each.get("segmentation")
                if not outline or outline == [[]]:
                    x, y, width, height = each["bbox"]
                    outline = [x, y, x + width, y, x + width, y + height, x, y + height]
                    name = drawing.UNLABELLED
                region = functools.partial(regions.of_coco, outline)
                found[str(each["image_id"])].append((name, region))
            for image in data["images"]:
                example = drawing.located(locator, image["file_name"], path, split, options)
                size, own = _size(image.get("height"), image.get("width")), found[str(image["id"])]
                where = split or drawing.split_of(example, root)
                sketches.append(Sketch(example, where, (path,), own, size))
    are_boxes = [name == drawing.UNLABELLED for x in sketches for name, _ in x.regions]
    if are_boxes and all(are_boxes):
        raise CapsjaxError(f"{paths[0]} has only boxes, and segmentation needs outlines or masks.")
    if any(are_boxes):
        boxes = counted(sum(are_boxes), "object has", "objects have")
        warn(f"{boxes} only a box, whose pixels are ignored.")
    layout = f"{kind.noun}s and their outlines in {listed({path.name for path in paths})}"
    return drawing.drawn(_once_each(sketches), layout, kind, options)


def read_labelme(
    paths: Sequence[epath.Path], root: epath.Path, kind: FileType, options: Options
) -> Labelled:
    """The image of each file. Later shapes cover earlier ones, as they do on the screen."""
    sketches, locator = list[Sketch](), Locator(kind, root)
    for path in paths:
        with explaining(f"{path} as a file of LabelMe"):
            data, split = _parsed(path, options), drawing.split_of(path, root)
            written = str(data.get("imagePath") or path.stem)
            # Files are renamed and copied in pairs, and still name the image that they once had.
            beside = [x for x in locator.find(path.stem) if x.parent == path.parent]
            written = beside[0].name if len(beside) == 1 else written
            if data.get("imageData") and not locator.find(re.split(r"[/\\]", written)[-1]):
                raise CapsjaxError(
                    f"{path} has its picture only within it, as imageData. Decode that from "
                    f"Base64, and save it beside the file as {path.stem}.png."
                )
            example = drawing.located(locator, written, path, split, options)
            shapes = [
                (clean_name(str(x["label"])), functools.partial(regions.of_labelme, x))
                for x in data["shapes"]
            ]
            size = _size(data.get("imageHeight"), data.get("imageWidth"))
        where = drawing.split_of(example, root) or split
        sketches.append(Sketch(example, where, (path,), shapes, size, is_in_order=True))
    options = options._replace(missing_masks=options.missing_masks or "skip")
    sketches = drawing.with_unlisted(_once_each(sketches), root, kind, options)
    layout = f"{kind.noun}s and their outlines in LabelMe's files"
    return drawing.drawn(sketches, layout, kind, options)


def _once_each(sketches: Sequence[Sketch]) -> list[Sketch]:
    """One file may list an example twice, but two files that list it may disagree."""
    found: dict[epath.Path, Sketch] = {}
    for sketch in sketches:
        other = found.get(sketch.example, sketch._replace(regions=()))
        if other.paths != sketch.paths:
            raise CapsjaxError(
                f"Both {other.paths[0]} and {sketch.paths[0]} are for {sketch.example}. Pass the "
                "file to learn, or the folder of those, as --labels."
            )
        found[sketch.example] = sketch._replace(regions=[*other.regions, *sketch.regions])
    return list(found.values())


def _mentions(path: epath.Path, pattern: bytes) -> bool:
    """Whether a JSON file has this near its start, its middle or its end."""
    if path.suffix.lower() != ".json":
        return False
    size = size_of(path)
    with reading(path), path.open("rb") as file:
        for start in (0, size // 2, max(size - _PEEKED_BYTES, 0)):
            file.seek(start)
            if re.search(pattern, file.read(_PEEKED_BYTES)):
                return True
    return False


def _parsed(path: epath.Path, options: Options) -> Any:
    check_room(path, _BYTES_FOR_EACH * size_of(path), options.memory_mb)
    data = path.read_bytes()
    return json.loads(data.decode(options.encoding) if options.encoding else data)


def _size(height: Any, width: Any) -> tuple[int, ...]:
    return (int(height), int(width)) if height and width else ()
