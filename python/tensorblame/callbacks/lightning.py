"""The callback for programs that import `lightning.pytorch`."""

from lightning.pytorch import Callback

from tensorblame.callbacks.lightning_hooks import LightningHooks

__all__ = ["MemoryCallback"]


class MemoryCallback(LightningHooks, Callback):  # type: ignore[misc]
    """Marks the steps, and logs their peak memory to the trainer's loggers.

    If nothing is recording, it records, and prints the report when the trainer's call ends.
    """
