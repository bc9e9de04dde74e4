"""Keeps the trace's knowledge of the program's models current. It runs inside a pause."""

import contextlib

from tensorblame.errors import say
from tensorblame.model.run_info import UnregisteredTensors
from tensorblame.record.journal import Journal
from tensorblame.record.scan.census import Instances, nearest_instances
from tensorblame.record.scan.hidden import type_name
from tensorblame.record.scan.module_tree import live_trees, models_that_ran, paths_by_number
from tensorblame.record.scan.needs import bucket_bytes
from tensorblame.record.scan.unregistered import find_unregistered
from tensorblame.record.torch_api.operations import BusyError, tensors_at_rest

_PATIENCE = 0.02  # seconds; each scan looks again


def _warning(tensors: UnregisteredTensors) -> str | None:
    """Only for what is about to break a forward pass. The rest can wait for the report."""
    if tensors.holds == "tensors":
        return None
    where = f"{tensors.name} keeps {tensors.holds} in a plain {tensors.container}"
    remedy = f"Use {tensors.replacement}."
    if tensors.replicated:
        return f"{where}, so in every DataParallel replica they stay on {tensors.device}. {remedy}"
    if tensors.left_behind:
        return f"{where}, so they were left on {tensors.device} when the model moved. {remedy}"
    return None


class ModelWatch:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._info = journal, journal.info
        self._warnings: set[str] = set()
        self._has_failed = False
        self.has_run_model = False  # a module with parameters, unlike a transform of the data

    def inspect(self, found: Instances | None = None) -> None:
        """A fault costs one warning, and no scan."""

        def look() -> None:
            with contextlib.suppress(BusyError):
                self._inspect(found or nearest_instances())

        self._has_failed = self._has_failed or not self._journal.guard("inspecting modules", look)

    def _inspect(self, found: Instances) -> None:
        trees = live_trees(found.modules)
        for number, path in paths_by_number(trees).items():
            # A layer in a reference cycle outlives its model, and would then pass for a root.
            if path.count(".") >= self._info.modules.get(number, "").count("."):
                self._info.modules[number] = path
        self.has_run_model = self.has_run_model or any(models_that_ran(trees))
        with tensors_at_rest(_PATIENCE):
            unregistered = find_unregistered(trees, found.optimizers)
            self._info.gradient_buckets.update(bucket_bytes(found.modules))
        # What was found in a model that has since been deleted still holds.
        alive = {type_name(type(member.module)) for members in trees for member in members}
        kept = [tensors for tensors in self._info.unregistered if tensors.module not in alive]
        self._info.unregistered = kept + unregistered
        for warning in filter(None, map(_warning, unregistered)):
            if warning not in self._warnings:
                self._warnings.add(warning)
                say(f"tensorblame: {warning}")
