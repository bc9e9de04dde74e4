"""The callback for Lightning, under either of its names, and all that it uses of its insides."""

from typing import Any

from tensorblame.callbacks.monitor import Monitored, Phase, guarded


def _logged_step(trainer: Any) -> int:
    """What Lightning's own metrics are logged at. It rises after the step's last hook."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def _is_log_due(trainer: Any) -> bool:
    if trainer.lightning_module.automatic_optimization and trainer.fit_loop._should_accumulate():
        return False
    return bool(trainer._logger_connector.should_update_logs)


class LightningHooks(Monitored):
    _global_step = 0  # as the batch began

    def setup(self, *_: Any, **__: Any) -> None:
        self._begin()

    def teardown(self, *_: Any, **__: Any) -> None:
        self._monitor.end()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._monitor.end(exception)

    @guarded
    def on_train_start(self, *_: Any) -> None:
        self._monitor.skip()

    @guarded
    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._global_step = trainer.global_step
        self._monitor.begin_step(type(trainer.fit_loop).run.__code__)

    @guarded
    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step != self._global_step:
            self._monitor.end_step()
        else:  # gradients accumulate, and a validation may come before the step goes on
            self._monitor.measure("train")
        if _is_log_due(trainer):
            self._log(trainer, "train", _logged_step(trainer))

    @guarded
    def on_train_end(self, trainer: Any, *_: Any) -> None:
        if trainer.log_every_n_steps:
            self._log(trainer, "train", max(_logged_step(trainer) - 1, 0))

    @guarded
    def on_validation_start(self, *_: Any) -> None:
        self._monitor.pause_step()
        self._monitor.skip()

    on_test_start = on_validation_start

    @guarded
    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        if not trainer.sanity_checking:
            self._monitor.measure("eval")
            self._log(trainer, "eval", _logged_step(trainer))

    @guarded
    def on_test_end(self, trainer: Any, *_: Any) -> None:
        self._monitor.measure("test")
        self._log(trainer, "test", _logged_step(trainer))

    def _log(self, trainer: Any, phase: Phase, step: int) -> None:
        """LightningModule.log would make tensors, and add to the metrics that callbacks act on."""

        def write(figures: dict[str, float]) -> None:
            for logger in trainer.loggers:
                metrics = {f"{phase}/{name}": value for name, value in figures.items()}
                logger.log_metrics(metrics, step=step)

        if trainer.loggers:
            self._monitor.log(phase, write)
