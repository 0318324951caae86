import cv2
import numpy as np
import pytest

from aads_ros.errors import FileError
from aads_ros.sensors.lens import Lens

INTRINSICS = {"width": 752, "height": 480, "fx": 458.5, "fy": 457.25, "cx": 367.0, "cy": 248.5}
KALIBR_CHAIN = """\
cam0:
  camera_model: pinhole
  intrinsics: [458.5, 457.25, 367.0, 248.5]
  distortion_model: radtan
  distortion_coeffs: [-0.28, 0.07, 0.0002, 1e-05]
  resolution: [752, 480]
cam1:
  camera_model: pinhole
  intrinsics: [458.5, 457.25, 367.0, 248.5]
  distortion_model: equidistant
  distortion_coeffs: [0.01, 0.02, 0.0, 0.0]
  resolution: [752, 480]
"""


def write_opencv_file(path, distortion, **values):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    values |= {"image_width": 752, "image_height": 480}
    values["camera_matrix"] = Lens(**INTRINSICS).camera_matrix
    values["distortion_coefficients"] = np.array([distortion])
    for key, value in values.items():
        storage.write(key, value)
    storage.release()
    return path


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize(
    ("distortion", "values", "model"),
    [
        ((-0.2, 0.1, 1e-5, 0.0, 0.01), {}, "plumb_bob"),
        ((0.1, 0.0, 0.0, 0.0, 0.0, 0.3, 0.0, 0.0), {}, "rational_polynomial"),
        ((0.01, 0.02, 0.0, 0.0), {"fisheye_model": 1}, "equidistant"),
    ],
)
def test_files_written_by_opencv(tmp_path, suffix, distortion, values, model):
    lens = Lens.model_validate(write_opencv_file(tmp_path / f"c.{suffix}", distortion, **values))
    assert lens == Lens(**INTRINSICS, model=model, distortion=distortion)


def test_four_opencv_coefficients_need_a_model(tmp_path):
    with pytest.raises(FileError, match="ambiguous; add distortion_model"):
        Lens.model_validate(write_opencv_file(tmp_path / "c.yml", (0.1, 0.0, 0.0, 0.0)))


def test_kalibr_camera_is_selected_by_key(tmp_path):
    (path := tmp_path / "camchain.yaml").write_text(KALIBR_CHAIN)
    pinhole = Lens(**INTRINSICS, distortion=(-0.28, 0.07, 0.0002, 1e-05))
    assert Lens.model_validate(f"{path}#cam0") == pinhole
    assert Lens.model_validate(f"{path}#cam1").model == "equidistant"
    with pytest.raises(FileError, match=r"select one camera: camchain.yaml#cam0, .*#cam1"):
        Lens.model_validate(path)
    path.write_text(KALIBR_CHAIN.partition("cam1")[0])
    assert Lens.model_validate(path) == pinhole
    path.write_text(path.read_text().replace("pinhole", "omni"))
    with pytest.raises(FileError, match="camera_model is 'omni'"):
        Lens.model_validate(path)
