"""What each codec preserves, and that a malformed file is refused."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies

from aads_ros.scene import codecs
from aads_ros.scene.array_store import encode_array
from aads_ros.scene.layer_types import Codec

LARGE_SHAPE = (701, 903)  # above MIN_LOSSY_PIXEL_COUNT, and no multiple of a block
SHAPES = array_strategies.array_shapes(min_dims=2, max_dims=3, min_side=0, max_side=9)


def round_trip(array, codec):
    content = np.frombuffer(bytearray(codecs.pack_array(array, codec)), np.uint8)
    decoded = codecs.unpack_array(content)
    assert (decoded.dtype, decoded.shape) == (array.dtype, array.shape)
    assert decoded.flags.writeable and decoded.flags.c_contiguous  # or kernels would recompile
    return decoded, len(content)


def make_photo():
    noise = np.random.default_rng(0).integers(0, 256, (44, 57, 4), np.uint8)
    rgba = cv2.resize(noise, LARGE_SHAPE[::-1], interpolation=cv2.INTER_CUBIC)
    rgba[..., 3] = 255
    rgba[100:300, 50:400, 3], rgba[-1, -1, 3] = 128, 0
    return rgba


def make_inverse_depth():
    """A ground plane under the sky, with a pole one pixel wide."""
    rows = np.arange(LARGE_SHAPE[0])[:, None] + np.zeros(LARGE_SHAPE[1])
    inverse_depth = np.maximum(rows - 300, 0) / 1500
    inverse_depth[50:600, 333] = 0.4
    return inverse_depth.astype(np.float16)


@given(array_strategies.arrays(st.sampled_from([np.uint8, np.int32, np.float16]), SHAPES))
def test_small_arrays_are_exact(array):
    for codec in (Codec.LOSSLESS, Codec.PHOTO, Codec.DEPTH):
        assert round_trip(array[::-1], codec)[0].tobytes() == array[::-1].tobytes()


def test_a_large_photo_keeps_its_alpha_exactly():
    rgba = make_photo()
    decoded, byte_count = round_trip(rgba, Codec.PHOTO)
    np.testing.assert_array_equal(decoded[..., 3], rgba[..., 3])
    assert cv2.PSNR(decoded[..., :3].copy(), rgba[..., :3].copy()) > 38
    assert byte_count < rgba.nbytes / 8
    np.testing.assert_array_equal(round_trip(rgba[..., :3], Codec.PHOTO)[0], decoded[..., :3])


@pytest.mark.parametrize("is_noise", [False, True])
def test_large_depth_has_a_bounded_error_and_an_exact_sky(is_noise):
    expected = make_inverse_depth()
    if is_noise:
        expected *= np.exp(np.random.default_rng(0).uniform(-2, 5, LARGE_SHAPE)).astype(np.float16)
    decoded, byte_count = round_trip(expected, Codec.DEPTH)
    np.testing.assert_allclose(decoded.astype(float), expected.astype(float), rtol=1 / 128, atol=0)
    assert is_noise or byte_count < expected.nbytes / 20


@pytest.mark.parametrize("value", [-1.0, np.inf, np.nan])
def test_values_outside_a_lossy_codecs_range_are_exact(value):
    inverse_depth = make_inverse_depth()
    inverse_depth[5, 5] = value
    np.testing.assert_array_equal(round_trip(inverse_depth, Codec.DEPTH)[0], inverse_depth)
    nodes = np.float32([[0.1234567, value * 1e6]])
    np.testing.assert_array_equal(round_trip(nodes, Codec.HALF)[0], nodes)


@pytest.mark.parametrize(
    "array, codec", [(make_photo(), Codec.PHOTO), (make_inverse_depth(), Codec.DEPTH)]
)
def test_a_malformed_file_is_refused(array, codec):
    content = codecs.pack_array(array, codec)
    for malformed in (
        content[:-1],
        content[:20],
        bytes(len(content)),
        content.replace(b"903", b"904", 1),
        content.replace(b'"encoding": "', b'"encoding":"x', 1),
        content[:128] + bytes(len(content) - 128),
    ):
        with pytest.raises(ValueError):
            codecs.unpack_array(np.frombuffer(malformed, np.uint8))


@given(
    array_strategies.arrays(st.sampled_from(["?", "<f2", "<i8", "u1,<f8"]).map(np.dtype), SHAPES)
)
def test_npy_files_are_viewed_as_numpy_loads_them(array):
    viewed = codecs.view_npy(np.frombuffer(encode_array(array), np.uint8))
    assert (viewed.dtype, viewed.shape) == (array.dtype, array.shape)
    assert viewed.tobytes() == array.tobytes()
