"""Camera intrinsics: projection from the optical frame (x right, y down, z forward) to pixels.

Pixel centers have integer coordinates, as in OpenCV and `sensor_msgs/CameraInfo`.
"""

import math
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, ValidationInfo, model_validator

from aads_ros.arrays import Float32Array, Float64Array, FloatArray, Scalar
from aads_ros.files import Settings
from aads_ros.kernels import Kernel1D, Kernel2D, inline
from aads_ros.sensors.camera_calibration_files import read_lens_values

MAX_SIDE_PX = 8192
MAX_PINHOLE_FOV_DEG = 170
PINHOLE, POLYNOMIAL, FISHEYE = 0, 1, 2
MAX_NORMALIZED_RADIUS = 12.0  # the tangent of 85 degrees off the axis
MIN_DEPTH = np.float32(1e-6)
UNDISTORTION_ITERATIONS = 6  # of the fixed-point iteration that removes tangential distortion
FOLD_SEARCH_SAMPLES = 4096
RADIUS_TABLE_SIZE = 1 << 15
ImageSide = Annotated[int, Field(ge=16, le=MAX_SIDE_PX)]
_COEFFICIENT_COUNTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}
_MAX_COEFFICIENT_COUNT = max(_COEFFICIENT_COUNTS.values())


class Optics(NamedTuple):
    """The intrinsics of a `Lens` in the form that kernels take."""

    kind: int  # PINHOLE, POLYNOMIAL or FISHEYE
    fx: np.float32
    fy: np.float32
    cx: np.float32
    cy: np.float32
    distortion: tuple[np.float32, ...]  # [8], in OpenCV's order
    max_radius: np.float32  # the undistorted radius at which the distortion stops being monotonic


@inline
def _compute_radial_scale(optics: Optics, radius: Scalar) -> Scalar:
    """Return the ratio of the distorted to the undistorted `radius`.

    `radius` is the off-axis angle in radians for a fisheye, and its tangent otherwise.
    """
    k, r2, one = optics.distortion, radius * radius, np.float32(1)
    if optics.kind == FISHEYE:
        return one + r2 * (k[0] + r2 * (k[1] + r2 * (k[2] + r2 * k[3])))
    numerator = one + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))
    return numerator / (one + r2 * (k[5] + r2 * (k[6] + r2 * k[7])))


@inline
def _compute_tangential_offset(optics: Optics, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """Return the Brown-Conrady tangential distortion at the normalized coordinates `x`, `y`."""
    p1, p2, r2, two = optics.distortion[2], optics.distortion[3], x * x + y * y, np.float32(2)
    return two * p1 * x * y + p2 * (r2 + two * x * x), p1 * (r2 + two * y * y) + two * p2 * x * y


@inline
def project_point(optics: Optics, x: Scalar, y: Scalar, z: Scalar) -> tuple[Scalar, Scalar, bool]:
    """Project the optical-frame point `x`, `y`, `z` through `optics`.

    Returns the pixel's column and row, and whether the lens model is valid in that direction.
    """
    if optics.kind == FISHEYE:
        off_axis = math.sqrt(x * x + y * y + np.float32(1e-24))  # never zero
        angle = math.atan2(off_axis, z)
        scale = angle * _compute_radial_scale(optics, angle) / off_axis
        u, v, is_valid = x * scale, y * scale, angle < optics.max_radius
    else:
        u, v, is_valid = x / z, y / z, z > MIN_DEPTH
        if optics.kind == POLYNOMIAL:
            radius = math.sqrt(u * u + v * v)
            scale = _compute_radial_scale(optics, radius)
            du, dv = _compute_tangential_offset(optics, u, v)
            u, v, is_valid = u * scale + du, v * scale + dv, is_valid and radius < optics.max_radius
    return optics.fx * u + optics.cx, optics.fy * v + optics.cy, bool(is_valid)


@Kernel1D
def _project_points(index: int, optics: Optics, points: Float32Array, pixels: Float32Array) -> None:
    """Project row `index` of `points` [N, 3] into `pixels` [N, 2]; NaN if it is not visible."""
    u, v, is_valid = project_point(optics, points[index, 0], points[index, 1], points[index, 2])
    pixels[index, 0], pixels[index, 1] = (u, v) if is_valid else (np.nan, np.nan)


@Kernel2D
def _unproject_pixel(
    row: int, column: int, optics: Optics, radii: Float64Array, rays: Float32Array
) -> None:
    """Write the unit ray of the pixel at `row`, `column` to `rays` [H, W, 3].

    `radii` tabulates the undistorted radius at evenly spaced distorted radii. Its last item is
    that spacing.
    """
    u, v = float((column - optics.cx) / optics.fx), float((row - optics.cy) / optics.fy)
    x, y, z, du, dv = u, v, 1.0, 0.0, 0.0
    iteration_count = 1 if optics.kind == FISHEYE else UNDISTORTION_ITERATIONS
    for _ in range(0 if optics.kind == PINHOLE else iteration_count):
        distorted_radius = max(math.hypot(u - du, v - dv), 1e-12)
        position = distorted_radius / radii[-1]
        if position >= len(radii) - 2:
            x = y = z = np.nan
            break
        index = int(position)
        radius = radii[index] + (radii[index + 1] - radii[index]) * (position % 1)
        if optics.kind == FISHEYE:
            radius, z = math.sin(radius), math.cos(radius)
        x, y = (u - du) * radius / distorted_radius, (v - dv) * radius / distorted_radius
        offset = _compute_tangential_offset(optics, x, y)
        du, dv = float(offset[0]), float(offset[1])
    length = math.sqrt(x * x + y * y + z * z)
    rays[row, column, 0], rays[row, column, 1] = x / length, y / length
    rays[row, column, 2] = z / length


def _distort_radii(optics: Optics, radii: Float64Array) -> Float64Array:
    """Return the distorted radius [N] of each undistorted one in `radii` [N]."""
    return radii * _compute_radial_scale(optics, radii)  # type: ignore[arg-type]  # broadcasts


def _expand_field_of_view(values: dict[str, object]) -> dict[str, float]:
    """Return the pinhole intrinsics for `values`: `width`, `height` and horizontal `fov_deg`."""
    if values.keys() != {"width", "height", "fov_deg"} or None in values.values():
        raise ValueError("with fov_deg, give width and height and nothing else")
    width, height, fov_deg = (float(str(values[key])) for key in ("width", "height", "fov_deg"))
    if not 0 < fov_deg < MAX_PINHOLE_FOV_DEG:
        raise ValueError(
            f"fov_deg is {fov_deg:g}; it must be between 0 and {MAX_PINHOLE_FOV_DEG}, "
            "and a wider lens needs the equidistant model"
        )
    focal_px = width / 2 / math.tan(math.radians(fov_deg) / 2)
    center = {"cx": (width - 1) / 2, "cy": (height - 1) / 2}
    return {"width": width, "height": height, "fx": focal_px, "fy": focal_px, **center}


class Lens(Settings):
    """Image size and intrinsics. In YAML also a calibration file, or a size and `fov_deg`."""

    width: ImageSide
    height: ImageSide
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    model: Literal["plumb_bob", "rational_polynomial", "equidistant"] = "plumb_bob"
    distortion: tuple[float, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, values: object, info: ValidationInfo) -> object:
        """Convert `values` to intrinsics if it is a file's path or has `fov_deg`."""
        if isinstance(values, str | Path):
            return read_lens_values((info.context or {}).get("folder", Path()) / values)
        if isinstance(values, dict) and "fov_deg" in values:
            return _expand_field_of_view(values)
        return values

    @model_validator(mode="after")
    def _check_coefficient_count(self) -> Self:
        """Raise `ValueError` if `distortion` has more nonzero coefficients than `model` takes."""
        if any(self.distortion[_COEFFICIENT_COUNTS[self.model] :]):
            raise ValueError(f"{self.model} takes {_COEFFICIENT_COUNTS[self.model]} coefficients")
        return self

    def _pad_distortion(self, count: int) -> tuple[float, ...]:
        """Return the first `count` distortion coefficients, padded with zeros."""
        return (*self.distortion, *[0.0] * count)[:count]

    @property
    def camera_matrix(self) -> Float64Array:
        """The intrinsic matrix K [3, 3]."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def distortion_coefficients(self) -> Float64Array:
        """The distortion vector D, with the length that `CameraInfo` expects for the model."""
        return np.array(self._pad_distortion(_COEFFICIENT_COUNTS[self.model]))

    @cached_property
    def optics(self) -> Optics:
        """The intrinsics in the form that `project_point` takes."""
        pinhole_kind = POLYNOMIAL if any(self.distortion) else PINHOLE
        kind = FISHEYE if self.model == "equidistant" else pinhole_kind
        distortion = tuple(map(np.float32, self._pad_distortion(_MAX_COEFFICIENT_COUNT)))
        fx, fy, cx, cy = np.array([self.fx, self.fy, self.cx, self.cy], np.float32)
        optics = Optics(kind, fx, fy, cx, cy, distortion, max_radius=np.float32(0))
        search_end = np.pi if kind == FISHEYE else MAX_NORMALIZED_RADIUS
        radii = np.linspace(0, search_end, FOLD_SEARCH_SAMPLES)
        is_increasing = np.append(np.diff(_distort_radii(optics, radii)) > 0, False)
        return optics._replace(max_radius=np.float32(radii[np.argmin(is_increasing)]))

    def project_points(self, points: FloatArray) -> Float32Array:
        """Return the pixels [N, 2] of optical-frame `points` [N, 3]; NaN where not visible."""
        pixels = np.empty((len(points), 2), np.float32)
        _project_points(len(points), self.optics, np.array(points, np.float32, order="C"), pixels)
        return pixels

    def compute_rays(self) -> Float32Array:
        """Return the unit direction [H, W, 3] of each pixel; NaN outside the image circle."""
        radii = np.linspace(0, float(self.optics.max_radius), RADIUS_TABLE_SIZE)
        distorted_radii = np.maximum.accumulate(_distort_radii(self.optics, radii))
        table_end = min(distorted_radii[-1], MAX_NORMALIZED_RADIUS)
        samples, spacing = np.linspace(0, table_end, RADIUS_TABLE_SIZE, retstep=True)
        table = np.append(np.interp(samples, distorted_radii, radii), spacing)
        rays = np.empty((self.height, self.width, 3), np.float32)
        _unproject_pixel((self.height, self.width), self.optics, table, rays)
        return rays

    def resize_to(self, width: int, height: int) -> "Lens":
        """Return the lens with the same field of view on `width` x `height` pixels."""
        scale_x, scale_y = width / self.width, height / self.height
        scaled = {"fx": self.fx * scale_x, "fy": self.fy * scale_y}
        scaled |= {"cx": (self.cx + 0.5) * scale_x - 0.5, "cy": (self.cy + 0.5) * scale_y - 0.5}
        return Lens(**{**self.model_dump(), **scaled, "width": width, "height": height})
