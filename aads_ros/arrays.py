"""Array types that state their dtype. Docstrings give the shapes, such as [N, 3]."""

import numpy as np
from numpy.typing import NDArray

BoolArray = NDArray[np.bool_]
Int8Array = NDArray[np.int8]
Int16Array = NDArray[np.int16]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
UInt8Array = NDArray[np.uint8]
UInt16Array = NDArray[np.uint16]
UInt32Array = NDArray[np.uint32]
UInt64Array = NDArray[np.uint64]
Float16Array = NDArray[np.float16]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]

# For functions that accept every width.
IntArray = NDArray[np.integer]
FloatArray = NDArray[np.floating]

# A structured array, and one item of it. Docstrings name the dtype, such as `labels.AGENT`.
RecordArray = NDArray[np.void]
Record = np.void

# A floating-point value in a kernel, where the width of the argument decides the arithmetic's.
Scalar = float | np.floating
Vector3 = tuple[Scalar, Scalar, Scalar]
