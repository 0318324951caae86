"""Sensor effects on a finished image: exposure, vignetting and noise."""

import numpy as np

from aads_ros.arrays import Float32Array, UInt8Array
from aads_ros.kernels import (
    DisjointKernel2D,
    copy_to_buffer,
    make_noise_key,
    sample_normal,
)
from aads_ros.sensors.rig import Camera

f32 = np.float32
GAMMA = 2.2


@DisjointKernel2D
def _apply_gain_and_noise(
    row: int, index: int, gains: Float32Array, noise: np.float32, key: int, values: UInt8Array
) -> None:
    """Scale one of `values` [H, 3 W] by `gains`, and add shot noise that is seeded by `key`."""
    value = f32(values[row, index]) * gains[row, index]
    # Shot noise grows with the signal; `noise` is its deviation at mid-grey.
    deviation = noise * np.sqrt(f32(0.25) + value * f32(0.75 / 128))
    value += deviation * sample_normal(key, row * values.shape[1] + index) + f32(0.5)
    values[row, index] = np.uint8(f32(0) if value < 0 else f32(255) if value > 255 else value)


class SensorEffects:
    """The effects of one camera."""

    def __init__(self, camera: Camera) -> None:
        """Precompute the per-pixel gains of `camera`, if it has any effect."""
        self._camera, self._gains = camera, None
        if camera.exposure_ev or camera.vignetting or camera.noise:
            lens = camera.lens
            rows, columns = np.indices((lens.height, lens.width), np.float32)
            radius_squared = (columns - lens.cx) ** 2 + (rows - lens.cy) ** 2
            light = 2**camera.exposure_ev * (
                1 - camera.vignetting * radius_squared / radius_squared.max()
            )
            self._gains = copy_to_buffer(
                np.repeat(light.astype(np.float32) ** (1 / GAMMA), 3, axis=1)
            )

    def apply_effects(self, rgb: UInt8Array, stamp_ns: int, seed: int) -> None:
        """Change `rgb` [H, W, 3] in place; the noise depends on `stamp_ns` and `seed`."""
        if self._gains is not None:
            key, shape = make_noise_key(seed, stamp_ns, self._camera.name), self._gains.shape
            _apply_gain_and_noise(
                shape, self._gains, f32(self._camera.noise), key, rgb.reshape(shape)
            )
