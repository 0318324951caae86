import pytest

from aads_ros.errors import AadsError
from aads_ros.kernels import devices


@pytest.fixture(scope="session")
def emulated_device():
    """A `CudaDevice` on the emulated driver, and that driver."""
    pytest.importorskip("cuda.bindings")
    from emulated_gpu import EmulatedDriver

    from aads_ros.kernels.cuda.device import CudaDevice

    driver = EmulatedDriver()
    return CudaDevice(driver), driver


@pytest.fixture
def driver(emulated_device, monkeypatch):
    """The emulated driver, which the device "cuda" uses during the test."""
    monkeypatch.setattr(devices, "open_cuda_device", lambda: emulated_device[0])
    return emulated_device[1]


@pytest.fixture(params=["emulated", "real"])
def any_gpu(request):
    """Runs a test on the emulated driver, and on a GPU if there is one."""
    if request.param == "emulated":
        request.getfixturevalue("driver")
        return
    try:
        devices.open_cuda_device()
    except AadsError as error:
        pytest.skip(str(error))
