"""Metrics of a rendered image against a real one: PSNR, SSIM and sharpness."""

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from aads_ros.arrays import UInt8Array

PEAK_LEVEL = 255
MAX_POWER_RATIO = 1e10  # 100 dB
MIN_GRADIENT = 1e-9  # keeps the sharpness of a uniform image finite


def compute_psnr_db(rendered: UInt8Array, real: UInt8Array) -> float:
    """Return the peak signal-to-noise ratio of `rendered` against `real`, at most 100 dB."""
    squared_error = np.mean(np.square(rendered.astype(np.float32) - real), dtype=np.float64)
    return float(10 * np.log10(PEAK_LEVEL**2 / max(squared_error, PEAK_LEVEL**2 / MAX_POWER_RATIO)))


def _compute_mean_gradient(rgb: UInt8Array) -> float:
    """Return the mean Sobel magnitude of the luminance of `rgb` [H, W, 3]."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    gradients = (cv2.Sobel(gray, cv2.CV_32F, *axis) for axis in ((1, 0), (0, 1)))
    return float(cv2.magnitude(*gradients).mean())


def score_image(rendered: UInt8Array, real: UInt8Array) -> dict[str, float]:
    """Compare `rendered` with `real` [H, W, 3]: PSNR, Gaussian-weighted SSIM and sharpness.

    Sharpness is the ratio of the two mean gradient magnitudes, so blur gives less than 1.
    """
    ssim = structural_similarity(
        rendered.astype(np.float32),
        real.astype(np.float32),
        channel_axis=2,
        data_range=PEAK_LEVEL,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    sharpness = _compute_mean_gradient(rendered) / max(_compute_mean_gradient(real), MIN_GRADIENT)
    return {"psnr_db": compute_psnr_db(rendered, real), "ssim": float(ssim), "sharpness": sharpness}
