"""Turns untrusted JSON into the type that the annotations name, or raises ValueError."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from enum import IntEnum
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

_Value = TypeVar("_Value")
_Converter = Callable[[Any], Any]

_LARGEST_NUMBER = 1 << 128  # a container's bound is whatever the program says


def _exactly(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError(f"a {type(value).__name__} stands where a {kind.__name__} should")
    return value


def _integer(value: Any) -> Any:
    if type(value) is not int or not -_LARGEST_NUMBER < value < _LARGEST_NUMBER:
        raise ValueError("not an integer of a sane size")
    return value


def _real(value: Any) -> Any:
    if type(value) not in (int, float) or not -_LARGEST_NUMBER < value < _LARGEST_NUMBER:
        raise ValueError("not a finite number")
    return value


def _one_of(choices: tuple[str, ...], value: Any) -> Any:
    if value not in choices:
        raise ValueError(f"not one of {choices}")
    return value


def _row(make: Callable[[list[Any]], Any], kinds: Any) -> _Converter:
    parts = [_converter(kind) for kind in kinds]
    return lambda row: make([p(item) for p, item in zip(parts, _exactly(list, row), strict=True)])


def _record(kind: Any) -> _Converter:
    """Unknown fields are passed over, so that a later release may add some."""
    parts = {name: _converter(hint) for name, hint in get_type_hints(kind).items()}

    def convert(value: Any) -> Any:
        fields = {k: parts[k](item) for k, item in _exactly(dict, value).items() if k in parts}
        try:
            return kind(**fields)
        except TypeError as missing:
            raise ValueError(str(missing)) from None

    return convert


def _generic(origin: Any, arguments: tuple[Any, ...]) -> _Converter:
    if origin is Literal:
        return functools.partial(_one_of, arguments)
    if origin is tuple:
        return _row(tuple, arguments)
    if origin is dict:
        entry = _converter(arguments[1])
        return lambda value: {key: entry(item) for key, item in _exactly(dict, value).items()}
    (part,) = (_converter(kind) for kind in arguments if kind is not types.NoneType)
    if origin in (types.UnionType, typing.Union):
        return lambda value: None if value is None else part(value)
    return lambda value: [*map(part, _exactly(list, value))]


@functools.cache
def _converter(kind: Any) -> _Converter:
    if origin := get_origin(kind):
        return _generic(origin, get_args(kind))
    if dataclasses.is_dataclass(kind):
        return _record(kind)
    if issubclass(kind, tuple):
        return _row(kind._make, get_type_hints(kind).values())
    if issubclass(kind, IntEnum):
        return lambda value: kind(_integer(value))
    return {int: _integer, float: _real}.get(kind) or functools.partial(_exactly, kind)


def from_json(kind: type[_Value], value: object) -> _Value:
    converted: _Value = _converter(kind)(value)  # type: ignore[arg-type]
    return converted
