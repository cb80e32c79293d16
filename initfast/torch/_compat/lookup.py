"""Looks up the private names of torch and its libraries."""

import functools
import importlib
import operator
import sys
from typing import Any


class UnsupportedVersionError(RuntimeError):
    """The installed framework lacks something that an adapter cannot be right without."""

    def __init__(self, framework: str, missing: str) -> None:
        version = importlib.import_module(framework).__version__
        super().__init__(
            f"initfast does not support {framework} {version}, which lacks {missing}. "
            f"Upgrade initfast, or install another version of {framework}."
        )


def private(framework: str, owner: object, name: str) -> Any:
    """Return a dotted attribute of `owner`, which is an object or a module's name."""
    try:
        found = importlib.import_module(owner) if isinstance(owner, str) else owner
        return operator.attrgetter(name)(found)
    except (AttributeError, ImportError) as error:
        prefix = (
            owner if isinstance(owner, str) else getattr(owner, "__name__", type(owner).__name__)
        )
        raise UnsupportedVersionError(framework, f"{prefix}.{name}") from error


def imported_class(module: str, name: str) -> Any:
    """Return a class for `isinstance`. Nothing is one until its module is imported."""
    return getattr(sys.modules.get(module), name, ())


torch_private = functools.partial(private, "torch")
torch_c = functools.partial(torch_private, "torch._C")
