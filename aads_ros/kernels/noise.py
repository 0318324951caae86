"""Counter-based random numbers, which depend on no thread, device or order of evaluation."""

import hashlib
import math

import numpy as np

from aads_ros.kernels.compiling import inline

_SUM_MEAN = 2 * 0xFFFF  # of four uniform 16-bit integers
_SUM_DEVIATION = 65536.0 / math.sqrt(3.0)


def make_noise_key(*parts: int | str) -> int:
    """Hash `parts`, such as a seed, a stamp and a sensor's name, into a 56-bit generator key."""
    text = ",".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest(), "little")


@inline
def _mix_bits(key: int, index: int | np.integer) -> np.uint64:
    """Return output `index` of SplitMix64 (Steele, Lea and Flood 2014) seeded with `key`."""
    bits = np.uint64(key) + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def sample_uniform(key: int, index: int | np.integer) -> np.float32:
    """Return sample `index` of the stream `key`, uniform in [0, 1)."""
    return np.float32(np.int32(_mix_bits(key, index) >> np.uint64(40))) * np.float32(2.0**-24)


@inline
def sample_normal(key: int, index: int | np.integer) -> np.float32:
    """Return sample `index` of the stream `key`, with mean 0 and standard deviation 1.

    It is the sum of four uniform samples (Irwin-Hall), so its magnitude is below 3.5.
    """
    bits, mask = _mix_bits(key, index), np.uint64(0xFFFF)
    total = (bits & mask) + (bits >> np.uint64(16) & mask) + (bits >> np.uint64(32) & mask)
    total += bits >> np.uint64(48)
    return np.float32(np.int32(total) - _SUM_MEAN) * np.float32(1 / _SUM_DEVIATION)
