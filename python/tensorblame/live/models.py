"""Keeps the trace's knowledge of the program's models current. It runs inside a pause."""

from tensorblame.errors import say
from tensorblame.live.hidden import Census, type_name
from tensorblame.live.module_tree import live_trees, paths_by_number
from tensorblame.live.strays import find_strays
from tensorblame.trace.notes import RunInfo, StrayTensors


def _warning(stray: StrayTensors) -> str | None:
    """Only for what is about to break a forward pass. The rest can wait for the report."""
    if stray.holds == "tensors":
        return None
    where = f"{stray.module}.{stray.attribute} keeps {stray.holds} in a plain {stray.container}"
    remedy = f"Use {stray.replacement}."
    if stray.replicated:
        return f"{where}, so in every DataParallel replica they stay on {stray.device}. {remedy}"
    if stray.left_behind:
        return f"{where}, so they were left on {stray.device} when the model moved. {remedy}"
    return None


class ModelWatch:
    def __init__(self, info: RunInfo) -> None:
        self._info = info
        self._warnings: set[str] = set()

    def inspect(self, census: Census) -> None:
        trees = live_trees(census.modules)
        self._info.modules.update(paths_by_number(trees))
        # What was found in a model that has since been deleted still holds.
        strays = find_strays(trees, census.optimizers)
        alive = {type_name(type(member.module)) for members in trees for member in members}
        kept = [stray for stray in self._info.strays if stray.module not in alive]
        self._info.strays = kept + strays
        for warning in filter(None, map(_warning, strays)):
            if warning not in self._warnings:
                self._warnings.add(warning)
                say(f"tensorblame: {warning}")
