"""Unpacks and checks the notes of a trace. One that is unsound costs a warning, not the trace."""

import base64
import json
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from tensorblame.formats.namespaces import without_namespaces
from tensorblame.formats.populations import fold_populations
from tensorblame.formats.tbt.old_traces import redact_notes, with_todays_fields
from tensorblame.model.limits import Limit
from tensorblame.model.outline import OUTLINE_PREFIX, OutlineNote
from tensorblame.model.run_info import RUN_KEY, SCAN_PREFIX, RunInfo
from tensorblame.model.scan import Scan, stand_in_site
from tensorblame.units import MIB

_LARGEST_NOTE, _LARGEST_TOTAL = 32 * MIB, 256 * MIB  # unpacked
_MOST_GROUPS, _DEEPEST_GROUP = 10_000, 64  # a scan keeps 2,000, down to depth 32
_LAST_STAND_IN = stand_in_site(255)
_LARGEST_NUMBER = 1 << 128  # a container's bound is whatever the program says
_DIGITS_ALIKE, _MANY_DIGITS = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 38

_Value = TypeVar("_Value")
_Number = TypeVar("_Number", int, float)


class Notes(NamedTuple):
    info: RunInfo
    scans: list[Scan]  # oldest first
    damage: list[Limit]
    outlines: dict[str, bytes]


class _TooLarge(ValueError):
    pass


def _bounded(number: _Number) -> _Number:
    if not -_LARGEST_NUMBER < number < _LARGEST_NUMBER:  # true of NaN as well
        raise ValueError("a number is out of range")
    return number


def parse_json(text: bytes) -> object:
    """Raises ValueError. msgspec's own parser would refuse the lone surrogates in odd paths."""
    may_be_large = _MANY_DIGITS in text.translate(_DIGITS_ALIKE)  # a check of each is slow
    return json.loads(
        text.decode(),
        parse_int=(lambda digits: _bounded(int(digits))) if may_be_large else None,
        parse_float=lambda digits: _bounded(float(digits)),
        parse_constant=lambda name: _bounded(float(name)),
    )


def from_json(kind: type[_Value], value: object) -> _Value:
    """Raises ValueError if `value` is not a `kind`. Unknown fields are passed over."""
    import msgspec  # not sooner: it loads typing_extensions, whose choice is the program's

    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:  # in older releases it is no ValueError
        raise ValueError(str(error)) from None


class _Unpacker:
    def __init__(self) -> None:
        self._left = _LARGEST_TOTAL

    def unpack(self, content: bytes) -> object:
        most, inflater = min(_LARGEST_NOTE, max(self._left, 0)), zlib.decompressobj()
        self._left -= most  # all of it is spent on a note that fails
        text = inflater.decompress(content, most + 1)
        if len(text) > most:
            raise _TooLarge
        self._left += most - len(text)
        if not inflater.eof:
            raise ValueError("the note is cut short")
        return parse_json(text)


def _check_sites(sites: Iterable[int | None], site_count: int, first: int = _LAST_STAND_IN) -> None:
    if any(site is not None and not first <= site < site_count for site in sites):
        raise ValueError("unknown site")


def _sites_of_run(info: RunInfo) -> Iterator[int | None]:
    yield from (site for tensors in info.unregistered for site, _ in tensors.shares)
    for usage in (*info.usage.values(), *info.usage_at_refusal.values()):
        yield from (block.site for segment in usage.segments for block in segment.blocks)


def _checked_scan(scan: Scan, site_count: int) -> Scan:
    if len(scan.groups) > _MOST_GROUPS:
        raise ValueError("too many groups")
    depths = {-1: 0}
    for index, group in enumerate(scan.groups):
        if depths.get(group.parent, _DEEPEST_GROUP) >= _DEEPEST_GROUP:
            raise ValueError("a group must come after its parent, and not lie too deep")
        depths[index] = depths[group.parent] + 1
        if group.members < 1 or not all(group.other_holders):
            raise ValueError("an empty group or trail")
        _check_sites((share.site for share in group.shares), site_count)
    _check_sites((site for site, _ in scan.unheld + scan.missed), site_count, first=0)
    return scan


def read_notes(contents: dict[str, bytes], site_count: int) -> Notes:
    info, scans, damage, unpacker = RunInfo(), [], [], _Unpacker()
    outlines = {}
    for key in sorted(contents, key=lambda key: key != RUN_KEY):
        try:
            if key == RUN_KEY:
                found = from_json(RunInfo, with_todays_fields(unpacker.unpack(contents[key])))
                _check_sites(_sites_of_run(found), site_count)
                info = found
            elif key.startswith(SCAN_PREFIX):
                scan = from_json(Scan, unpacker.unpack(contents[key]))
                scans.append(_checked_scan(scan, site_count))
            elif key.startswith(OUTLINE_PREFIX):
                outline = from_json(OutlineNote, unpacker.unpack(contents[key]))
                outlines[outline.file] = base64.b64decode(outline.statements)
        except _TooLarge:
            damage.append(Limit("note-too-large", key[:40], _LARGEST_NOTE, _LARGEST_TOTAL))
        except (ValueError, RecursionError, zlib.error):
            damage.append(Limit("note-damaged", key[:40]))
    scans.sort(key=lambda scan: scan.time_ns)
    if not info.is_redacted:
        redact_notes(info, scans)
    for scan in scans:
        scan.groups = without_namespaces(scan.groups)
    fold_populations(scans)
    return Notes(info, scans, damage, outlines)
