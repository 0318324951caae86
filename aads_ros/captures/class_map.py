"""Map a capture's own label ids and colors to `Category` values."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, create_model

from aads_ros.arrays import IntArray, RecordArray, UInt8Array
from aads_ros.captures.image_files import decode_image
from aads_ros.captures.model import Stream
from aads_ros.errors import FileError
from aads_ros.files import CONFIG_DIRECTORY, Settings, read_settings
from aads_ros.labels import Category
from aads_ros.sensors.lens import Lens

CLASS_MAP_FILE = "classes.yaml"
_ID_MASK = 0xFFFF  # SemanticKITTI keeps an instance number in the upper half
_COLOR_FLAG = 1 << 24  # sets packed colours apart from ids
_Label = (
    Annotated[int, Field(ge=0, le=_ID_MASK)] | Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
)
_FIELDS: dict = {category.name.lower(): (tuple[_Label, ...], ()) for category in Category}
_ClassMapFile = create_model("ClassFile", __base__=Settings, **_FIELDS)


class ClassMap:
    """A lookup from label ids and "#rrggbb" colors to categories. Other labels are unknown."""

    def __init__(self, capture: Path, choice: str | None, default: str | None = None) -> None:
        """Load the file or built-in map `choice`, else the one in `capture`, else `default`."""
        capture_file = capture / CLASS_MAP_FILE
        choice = choice or (str(capture_file) if capture_file.exists() else default)
        self._capture, self._categories = capture, dict[int, int]()
        if choice is None:
            return
        built_in = {file.stem: file for file in (CONFIG_DIRECTORY / "classes").glob("*.yaml")}
        file = built_in.get(choice, Path(choice))
        if not file.is_file():
            raise FileError(file, f"no such class map; built in are {', '.join(sorted(built_in))}")
        for name, labels in read_settings(_ClassMapFile, file):
            for label in labels:
                key = label if isinstance(label, int) else _COLOR_FLAG | int(label[1:], 16)
                if (
                    self._categories.setdefault(key, Category[name.upper()])
                    != Category[name.upper()]
                ):
                    raise FileError(file, f"{label} is listed under two classes")

    def map_labels(self, keys: IntArray) -> UInt8Array:
        """Look up the `Category` of each label id in `keys`."""
        distinct, inverse = np.unique(keys, return_inverse=True)
        table = [self._categories.get(key, Category.UNKNOWN) for key in distinct.tolist()]
        return np.array(table, np.uint8)[inverse].reshape(keys.shape)

    def _check_not_empty(self, labels: Path) -> None:
        """Raise `FileError` for the path `labels` if the map is empty."""
        if not self._categories:
            cause = (
                f"labels need a class map: write {self._capture / CLASS_MAP_FILE} or pass --classes"
            )
            raise FileError(labels, cause)

    def open_class_images(
        self, directory: Path, pattern: str, timing: RecordArray, lens: Lens
    ) -> Stream[UInt8Array] | None:
        """Open the class PNGs in `directory`, named by `pattern`; None if it does not exist.

        `timing` and `lens` are the camera's.
        """
        if not directory.is_dir():
            return None
        self._check_not_empty(directory)

        def read_class_image(frame_id: int) -> UInt8Array:
            """Decode the class image of `frame_id` to categories [H, W]."""
            image = decode_image(directory / pattern.format(frame_id), lens)
            is_color_palette = max(self._categories) >= _COLOR_FLAG and image.mode == "P"
            if image.mode not in ("RGB", "RGBA") and not is_color_palette:
                return self.map_labels(np.asarray(image))
            red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), np.int32), 2, 0)
            if (
                max(self._categories) < _COLOR_FLAG and (red == blue).all()
            ):  # ids, saved as grey RGB
                return self.map_labels(red)
            return self.map_labels(_COLOR_FLAG | red << 16 | green << 8 | blue)

        stored = [(directory / pattern.format(frame_id)).exists() for frame_id in timing["number"]]
        return Stream(timing, read_class_image).filter_frames(np.array(stored, bool))

    def read_point_labels(self, file: Path, count: int) -> UInt8Array | None:
        """Read the categories of `count` points from `file`, one uint32 each, if it exists."""
        if not file.exists():
            return None
        self._check_not_empty(file)
        if (size := file.stat().st_size) != 4 * count:
            raise FileError(
                file, f"{size} bytes are not one 4-byte label for each of {count} points"
            )
        return self.map_labels(np.fromfile(file, "<u4") & _ID_MASK)
