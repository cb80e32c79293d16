"""Fills CUDA memory, with kernels that are compiled at their first use."""
