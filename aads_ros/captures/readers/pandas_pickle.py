"""Read pickled pandas DataFrames as data, without pandas and without running the pickle's code.

Every global that the pickle names resolves to a stub that only records its arguments, or is
refused. That includes NumPy's constructors: arrays are rebuilt from the recorded bytes.
"""

import gzip
import io
import pickle
import zlib
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aads_ros.errors import FileError

MAX_PICKLE_BYTES = 1 << 30
# Names by top-level package, since the modules that define them differ between versions.
_ALLOWED_GLOBALS = {
    "pandas": {"DataFrame", "BlockManager", "_new_Index", "Index", "RangeIndex", "Int64Index"},
    "numpy": {"_reconstruct", "ndarray", "dtype"},
    "builtins": {"slice"},
}
_BLOCK_FORMAT_VERSION = "0.14.1"
_MALFORMED_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, MemoryError)
type Columns = dict[str, NDArray[np.number | np.bool_ | np.object_]]


class _RecordedCall:
    """Stub for a pickled object: its constructor `arguments` and its `state`."""

    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: object) -> Self:
        """Record `arguments`. Pickle's NEWOBJ opcode calls only this, and not `__init__`."""
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __setstate__(self, state: object) -> None:
        """Record the `state` of pickle's BUILD opcode."""
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that imports nothing."""

    def find_class(self, module: str, name: str) -> type[_RecordedCall]:
        """Return a stub for the global `module`.`name` if a DataFrame needs it, else raise."""
        if name not in _ALLOWED_GLOBALS.get(module.partition(".")[0], ()):
            raise pickle.UnpicklingError(f"refusing to load the global {module}.{name}")
        # A new class each time, so that a pickle cannot modify the shared one.
        return type(name, (_RecordedCall,), {})


def _rebuild_array(call: _RecordedCall) -> NDArray[Any]:
    """Build the numeric or object array whose `ndarray.__reduce__` output `call` recorded."""
    _, shape, dtype_call, is_fortran_order, data = call.state
    dtype = np.dtype(dtype_call.state[1] + dtype_call.arguments[0].replace("O8", "O"))
    if dtype.kind == "O":
        return np.fromiter(data, object, len(data)).reshape(shape)  # listed in C order
    if dtype.kind not in "biuf":
        raise ValueError(f"unsupported dtype {dtype}")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran_order else "C")


def _extract_columns(dataframe: _RecordedCall) -> Columns:
    """Split the blocks of the recorded `dataframe` into columns [N] by name."""
    manager = dataframe.state.get("_data") or dataframe.state["_mgr"]
    state = manager.state[3][_BLOCK_FORMAT_VERSION]
    names = _rebuild_array(state["axes"][0].arguments[1]["data"])
    columns: Columns = {}
    for block in state["blocks"]:
        locations = block["mgr_locs"]
        is_slice = type(locations).__name__ == "slice"
        block_names = names[slice(*locations.arguments) if is_slice else _rebuild_array(locations)]
        columns.update(zip(block_names, _rebuild_array(block["values"]), strict=True))
    if len({column.shape for column in columns.values()}) > 1:
        raise ValueError("the columns differ in length")
    return columns


def read_dataframe(file: Path, *required_columns: str) -> Columns:
    """Read the columns [N] of the DataFrame in `file`, a `.pkl` or `.pkl.gz`.

    Raises `FileError` if it holds anything else, or lacks one of `required_columns`.
    """
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
            data = stream.read(MAX_PICKLE_BYTES + 1)
        if len(data) > MAX_PICKLE_BYTES:
            raise FileError(file, f"more than {MAX_PICKLE_BYTES} bytes, the limit")
        columns = _extract_columns(_RestrictedUnpickler(io.BytesIO(data)).load())
    except (pickle.UnpicklingError, OSError, EOFError, zlib.error, *_MALFORMED_ERRORS) as error:
        raise FileError(file, f"not a complete pickled DataFrame: {error}") from error
    if missing := [name for name in required_columns if name not in columns]:
        raise FileError(file, f"no column {missing[0]}")
    return columns
