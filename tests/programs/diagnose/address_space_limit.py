"""Runs into its own limit on address space."""

import resource

import psutil
import torch

limit = psutil.Process().memory_info().vms + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
first, second = torch.empty(150 << 20), torch.empty(150 << 20)
