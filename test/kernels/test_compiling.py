"""The cache of compiled code."""

import os
import subprocess
import sys


def test_the_cache_is_invalidated_by_an_edit_to_a_callee_in_another_file(tmp_path):
    (tmp_path / "caller.py").write_text(
        "from aads_ros.kernels import compiled\nfrom callee import get_value\n"
        "@compiled\ndef main():\n    return get_value()\nprint(main())\n"
    )
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for expected in (1, 22):
        (tmp_path / "callee.py").write_text(
            "from aads_ros.kernels import inline\n"
            f"@inline\ndef get_value():\n    return {expected}\n"
        )
        command = [sys.executable, tmp_path / "caller.py"]
        assert int(subprocess.check_output(command, env=environment)) == expected
