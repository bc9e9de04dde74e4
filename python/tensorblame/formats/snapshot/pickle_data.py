"""Decodes the plain data in a pickle, and nothing else.

The standard unpickler is unsafe even with every class refused: a memo index of a few bytes makes
it fill gigabytes, and a nested tuple as a key overflows its stack or hashes for ever. Here keys are
strings and memo indexes count up, so time and memory are in proportion to the file.
"""

import pickle
import pickletools
import re
import struct
from typing import Any

_MOST_CONTAINERS = 8_000_000  # an event takes up to three
_DEEPEST = 32
_BATCH = 4096  # opcodes between two checks of the limits
# The densest part of a real snapshot has 1.6 bytes for each opcode and 16 for each container.
_FEWEST_BYTES_AN_OPCODE, _FEWEST_BYTES_A_CONTAINER = 1.25, 10

_CUT_OFF = "it is cut off"
_CONSTANTS = {
    pickle.NONE[0]: None,
    pickle.NEWTRUE[0]: True,
    pickle.NEWFALSE[0]: False,
    pickle.EMPTY_TUPLE[0]: (),
}
_NUMBERS = {
    pickle.BININT2[0]: struct.Struct("<H"),
    pickle.BININT[0]: struct.Struct("<i"),
    pickle.BINFLOAT[0]: struct.Struct(">d"),
}
_WORD = struct.Struct("<I")
_STRING_LENGTHS = {pickle.SHORT_BINUNICODE[0]: struct.Struct("B"), pickle.BINUNICODE[0]: _WORD}
_MEMO_INDEXES = {pickle.BINPUT[0]: struct.Struct("B"), pickle.LONG_BINPUT[0]: _WORD}
_TUPLE_LENGTHS = {pickle.TUPLE1[0]: 1, pickle.TUPLE2[0]: 2, pickle.TUPLE3[0]: 3}
_SKIPPED_BYTES = {pickle.PROTO[0]: 1, pickle.FRAME[0]: 8}
_NAMES = {ord(opcode.code): opcode.name for opcode in pickletools.opcodes}
_LONGEST_NUMBER = 9  # bytes: 64 bits and a sign
# Most of a snapshot is lists of frames that it has had before: BINGETs and LONG_BINGETs, APPENDS.
_REFERENCE = re.compile(rb"h.|j....", re.DOTALL)
_LIST_OF_REFERENCES = re.compile(rb"((?:h.|j....){1,1000})e", re.DOTALL)


class BadSnapshot(Exception):
    """The message completes `cannot read FILE as a snapshot: `."""


def is_pickle(beginning: bytes) -> bool:
    return re.match(rb"\x80[\x02-\x05]", beginning) is not None


class _Decoder:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: list[Any] = []
        self._lists: dict[bytes, list[Any]] = {}
        self._containers = 0
        self._is_done = False

    def decode(self) -> Any:
        opcodes = 0
        while not self._is_done:
            self._check_limits(opcodes)
            self._run_batch()
            opcodes += _BATCH
        return self._stack.pop()

    def _check_limits(self, opcodes: int) -> None:
        needed = max(
            opcodes * _FEWEST_BYTES_AN_OPCODE, self._containers * _FEWEST_BYTES_A_CONTAINER
        )
        if needed > self._at + _BATCH:
            raise BadSnapshot("it makes far more objects than a snapshot of its size does")
        if self._containers > _MOST_CONTAINERS:
            raise BadSnapshot(
                f"it has more than {_MOST_CONTAINERS:,} lists and dicts. Record with a smaller "
                "max_entries"
            )

    def _run_batch(self) -> None:
        """The commonest opcodes are spelt out here, since a call for each would double the time."""
        data, at, stack, memo = self._data, self._at, self._stack, self._memo
        push = stack.append
        for _ in range(_BATCH):
            opcode = data[at]
            if opcode == 0x68:  # BINGET
                push(memo[data[at + 1]])
                at += 2
            elif opcode == 0x6A:  # LONG_BINGET
                push(memo[_WORD.unpack_from(data, at + 1)[0]])
                at += 5
            elif opcode == 0x94:  # MEMOIZE
                memo.append(stack[-1])
                at += 1
            elif opcode == 0x4B:  # BININT1
                push(data[at + 1])
                at += 2
            elif opcode == 0x8A and data[at + 1] <= _LONGEST_NUMBER:  # LONG1
                start, at = at + 2, at + 2 + data[at + 1]
                push(int.from_bytes(data[start:at], "little", signed=True))
            elif opcode == 0x7D or opcode == 0x5D:  # EMPTY_DICT, EMPTY_LIST
                push({} if opcode == 0x7D else [])
                self._containers += 1
                at += 1
            elif opcode == 0x28:  # MARK
                at = self._mark(at + 1)
            elif opcode == 0x75:  # SETITEMS
                self._set_items(self._marks.pop())
                at += 1
            elif opcode == 0x2E:  # STOP
                self._is_done = True
                return
            else:
                self._at = at
                at = self._rarer(opcode, at + 1)
        self._at = at

    def _mark(self, at: int) -> int:
        if found := _LIST_OF_REFERENCES.match(self._data, at):
            if (items := self._lists.get(found[1])) is None:
                indexes = (int.from_bytes(r[1:], "little") for r in _REFERENCE.findall(found[1]))
                items = self._lists[found[1]] = [self._memo[index] for index in indexes]
            self._stack[-1].extend(items)
            return found.end()
        if len(self._marks) == _DEEPEST:
            raise BadSnapshot(f"it is nested more than {_DEEPEST} deep")
        self._marks.append(len(self._stack))
        return at

    def _take(self, start: int) -> list[Any]:
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _set_items(self, start: int) -> None:
        items = self._take(start)
        keys = items[::2]
        if not {str}.issuperset(map(type, keys)):
            raise BadSnapshot("a key in it is not a string")
        self._stack[-1].update(zip(keys, items[1::2], strict=True))

    def _rarer(self, opcode: int, at: int) -> int:
        """`at` is just after the opcode. Returns where the next one is."""
        data, stack = self._data, self._stack
        if layout := _NUMBERS.get(opcode):
            stack.append(layout.unpack_from(data, at)[0])
            return at + layout.size
        if layout := _STRING_LENGTHS.get(opcode):
            start = at + layout.size
            end: int = start + layout.unpack_from(data, at)[0]
            if end > len(data):
                raise BadSnapshot(_CUT_OFF)
            stack.append(data[start:end].decode("utf-8", "replace"))
            return end
        if layout := _MEMO_INDEXES.get(opcode):
            if layout.unpack_from(data, at)[0] != len(self._memo):
                raise BadSnapshot("its memo indexes do not count up from zero")
            self._memo.append(stack[-1])
            return at + layout.size
        if opcode in _TUPLE_LENGTHS or opcode == pickle.TUPLE[0]:
            start = -_TUPLE_LENGTHS[opcode] if opcode in _TUPLE_LENGTHS else self._marks.pop()
            stack.append(tuple(self._take(start)))
            self._containers += 1
        elif opcode in (pickle.APPEND[0], pickle.APPENDS[0]):
            items = self._take(-1 if opcode == pickle.APPEND[0] else self._marks.pop())
            stack[-1].extend(items)
        elif opcode == pickle.SETITEM[0]:
            self._set_items(-2)
        elif opcode in _CONSTANTS:
            stack.append(_CONSTANTS[opcode])
        elif opcode in _SKIPPED_BYTES:
            return at + _SKIPPED_BYTES[opcode]
        elif opcode in _NAMES:
            raise BadSnapshot(
                f"it holds more than the plain data of a snapshot ({_NAMES[opcode]} at byte "
                f"{at - 1:,}). Nothing in it was run"
            )
        else:
            raise BadSnapshot(f"it is damaged at byte {at - 1:,}")
        return at


def decode(data: bytes) -> Any:
    """The result may have cycles, and may refer to one part any number of times."""
    try:
        return _Decoder(data).decode()
    except (IndexError, AttributeError, ValueError, struct.error):
        raise BadSnapshot("it is damaged" if data.endswith(pickle.STOP) else _CUT_OFF) from None
