/* NVIDIA's runtime headers include this file, but it ships with the CUDA compiler, which torch
 * does not install. For a plain C compiler its markers mean nothing, except for alignment. */
#pragma once

#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define CUDARTAPI
#define CUDARTAPI_CDECL
