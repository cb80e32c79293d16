"""How a weight is written: the binding to C, the plan cache, and `render`."""

from . import diagonal, orthogonal, sparse  # noqa: F401 (each adds its kind of recipe to `render`)
