"""The contact sheet: a grid of a data set's frames with their labels drawn in."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from aads_ros.arrays import Record, RecordArray, UInt8Array
from aads_ros.camera.frame import CameraFrame
from aads_ros.datasets.encoding import write_image
from aads_ros.datasets.episodes import Sample
from aads_ros.labels import Category, Source
from aads_ros.lidar.birds_eye_image import BirdsEyeImage
from aads_ros.lidar.frame import LidarFrame

SHEET_FILE = "contact_sheet.jpg"
TILE_COUNT, COLUMN_COUNT = 12, 2
VIEW_HEIGHT_PX, CAPTION_HEIGHT_PX, TILE_GAP_PX = 240, 20, 4
BLANK_VIEW_SHAPE = (VIEW_HEIGHT_PX, VIEW_HEIGHT_PX, 3)  # for a rig with neither camera nor LiDAR
CAPTION_ORIGIN_PX, FONT_SCALE = (4, 14), 0.4
MIN_NAMED_HEIGHT_PX = 15  # smaller boxes get no class name
NAME_OFFSET_PX, NAME_HEIGHT_PX = 3, 10
BIRDS_EYE_SPAN_M, BIRDS_EYE_AHEAD_M = 70.0, 50.0
IMAGE_WEIGHT, MASK_WEIGHT = 0.7, 0.3
CAPTION_RGB, IGNORED_RGB, BACKGROUND_LEVEL = (235, 235, 235), (170, 170, 170), 80
PALETTE = (
    (255, 214, 10), (0, 200, 255), (255, 90, 90), (90, 255, 120), (230, 120, 255), (255, 150, 40)
)  # fmt: skip


def select_frame_ids(frame_count: int) -> set[int]:
    """Return the ids of the frames on the sheet, spread evenly over `frame_count` frames."""
    return set(np.linspace(0, frame_count - 1, TILE_COUNT).astype(int).tolist())


def _get_color(agent: Record) -> tuple[int, int, int]:
    """Return the RGB color of `agent`: gray if it is an ignore region, else by its id."""
    is_ignored = agent["source"] == Source.DOUBTFUL
    return IGNORED_RGB if is_ignored else PALETTE[int(agent["id"]) % len(PALETTE)]


def _draw_text(image: UInt8Array, text: str, origin: tuple[int, int], rgb: Sequence[int]) -> None:
    """Draw `text` into `image` in the color `rgb`, with its lower left corner at `origin`."""
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, FONT_SCALE, rgb, 1, cv2.LINE_AA)


def _draw_camera_view(frame: CameraFrame) -> UInt8Array:
    """Return the image of `frame`, `VIEW_HEIGHT_PX` high, with its masks, boxes and classes."""
    assert frame.boxes is not None
    tinted, scale = frame.rgb.copy(), VIEW_HEIGHT_PX / len(frame.rgb)
    for agent in frame.boxes["agent"]:
        mask = frame.instance == agent["id"]
        tinted[mask] = IMAGE_WEIGHT * tinted[mask] + np.multiply(MASK_WEIGHT, _get_color(agent))
    size = max(round(scale * tinted.shape[1]), 1), VIEW_HEIGHT_PX
    image = np.asarray(cv2.resize(tinted, size, interpolation=cv2.INTER_AREA), np.uint8)
    for box in frame.boxes:
        agent, color = box["agent"], _get_color(box["agent"])
        left, top, right, bottom = np.rint(scale * box["visible"]).astype(int)
        cv2.rectangle(image, (left, top), (right - 1, bottom - 1), color)
        if bottom - top >= MIN_NAMED_HEIGHT_PX:
            name = Category(agent["category"]).name.lower()
            text = "ignored" if agent["source"] == Source.DOUBTFUL else name
            _draw_text(image, text, (left, max(top - NAME_OFFSET_PX, NAME_HEIGHT_PX)), color)
    return image


def _draw_lidar_view(sweep: LidarFrame, agents: RecordArray) -> UInt8Array:
    """Return a bird's-eye view of `sweep`, with the points and boxes of `agents` in color."""
    agents = agents[sweep.point_counts(agents["id"]) > 0]
    view = BirdsEyeImage(VIEW_HEIGHT_PX, BIRDS_EYE_SPAN_M, BIRDS_EYE_AHEAD_M)
    view.draw_points(sweep.xyz, BACKGROUND_LEVEL)
    view.draw_boxes(agents, sweep.map_from_sensor, [_get_color(agent) for agent in agents])
    for agent in agents:
        view.draw_points(sweep.xyz[sweep.instance == agent["id"]], _get_color(agent))
    return view.rgb


def draw_tile(sample: Sample, caption: str) -> UInt8Array:
    """Return an RGB image of the first camera and LiDAR of `sample`, under `caption`."""
    views = [_draw_camera_view(frame) for frame in list(sample.cameras.values())[:1]]
    views += [
        _draw_lidar_view(s, sample.current_step.agents) for s in list(sample.lidars.values())[:1]
    ]
    image = np.pad(
        np.hstack(views or [np.zeros(BLANK_VIEW_SHAPE, np.uint8)]),
        ((CAPTION_HEIGHT_PX, 0), (0, TILE_GAP_PX), (0, 0)),
    )
    _draw_text(image, caption.encode("ascii", "replace").decode(), CAPTION_ORIGIN_PX, CAPTION_RGB)
    return image


def write_sheet(file: Path, tile_files: Sequence[Path]) -> None:
    """Arrange the tiles in the `.npy` files `tile_files` in a grid, and write it to `file`."""
    tiles = [np.load(tile_file, allow_pickle=False) for tile_file in tile_files]
    height, width = VIEW_HEIGHT_PX + CAPTION_HEIGHT_PX, max(tile.shape[1] for tile in tiles)
    row_count = -(-len(tiles) // COLUMN_COUNT)
    sheet = np.zeros((row_count * height, COLUMN_COUNT * width, 3), np.uint8)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, COLUMN_COUNT)
        sheet[row * height :, column * width :][:height, : tile.shape[1]] = tile
    write_image(file, sheet)
