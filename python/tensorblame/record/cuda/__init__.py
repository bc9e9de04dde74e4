"""CUDA devices: their allocator, CUPTI and NVML."""
