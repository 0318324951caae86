import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aads_ros.errors import FileError
from aads_ros.sensors.lens import Lens

SIZE = {"width": 96, "height": 64, "fx": 70, "fy": 72, "cx": 47, "cy": 30}
coefficients = st.floats(-0.03, 0.03)
lenses = st.one_of(
    st.builds(
        lambda d, m=model: Lens(**SIZE, model=m, distortion=d), st.tuples(*[coefficients] * count)
    )
    for model, count in (("plumb_bob", 5), ("rational_polynomial", 8), ("equidistant", 4))
)


def project_with_opencv(lens, points):
    projector = cv2.fisheye if lens.model == "equidistant" else cv2
    zero = np.zeros(3)
    return projector.projectPoints(
        points[None], zero, zero, lens.camera_matrix, lens.distortion_coefficients
    )[0]


@given(lenses)
def test_rays_project_back_to_their_pixels_here_and_in_opencv(lens):
    rays = lens.compute_rays().reshape(-1, 3)
    pixels = np.indices((lens.height, lens.width))[::-1].reshape(2, -1).T
    assert np.allclose(lens.project_points(rays), pixels, atol=0.01)
    assert np.allclose(
        project_with_opencv(lens, rays.astype(float)).reshape(-1, 2), pixels, atol=0.01
    )


def test_a_direction_beyond_the_fold_of_the_polynomial_is_not_projected():
    lens = Lens(**SIZE, distortion=(-0.3,))
    assert np.isnan(lens.project_points(np.array([[1.8, 0, 1], [0, 0, -1]]))).all()


def test_real_calibration_files_agree_with_opencv_at_the_image_corner(data):
    files = sorted((data / "cameras").glob("*.yaml"))
    models = [Lens.model_validate(file).resize_to(180, 120) for file in files]
    assert [lens.model for lens in models] == ["equidistant", "plumb_bob", "rational_polynomial"]
    for lens in models:
        corner = lens.compute_rays()[-1, -1:].astype(float)
        assert np.allclose(project_with_opencv(lens, corner).ravel(), (179, 119), atol=0.02)


def test_a_file_without_a_camera_matrix_is_refused(tmp_path):
    (tmp_path / "lens.yaml").write_text("image_width: 3\n")
    with pytest.raises(FileError, match="camera_matrix"):
        Lens.model_validate(tmp_path / "lens.yaml")
