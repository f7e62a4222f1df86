"""Array annotations that also tell numba a kernel's signature. All are C-ordered; `...In` ones may be read-only."""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

Vector = Annotated[Floats, types.Array(types.float64, 1, "C")]
Matrix = Annotated[Floats, types.Array(types.float64, 2, "C")]
Stack = Annotated[Floats, types.Array(types.float64, 3, "C")]
Singles = Annotated[NDArray[np.float32], types.Array(types.float32, 2, "C")]
Integers = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C")]
Positions = Annotated[NDArray[np.uint32], types.Array(types.uint32, 1, "C")]
IntegerMatrix = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C")]
VectorIn = Annotated[Floats, types.Array(types.float64, 1, "C", readonly=True)]
MatrixIn = Annotated[Floats, types.Array(types.float64, 2, "C", readonly=True)]
StackIn = Annotated[Floats, types.Array(types.float64, 3, "C", readonly=True)]
Pointer = Annotated[Floats, types.CPointer(types.float64)]
Random = Annotated[np.random.Generator, types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")]

# Rows are processed this many at a time: a block's arrays stay in the first-level cache.
BLOCK = 256
