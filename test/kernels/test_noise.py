"""Counter-based random numbers."""

import numpy as np

from aads_ros.kernels import Kernel1D, make_noise_key, sample_normal, sample_uniform


@Kernel1D
def _draw_samples(index, key, samples):
    samples[0, index], samples[1, index] = sample_uniform(key, index), sample_normal(key, index)


def test_noise_has_its_distribution_and_depends_only_on_its_key():
    first, repeated, other = np.empty((3, 2, 200_000), np.float32)
    for samples, seed in ((first, 1), (repeated, 1), (other, 2)):
        _draw_samples(200_000, make_noise_key(seed, "camera"), samples)
    assert np.array_equal(first, repeated)
    assert abs(np.corrcoef(first[1], other[1])[0, 1]) < 0.01
    assert np.allclose(first.mean(axis=1), (0.5, 0), atol=0.01)
    assert np.allclose(first.std(axis=1), (12**-0.5, 1), atol=0.01)
