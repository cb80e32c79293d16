"""How a weight is written: the binding to C, the plan cache, and `render`."""

from .._weights import keys
from . import binding, diagonal, orthogonal, sparse  # noqa: F401 (each adds its kind of recipe to `render`)

keys.next_words = binding.next_words
