"""The Python side of probe.c."""

import ctypes
import struct
from collections import Counter
from typing import NamedTuple

ID_LIMIT, MOST_RECORDS, COPIED_BYTES = 2048, 4096, 160
KERNELS, MEMORY, POOLS = 10, 49, 50


class Record(NamedTuple):
    start: bytes
    size: int

    def u32(self, offset):
        return struct.unpack_from("I", self.start, offset)[0]

    def u64(self, offset):
        return struct.unpack_from("Q", self.start, offset)[0]


class Seen(NamedTuple):
    calls: Counter  # by the driver function's name
    calls_without_id: Counter
    records: list

    def of_kind(self, kind):
        return [record for record in self.records if record.u32(0) == kind]


class Probe:
    def __init__(self, library, cupti, cuda_major, kinds=()):
        self._library, self._cupti = library, cupti
        if result := library.probe_start(cuda_major):
            raise RuntimeError(f"CUPTI refused to start, with result {result}")
        for kind in kinds:
            if result := cupti.cuptiActivityEnable(kind):
                raise RuntimeError(f"CUPTI refused activity kind {kind}, with result {result}")

    def take(self):
        """All since the last call. Synchronise first."""
        self._cupti.cuptiActivityFlushAll(1)
        count = ctypes.c_uint.in_dll(self._library, "probe_record_count")
        starts = self._array("probe_records", ctypes.c_uint8 * COPIED_BYTES, MOST_RECORDS)
        sizes = self._array("probe_record_bytes", ctypes.c_uint64, MOST_RECORDS)
        kept = range(min(count.value, MOST_RECORDS))
        records = [Record(bytes(starts[index]), sizes[index]) for index in kept]
        count.value = 0
        return Seen(*map(self._take_counts, ("probe_calls", "probe_calls_without_id")), records)

    def _array(self, name, item, length):
        return (item * length).in_dll(self._library, name)

    def _take_counts(self, array_name):
        array, counts = self._array(array_name, ctypes.c_uint64, ID_LIMIT), Counter()
        for callback_id, count in enumerate(array):
            if count:
                name = ctypes.c_char_p()
                self._cupti.cuptiGetCallbackName(1, callback_id, ctypes.byref(name))
                counts[name.value.decode() if name.value else f"id {callback_id}"] = count
                array[callback_id] = 0
        return counts
