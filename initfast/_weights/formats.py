"""The floating-point formats that can be filled."""

import functools
import math
from typing import Any

import numpy as np


class Format:
    """A number format. There is one object for each, which pickles by name."""

    def __init__(self, code: int, name: str, size: int, smallest: float, overflow: float) -> None:
        self.code = code  # its initfast_format
        self.name = name
        self.size = size
        self.smallest = smallest  # positive value
        self.overflow = overflow  # where rounding leaves the finite values

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return format_of, (self.name,)

    @property
    def working(self) -> "Format":
        """The format in which this one's values are computed."""
        return FLOAT64 if self is FLOAT64 else FLOAT32

    @functools.cached_property
    def numpy_dtype(self) -> np.dtype[Any]:
        if self.code < BFLOAT16.code:
            return np.dtype(self.name)
        try:
            import ml_dtypes
        except ImportError:
            raise ImportError(
                f"NumPy arrays of {self.name} need ml_dtypes: install initfast[ml-dtypes]"
            ) from None
        scalar_type: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar_type)


FLOAT64 = Format(0, "float64", 8, 2.0**-1074, math.inf)
FLOAT32 = Format(1, "float32", 4, 2.0**-149, 2.0**128 - 2.0**103)
FLOAT16 = Format(2, "float16", 2, 2.0**-24, 65520.0)
BFLOAT16 = Format(3, "bfloat16", 2, 2.0**-133, 2.0**128 - 2.0**119)
FLOAT8_E4M3FN = Format(4, "float8_e4m3fn", 1, 2.0**-9, 464.0)
FLOAT8_E5M2 = Format(5, "float8_e5m2", 1, 2.0**-16, 61440.0)
FORMATS = {f.name: f for f in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2)}

KNOWN_DTYPES: dict[Any, Format] = dict(FORMATS)


def format_of(dtype: Any, name: str = "dtype") -> Format:
    """Return the format of a NumPy or torch dtype, a scalar type or a name."""
    try:
        return KNOWN_DTYPES[dtype]
    except (KeyError, TypeError):
        pass
    is_a_word = isinstance(dtype, str) and len(dtype) > 3  # in NumPy's codes, case matters
    try:
        spelled = np.dtype(dtype.lower() if is_a_word else dtype).name
    except (TypeError, ValueError):
        spelled = str(dtype).removeprefix("torch.")
    spelled = spelled.lower()
    if spelled not in FORMATS:
        raise TypeError(f"{name} must be one of {', '.join(FORMATS)}, not {spelled}")
    return KNOWN_DTYPES.setdefault(dtype, FORMATS[spelled])
