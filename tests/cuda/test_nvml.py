"""Whose memory is whose, where NVML hides processes, renames them or has an older interface."""

import os
from types import SimpleNamespace

import pynvml
import pytest
import torch

from support import MIB, device, record

pytestmark = [pytest.mark.simulator, pytest.mark.usefixtures("needs_nvml")]

OURS, CONTEXT = 200 * MIB, 16 * MIB


def accounts():
    kept = []
    report = record(lambda: kept.append(torch.empty(OURS, dtype=torch.uint8, device="cuda")))
    return device(report, "cuda:0").accounts_at_end


@pytest.mark.parametrize("listed_as", ["compute", "graphics", None])
@pytest.mark.parametrize("host_ids", [False, True])
def test_another_process_is_never_our_context(oracle, listed_as, host_ids):
    alone = accounts()
    oracle.hold_in_other_process(0, 100 * MIB, listed_as)
    oracle.show_host_process_ids(host_ids)
    shared = accounts()
    assert (alone.other_processes, shared.other_processes) == (0, 100 * MIB)
    assert CONTEXT <= shared.context == alone.context < 100 * MIB


def test_under_host_ids_two_processes_that_could_be_ours_leave_the_split_unknown(oracle):
    oracle.hold_in_other_process(0, 2 * OURS)
    oracle.show_host_process_ids(True)
    found = accounts()
    assert (found.other_processes, found.context, found.used > 3 * OURS) == (None, None, True)


@pytest.mark.parametrize("sizes", [[0], [None], [MIB], [2 * OURS, 3 * OURS]], ids=str)
def test_entries_under_our_id_that_cannot_be_our_share_are_not_believed(monkeypatch, sizes):
    entries = [SimpleNamespace(pid=os.getpid(), usedGpuMemory=size) for size in sizes]
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: entries)
    found = accounts()
    assert (found.other_processes, found.context) == (None, None)


def test_the_drivers_reserve_is_not_counted_as_used(oracle):
    kept = []
    report = record(lambda: kept.append(torch.ones(9, device="cuda")))
    free, total = torch.cuda.mem_get_info()
    assert device(report, "cuda:0").accounts_at_end.used == total - free

    oracle.refuse("nvmlDeviceGetMemoryInfo_v2", pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    try:
        found = accounts()
    finally:
        oracle.refuse("nvmlDeviceGetMemoryInfo_v2", 0)
    assert (found.used, found.context) == (None, None)


def test_a_pynvml_that_wants_bytes_for_a_uuid(monkeypatch):
    find = pynvml.nvmlDeviceGetHandleByUUID
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: find(bytes(uuid)))
    assert accounts().used > OURS
