"""Step: store the backdrop, so that no renderer has to estimate it."""

from aads_ros.camera.backdrop import estimate_backdrop
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.scene.layers import BACKDROP


def write_backdrop(job: Job) -> None:
    """Write the layer `BACKDROP` of `job`, if it has key images."""
    if job.scene.manifest.lenses:
        job.arrays.save(BACKDROP, estimate_backdrop(job.scene))
