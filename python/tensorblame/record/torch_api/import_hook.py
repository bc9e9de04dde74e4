"""Waits for the program to import a module, since importing it first could change the program."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _NotifyingLoader(Loader):
    def __init__(self, loader: Loader, done: Callable[[], None]) -> None:
        self._loader, self._done = loader, done

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._done()


class ImportWatch:
    """Calls back once, when the module has been imported: at once if it already is."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback: Callable[[], None] | None = callback
        self._searching = False
        if name in sys.modules:
            self._imported()
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            spec.loader = _NotifyingLoader(spec.loader, self._imported)
        return spec

    def cancel(self) -> None:
        self._callback = None
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def _imported(self) -> None:
        callback = self._callback
        self.cancel()
        if callback:
            callback()
