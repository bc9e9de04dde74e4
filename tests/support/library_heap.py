"""Keeps what libraries made on import out of scans, in pytest's process and the fork server's.

Those are over 400,000 objects, and walking them would take two thirds of most tests' time. Whatever
a test makes is scanned, and so are the globals of the tests, tensorblame and the standard library.
A test has the whole heap if it is marked `whole_heap`, or once it compiles anything.
"""

import array
import ctypes
import functools
import gc
import sys
from pathlib import Path
from types import FrameType, GeneratorType, ModuleType

import torch
import torch._dynamo  # as the first optimizer would

from tensorblame.record.scan import heap

_ROOT = Path(__file__).parents[2]
# Global hooks are kept in these.
_ALWAYS_SCANNED = ("__main__", "torch.nn.modules", "torch.optim", "torch.autograd")
_ALWAYS_LISTED = (torch.Tensor, torch.nn.Module, FrameType, GeneratorType)
_MANY_MODULES = 100

_keep_alive, _is_tracked, _track, _untrack = (
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)((name, ctypes.pythonapi))
    for name in ("Py_IncRef", "PyObject_GC_IsTracked", "PyObject_GC_Track", "PyObject_GC_UnTrack")
)


def _is_library(name, module):
    return (
        isinstance(module, ModuleType)
        and name.partition(".")[0] not in sys.stdlib_module_names
        and not name.startswith(_ALWAYS_SCANNED)
        and not str(vars(module).get("__file__")).startswith(
            (f"{_ROOT}/python/", f"{_ROOT}/tests/")
        )
    )


def _dead_ends(objects, closed_types):
    """Where a walk would otherwise enter the libraries."""
    modules = {name: module for name, module in [*sys.modules.items()] if _is_library(name, module)}
    return [
        *map(vars, modules.values()),
        *(
            o
            for o in objects
            if issubclass(type(o), type) and str(vars(o).get("__module__")) in modules
        ),
        *(o for o in objects if issubclass(type(o), closed_types)),
    ]


class LibraryHeap:
    """All that exists when it takes in new imports. While that is hidden, gc does not list it, and
    a scan does not look into the libraries' globals and classes, nor into its `closed_types`."""

    def __init__(self, closed_types=()):
        self._closed_types = closed_types
        self._addresses, self._dead_ends, self._module_count = array.array("Q"), [], 0
        self._compile, self._without_aliases = torch.compile, heap.without_aliases
        self._is_hidden = False

    def take_in_new_imports(self):
        """Call it between test files, when no fixture's value is about to be freed."""
        if len(sys.modules) < self._module_count + _MANY_MODULES:
            return
        self._module_count = len(sys.modules)
        self.show()
        torch._dynamo.reset()
        self._dead_ends = []
        gc.collect()
        objects = [each for each in gc.get_objects() if not issubclass(type(each), _ALWAYS_LISTED)]
        # A walk would follow references. No object may be freed while it is untracked.
        self._addresses = array.array("Q", map(id, objects))
        for address in self._addresses:
            _keep_alive(address)
        self._dead_ends = _dead_ends(objects, self._closed_types)

    def hide(self):
        def without_libraries(*args, **kwargs):
            stand_ins = self._without_aliases(*args, **kwargs)
            stand_ins.ignored += self._dead_ends
            return stand_ins

        @functools.wraps(self._compile)
        def show_and_compile(*args, **kwargs):
            self.show()
            return self._compile(*args, **kwargs)

        if not self._is_hidden:
            torch._dynamo.reset()  # or the tensors of its graphs would lose their holder
            for address in self._addresses:
                _untrack(address)
            torch.compile, heap.without_aliases = show_and_compile, without_libraries
            self._is_hidden = True

    def show(self):
        if self._is_hidden:
            for address in self._addresses:
                if not _is_tracked(address):  # a dict is tracked again when it changes
                    _track(address)
            torch.compile, heap.without_aliases = self._compile, self._without_aliases
            self._is_hidden = False
