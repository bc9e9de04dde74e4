"""Measures what the program's models and optimizers need at any batch. It runs inside a pause."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

import torch

from tensorblame.extension import core
from tensorblame.model.needs import DeviceNeeds, Layers, Needs
from tensorblame.record.scan.budget import Budget
from tensorblame.record.scan.census import take_census
from tensorblame.record.scan.heap import PATIENCE
from tensorblame.record.scan.hidden import attributes_of, inherits, type_name
from tensorblame.record.scan.module_tree import (
    MOST_MODULES,
    Member,
    children,
    live_trees,
    models_that_ran,
    own_tensors,
    tree,
)
from tensorblame.record.scan.stored import Parameters, bytes_by_device, stored
from tensorblame.record.torch_api import distributed as torch_distributed
from tensorblame.record.torch_api import tensors as torch_tensors
from tensorblame.record.torch_api.operations import tensors_at_rest
from tensorblame.record.torch_api.optimizers import copies_during_step, state_copies

_MOST_MODELS, _MOST_CONTAINERS = 4, 200


def _bytes_by_device(tensors: Iterable[object]) -> Counter[str]:
    return bytes_by_device(map(stored, tensors))


def _registered(members: Iterable[Member], table: str) -> dict[int, Any]:
    """By id, as layers may share them."""
    return {id(each): each for member in members for each in own_tensors(member.module, table)}


def _plain_dict(item: Any) -> dict[Any, Any]:
    return dict(dict.items(item)) if inherits(dict, type(item)) else {}


def _plain_list(item: Any) -> list[Any]:
    return item if type(item) is list else []


def _state_by_parameter(optimizer: object) -> dict[int, Counter[str]]:
    state: Any = attributes_of(optimizer).get("state")
    entries = dict.items(state) if inherits(dict, type(state)) else ()
    return {id(key): _bytes_by_device(_plain_dict(entry).values()) for key, entry in entries}


def _bucketed(modules: Iterable[object]) -> Iterator[tuple[list[object], bool]]:
    """For each DDP, the parameters in its buckets, and whether their gradients are views."""
    for module in modules:
        if inherits(torch_distributed.DATA_PARALLEL, type(module)):
            attributes = attributes_of(module)
            parameters = torch_distributed.bucketed_parameters(attributes)
            is_view = torch_distributed.keeps_gradients_in_buckets(attributes)
            yield list(filter(torch_tensors.is_trainable, parameters)), is_view


def bucket_bytes(modules: Iterable[object]) -> Counter[str]:
    """By device. It needs the tensors at rest."""
    with torch_tensors.plain_dispatch():
        return _bytes_by_device(each for parameters, _ in _bucketed(modules) for each in parameters)


class _Tally:
    def __init__(self) -> None:
        self.devices: dict[str, DeviceNeeds] = defaultdict(DeviceNeeds)
        self.sizes = Parameters()
        self.parameters: dict[int, Any] = {}
        self._buffers: set[int] = set()
        self._trained: set[int] = set()
        self._in_buckets: set[int] = set()  # parameters whose gradients take no memory of their own
        self._models: list[tuple[DeviceNeeds, dict[int, Any]]] = []

    def add_model(self, members: list[Member], *, has_run: bool) -> None:
        parameters = self.sizes.of_model(members)
        new = (each for key, each in parameters.items() if key not in self.parameters)
        sizes = bytes_by_device(map(self.sizes.stored, new))
        self.parameters |= parameters
        for device, count in sizes.items():
            needs = self.devices[device]
            needs.unmoved += sizes["cpu"] if device != "cpu" else 0
            if len(sizes) == 1 and has_run:
                self._models.append((needs, parameters))
                needs.models.append((members[0].shown_path, count))
                needs.models = sorted(needs.models, key=lambda model: -model[1])[:_MOST_MODELS]
        for buffer in _registered(members, torch_tensors.MODULE_BUFFERS).values():
            if (size := stored(buffer)) and id(buffer) not in self._buffers:
                self._buffers.add(id(buffer))
                block = core.find_block(torch_tensors.tensor_address(buffer)) or (size.bytes,)
                # An expanded view, as of a mask, shows more than it takes.
                self.devices[size.device].buffers += min(size.bytes, block[0])

    def add_buckets(self, parameters: list[object], *, is_view: bool) -> None:
        if is_view:
            self._in_buckets.update(map(id, parameters))
        else:
            for device, count in _bytes_by_device(parameters).items():
                self.devices[device].buckets += count

    def add_optimizer(self, optimizer: object) -> None:
        kind, made = type(optimizer), _state_by_parameter(optimizer)
        with_state: Counter[str] = Counter()
        without_rule: Counter[str] = Counter()
        for group in map(_plain_dict, _plain_list(attributes_of(optimizer).get("param_groups"))):
            copies, trained = state_copies(kind, group), Counter[str]()
            for parameter in _plain_list(group.get("params")):
                if not (size := self.sizes.stored(parameter)):
                    continue
                self.parameters[id(parameter)] = parameter
                device, count, _ = size
                own = made.get(id(parameter), Counter())
                self.devices[device].optimizer_state += own[device]
                if torch_tensors.is_trainable(parameter):
                    self._trained.add(id(parameter))
                    trained[device] += count
                    if copies is None:
                        (with_state if own else without_rule)[device] += count
                    else:
                        self._expect_state(device, max(copies * count - own[device], 0))
            for device, count in trained.items():
                needs, name = self.devices[device], type_name(kind)
                needs.optimizers += [name] * (name not in needs.optimizers)
                extra = copies_during_step(kind, group) * count if device != "cpu" else 0
                needs.optimizer_temporaries = max(needs.optimizer_temporaries, extra)
        # An optimizer of an unknown kind is taken to go on as it began.
        for device, count in without_rule.items():
            if with_state[device]:
                so_far = sum(own[device] for own in made.values())
                self._expect_state(device, count * so_far // with_state[device])
            else:
                self.devices[device].knows_state = False

    def _expect_state(self, device: str, count: int) -> None:
        self.devices[device].optimizer_state += count
        self.devices[device].to_come += count

    def count_parameters(self) -> None:
        """Call it last."""
        for needs, parameters in self._models:
            needs.has_untrained_model |= self._trained.isdisjoint(parameters)
            needs.has_frozen_model |= not any(map(torch_tensors.is_trainable, parameters.values()))
        for key, parameter in self.parameters.items():
            if not (size := self.sizes.stored(parameter)):
                continue
            needs, count = self.devices[size.device], size.bytes
            needs.parameters += count
            needs.in_float32 += count * size.is_float32
            gradient = dict(torch_tensors.tensor_references(parameter)).get("grad")
            if key in self._in_buckets or stored(gradient):
                needs.gradients += count
            elif key in self._trained:
                needs.gradients += count
                needs.to_come += count
            elif torch_tensors.is_trainable(parameter):
                needs.unused_gradients += count


def _distinct(optimizers: list[object]) -> Iterable[object]:
    """A framework's wrapper has the state of the optimizer inside it, or no attributes at all."""
    last_if_known = sorted(optimizers, key=lambda each: state_copies(type(each), {}) is not None)
    return {id(attributes_of(each).get("state")): each for each in last_if_known}.values()


def _signature(module: object) -> tuple[int, int]:
    parameters = _registered(tree(module), torch_tensors.MODULE_PARAMETERS)
    return id(type(module)), _bytes_by_device(parameters.values()).total()


def _containers(trees: list[list[Member]]) -> Iterator[tuple[str, Layers]]:
    for member in (member for members in trees for member in members):
        kind, inside = type(member.module), list(children(member.module).values())
        if inside[1:] and (
            inherits(torch.nn.ModuleList, kind) or inherits(torch.nn.Sequential, kind)
        ):
            signatures = map(_signature, inside)
            alike = 1 + len(list(takewhile(next(signatures).__eq__, signatures)))
            yield member.shown_path, Layers(len(inside), alike)


def _layers(trees: list[list[Member]]) -> dict[str, Layers]:
    """The longest containers. A path that two unlike ones share is left out."""
    found = list(_containers(trees))
    by_path = dict(found)
    for path, layers in found:
        if by_path.get(path) != layers:
            by_path.pop(path, None)
    return dict(sorted(by_path.items(), key=lambda entry: -entry[1].count)[:_MOST_CONTAINERS])


def measure_needs(budget: Budget) -> Needs:
    """Raises BusyError."""
    with tensors_at_rest(PATIENCE), torch_tensors.plain_dispatch():
        found = take_census(budget).instances
        trees, tally = live_trees(found.modules), _Tally()
        ran = set(map(id, models_that_ran(trees)))
        for members in trees:
            tally.add_model(members, has_run=id(members) in ran)
        for parameters, is_view in _bucketed(found.modules):
            tally.add_buckets(parameters, is_view=is_view)
        for optimizer in _distinct(found.optimizers):
            tally.add_optimizer(optimizer)
        tally.count_parameters()
        is_unknown = tally.sizes.is_unknown or sum(map(len, trees)) == MOST_MODULES
        devices = {} if is_unknown else dict(tally.devices)
        return Needs(devices, _layers(trees), tally.sizes.is_sharded, tally.sizes.has_flat)
