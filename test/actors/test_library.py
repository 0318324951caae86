import pytest

from aads_ros.actors.library import read_library
from aads_ros.errors import FileError


def test_empty_or_missing_library_is_rejected(tmp_path):
    for path, cause in (tmp_path, "no reusable actor"), (tmp_path / "x", "no such library"):
        with pytest.raises(FileError, match=cause):
            read_library(path)
