"""The callback for Hugging Face's Trainer."""

import sys
import traceback
from typing import Any

from transformers import Trainer, TrainerCallback
from transformers.integrations import INTEGRATION_TO_CALLBACK

from tensorblame.callbacks.monitor import Monitored, Phase, guarded

__all__ = ["MemoryCallback"]

# DVCLive would count our call as a step of its own.
_LOGGERS = tuple(kind for name, kind in INTEGRATION_TO_CALLBACK.items() if name != "dvclive")


def _loggers() -> list[Any]:
    """Those of `report_to`. They hear of a log before the user's callbacks do, and no argument of
    a hook leads to them, so they are found through the handler that is calling."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "call_event":
            return [one for one in frame.f_locals["self"].callbacks if isinstance(one, _LOGGERS)]
    return []


class MemoryCallback(Monitored, TrainerCallback):  # type: ignore[misc]
    """Marks the steps of `train()`, and logs their peak memory to the loggers of `report_to`.

    If nothing is recording, it records, and prints the report when training ends.
    """

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._begin()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._monitor.end()

    @guarded
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._monitor.begin_step(Trainer.train.__code__)

    @guarded
    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        """Another callback may evaluate before this one hears of the step's end."""
        self._monitor.pause_step()
        self._monitor.measure("train")

    @guarded
    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._monitor.end_step()

    @guarded
    def on_log(self, *args: Any, logs: dict[str, Any], **objects: Any) -> None:
        if "loss" in logs or "train_loss" in logs:  # the second is in the summary at the end
            self._log("train", args, objects)

    @guarded
    def on_evaluate(self, *args: Any, metrics: object, **objects: Any) -> None:
        self._monitor.measure("eval")
        self._log("eval", args, objects)

    @guarded
    def on_predict(self, *args: Any, metrics: object, **objects: Any) -> None:
        self._monitor.measure("test")
        self._log("test", args, objects)

    def _log(self, phase: Phase, args: tuple[Any, ...], objects: dict[str, Any]) -> None:
        """Trainer.log would also change the history in checkpoints, and the console's lines."""
        prefix = "" if phase == "train" else f"{phase}_"  # a logger makes a group of it

        def write(figures: dict[str, float]) -> None:
            for logger in loggers:
                logs = {prefix + name: value for name, value in figures.items()}
                logger.on_log(*args, logs=logs, **objects)

        if loggers := _loggers():
            self._monitor.log(phase, write)
