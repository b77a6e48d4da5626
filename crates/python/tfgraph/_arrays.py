"""Converting what users feed. The native code calls this for anything but a contiguous array of the right dtype."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Code, Error


def convert(value: Any, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """Floats are rounded to the dtype. Any other conversion must keep every value."""
    try:
        if np.ma.is_masked(value):
            raise ValueError("some of its values are masked")
        # By way of objects, since NumPy's own strings lose the NUL bytes at their end.
        array = np.asarray(value, dtype=object) if dtype.kind == "O" else _numbers(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        wanted = "strings" if dtype.kind == "O" else dtype.name
        raise Error(Code.INVALID_ARGUMENT, f'"{name}" takes {wanted}, but {error}') from None
    return np.require(array, requirements=["C", "A"])


def _numbers(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        given = np.asarray(value)
        if given.dtype.kind == "O":
            given = np.asarray(given.tolist())
    except ValueError:
        raise ValueError("its lists differ in length") from None
    if given.dtype.name == "bfloat16":
        given = given.astype(np.float32)
    if given.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        kinds = {"U": "text", "S": "bytes", "T": "text", "O": "objects that are no such numbers"}
        raise TypeError(f"is given {kinds.get(given.dtype.kind, given.dtype.name)}")
    if np.can_cast(given.dtype, dtype):
        return given.astype(dtype, copy=False)

    with np.errstate(all="ignore"):
        converted = given.astype(dtype)
        is_lost = np.isinf(converted) & np.isfinite(given) if dtype.kind in "fc" else converted != given
    if is_lost.any():
        raise ValueError(f"is given {given[is_lost].flat[0]}, which that cannot hold")
    return converted
