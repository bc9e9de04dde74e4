"""Runs a script or module in this process as `python` itself would."""

import builtins
import contextlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import shutil
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

from tensorblame.errors import NestingError, TensorblameError
from tensorblame.formats.opening import beginning_of

_LONGEST_SHEBANG = 256
# CPython has no public way to do what its own command line does.
_runpy: Any = runpy
_threading: Any = threading


class Program:
    """Making one checks that it exists, and sets sys.argv and sys.path[0] for it."""

    def __init__(self, target: str, arguments: list[str], *, is_module: bool) -> None:
        self._target = target
        self._is_module = is_module
        self._source: bytes | None = None
        sys.argv[:] = ["-m" if is_module else target, *arguments]
        if is_module:
            _set_first_path(os.getcwd())
            self.users_path = _find_package(target)
            return
        self.users_path = os.path.abspath(target)
        if pkgutil.get_importer(self.users_path):  # a folder or a zip file
            _set_first_path(self.users_path)
            return
        try:
            with open(target, "rb") as file:
                self._source = file.read()
        except OSError as error:
            is_python = os.path.basename(target).startswith("python") and arguments
            hint = f". Leave out `{target}`." if is_python else ""
            raise TensorblameError(f"cannot run {target}: {error.strerror}{hint}") from None
        _set_first_path(os.path.dirname(os.path.realpath(target)))

    def run(self) -> BaseException | None:
        """Returns what ended it, already printed as Python would print it."""
        _unhide_modules_in(sys.path[0])
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins)
        if sys.version_info < (3, 14):
            vars(main).update(__annotations__={})
        ending = _ending_of(self._execute, main)
        _ending_of(_threading._shutdown)  # Ctrl-C in this wait does not change Python's status
        return ending

    def _execute(self, main: types.ModuleType) -> None:
        if self._source is None:
            name = self._target if self._is_module else "__main__"
            _runpy._run_module_as_main(name, alter_argv=self._is_module)
            return
        path = self.users_path
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader)
        exec(compile(self._source, path, "exec", dont_inherit=True), vars(main))


def find_command(target: str) -> str | None:
    """The path of a program such as torchrun or a shell script, unless Python is to run it."""
    if os.path.basename(target).startswith("python") or target.endswith(".py"):
        return None
    if os.path.isfile(target):
        first = beginning_of(target, _LONGEST_SHEBANG).partition(b"\n")[0]
        is_native = first.startswith(b"\x7fELF") or (first[:2] == b"#!" and b"python" not in first)
        return target if is_native and os.access(target, os.X_OK) else None
    if os.path.exists(os.path.join(target, "__main__.py")):
        return None
    return shutil.which(target) or shutil.which(target, path=os.path.dirname(sys.executable))


def _set_first_path(folder: str) -> None:
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]
        _import_libraries_before(folder)
        sys.path.insert(0, folder)


def _import_libraries_before(folder: str) -> None:
    """Import now what a report would import late, if `folder` hides a standard module.

    They would otherwise run the program's secrets.py or decimal.py in place of Python's.
    """
    find = importlib.machinery.PathFinder.find_spec
    if any((spec := find(name, [folder])) and spec.origin for name in sys.stdlib_module_names):
        for name in ("msgspec", "wcwidth"):
            with contextlib.suppress(ImportError):
                importlib.import_module(name)


def _unhide_modules_in(folder: str) -> None:
    """Forget our imports that hide a module in `folder`, such as the program's statistics.py."""
    names = list(sys.modules)
    started_with = max(names.index(name) for name in ("__main__", "site") if name in names)
    for top in (name for name in names[started_with + 1 :] if "." not in name):
        loaded = getattr(sys.modules[top], "__spec__", None)
        if top == "tensorblame" or not (loaded and loaded.has_location):
            continue
        own = importlib.machinery.PathFinder.find_spec(top, [folder])
        if own and own.origin not in (None, loaded.origin):
            for name in names:
                if name.partition(".")[0] == top:
                    del sys.modules[name]


def _find_package(module: str) -> str:
    """Only the top package is looked up, as going further would import it."""
    top = module.partition(".")[0]
    spec = importlib.util.find_spec(top) if top else None
    if spec is None:
        raise TensorblameError(f"cannot run {module}: there is no module of that name")
    folders = list(spec.submodule_search_locations or ())
    return os.path.join(folders[0], "") if folders else spec.origin or top


def _ending_of(function: Callable[..., object], *arguments: object) -> BaseException | None:
    try:
        function(*arguments)
    except BaseException as error:
        _print_ending(error)
        return error
    return None


def _print_ending(error: BaseException) -> None:
    if isinstance(error, SystemExit | NestingError):
        return
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code.co_filename == __file__:
        traceback = traceback.tb_next
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, traceback
    try:
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    except Exception:
        sys.__excepthook__(type(error), error, traceback)
