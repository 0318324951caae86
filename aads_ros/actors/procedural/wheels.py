"""Wheel patches and their rolling animation."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from aads_ros.actors.model import PHASE_COUNT, make_identity_poses
from aads_ros.actors.procedural.patches import (
    CAVITY,
    METAL,
    RUBBER,
    Patch,
    Surface,
    TextureCanvas,
    make_pitch_transforms,
    mask_interval,
    paint_surface,
)
from aads_ros.arrays import FloatArray

FIRST_WHEEL_BONE = 1
RIM_FRACTION = 0.7  # rim radius / tyre radius


def _revolve_profile(
    profile: FloatArray, side_counts: Sequence[int], profile_indices: Sequence[Sequence[int]]
) -> tuple[Surface, Sequence[tuple[FloatArray, FloatArray]]]:
    """Revolve `profile` [N, 2] of (radius, y) about the y axis.

    Returns the surface and its knots. `side_counts` and `profile_indices` have one entry for each
    level of detail.
    """
    knots = np.linspace(0, 1, len(profile))

    def evaluate_surface(u: FloatArray, v: FloatArray) -> FloatArray:
        """Return positions [len(`v`), len(`u`), 3] on the surface of revolution."""
        radius, y = (np.interp(v, knots, column)[:, None] for column in profile.T)
        angle = 2 * np.pi * u
        return np.stack([radius * np.sin(angle), y + 0 * angle, radius * np.cos(angle)], axis=-1)

    lod_knots = [
        (np.linspace(0, 1, n + 1), knots[list(r)])
        for n, r in zip(side_counts, profile_indices, strict=True)
    ]
    return evaluate_surface, lod_knots


@cache
def make_disc_wheel(radius_m: float, width_m: float, spoke_count: int) -> Patch:
    """Return a wheel of `radius_m` and `width_m` at the origin, with its outer face towards +y.

    A `spoke_count` of 0 gives a steel wheel.
    """
    profile = [
        (0, -0.5),
        (1, -0.5),
        (1, 0.36),
        (0.88, 0.5),
        (RIM_FRACTION, 0.46),
        (0.3, 0.42),
        (0, 0.46),
    ]
    profile_indices = [(0, 1, 2, 3, 4, 6), (0, 1, 2, 3, 6), (0, 1, 2, 6)]
    surface, lod_knots = _revolve_profile(
        np.multiply(profile, (radius_m, width_m)), (20, 12, 8), profile_indices
    )

    def paint_rim(canvas: TextureCanvas) -> None:
        """Paint the rim, its spokes or holes, and dust on `canvas`."""
        radius, outer = np.hypot(canvas.x, canvas.z) / radius_m, canvas.v > 0.5
        off_spoke = np.abs((canvas.u * (spoke_count or 8)) % 1 - 0.5)
        canvas.fill_mask(outer & (radius < RIM_FRACTION + 0.02), METAL)
        gaps = mask_interval(radius, 0.24, RIM_FRACTION - 0.06) & (
            off_spoke > (0.13 - 0.007 * spoke_count) / np.maximum(radius, 0.1)
        )
        holes = mask_interval(radius, 0.42, 0.56) & (off_spoke > 0.26)
        canvas.fill_mask(outer & (gaps if spoke_count else holes), CAVITY)
        canvas.scale_brightness(outer & mask_interval(radius, 0.09, 0.15), 0.55)
        dish = outer & (radius < RIM_FRACTION)  # shaded by its lip, and dulled by brake dust
        canvas.scale_brightness(
            dish * (0.5 + 0.5 * np.cos(radius * 22) ** 2), 0.8 if spoke_count else 0.6
        )
        canvas.scale_brightness(canvas.v < 0.3, 0.6)
        canvas.scale_brightness(
            outer * np.clip(1 - np.abs(radius - 0.82) / 0.1, 0, 1), 1.35
        )  # dust

    return Patch(surface, lod_knots, paint_surface(surface, RUBBER, paint_rim, (64, 128)))


@cache
def make_bicycle_wheel(radius_m: float, width_m: float) -> Patch:
    """Return a tyre and rim of `radius_m` and `width_m` at the origin, without spokes."""
    inner, half = radius_m - 1.3 * width_m, width_m / 2
    profile = [(inner, 0), (radius_m - half, -half), (radius_m, 0), (radius_m - half, half)]
    surface, lod_knots = _revolve_profile(
        np.array([*profile, profile[0]]), (20, 14, 10), [range(5)] * 3
    )

    def paint_rim(canvas: TextureCanvas) -> None:
        """Paint the metal rim on `canvas`."""
        canvas.fill_mask(np.abs(canvas.v - 0.5) > 0.38, METAL)

    return Patch(surface, lod_knots, paint_surface(surface, RUBBER, paint_rim))


def compute_rolling_poses(
    axles_x: Sequence[float], radius_m: float, revolutions: int = 1
) -> tuple[FloatArray, float]:
    """Return poses in which wheels of `radius_m` at `axles_x` make `revolutions` turns.

    Also returns the distance rolled, in metres.
    """
    poses = make_identity_poses(PHASE_COUNT)
    angles = 2 * np.pi * revolutions * np.arange(PHASE_COUNT) / PHASE_COUNT
    for bone, x in enumerate(axles_x, FIRST_WHEEL_BONE):
        poses[:, bone] = make_pitch_transforms((x, 0, radius_m), angles)
    return poses, 2 * np.pi * radius_m * revolutions
