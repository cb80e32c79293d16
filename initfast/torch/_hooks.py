"""Replaces other libraries' functions for as long as they are needed, and no longer.

Each replacement must behave as the original does, except for initfast's own tensors and blocks.
"""

import contextlib
import functools
import importlib.abc
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ._compat import NEW_PROCESS_GROUP, HookPoint

Function = Callable[..., Any]
Hook = Callable[[], contextlib.AbstractContextManager[Any]]

_lock = threading.RLock()
# Many programs import these and shard nothing, so their hooks also wait for a process group.
_DISTRIBUTED = "torch.distributed.tensor", "deepspeed"


@contextlib.contextmanager
def replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    inherited = object()
    original = vars(owner).get(name, inherited)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        # If another library has wrapped ours meanwhile, ours stays beneath it, and does nothing.
        if vars(owner).get(name) is replacement:
            if original is inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def _wrapped(point: HookPoint, wrapper: Function) -> contextlib.AbstractContextManager[None]:
    owner, name = point.find()
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return replaced(owner, name, replacement)


def _trampoline(*args: Any, initfast_wrapper: Function, **kwargs: Any) -> Any:
    return initfast_wrapper(*args, **kwargs)


@contextlib.contextmanager
def _diverted(point: HookPoint, wrapper: Function) -> Iterator[None]:
    function = getattr(*point.find())
    if function.__code__.co_filename != sys.modules[point.module].__file__:
        yield  # another library has put its own in the place
        return
    code, keywords = function.__code__, function.__kwdefaults__
    original = types.FunctionType(code, function.__globals__, argdefs=function.__defaults__)
    function.__kwdefaults__ = {"initfast_wrapper": functools.partial(wrapper, original)}
    function.__code__, function.__wrapped__ = _trampoline.__code__, original  # for `inspect`
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, keywords
        del function.__wrapped__


def _install_waiting(is_imported: Callable[[str], bool]) -> None:
    for hooks in [each for each in sys.meta_path if isinstance(each, Hooks)]:
        hooks._install(is_imported)


def _after_a_process_group(original: Function, *args: Any) -> None:
    original(*args)
    _install_waiting(sys.modules.__contains__)


class Hooks(importlib.abc.MetaPathFinder):
    """A set of hooks, in place while anyone is inside it. Each waits for its module's import."""

    def __init__(self) -> None:
        self._hooks: list[tuple[str, Hook]] = []
        self._waiting: list[tuple[str, Hook]] = []
        self._users = 0
        self._undo = contextlib.ExitStack()
        self.wraps(NEW_PROCESS_GROUP)(_after_a_process_group)

    def add(self, module: str, hook: Hook) -> None:
        self._hooks.append((module, hook))

    def wraps(self, point: HookPoint) -> Callable[[Function], Function]:
        """Decorate a function that is called in another's place, with the original first."""
        return functools.partial(self._register, _wrapped, point)

    def diverts(self, point: HookPoint) -> Callable[[Function], Function]:
        """As `wraps`, but in the function object itself, so for names imported earlier too."""
        return functools.partial(self._register, _diverted, point)

    def _register(self, how: Function, point: HookPoint, wrapper: Function) -> Function:
        self.add(point.module, functools.partial(how, point, wrapper))
        return wrapper

    def _install(self, is_imported: Callable[[str], bool]) -> None:
        with _lock:
            is_alone = not (torch.distributed.is_available() and torch.distributed.is_initialized())
            ready = [
                (module, hook)
                for module, hook in self._waiting
                if is_imported(module) and not (is_alone and module.startswith(_DISTRIBUTED))
            ]
            for entry in ready:
                self._waiting.remove(entry)
                self._undo.enter_context(entry[1]())

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if all(module != name for module, _ in self._waiting):
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, Hooks))
        spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_hook(module: types.ModuleType) -> None:
                run(module)
                _install_waiting(module.__name__.__eq__)

            spec.loader.exec_module = run_and_hook
        return spec

    def __enter__(self) -> None:
        with _lock:
            self._users += 1
            if self._users == 1:
                self._waiting = list(self._hooks)
                sys.meta_path.insert(0, self)
                try:
                    self._install(sys.modules.__contains__)
                except BaseException:
                    self.__exit__()
                    raise

    def __exit__(self, *error: object) -> None:
        with _lock:
            self._users -= 1
            if self._users == 0:
                sys.meta_path.remove(self)
                self._undo.close()
