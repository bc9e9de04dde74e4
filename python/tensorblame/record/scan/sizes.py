"""The attributes of an object that may limit the length of a container in it."""

import re
from itertools import islice
from types import GetSetDescriptorType

from tensorblame.record.scan.hidden import bases_of

_SIZE = re.compile(r"(?=[a-z_]{1,24}$)(.*(cap|max|size|limit|len|keep|window|num).*|(.*_)?[kn])")
_MOST_ATTRIBUTES, _MOST_SIZES, _LARGEST = 64, 6, 1 << 31


def _plain_attributes(kind: type, item: object) -> dict[object, object]:
    """Empty unless a class statement gave it its __dict__, as a proxy's would run other code."""
    for base in bases_of(kind):
        members = vars(type)["__dict__"].__get__(base)
        if "__dict__" in members:
            is_plain = (
                type(members["__dict__"]) is GetSetDescriptorType and "__weakref__" in members
            )
            attributes = members["__dict__"].__get__(item) if is_plain else None
            return attributes if type(attributes) is dict else {}
    return {}


def sizes_of(kind: type, item: object) -> tuple[tuple[str, int], ...]:
    """Only integers that are named as sizes, since any other may be the program's data."""
    found = (
        (name, value)
        for name, value in islice(_plain_attributes(kind, item).items(), _MOST_ATTRIBUTES)
        if type(value) is int and type(name) is str and 0 < value < _LARGEST
        if _SIZE.fullmatch(name)
    )
    return tuple(islice(found, _MOST_SIZES))
