"""Describe the libraries that carry NVIDIA's sonames.

A facade depends on libgpusim.so, so the loader and dlsym find the simulated calls through it.
It defines every other function of the real library itself, and most of those refuse.
"""

import re
from dataclasses import dataclass

from elf import exported_functions

CUDA_NOT_SUPPORTED = 801
CUBLAS_NOT_SUPPORTED = 15
CUPTI_NOT_SUPPORTED = 27
NCCL_INVALID_USAGE = 5

# Calls that have no output, and no effect that matters where kernels compute nothing.
HARMLESS = re.compile(
    r"""__cuda(RegisterFatBinaryEnd|UnregisterFatBinary|RegisterVar)
      | (cu|cuda)(FuncSetAttribute|FuncSetCacheConfig|ProfilerStart|ProfilerStop)
      | cuda(DeviceEnablePeerAccess|DeviceSetGraphMemAttribute|DeviceGraphMemTrim)
      | cuda(MemPoolSetAccess|KernelSetAttributeForDevice)
      | cu(ModuleUnload|MemSetAccess|LogsUnregisterCallback)
      | cuptiActivity((Push|Pop)ExternalCorrelationId|Enable(Driver|Runtime)Api)
      | cublasSet(MathMode|PointerMode_v2|SmCountTarget|Workspace_v2)
      | cublasLt\w+(SetAttribute|Destroy)
      | nccl(CommFinalize|CommDeregister|RedOpDestroy)""",
    re.VERBOSE,
)
# torch.profiler and NVRTC carry on without these, so a message would only be noise.
EXPECTED_REFUSAL = re.compile(r"cuptiActivity\w+|cuGetExportTable")
BLAS_ROUTINE = re.compile(r"cublas([SDCZH](?!et[A-Z]|reate|estroy)[a-z]\w+|I[sdcz]am\w+|\w+Ex)")


@dataclass
class Facade:
    name: str
    soname: str
    functions: set
    refusal: int
    versioned: bool = False  # its symbols have the soname as their version, and the loader checks

    def source(self, simulated):
        lines = [
            "int gpusim_refuse(const char *name, int status);",
            "int gpusim_blas_routine(void *handle, const char *name);",
        ]
        lines += [self._definition(name) for name in sorted(self.functions - simulated)]
        return "\n".join(lines) + "\n"

    def _definition(self, name):
        if HARMLESS.fullmatch(name):
            return f"int {name}(void) {{ return 0; }}"
        if BLAS_ROUTINE.fullmatch(name):
            return f'int {name}(void *handle) {{ return gpusim_blas_routine(handle, "{name}"); }}'
        if EXPECTED_REFUSAL.fullmatch(name):
            return f"int {name}(void) {{ return {self.refusal}; }}"
        return f'int {name}(void) {{ return gpusim_refuse("{name}", {self.refusal}); }}'


def callback_names(wheels, domain):
    """The names in CUPTI's table of callback ids for "driver" or "runtime"."""
    header = wheels.header(f"cupti_{domain}_cbid.h").read_text()
    return re.findall(r"_TRACE_CBID_(_*cu\w+)\s*=", header)


def describe_facades(wheels):
    def like_wheel(stem, refusal):
        real = wheels.library(stem)
        names = {name for name in exported_functions(real) if re.match(r"_*(cu|nccl)", name)}
        return Facade(stem, real.name, names, refusal, versioned=True)

    # The driver and NVML come in no wheel. CUPTI's ids name all of the driver's functions.
    return [
        Facade("cuda", "libcuda.so.1", set(callback_names(wheels, "driver")), CUDA_NOT_SUPPORTED),
        Facade("nvml", "libnvidia-ml.so.1", set(), 0),
        like_wheel("cudart", CUDA_NOT_SUPPORTED),
        like_wheel("cupti", CUPTI_NOT_SUPPORTED),
        like_wheel("cublas", CUBLAS_NOT_SUPPORTED),
        like_wheel("cublasLt", CUBLAS_NOT_SUPPORTED),
        like_wheel("nccl", NCCL_INVALID_USAGE),
    ]
