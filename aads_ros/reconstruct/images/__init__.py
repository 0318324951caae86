"""Build steps on key images: exposure, inpainting, denoising and segmentation."""
