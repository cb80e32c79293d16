"""The CUDA backend. It has no public names: pass a CUDA tensor or CuPy array as ``out=``."""
