"""src/cupti/abi.h against NVIDIA's own headers and library, from the installed wheels."""

import importlib.util
import json
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.cupti import cupti_harness

TESTS = Path(__file__).resolve().parents[1]
HEADER = TESTS.parent / "src" / "cupti" / "abi.h"
TEXT = HEADER.read_text()
CALLS = {name: int(id_) for name, id_ in re.findall(r"X\((cu\w+), (\d+), [01]\)", TEXT)}
NEEDED = set(re.findall(r"X\((cu\w+), \d+, 1\)", TEXT))

# For each of our structs: what is read through it, and NVIDIA's names for its fields, in order.
# A call stands for its params struct, and for that of its _ptsz form if we follow one.
# A record with a + stands for that version and each later one.
LAYOUTS = {
    "abi_callback": {
        "CUpti_CallbackData": "callbackSite functionName functionParams functionReturnValue "
        "symbolName context contextUid correlationData correlationId"
    },
    "abi_resource": {"CUpti_ResourceData": "context"},
    "abi_key": {
        "cuMemFree_v2": "dptr",
        "cuMemFreeAsync": "dptr",
        "cuMemFreeHost": "p",
        "cuMemHostUnregister": "p",
        "cuMemRelease": "handle",
        "cuMemPoolDestroy": "pool",
        "cuArrayDestroy": "hArray",
        "cuMipmappedArrayDestroy": "hMipmappedArray",
        "cuStreamBeginCapture": "hStream",
        "cuStreamBeginCapture_v2": "hStream",
        "cuStreamBeginCaptureToGraph": "hStream",
        "cuStreamEndCapture": "hStream",
        "cuStreamDestroy_v2": "hStream",
    },
    "abi_alloc": {
        "cuMemAlloc_v2": "dptr bytesize",
        "cuMemAllocManaged": "dptr bytesize",
        "cuMemHostAlloc": "pp bytesize",
        "cuMemAllocHost_v2": "pp bytesize",
    },
    "abi_alloc_pitch": {"cuMemAllocPitch_v2": "dptr pPitch WidthInBytes Height"},
    "abi_alloc_async": {"cuMemAllocAsync": "dptr bytesize hStream"},
    "abi_alloc_from_pool": {"cuMemAllocFromPoolAsync": "dptr bytesize pool hStream"},
    "abi_key_on_stream": {
        "cuMemFreeAsync": "dptr hStream",
        "cuEventRecord": "hEvent hStream",
        "cuGraphLaunch_params": "hGraph hStream",
        "cuGraphLaunch_ptsz_params": "hGraphExec hStream",
    },
    "abi_range": {
        "cuMemUnmap": "ptr size",
        "cuMemHostRegister": "p bytesize",
        "cuMemHostRegister_v2": "p bytesize",
    },
    "abi_memory_properties": {
        "CUmemAllocationProp": "type requestedHandleTypes location.type location.id",
        "CUmemPoolProps": "allocType handleTypes location.type location.id",
    },
    "abi_pool_create": {"cuMemPoolCreate": "pool poolProps"},
    "abi_device_pool": {
        "cuDeviceGetDefaultMemPool": "pool_out dev",
        "cuDeviceGetMemPool": "pool dev",
    },
    "abi_create": {"cuMemCreate": "handle size prop"},
    "abi_retain": {"cuMemRetainAllocationHandle": "handle"},
    "abi_map": {"cuMemMap": "ptr size offset handle"},
    "abi_shape_2d": {"CUDA_ARRAY_DESCRIPTOR": "Width Height Format NumChannels"},
    "abi_shape_3d": {"CUDA_ARRAY3D_DESCRIPTOR": "Width Height Depth Format NumChannels Flags"},
    "abi_array_2d": {"cuArrayCreate_v2": "pHandle pAllocateArray"},
    "abi_array_3d": {"cuArray3DCreate_v2": "pHandle pAllocateArray"},
    "abi_array_mipmapped": {
        "cuMipmappedArrayCreate": "pHandle pMipmappedArrayDesc numMipmapLevels"
    },
    "abi_launch": {"cuLaunchKernel": "f hStream", "cuLaunchCooperativeKernel": "f hStream"},
    "abi_launch_config": {"CUlaunchConfig": "hStream"},
    "abi_launch_ex": {"cuLaunchKernelEx": "config"},
    "abi_launch_grid_async": {"cuLaunchGridAsync": "f hStream"},
    "abi_launch_multi_device": {
        "cuLaunchCooperativeKernelMultiDevice": "launchParamsList numDevices"
    },
    "abi_event_record": {"cuEventRecordWithFlags": "hEvent hStream flags"},
    "abi_stream_wait": {"cuStreamWaitEvent": "hStream hEvent Flags"},
    "abi_kernel_record": {
        "CUpti_ActivityKernel9+": "kind start end deviceId streamId correlationId name graphId"
    },
    "abi_memory_record": {
        "CUpti_ActivityMemory3+": "kind memoryOperationType memoryKind correlationId address bytes "
        "timestamp deviceId memoryPoolConfig.memoryPoolType memoryPoolConfig.address "
        "memoryPoolConfig.pool.size"
    },
    "abi_pool_record": {
        "CUpti_ActivityMemoryPool2+": "kind memoryPoolOperationType memoryPoolType deviceId "
        "address size timestamp"
    },
}
ARGUMENTS_NOT_READ = {"cuLaunch", "cuLaunchGrid"}


@pytest.fixture(scope="module")
def wheels():
    return runpy.run_path(str(TESTS / "gpusim" / "wheels.py"))["Wheels"]()


@pytest.fixture(scope="module")
def calls(wheels):
    """Our calls, less those that this CUPTI may lack and does."""
    known = re.findall(r"CBID_(\w+)", wheels.header("cupti_driver_cbid.h").read_text())
    return {name: CALLS[name] for name in CALLS if name in NEEDED or name in known}


def assert_in_c(wheels, conditions):
    assert conditions
    source = f'#include <cupti.h>\n#include "{HEADER}"\n'
    source += "".join(f'_Static_assert({each}, "{each}");\n' for each in conditions)
    compiler = shlex.split(os.environ.get("CC", "cc"))
    result = subprocess.run(
        [*compiler, "-std=c11", "-fsyntax-only", *wheels.include_flags(), "-xc", "-"],
        input=source,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr


def test_callback_ids(wheels, calls):
    assert_in_c(wheels, [f"(int)CALL_{name} == CUPTI_DRIVER_TRACE_CBID_{name}" for name in calls])


def test_constants(wheels):
    constants = re.findall(r"\bABI_(CU\w+)", TEXT)
    formats = re.findall(r"X\((\w+), (0x\w+),", TEXT)
    passed_as_int = ["CUptiResult", "CUresult", "CUpti_CallbackDomain", "CUpti_CallbackId"]
    if "DOMAIN_STATE" not in wheels.header("cupti_callbacks.h").read_text():  # before 12.2
        constants = [name for name in constants if "_STATE" not in name]
    assert constants and formats
    assert_in_c(
        wheels,
        [f"ABI_{name} == (long){name}" for name in constants]
        + [f"CU_AD_FORMAT_{name} == {value}" for name, value in formats]
        + [f"sizeof({name}) == sizeof(int)" for name in passed_as_int],
    )


def record_versions(wheels, oldest):
    stem, first = re.fullmatch(r"(\D+)(\d+)", oldest).groups()
    headers = wheels.header("cupti_activity.h").parent.glob("cupti_activity*.h")
    found = re.findall(rf"\}} {stem}(\d+);", "".join(header.read_text() for header in headers))
    assert first in found
    return [stem + version for version in found if int(version) >= int(first)]


def nvidia_types(wheels, name, calls):
    if name.endswith("+"):
        return record_versions(wheels, name[:-1])
    if name not in CALLS:
        return [name]
    return [f"{form}_params" for form in (name, f"{name}_ptsz") if form in calls]


def same_field(ours, our_field, theirs, their_field):
    return (
        f"offsetof({ours}, {our_field}) == offsetof({theirs}, {their_field}) && "
        f"sizeof((({ours} *)0)->{our_field}) == sizeof((({theirs} *)0)->{their_field})"
    )


def test_struct_layouts(wheels, calls):
    conditions, checked = ["sizeof(struct abi_callback) == sizeof(CUpti_CallbackData)"], set()
    for struct, body in re.findall(r"^struct (\w+) \{(.*?)\};", TEXT, re.MULTILINE | re.DOTALL):
        ours = f"struct {struct}"
        our_fields = re.findall(r"(\w+);", body)  # arrays only skip what is not read
        for name, their_fields in LAYOUTS[struct].items():
            for theirs in nvidia_types(wheels, name, calls):
                checked.add(theirs.removesuffix("_params"))
                conditions.append(f"sizeof({ours}) <= sizeof({theirs})")
                conditions += [
                    same_field(ours, our_field, theirs, their_field)
                    for our_field, their_field in zip(our_fields, their_fields.split(), strict=True)
                ]
    assert set(calls) - checked <= ARGUMENTS_NOT_READ
    assert_in_c(wheels, conditions)


@pytest.fixture(scope="module", params=[12, 13])
def real_cupti(request):
    """One comes with torch. The wheel nvidia-cuda-cupti-cu12 can stand beside CUDA 13."""
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    name = f"libcupti.so.{request.param}"
    found = [path for folder in folders for path in Path(folder).glob(f"*/lib/{name}")]
    if not found:
        pytest.skip(f"no installed wheel has {name}")
    return found[0]


def ask_real_cupti(library, script, *arguments):
    """The script prints a line once CUPTI has answered a call, and then its result as JSON."""
    result = subprocess.run(
        [sys.executable, TESTS / "support/cupti" / script, library, *map(str, arguments)],
        env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    if result.returncode == -signal.SIGSEGV and not result.stdout:
        pytest.skip(f"{library} crashes on its first call, as CUPTI 13.2 does without a driver")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_real_cupti_gives_the_ids_our_names(real_cupti):
    header = (real_cupti.parents[1] / "include" / "cupti_driver_cbid.h").read_text()
    known = NEEDED | set(re.findall(r"CBID_(\w+)", header))
    calls = {name: id_ for name, id_ in CALLS.items() if name in known}
    assert ask_real_cupti(real_cupti, "callback_names.py", *calls.values()) == calls


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    return cupti_harness.build(tmp_path_factory.mktemp("harness"))


def test_record_walk_with_real_cupti(real_cupti, harness):
    found = ask_real_cupti(real_cupti, "walk_records.py", harness)
    assert abs(found.pop("age_of_first_ms") - 200) < 5
    assert found == {
        "kernels": [[77, "joined", 1, 7, 1500], [2**32 - 1, "<unknown kernel>", 0, 9, 2500]],
        "dropped": 1,
        "unjoined": 1,
        "memory": 1,
        "pool_bytes": [32 << 20, 64 << 20],
        "kernels_if_cut_short": 1,
        "kernels_if_second_kind_is_invalid": 1,
    }
