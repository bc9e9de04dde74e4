"""The probe in one process: it follows the script's calls, and ends it with a record."""

import atexit
import io
import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Concatenate, NoReturn, ParamSpec

import torch
from torch import nn

from tensorblame.model.probe import DeviceRecord, Ending, ProcessRecord
from tensorblame.record.failure import out_of_memory_message
from tensorblame.record.isolation import isolated
from tensorblame.record.probe.cuda import CudaMeter, Mark
from tensorblame.record.probe.folder import Folder
from tensorblame.record.probe.host import HostMeter
from tensorblame.record.probe.script import ScriptWatch, input_shapes
from tensorblame.record.probe.steps import Steps
from tensorblame.record.torch_api import probing
from tensorblame.record.torch_api.dynamo import never_compiled
from tensorblame.record.torch_api.hooks import after_optimizer_steps
from tensorblame.record.torch_api.import_hook import ImportWatch
from tensorblame.record.torch_api.support import torch_version
from tensorblame.redact.messages import describe_fault

# PyTorch's history takes about 1.5 KiB of host memory for each block as it is read.
_ENOUGH_BLOCKS, _MOST_BLOCKS = 200_000, 1_500_000
_ENOUGH_SECONDS = 60

Call = Callable[..., Any]
P = ParamSpec("P")


def _hook(
    method: Callable[Concatenate["Probe", P], None],
) -> Callable[Concatenate["Probe", P], None]:
    """Hooks run one at a time, and not once the record is left, as the script may go on.

    A fault of ours ends the probe, and is not taken for the script's.
    """

    def guarded(probe: "Probe", /, *args: P.args, **kwargs: P.kwargs) -> None:
        try:
            with probe.turn:
                if not probe.has_concluded:
                    method(probe, *args, **kwargs)
        except Exception as fault:
            probe.fail(fault)

    return isolated(guarded)


class Probe:
    """Making one hooks PyTorch for good."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._order = folder, folder.order()
        self._cuda = CudaMeter(self._order.cap, self._on_refusal)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        probing.around(nn.Module, "__call__", self._call_module)
        probing.around(torch.autograd, "backward", self._backward)
        probing.around(torch.optim.Optimizer, "__init__", self._make_optimizer)
        probing.around(torch, "save", self._torch_save)
        probing.around(os, "_exit", self._exit)
        after_optimizer_steps(self._after_optimizer_step)
        ImportWatch("safetensors", self._hook_safetensors)
        atexit.register(self._at_exit)

    def _reset(self) -> None:
        """A forked child may be a rank, and starts afresh."""
        self._steps, self._watch = Steps(), ScriptWatch(self._order.changes)
        self._host: HostMeter | None = None
        self._has_begun = self._was_refused = False
        self._ending: Ending | None = None
        self._began = self._stepped = 0.0
        self.turn = threading.Condition()
        self._depth = 0  # of calls of modules and backward passes, on all threads
        self._is_model: dict[int, bool] = {}  # False for a module inside one
        self._marks: list[tuple[Mark, int]] = []  # at each step's end: for CUDA, and for the host
        self._inputs: list[tuple[int, ...]] = [()]  # the last is of the step under way

    # Ending

    @property
    def has_concluded(self) -> bool:
        return self._ending is not None

    @_hook
    def conclude(self, ending: Ending) -> None:
        """Leaves the record, once. Any thread may call it."""
        if self._has_begun or ending == "out of memory":
            self._ending = ending
            self._folder.leave_record(self._record(ending))

    def stop(self, ending: Ending) -> NoReturn:
        """It waits to be killed, since other ranks would fail if this one were gone."""
        self.conclude(ending)
        if self._ending == "finished":  # this is a handler that runs at exit
            os._exit(hasattr(sys, "last_value"))
        self._wait_for_good()

    def fail(self, fault: Exception) -> NoReturn:
        self._folder.leave_fault(describe_fault(fault))
        self._wait_for_good()

    def _wait_for_good(self) -> NoReturn:
        """Gives up its turn, however deep in hooks it is."""
        with self.turn:
            while True:
                self.turn.wait()

    def _record(self, ending: Ending) -> ProcessRecord:
        devices: list[DeviceRecord] = []
        try:
            devices = self._cuda.read([mark for mark, _ in self._marks])
        except RuntimeError:
            if ending != "out of memory":  # which can leave CUDA unusable
                raise
        if self._host and not devices:
            devices = [self._host.read([mark for _, mark in self._marks])]
        steps = self._steps
        only_prelude = ending != "finished" and steps.awaits_training and not steps.are_whole
        return ProcessRecord(
            rank=probing.rank(),
            local_ranks=int(os.environ.get("LOCAL_WORLD_SIZE") or 1),
            ending=ending,
            steps=0 if only_prelude else steps.count,
            inputs=self._inputs[:-1],
            script=self._watch.script,
            devices=devices,
            torch=torch_version(),
        )

    def _at_exit(self) -> None:
        ran_out = self._was_refused or out_of_memory_message(getattr(sys, "last_value", None))
        self.conclude("out of memory" if ran_out else "finished")

    def _exit(self, call: Call, status: int) -> None:
        self._at_exit()
        call(status)

    @_hook
    def _on_refusal(self) -> None:
        """Inside a model, cuDNN may get over it. Before the first step, so may the script."""
        if self._has_begun and not self._depth:
            self.stop("out of memory")
        self._was_refused = not self._has_begun

    # Steps

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun, self._was_refused, self._began = True, False, time.monotonic()
            if not probing.devices_in_use():
                self._host = HostMeter(self._folder.file(f"{os.getpid()}.tbt"))
            self._folder.note_steps(0)
        self._cuda.apply_cap()

    def _totals(self) -> tuple[int, int]:
        is_on_host = self._host and not probing.devices_in_use()
        return self._host.totals() if self._host and is_on_host else self._cuda.totals()

    def _end_step(self) -> None:
        blocks, earlier = self._totals()[0], self._steps.count - 1
        self._marks[earlier:] = [(self._cuda.mark(), blocks)]
        self._inputs[earlier:] = [self._inputs[-1], ()]
        self._folder.note_steps(self._steps.count)
        is_long = blocks > _ENOUGH_BLOCKS or time.monotonic() > self._began + _ENOUGH_SECONDS
        self._stepped = time.monotonic()
        if self._steps.are_enough or (self._steps.are_whole and is_long):
            self.stop("stopped")

    @_hook
    def _after_optimizer_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._begin()
        if not self._steps.is_training:
            self._watch.first_step_ended()
        if self._steps.optimizer_stepped(id(optimizer)):
            self._end_step()

    def _is_new_model(self, module: nn.Module) -> bool:
        if next(module.parameters(), None) is None or probing.is_loader_worker():
            return False
        self._is_model |= dict.fromkeys(map(id, module.modules()), False) | self._is_model
        self._is_model[id(module)] = True
        self._begin()
        self._watch.model_found(module)
        return True

    @_hook
    def _before_model(self, module: nn.Module, inputs: object) -> None:
        is_model = self._is_model.get(id(module))
        if not (self._is_new_model(module) if is_model is None else is_model):
            return
        self._begin()
        if not self._steps.is_training:
            blocks, bytes_ever = self._totals()
            if self._steps.model_called(id(module), bytes_ever):
                self._end_step()
            if blocks > _MOST_BLOCKS:
                self.stop("too long")
        elif self._steps.are_whole and time.monotonic() > self._stepped + _ENOUGH_SECONDS:
            self.stop("stopped")  # in a long validation, say
        if torch.is_grad_enabled() or not self._steps.expects_training:
            self._inputs[-1] = max([self._inputs[-1], *input_shapes(inputs)], key=math.prod)
        self._watch.before_forward()

    @_hook
    def _before_backward(self) -> None:
        self._begin()
        self._watch.before_backward()

    # The script's calls

    @never_compiled
    def _inside(self, call: Call, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        """The script may catch the error and skip the batch, which then does not fit either."""
        self._depth += 1
        try:
            return call(*args, **kwargs)
        except (RuntimeError, MemoryError) as error:
            if out_of_memory_message(error):
                self.stop("out of memory")
            raise
        finally:
            self._depth -= 1

    @never_compiled
    def _call_module(self, call: Call, /, *args: Any, **kwargs: object) -> object:
        if not self._depth:
            self._before_model(args[0], (args[1:], kwargs))
            return self._inside(call, args, kwargs)
        if not self._steps.count:
            self._watch.before_layer()
        return call(*args, **kwargs)

    @never_compiled
    def _backward(self, call: Call, /, *args: object, **kwargs: object) -> object:
        if not self._depth:
            self._before_backward()
        return self._inside(call, args, kwargs)

    def _make_optimizer(self, call: Call, optimizer: object, params: object, defaults: Any) -> None:
        self._steps.expects_training = True
        self._watch.optimizer_made(optimizer, defaults)
        call(optimizer, params, defaults)

    def _before_saving(self, file: object) -> None:
        if self._steps.are_whole and not isinstance(file, io.BytesIO):  # as in pickling a tensor
            self.stop("saving")

    def _torch_save(
        self, call: Call, obj: object, f: object, *args: object, **kwargs: object
    ) -> None:
        self._before_saving(f)
        call(obj, f, *args, **kwargs)

    def _hook_safetensors(self) -> None:
        def save(
            call: Call, tensors: object, filename: str, *args: object, **kwargs: object
        ) -> None:
            """It moves its file into place without libc, where the guard would not see it."""
            self._before_saving(filename)
            private = self._folder.file(f"{threading.get_native_id()}.safetensors")
            call(tensors, private, *args, **kwargs)
            shutil.move(private, filename)

        probing.around(sys.modules["safetensors"], "serialize_file", save)
