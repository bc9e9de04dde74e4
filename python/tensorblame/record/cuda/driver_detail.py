"""How much a recording asks of CUPTI. It needs no torch."""

from typing import NamedTuple


class DriverDetail(NamedTuple):
    kernels: bool  # record launches
    full: bool  # the user has asked for every event, whatever it costs
    silent: bool  # the recording is only there for a post-mortem
