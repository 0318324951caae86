"""Extracts a pedestrian or rider as a built-in actor with the recorded clothing colours."""

from dataclasses import replace

import cv2
import numpy as np

from aads_ros.actors.builtin import COLOR_VARIANT_COUNT, get_builtin_actors, get_tint_albedos
from aads_ros.actors.light import (
    SceneLighting,
    compute_albedo_gain,
    estimate_tone_contrast,
)
from aads_ros.actors.model import HAIR, TOP, TROUSERS, Actor
from aads_ros.arrays import FloatArray, Record
from aads_ros.labels import Category
from aads_ros.raster.sprites import Sprite
from aads_ros.reconstruct.actor_extraction.matting import OPAQUE_ALPHA
from aads_ros.reconstruct.common.sampling import sample_evenly
from aads_ros.reconstruct.common.views import Views
from aads_ros.scene.layers import SPRITE_INDEX
from aads_ros.scene.store import Scene

# The height band of each tint slot, as fractions of the box's height.
_RIDER_BANDS = {HAIR: (0.93, 1.05), TOP: (0.66, 0.84), TROUSERS: (0.33, 0.49)}
TINT_HEIGHT_BANDS = {
    Category.PEDESTRIAN: {HAIR: (0.93, 1.05), TOP: (0.56, 0.78), TROUSERS: (0.18, 0.42)},
    **dict.fromkeys((Category.BICYCLE, Category.MOTORCYCLE, Category.TRICYCLE), _RIDER_BANDS),
}
MIN_PIXELS_PER_M, REUSABLE_PIXELS_PER_M = 12.0, 20.0
MIN_PIXELS = 6  # in a band
MAX_SPRITES = 12
CLOTH_BRIGHTNESS = 0.6  # mean brightness of the built-in cloth texture
ALBEDOS = np.geomspace(0.012, 0.9, 32)


def _measure_band_radiance(sprite: Sprite, low_m: float, high_m: float) -> FloatArray | None:
    """Return the median RGB radiance of `sprite` between heights `low_m` and `high_m`, or None."""
    ends = np.array([(0, 0, high_m, 1), (0, 0, low_m, 1)]) @ sprite.record["projection"].T
    top, bottom = np.maximum(ends[:, 1] / np.maximum(ends[:, 2], 0.1), 0).astype(int)
    inner = cv2.erode(sprite.body, None)[top:bottom] > 0
    pixels = sprite.colour[top:bottom][inner & (sprite.colour[top:bottom, :, 3] > OPAQUE_ALPHA)]
    if len(pixels) < MIN_PIXELS:
        return None
    return np.asarray(np.square(np.median(pixels[:, :3], axis=0) / 255 / sprite.record["gain"]))


def extract_person(scene: Scene, light: SceneLighting, views: Views, agent: Record) -> Actor | None:
    """Return a built-in actor with the hair, top and trouser albedos of `agent`, or None if unseen.

    Albedo is the sprites' radiance divided by the irradiance from `light`. Skin and a bicycle's
    paint are not measured.
    """
    agent_id = int(agent["id"])
    category = Category(int(agent["category"]))
    index = scene.arrays.load(SPRITE_INDEX)
    records = index[index["id"] == agent_id]
    pixels_per_m = records["focal_px"] / np.linalg.norm(records["eye"], axis=1)
    albedo_samples: dict[int, list[FloatArray]] = {tint: [] for tint in TINT_HEIGHT_BANDS[category]}
    sharp = pixels_per_m >= max(MIN_PIXELS_PER_M, pixels_per_m.max() / 2)
    for record in sample_evenly(records[sharp], MAX_SPRITES):
        sprite, view = Sprite.from_store(scene.arrays, record), views[int(record["serial"])]
        now = scene.tracks.interpolate_agents(view.stamp_ns)
        irradiance = CLOTH_BRIGHTNESS * light.compute_vertical_irradiance(
            now["position"][now["id"] == agent_id][0], view.map_from_optical[:3, 3]
        )
        for tint, band in TINT_HEIGHT_BANDS[category].items():
            if (
                radiance := _measure_band_radiance(sprite, *np.multiply(band, agent["size"][2]))
            ) is not None:
                albedo_samples[tint].append(radiance / np.maximum(irradiance, 1e-4))
    if not (albedo_samples[TOP] and albedo_samples[TROUSERS]):
        return None
    reusable = bool(pixels_per_m.max() >= REUSABLE_PIXELS_PER_M)
    colors = get_tint_albedos()[agent_id % COLOR_VARIANT_COUNT].copy()
    rendered_albedos = [
        albedo * compute_albedo_gain(albedo, estimate_tone_contrast(light.day))
        for albedo in ALBEDOS
    ]
    for tint, samples in albedo_samples.items():
        if samples and (reusable or tint != HAIR):
            color = np.median(samples, axis=0) + 1e-4
            colors[tint] = color / color.max() * np.interp(color.max(), rendered_albedos, ALBEDOS)
    builtin = next(actor for actor in get_builtin_actors() if actor.category == category)
    name = f"{category.name.lower()}_{agent_id}"
    return replace(builtin, name=name, colours=colors, track_id=agent_id, reusable=reusable)
