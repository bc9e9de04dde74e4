"""A PyTorch memory profiler that names the line, the object that holds the memory, and the fix."""

TYPE_CHECKING = False  # spares the import of typing
if TYPE_CHECKING:
    from tensorblame import testing as testing
    from tensorblame.api import Run, holders, install_postmortem, profile, step
    from tensorblame.errors import TensorblameError
    from tensorblame.model.diagnosis import Finding
    from tensorblame.report import Report

__all__ = [
    "Finding",
    "Report",
    "Run",
    "TensorblameError",
    "holders",
    "install_postmortem",
    "profile",
    "step",
]

_MODULES = {"Finding": "model.diagnosis", "Report": "report", "TensorblameError": "errors"}


def _load(name: str) -> object:
    from importlib import import_module

    if name == "testing":
        return import_module("tensorblame.testing")
    if name not in __all__:
        raise AttributeError(f"module 'tensorblame' has no attribute {name!r}")
    value = getattr(import_module(f"tensorblame.{_MODULES.get(name, 'api')}"), name)
    globals()[name] = value
    return value


if not TYPE_CHECKING:
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: object) -> None:
    from tensorblame import ipython

    ipython.load(shell)


def unload_ipython_extension(shell: object) -> None:
    from tensorblame import ipython

    ipython.unload()
