"""Waits for the program to import a module, since importing it first could change the program."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

TYPE_CHECKING = False  # spares each child of a job the imports
if TYPE_CHECKING:
    from importlib.abc import Loader
    from typing import Any


class _NotifyingLoader:
    def __init__(self, loader: "Loader", before: Callable[[], object], done: Callable[[], None]):
        self._loader, self._before, self._done = loader, before, done

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        self._before()
        self._loader.exec_module(module)
        self._done()


class ImportWatch:
    """Calls back once, when the module has been imported: at once if it already is."""

    def __init__(
        self, name: str, callback: Callable[[], None], before: Callable[[], object] = tuple
    ) -> None:
        """`before` is called as the import begins."""
        self._name, self._before = name, before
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
            notifying: Any = _NotifyingLoader(spec.loader, self._before, self._imported)
            spec.loader = notifying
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
