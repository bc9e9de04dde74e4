"""What held tensor memory at a trace's scans."""

from tensorblame.analysis.holders.inventory import Entry, inventory
from tensorblame.model.scan import Scan, stand_in_device
from tensorblame.model.trace import Trace


def held_at(trace: Trace, scan: Scan) -> list[Entry]:
    """Largest first."""

    def device_of(site: int) -> str:
        return trace.sites[site].space.device if site >= 0 else stand_in_device(site)

    return inventory(scan, device_of)
