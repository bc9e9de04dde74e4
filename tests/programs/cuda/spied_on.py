"""Prints the calls of cudaMalloc and backtrace that spy.c counts for 50 tensors."""

import ctypes

import torch

import tensorblame


def count(name):
    return ctypes.c_int.in_dll(ctypes.CDLL(None), name).value


with tensorblame.profile():
    torch.empty(9, device="cuda")
    before = count("mallocs"), count("backtraces")
    kept = [torch.empty(9, device="cuda") for _ in range(50)]
    print(count("mallocs") - before[0], count("backtraces") - before[1])
