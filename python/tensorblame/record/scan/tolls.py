"""Has the walk reach what is in a model by the way that the program would write."""

from typing import NamedTuple

from tensorblame.model.scan import MODULE_TABLES
from tensorblame.record.scan.hidden import attributes_of
from tensorblame.record.scan.module_tree import MOST_MODULES
from tensorblame.record.torch_api.loaders import own_worker
from tensorblame.record.torch_api.tensors import MODULE_HOOKS


class Tolls(NamedTuple):
    """Each object is given by its id(), as a reference would make the scan one of its holders."""

    shortcuts: list[int]  # which a path does not spell, so they add nothing to its length
    byways: list[int]  # which lead back to objects that have a better name


def tolls_of(modules: list[object]) -> Tolls:
    tolls = Tolls([], [id(worker)] if (worker := own_worker()) else [])
    for attributes in map(attributes_of, modules[:MOST_MODULES]):
        tolls.shortcuts.append(id(attributes))
        for names, ids in ((MODULE_TABLES, tolls.shortcuts), (MODULE_HOOKS, tolls.byways)):
            ids += [id(attributes[name]) for name in names if name in attributes]
    return tolls
