"""A bird's-eye animation of traffic, and histograms of simulated and recorded motion."""

from pathlib import Path

import cv2
import numpy as np

from aads_ros.arrays import Float64Array, Int32Array, RecordArray, UInt8Array
from aads_ros.geometry import SECOND_NS, compute_box_corners
from aads_ros.maps.road import WALKABLE_KINDS, RoadMap
from aads_ros.outputs.writing import write_file
from aads_ros.tracks.classes import get_motion_class
from aads_ros.tracks.metrics import (
    BIN_COUNT,
    HISTOGRAM_RANGES,
    UNITS,
    compute_divergence_bits,
    split_by_stamp,
)
from aads_ros.tracks.table import compute_agent_poses
from aads_ros.traffic.lanes.signals import find_stop_index
from aads_ros.traffic.simulation.standalone import TrafficRun
from aads_ros.video import open_video

# Colors are BGR.
BACKGROUND_COLOR = (250,) * 3
TEXT_COLOR = (40,) * 3
ROAD_COLOR = (205,) * 3
MARKING_COLOR = (160,) * 3
FOOTWAY_COLOR = (215, 232, 238)
CLASS_COLORS = ((180, 105, 30), (60, 160, 40), (20, 110, 240))
SIGNAL_COLORS = {"red": (40, 40, 220), "amber": (0, 180, 255), "green": (60, 180, 40)}
RECORDED_COLOR, SIMULATED_COLOR = (150, 150, 150), CLASS_COLORS[0]
MAX_SIDE_PX, MARGIN_M, MAX_VIEW_M = 800, 6.0, 300.0
ANIMATION_S, TICKS_PER_FRAME, FRAME_RATE_HZ = 60.0, 2, 10
FRACTION_BITS = 4
PANEL_PX, PLOT_PX, BORDER_PX = (460, 340), (390, 220), (45, 70)
MIN_SIDE_PX = 128
MAX_COORDINATE_PX = 3e4


def _write_text(
    image: UInt8Array, text: str, origin_px: tuple[int, int], color: tuple[int, ...] = TEXT_COLOR
) -> None:
    """Draw `text` in `color` on `image`, with its baseline starting at `origin_px`."""
    cv2.putText(image, text, origin_px, cv2.FONT_HERSHEY_SIMPLEX, 0.45, color, 1, cv2.LINE_AA)


class BirdsEyeView:
    """Draws agents on a top-down image of the lanes."""

    def __init__(self, road: RoadMap, agents_xy: Float64Array) -> None:
        """Draw the lanes of `road`; of a large map, the part with the most of
        `agents_xy` [N, 2].
        """
        xy = np.concatenate([lane.centerline[:, :2] for lane in road.lanes])
        if np.ptp(xy, axis=0).max() > MAX_VIEW_M and len(agents_xy):
            cells, counts = np.unique(agents_xy // (MAX_VIEW_M / 4), axis=0, return_counts=True)
            center = (cells[counts.argmax()] + 0.5) * MAX_VIEW_M / 4
            xy = xy[np.abs(xy - center).max(axis=1) < MAX_VIEW_M / 2]
        low, high = xy.min(axis=0) - MARGIN_M, xy.max(axis=0) + MARGIN_M
        self._corner, self._scale = np.array([low[0], high[1]]), MAX_SIDE_PX / max(high - low)
        width, height = (np.maximum((high - low) * self._scale, MIN_SIDE_PX) // 2 * 2).astype(int)
        self._background = np.full((height, width, 3), BACKGROUND_COLOR, np.uint8)
        for lane in sorted(road.lanes, key=lambda lane: lane.kind in WALKABLE_KINDS):
            outline = np.concatenate([lane.left, lane.right[::-1]])
            self._fill_polygon(
                self._background,
                outline,
                FOOTWAY_COLOR if lane.kind in WALKABLE_KINDS else ROAD_COLOR,
            )
        bounds = [
            self._to_pixels(bound) for lane in road.lanes for bound in (lane.left, lane.right)
        ]
        cv2.polylines(self._background, bounds, False, MARKING_COLOR, 1, cv2.LINE_AA, FRACTION_BITS)
        self._stops = [
            (
                lane.signal,
                self._to_pixels(np.array([lane.left, lane.right])[:, find_stop_index(lane)]),
            )
            for lane in road.lanes
            if lane.signal is not None
        ]

    def _to_pixels(self, points: Float64Array) -> Int32Array:
        """Return the map `points` [N, 2+] as fixed-point pixel coordinates [N, 2]."""
        pixels = ((points[:, :2] - self._corner) * (self._scale, -self._scale)).clip(
            -MAX_COORDINATE_PX, MAX_COORDINATE_PX
        )
        return np.rint(pixels * 2**FRACTION_BITS).astype(np.int32)

    def _fill_polygon(
        self, image: UInt8Array, outline: Float64Array, color: tuple[int, ...]
    ) -> None:
        """Fill the map polygon `outline` [N, 2+] on `image` with `color`."""
        cv2.fillPoly(image, [self._to_pixels(outline)], color, cv2.LINE_AA, FRACTION_BITS)

    def draw_frame(self, agents: RecordArray, signals: dict[int, str], caption: str) -> UInt8Array:
        """Return a BGR image of the AGENT records `agents`, the colors of `signals`
        and `caption`.
        """
        image = self._background.copy()
        for name, line in self._stops:
            cv2.polylines(
                image, [line], False, SIGNAL_COLORS[signals[name]], 2, cv2.LINE_AA, FRACTION_BITS
            )
        footprints = compute_box_corners(compute_agent_poses(agents), agents["size"])[:, :4]
        for floor, motion_class in zip(
            footprints, get_motion_class(agents["category"]), strict=True
        ):
            self._fill_polygon(image, floor, CLASS_COLORS[motion_class])
        _write_text(image, caption, (8, 18))
        return image


def write_animation(path: Path, road: RoadMap, run: TrafficRun) -> None:
    """Write the first minute of `run` on `road` to `path`, as VP8 at double speed."""
    rows = run.rows[run.rows["stamp_ns"] <= ANIMATION_S * SECOND_NS]
    view = BirdsEyeView(road, rows["position"][::10, :2])
    size = view.draw_frame(rows[:0], dict(run.signals.get_colors(0.0)), "").shape[1::-1]
    with open_video(path, FRAME_RATE_HZ, size) as video:
        for agents in list(split_by_stamp(rows))[::TICKS_PER_FRAME]:
            time_s = agents["stamp_ns"][0] / SECOND_NS
            video.write(
                view.draw_frame(agents, dict(run.signals.get_colors(time_s)), f"{time_s:.1f} s")
            )


def _draw_histogram_panel(name: str, recorded: Float64Array, simulated: Float64Array) -> UInt8Array:
    """Return a BGR bar chart of the `recorded` and `simulated` histograms of quantity `name`."""
    panel = np.full((*PANEL_PX[::-1], 3), BACKGROUND_COLOR, np.uint8)
    left, floor = BORDER_PX[0], BORDER_PX[1] + PLOT_PX[1]
    max_fraction, bin_px = max(recorded.max(), simulated.max(), 1e-9), PLOT_PX[0] // BIN_COUNT
    for offset, fractions, color in (
        (0, recorded, RECORDED_COLOR),
        (bin_px // 2, simulated, SIMULATED_COLOR),
    ):
        for index in np.flatnonzero(fractions):
            x = left + index * bin_px + offset
            y = floor - fractions[index] / max_fraction * PLOT_PX[1]
            cv2.rectangle(panel, (int(x), int(y)), (int(x) + bin_px // 2 - 1, floor), color, -1)
    cv2.line(panel, (left, floor), (left + PLOT_PX[0], floor), TEXT_COLOR)
    for fraction in (0.0, 0.5, 1.0):
        value = np.interp(fraction, (0, 1), HISTOGRAM_RANGES[name])
        _write_text(panel, f"{value:g}", (left + int(fraction * PLOT_PX[0]) - 6, floor + 18))
    title = "distance to the nearest agent" if name == "distance" else name
    _write_text(panel, f"{title}, {UNITS[name]}", (left, floor + 40))
    _write_text(panel, f"{max_fraction:.0%}", (6, BORDER_PX[1] + 5))
    _write_text(panel, "real", (left, 25), RECORDED_COLOR)
    _write_text(panel, "simulated", (left + 45, 25), SIMULATED_COLOR)
    _write_text(
        panel,
        f"divergence {compute_divergence_bits(recorded, simulated):.3f} bits",
        (left + 190, 25),
    )
    return panel


def write_histograms(
    path: Path, recorded: dict[str, Float64Array], simulated: dict[str, Float64Array]
) -> None:
    """Write the `recorded` and `simulated` histograms of each quantity to the PNG file `path`."""
    panels = np.hstack(
        [_draw_histogram_panel(name, recorded[name], simulated[name]) for name in HISTOGRAM_RANGES]
    )
    write_file(path, cv2.imencode(".png", panels)[1].tobytes())
