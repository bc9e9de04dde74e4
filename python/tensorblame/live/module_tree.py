"""The program's nn.Modules as trees, read without running their code."""

from collections.abc import Iterator
from dataclasses import dataclass

from tensorblame.extension import core
from tensorblame.live.hidden import attributes_of, type_name
from tensorblame.live.torch_api import tensors as torch_tensors


@dataclass(frozen=True)
class Member:
    module: object
    path: str  # from its root, which goes by its class


def _table(module: object, name: str) -> dict[str, object]:
    table = attributes_of(module).get(name)
    # Scripted modules keep wrappers here, and one still being built has nothing.
    return dict(dict.items(table)) if type(table).__mro__[-2] is dict else {}  # type: ignore[arg-type]


def children(module: object) -> dict[str, object]:
    table = _table(module, torch_tensors.MODULE_CHILDREN)
    return {name: child for name, child in table.items() if child is not None}


def own_tensors(module: object, table: str) -> list[object]:
    return [tensor for tensor in _table(module, table).values() if tensor is not None]


def tree(root: object) -> Iterator[Member]:
    seen, pending = set(), [Member(root, type_name(type(root)))]
    while pending:
        member = pending.pop()
        if id(member.module) not in seen:
            seen.add(id(member.module))
            yield member
            below = reversed(children(member.module).items())
            pending += [Member(child, f"{member.path}.{name}") for name, child in below]


def live_trees(all_modules: list[object]) -> list[list[Member]]:
    """One list for each module that is no other's child, the root first. No replicas."""
    modules = [
        module for module in all_modules if not attributes_of(module).get(torch_tensors.IS_REPLICA)
    ]
    below = {id(child) for module in modules for child in children(module).values()}
    return [list(tree(module)) for module in modules if id(module) not in below]


def paths_by_number(trees: list[list[Member]]) -> dict[str, str]:
    """For the modules that the recorder has numbered and that are still alive."""
    members = (member for members in sorted(trees, key=len) for member in members)
    paths = {(id(member.module), id(type(member.module))): member.path for member in members}
    numbered = enumerate(core.numbered_modules(), 1)
    return {str(number): paths[identity] for number, identity in numbered if identity in paths}
