"""Every number on which a verdict on growth depends. docs/dev/judge.md explains them."""

import math
from dataclasses import dataclass

from tensorblame.analysis.observation import Subject
from tensorblame.model.scan import NODE_BYTES, SCANS_COMPARED
from tensorblame.units import KIB, MIB

FEWEST_STEPS = 10  # by then there are three scans, without which only tensors are seen to grow
ABOUT = 2  # amounts within this factor are about the same

# The shape of a series.
FEWEST_LEVELS, FEWEST_SCANS = 4, SCANS_COMPARED  # each higher than the last, to tell a trend
FEWEST_NEW_SITES = 8  # in place of those, if each rise is at a line of its own
RELEASE = 1 / 3  # a fall, as a share of the series' range
DRIFT, LONE_JUMP = 1 / 20, 4  # against the largest rise, and the pace of the next largest
OVERDUE = 2  # a rise is, after so many times the longest wait for one
BRIEF_PAUSE = 1 / 20  # of the steps that it rose for
LASTING = 1 / 2  # an end counts once it has been seen for this share of the rise
FEWEST_QUIET_STEPS = 10
HABIT, SHORTEST_TOOTH = 3, 1 / 4  # so many climbs, of that share of its length, are a sawtooth
OUTGROWN = 1.25  # a climb is, by one that is so many times higher
SLOWING, SLOWING_TWICE = 0.5, 0.7  # the pace in a third of the rise, against the third before
LEVELLED = 1 / 8  # of the whole gain, in the last third
OWN_LOOP = 1 / 4  # of the rises in the loop that has most

# One measure of the host against another.
SHOWS, SHOWS_FROM = 1 / 4, MIB  # the process shows growth if it gains this share of so much
ACCOUNTS = 1 / 3  # one accounts for another if it has this share of it
WARM_UP, SWING = 1 / 8, 4  # the resident size counts after this share, at its most in so many steps
HIGH_WATER = 4  # what larger batches may add, in peaks of tensors
ROUNDING = 0.3  # what jemalloc or tcmalloc may add to the size of tensors
LARGEST_NODE = 4 * NODE_BYTES

# What explains growth.
PASSER_BY = 0.2  # a holder with less of a site's growth than this share of the largest
MORE_WORK = 1.25  # the steps allocate more if it has risen so many times
STAGE = 4  # the fewest steps between two sizes of a block that is rebuilt
STILL_THERE = 0.75
FILLS_DEVICE, FEWEST_PASSES = 0.25, 3  # a share of its tensors, when memory ran out
SETTLING = 32 * MIB  # what a healthy process or worker may gain while its heap settles
MOST_FREE_SPACE = 256 * MIB  # that a heap gains with no small blocks to split it up

# Growth that may be harmless is reported from a tenth of the peak of tensors, within these.
MATERIAL_SHARE, MATERIAL_FROM, MATERIAL_ANYWAY = 0.1, MIB, 64 * MIB


@dataclass(frozen=True)
class Sizes:
    """Growth is serious at `slowest` bytes a step and `smallest` in all, or at `large` in all."""

    noted: int
    slowest: int
    smallest: int
    large: int = 256 * MIB


_HELD_ON_HOST = Sizes(MIB, 8 * KIB, MIB)
# With no holder to point at, warm-up in libraries and in malloc must be left well behind.
UNHELD = Sizes(6 * MIB, 64 * KIB, 6 * MIB)

SIZES: dict[Subject, Sizes] = {
    "tensors": Sizes(16 * KIB, 8 * KIB, 128 * KIB, 64 * MIB),
    "autograd nodes": Sizes(MIB, 64, 0),  # they are small, but nobody means to keep them
    "python objects": _HELD_ON_HOST,
    "numpy arrays": _HELD_ON_HOST,
    "pinned": _HELD_ON_HOST,
    "outside pytorch": _HELD_ON_HOST,
    "native code": UNHELD,
    "unscanned": UNHELD,
    "free space": Sizes(SETTLING, 64 * KIB, SETTLING),
    "workers": Sizes(4 * MIB, 64 * KIB, 4 * MIB),
}


@dataclass(frozen=True)
class Policy:
    any_size_from: float = math.inf  # tensors that reach so many levels leak, however small


REPORT, TEST = Policy(), Policy(any_size_from=5)
