"""How much a recording takes in. It needs no torch."""

from typing import NamedTuple

from tensorblame.units import MIB

DEFAULT_CAP = 256 * MIB


class Detail(NamedTuple):
    cap: int = DEFAULT_CAP  # on the trace, in bytes; 0 for none
    kernels: bool = True  # whether launches are recorded
    is_thorough: bool = False  # only free memory limits the scans
    is_silent: bool = False  # no activity records, and no notice when torch.profiler takes CUPTI

    @classmethod
    def from_flags(cls, *, full: bool, kernels: bool) -> "Detail":
        """What the options of `run` and profile() ask for."""
        return cls(0 if full else DEFAULT_CAP, kernels)

    @property
    def is_full(self) -> bool:
        """With no cap, every kernel is timed too, and the scans are thorough."""
        return self.cap == 0
