"""Where a weight goes: NumPy and CuPy memory, and the checks on ``out`` and ``size``."""
