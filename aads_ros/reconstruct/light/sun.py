"""Estimates the sun's direction by correlating predicted and observed ground shadows."""

from collections.abc import Sequence

import cv2
import numpy as np

from aads_ros.actors.light import SHADE_CELL_M
from aads_ros.arrays import BoolArray, Float32Array, FloatArray, UInt8Array
from aads_ros.geometry import SECOND_NS, GeoReference
from aads_ros.kernels import compiled
from aads_ros.reconstruct.light.shadow_sites import ShadowSite
from aads_ros.sun import compute_sun_direction

ELEVATIONS_DEG = (8.0, 80.0)
COARSE_DEG = 8.0
DETAIL_M = 2.5  # radius of the high-pass filter before correlation
MIN_CORRELATION = 0.12  # a lower best correlation is no evidence
STRONG_CORRELATION = 0.45  # a lower one is weak, and needs more to override the clock
CLOCK_FRACTION = 0.55  # fraction of the best correlation that the clock's sun must reach
WEAK_CLOCK_FRACTION = 0.85  # the same for weak evidence, since one of 24 hours may fit by chance
UNSHIFTED_CLOCK_FRACTION = 0.75  # of the best shifted hour's, for the clock to stay unshifted
HOUR_NS = 3600 * SECOND_NS


def make_directions(
    azimuth_deg: FloatArray | float, elevation_deg: FloatArray | float
) -> FloatArray:
    """Return unit vectors [..., 3] for `azimuth_deg` (from +x to +y) and `elevation_deg`."""
    azimuth, elevation = np.radians(np.broadcast_arrays(azimuth_deg, elevation_deg))
    flat = np.cos(elevation)
    return np.stack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)], axis=-1)


@compiled
def _rasterize_shadows(
    occluders: Float32Array, slope_x: float, slope_y: float, side: int
) -> UInt8Array:
    """Return a map [`side`, `side`] that is 0 in the shadow of `occluders` [N, 3] and 1 elsewhere.

    `slope_x` and `slope_y` are the sun vector's x / z and y / z.
    """
    ground = np.ones((side, side), np.uint8)
    for index in range(len(occluders)):
        x = occluders[index, 0] - slope_x * occluders[index, 2]
        y = occluders[index, 1] - slope_y * occluders[index, 2]
        if 0 <= x < side and 0 <= y < side:
            ground[int(y), int(x)] = 0
    return ground


def predict_sunlit_ground(site: ShadowSite, towards_sun: FloatArray) -> FloatArray:
    """Return 1 where `site` would be lit from `towards_sun`, and 0 in shadow.

    Observed shadows that an occluder out of view could explain are NaN.
    """
    (slope_x, slope_y), side = (
        (towards_sun[:2] / towards_sun[2]).tolist(),
        len(site.sunlit_fraction),
    )
    clear_of_known, clear_of_possible = (
        cv2.morphologyEx(_rasterize_shadows(points, slope_x, slope_y, side), cv2.MORPH_OPEN, None)
        for points in (site.occluders, site.possible_occluders)
    )
    return np.where(
        (clear_of_known > clear_of_possible) & (site.sunlit_fraction < 0.5),
        np.nan,
        clear_of_known.astype(np.float32),
    )


def _compute_residuals(image: FloatArray, known: BoolArray) -> FloatArray:
    """Return `image` at the cells `known`, minus its global and minus its local mean: [2, N]."""
    masked, side = np.where(known, image, 0), (2 * round(DETAIL_M / SHADE_CELL_M) + 1,) * 2
    nearby = cv2.blur(masked, side)[known] / cv2.blur(known.astype(np.float32), side)[known]
    values = masked[known]
    return np.array([values - values.sum() / max(len(values), 1), values - nearby])


class SunScorer:
    """Scores sun directions against observed shadows."""

    def __init__(self, sites: Sequence[ShadowSite]) -> None:
        """Use the shadows and occluders of `sites`."""
        self._sites = sites
        observed = np.hstack(
            [
                _compute_residuals(site.sunlit_fraction, np.isfinite(site.sunlit_fraction))
                for site in sites
            ]
        )
        self._observed_norms = np.linalg.norm(observed, axis=1)

    def score_direction(self, towards_sun: FloatArray) -> float:
        """Return the normalised correlation of observed shadows with those of `towards_sun` [3]."""
        if towards_sun[2] < np.sin(np.radians(ELEVATIONS_DEG[0])) / 2:
            return -1.0
        agreement, energy = np.zeros((2, 2))
        for site in self._sites:
            cast = predict_sunlit_ground(site, towards_sun)
            known = np.isfinite(cast + site.sunlit_fraction)
            expected = _compute_residuals(cast, known)
            agreement += (expected * _compute_residuals(site.sunlit_fraction, known)).sum(axis=1)
            energy += np.square(expected).sum(axis=1)
        return float(np.mean(agreement / (np.sqrt(energy) * self._observed_norms + 1e-6)))

    def search_direction(self) -> tuple[FloatArray, float]:
        """Return the best unit vector towards the sun and its score, by coarse-to-fine search."""
        scores = {
            (azimuth, elevation): self.score_direction(make_directions(azimuth, elevation))
            for elevation in np.arange(ELEVATIONS_DEG[0], ELEVATIONS_DEG[1] + 1, COARSE_DEG)
            for azimuth in np.arange(0, 360, 1.25 * COARSE_DEG / np.cos(np.radians(elevation)))
        }
        for step_deg, count in ((COARSE_DEG / 2, 5), (COARSE_DEG / 4, 3), (COARSE_DEG / 8, 1)):
            for start in sorted(scores, key=scores.__getitem__)[-count:]:
                for steps in np.ndindex(3, 3):
                    azimuth, elevation = start + (np.array(steps) - 1) * step_deg
                    if (azimuth, elevation) not in scores:
                        scores[azimuth, elevation] = self.score_direction(
                            make_directions(azimuth, elevation)
                        )
        best = max(scores, key=scores.__getitem__)
        return make_directions(*best), scores[best]


def estimate_sun_direction(
    scorer: SunScorer, stamp_ns: int, georeference: GeoReference | None
) -> tuple[FloatArray | None, str | None]:
    """Return the unit vector to the sun (None if `scorer` is inconclusive), and any warning.

    The almanac's sun for `stamp_ns` and `georeference` is preferred if the shadows agree. A clock
    that is off by whole hours, such as local time, is corrected.
    """
    estimate, best_score = scorer.search_direction()
    if best_score < MIN_CORRELATION:
        return None, None

    if georeference is None:
        return estimate, None
    shifted = {
        hours: compute_sun_direction(stamp_ns + hours * HOUR_NS, georeference)
        for hours in range(-11, 13)
    }
    scores = {hours: scorer.score_direction(sun) for hours, sun in shifted.items()}
    hours = max(scores, key=scores.__getitem__)
    required = (
        CLOCK_FRACTION if best_score >= STRONG_CORRELATION else WEAK_CLOCK_FRACTION
    ) * best_score
    if scores[hours] >= required and scores[0] < UNSHIFTED_CLOCK_FRACTION * scores[hours]:
        return shifted[hours], f"The shadows fit the sun of the capture's clock {hours:+d} h."
    if scores[0] < CLOCK_FRACTION * best_score and (
        best_score >= STRONG_CORRELATION or shifted[0][2] <= 0
    ):
        warning = "The shadows do not fit the capture's time and place, so they alone give the sun."
        return estimate, warning
    return shifted[0], None
